"""How our own clients, the MCP bridge and the LangGraph store, connect to a running server.

It runs in the user's process, and imports neither Django nor mem0.
"""

import os
import re

import httpx

from memorybase import __version__
from memorybase.core.errors import Problem, Unavailable

URL_VARIABLE = "MEMORYBASE_URL"
KEY_VARIABLE = "MEMORYBASE_KEY"
DEFAULT_URL = "http://127.0.0.1:8000"


def _parse_url(text: str) -> httpx.URL:
    """Returns the server's address. People often paste that of `/mcp` or `/api/v1`, so those are cut off."""
    try:
        url = httpx.URL(re.sub(r"(?<![:/])(?:/mcp|/api/v1)?/*$", "", text.strip(), count=1))
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise Problem(f"The server's address must look like {DEFAULT_URL}, not {text!r}.")
    return url


def connect(url: str | None, key: str | None) -> httpx.Client:
    """Returns an HTTP client for the server. A missing `url` or `key` comes from the environment."""
    address = _parse_url(url or os.environ.get(URL_VARIABLE) or DEFAULT_URL)
    key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
    if not re.fullmatch(r"[!-~]+", key):
        cause = "The key has characters that no key has" if key else "No key was given"
        raise Problem(f"{cause}. Make one in the base's Connect panel, and set {KEY_VARIABLE} to it.")
    return httpx.Client(
        base_url=address,
        headers={"Authorization": f"Bearer {key}", "User-Agent": f"memorybase/{__version__}"},
        timeout=httpx.Timeout(120, connect=5),
        # A proxy from the environment would be sent the key, and could not reach this machine's server.
        trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),
    )


def _display_url(client: httpx.Client) -> str:
    """Returns the server's address for an error message, without any password in it."""
    return str(client.base_url.copy_with(userinfo=b"")).rstrip("/")


def unreachable_error(client: httpx.Client, error: httpx.RequestError) -> Unavailable:
    """Returns the error for a request with no answer. It says if the call may have taken effect."""
    cause = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        remedy = f"Start it with `memorybase serve`, or correct the address ({URL_VARIABLE})."
        return Unavailable(f"Cannot reach Memorybase at {_display_url(client)} ({cause}). {remedy}")
    return Unavailable(
        f"Memorybase at {_display_url(client)} did not answer ({cause}). "
        "The call may have taken effect. Try again."
    )


def unexpected_response_error(client: httpx.Client, response: httpx.Response) -> Unavailable:
    """Returns the error for an answer that is not ours, such as a proxy's error page."""
    return Unavailable(
        f"{_display_url(client)} answered with status {response.status_code}, and not as Memorybase does. "
        f"Check the address ({URL_VARIABLE}), and that the server is running."
    )
