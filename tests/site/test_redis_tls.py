"""With a rediss:// address, every client checks the server's certificate and its name."""

import shutil
import socket
import subprocess
from contextlib import suppress

import pytest
import redis
from celery import Celery
from django.core.cache.backends.redis import RedisCache
from django.core.exceptions import ImproperlyConfigured
from kombu.exceptions import OperationalError

from memorybase.core import errors
from memorybase.site import environment
from memorybase.site.doctor import Level, ping_redis
from tests.support.remote import until


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """The port of a Redis whose certificate is its own, and names localhost alone; and that certificate."""
    if not (shutil.which("redis-server") and shutil.which("openssl")):
        pytest.skip("It needs redis-server and openssl.")
    folder = tmp_path_factory.mktemp("redis")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*make.split(), *names], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file certificate --tls-key-file key"
    command = ["redis-server", *flags.split(), "--tls-auth-clients", "no", "--save", ""]

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until(is_listening)
            yield port, folder / "certificate"
        finally:
            server.terminate()


def broker(url):
    with Celery(broker=url, set_as_current=False, fixups=[]).connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)


def cache(url):
    RedisCache(url, {}).set("a", 1)


def doctor(url):
    finding = ping_redis()
    if finding.level == Level.FAULT:
        raise errors.Unavailable(finding.detail)


@pytest.mark.parametrize("client", [broker, cache, doctor])
@pytest.mark.parametrize(
    ("host", "query", "refusal"),
    [
        ("localhost", "", "self.signed"),
        ("127.0.0.1", "?ssl_ca_certs={}", "mismatch"),
        ("localhost", "?ssl_ca_certs={}", None),
        ("localhost", "?ssl_ca_certs={}&ssl_cert_reqs=CERT_REQUIRED", None),
        ("127.0.0.1", "?ssl_cert_reqs=none", None),
    ],
)
def test_the_certificate_and_the_name_are_checked(
    tls_redis, settings, monkeypatch, client, host, query, refusal
):
    port, certificate = tls_redis
    monkeypatch.setenv("REDIS_URL", f"rediss://{host}:{port}/0{query.format(certificate)}")
    settings.REDIS_URL = environment.get_redis_url("REDIS_URL")

    if refusal:
        with pytest.raises((OperationalError, redis.ConnectionError, errors.Unavailable), match=refusal):
            client(settings.REDIS_URL)
    else:
        client(settings.REDIS_URL)


def test_a_misspelt_option_does_not_switch_the_check_off(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "rediss://localhost/0?ssl_cert_reqs=requierd")

    with pytest.raises(ImproperlyConfigured, match="ssl_cert_reqs"):
        environment.get_redis_url("REDIS_URL")
