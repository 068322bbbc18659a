"""Reads and checks settings from environment variables, for `settings.py`.

An empty value counts as unset. A wrong one raises ImproperlyConfigured, which stops start-up with one line.
"""

import json
import os
import re
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import environ
from celery.schedules import ParseException, crontab
from django.core.exceptions import ImproperlyConfigured

from memorybase.core import keyfiles

_UNIT_SECONDS = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
    "day": 86400,
}
_YES, _NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_MIN_SECRET_LENGTH = 16
# A server that vanishes without closing its connections is noticed within half a minute.
_POSTGRES_OPTIONS = {
    "application_name": "memorybase",
    "connect_timeout": 5,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_SQLITE_OPTIONS = {
    "transaction_mode": "IMMEDIATE",
    "timeout": 30,
    "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
}


def get_str(name: str) -> str:
    return os.environ.get(name, "").strip()


def get_list(name: str) -> list[str]:
    """Returns the names in a variable, which commas or spaces separate."""
    return get_str(name).replace(",", " ").split()


def get_int(name: str, default: int, *, least: int = 1, most: int | None = None) -> int:
    value = get_str(name) or str(default)
    if not value.isdecimal() or int(value) < least:
        raise ImproperlyConfigured(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise ImproperlyConfigured(f"{name} must be at most {most}, not {value}.")
    return int(value)


def get_optional_int(name: str) -> int | None:
    return get_int(name, 0) if get_str(name) else None


def get_json_object(name: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(get_str(name) or "{}"), dict):
            return value
    raise ImproperlyConfigured(f'{name} must be a JSON object, such as {{"temperature": 0.2}}, or unset.')


def get_bool(name: str) -> bool:
    value = get_str(name).lower() or "false"
    if value not in (*_YES, *_NO):
        raise ImproperlyConfigured(f"{name} must be true or false, not {value!r}.")
    return value in _YES


def get_secret(name: str) -> str:
    """Returns an encryption key, or an empty string if it is unset."""
    value = get_str(name)
    if value and len(value) < _MIN_SECRET_LENGTH:
        raise ImproperlyConfigured(
            f"{name} must be an encryption key of at least {_MIN_SECRET_LENGTH} characters. "
            "`openssl rand -base64 32` makes one."
        )
    return value


def get_cron(name: str, default: str) -> str | None:
    """Returns the five fields of a cron line, or None for `off`."""
    value = get_str(name) or default
    if value.lower() == "off":
        return None
    value = " ".join(value.split())
    try:
        crontab.from_string(value)
    except (ValueError, ParseException):
        raise ImproperlyConfigured(
            f"{name} must be `off` or the five fields of a cron line, such as {default!r}, not {value!r}."
        ) from None
    return value


def get_rate(name: str, default: str) -> tuple[int, int] | None:
    """Returns a rate such as `100/min` as a number of requests and of seconds, or None for `off`."""
    value = (get_str(name) or default).lower()
    if value == "off":
        return None
    found = re.fullmatch(r"([1-9]\d*)/(\w+)", value)
    if not found or found[2] not in _UNIT_SECONDS:
        raise ImproperlyConfigured(f"{name} must be `off` or a rate such as {default}, not {value!r}.")
    return int(found[1]), _UNIT_SECONDS[found[2]]


def get_redis_url(name: str) -> str:
    """Returns the address of Redis. One with TLS gains options that have the certificate checked."""
    url = get_str(name)
    if not url or url.startswith("redis://"):
        return url
    if not url.startswith("rediss://"):
        raise ImproperlyConfigured(f"{name} must be an address such as redis://localhost:6379/0, or unset.")
    # Celery checks no certificate unless the address says to. Every client reads these options from it.
    address, _, query = url.partition("?")
    tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} | dict(parse_qsl(query))
    tls["ssl_cert_reqs"] = tls["ssl_cert_reqs"].lower().removeprefix("cert_")
    if tls["ssl_cert_reqs"] not in ("required", "optional", "none"):
        raise ImproperlyConfigured(f"{name} must have ssl_cert_reqs=required or =none, or leave it out.")
    return f"{address}?{urlencode(tls)}"


def get_http_url(name: str) -> str:
    url = get_str(name)
    if url and not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", url):
        raise ImproperlyConfigured(
            f"{name} must be an address that starts with https:// or http://, or unset."
        )
    return url


def _postgres_config(name: str, url: str) -> dict[str, Any]:
    if find_spec("psycopg") is None or find_spec("pgvector") is None:
        raise ImproperlyConfigured(
            f"{name} names PostgreSQL, which needs `pip install '.[postgres]'` in a clone."
        )
    try:
        config: dict[str, Any] = environ.Env.db_url_config(url)
    except ValueError:
        config = {}
    if not config.get("NAME"):
        raise ImproperlyConfigured(f"{name} must look like postgresql://user:password@host:5432/database.")
    if path := get_str("MEMORYBASE_DATABASE_PASSWORD_FILE"):
        config["PASSWORD"] = keyfiles.read(Path(path))
        if not config["PASSWORD"]:
            raise ImproperlyConfigured(
                f"MEMORYBASE_DATABASE_PASSWORD_FILE names {path}, which is missing or empty."
            )
    options = _POSTGRES_OPTIONS | config.get("OPTIONS", {})
    # The check lets the first request after a restart of PostgreSQL connect again.
    return config | {"OPTIONS": options, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}


def get_database(name: str, default: Path) -> dict[str, Any]:
    """Returns Django's settings for the database. For SQLite it also creates the file, `default` if unset."""
    url = get_str(name)
    if url.startswith(("postgres://", "postgresql://")):
        return _postgres_config(name, url)
    if url and not url.startswith("sqlite:///"):
        raise ImproperlyConfigured(
            f"{name} must be a postgresql:// or a sqlite:/// address. Unset it for the default."
        )
    path = environ.Env.db_url_config(url)["NAME"] if url else default
    if path == ":memory:":
        raise ImproperlyConfigured(f"{name} must name a file, such as sqlite:////srv/memorybase.sqlite3.")
    try:
        # SQLite would make the file readable by all. Its journal takes the mode of the file.
        if not Path(path).exists():
            Path(path).touch(mode=0o600)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot make the database {Path(path)} ({error.strerror}). "
            "Point DATABASE_URL at a writable folder."
        ) from error
    return {
        "ENGINE": "memorybase.core.sqlite",
        "NAME": path,
        "OPTIONS": _SQLITE_OPTIONS,
        "CONN_MAX_AGE": None,
    }


def prepare_data_dir(folder: Path) -> Path:
    """Creates the data folder if need be, checks that it can be written, and returns its absolute path."""
    folder = folder.expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "uploads").mkdir(mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot write to the data folder {folder} ({error.strerror}). "
            "Fix its permissions, or set MEMORYBASE_DATA_DIR to a writable folder."
        ) from error
    return folder
