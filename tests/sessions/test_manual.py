"""The agent loop of the manual, against the real server."""

import re
from pathlib import Path

import httpx

MANUAL = Path(__file__).parents[2] / "docs" / "sessions.md"


def test_a_second_session_knows_what_the_user_said_and_another_users_does_not(server, monkeypatch):
    key = server.create_key()
    made = httpx.post(
        f"{server.url}/api/v1/bases/", json={"name": "Demo"}, headers={"Authorization": f"Bearer {key}"}
    )
    for name, value in {"URL": server.url, "KEY": key, "BASE": made.json()["id"]}.items():
        monkeypatch.setenv(f"MEMORYBASE_{name}", value)
    loop = {}

    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], loop)

    assert "vegetarian" in loop["ada"] and "Oslo" in loop["ada"]
    assert "vegetarian" not in loop["bob"] and "Oslo" not in loop["bob"]

    loop["say"]("wednesday", "ada", "Are you still there?")
    before = loop["call"]("wednesday/context/")
    server.restart()
    assert loop["call"]("wednesday/context/")["messages"] == before["messages"]
