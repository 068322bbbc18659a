"""The model download behind a SOCKS proxy."""

import os
import socketserver
import subprocess
import sys
import threading

import pytest

FETCH = """
from memorybase.search.embeddings.download import HubModel
HubModel("some/model", "main").fetch()
"""


class _Socks(socketserver.StreamRequestHandler):
    """Takes a SOCKS 5 connection to an IPv4 address, and then answers in place of the hub."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\x05\x00")
        self.rfile.read(10)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 418 Teapot\r\nContent-Length: 0\r\n\r\n")


@pytest.mark.parametrize(("scheme", "cause"), [("socks", "(HTTP 418)"), ("socks4", "socks5://host:port")])
def test_a_socks_proxy_is_used_or_named(tmp_path, free_tcp_port, scheme, cause):
    with socketserver.TCPServer(("127.0.0.1", 0), _Socks) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        env = {
            **dict.fromkeys(["http_proxy", "https_proxy", "no_proxy"], ""),
            "all_proxy": f"{scheme}://127.0.0.1:{proxy.server_address[1]}",
            "DJANGO_SETTINGS_MODULE": "memorybase.site.settings",
            "MEMORYBASE_ENV_FILE": os.devnull,
            "MEMORYBASE_DATA_DIR": str(tmp_path / "data"),
            "HF_ENDPOINT": f"http://127.0.0.1:{free_tcp_port}",
            "MEMORYBASE_MODEL_DIR": str(tmp_path / "models"),
        }

        done = subprocess.run(
            [sys.executable, "-c", FETCH], env=os.environ | env, capture_output=True, text=True
        )

        proxy.shutdown()
    assert done.returncode == 1 and cause in done.stderr.splitlines()[-1]
