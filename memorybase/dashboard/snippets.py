"""Code that a user pastes to make an agent's first calls. It holds no text that a user wrote."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from memorybase.access.models import ApiKey, Layer, Permission
from memorybase.bases.models import MemoryBase

KEY_VARIABLE = "MEMORYBASE_KEY"

Calls = dict[str, dict[str, Any]]

_PYTHON = """\
{imports}
from urllib.request import Request, urlopen

BASE = {url}
KEY = {key}

def post(path, body):
    headers = {{"Authorization": f"Bearer {{KEY}}", "Content-Type": "application/json"}}
    with urlopen(Request(BASE + path, json.dumps(body).encode(), headers)) as response:
        return json.load(response)

{calls}"""

_PYTHON_SEARCH = """\
found = post("search/", {search})
print([(hit["content"], hit["score"]) for hit in found["results"]])
"""

_PYTHON_SESSION = """\
session = f"sessions/{{uuid.uuid4()}}/"
post(session + "messages/", {append})
print(post(session + "context/", {{}})["messages"])  # Send these to your chat API.
print(post(session + "end/?wait=30", {{}})["state"])
"""


@dataclass(frozen=True)
class Snippet:
    language: str
    code: str


@dataclass(frozen=True)
class Example:
    """The same calls in each language."""

    name: str
    title: str
    snippets: list[Snippet]


@dataclass(frozen=True)
class _Client:
    url: str
    secret: str | None
    scope: dict[str, str]

    def curl(self, address: str, calls: Calls) -> str:
        """`address` is quoted for the shell already."""
        return "\n".join(
            f"curl {address}{shlex.quote(path)} \\\n"
            f'  -H "Authorization: Bearer {self.secret or "$" + KEY_VARIABLE}" \\\n'
            '  -H "Content-Type: application/json" \\\n'
            f"  -d {shlex.quote(json.dumps(body))}\n"
            for path, body in calls.items()
        )

    def python(self, calls: str, *modules: str) -> str:
        return _PYTHON.format(
            imports="\n".join(
                f"import {name}" for name in ["json", *([] if self.secret else ["os"]), *modules]
            ),
            url=json.dumps(self.url),
            key=json.dumps(self.secret) if self.secret else f'os.environ["{KEY_VARIABLE}"]',
            calls=calls,
        )


def _memories(client: _Client, *, writes: bool) -> Example:
    memory = {"content": "Ada prefers email to phone calls.", **client.scope}
    search = {"query": "Does Ada prefer email or phone?", **client.scope}
    curl = client.curl(
        shlex.quote(client.url), {**({"memories/": memory} if writes else {}), "search/": search}
    )
    write = f'post("memories/", {json.dumps(memory)})\n' if writes else ""
    python = client.python(write + _PYTHON_SEARCH.format(search=json.dumps(search)))
    title = "Write a memory, and find it" if writes else "Find a memory"
    return Example("memories", title, [Snippet("curl", curl), Snippet("Python", python)])


def _session(client: _Client) -> Example:
    append = {"messages": [{"role": "user", "content": "I live in Lisbon."}], **client.scope}
    calls: Calls = {"/messages/": append, "/context/": {}, "/end/?wait=30": {}}
    # An ended session takes no more messages, so each run needs an id of its own.
    start = f"SESSION={shlex.quote(client.url + 'sessions/')}chat-$(date +%s)-$$\n\n"
    curl = start + client.curl('"$SESSION"', calls)
    python = client.python(_PYTHON_SESSION.format(append=json.dumps(append)), "uuid")
    title = "Run a session: append, get the context, end"
    return Example("session", title, [Snippet("curl", curl), Snippet("Python", python)])


def examples(
    request: HttpRequest, base: MemoryBase, key: ApiKey | None = None, secret: str | None = None
) -> list[Example]:
    """Those that the key may run. With no key, they read one that can write from the environment."""
    # A key that is held to a user fills in that user's id.
    scope = {} if key and key.user_id else {"user_id": "ada"}
    client = _Client(request.build_absolute_uri(f"/api/v1/bases/{base.id}/"), secret, scope)
    writes = key is None or key.permission != Permission.READ
    layers = (key and key.layers) or Layer.values
    return [
        *([_memories(client, writes=writes)] if Layer.PERSISTENT in layers else []),
        *([_session(client)] if writes and Layer.CONTEXTUAL in layers else []),
    ]
