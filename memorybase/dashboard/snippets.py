"""Code that a user pastes to make an agent's first calls. It holds no text that a user wrote."""

import json
import shlex
from dataclasses import dataclass
from urllib.parse import urljoin

from django.http import HttpRequest

from memorybase.access.models import ApiKey, Permission
from memorybase.bases.models import MemoryBase

KEY_VARIABLE = "MEMORYBASE_KEY"

Calls = dict[str, dict[str, str]]

_PYTHON = """\
{imports}
from urllib.request import Request, urlopen

BASE = {url}
KEY = {key}

def post(path, body):
    headers = {{"Authorization": f"Bearer {{KEY}}", "Content-Type": "application/json"}}
    with urlopen(Request(BASE + path, json.dumps(body).encode(), headers)) as response:
        return json.load(response)

{write}found = post("search/", {search})
print([(hit["content"], hit["score"]) for hit in found["results"]])
"""


@dataclass(frozen=True)
class Snippet:
    language: str
    code: str


def snippets(
    request: HttpRequest, base: MemoryBase, key: ApiKey | None = None, secret: str | None = None
) -> list[Snippet]:
    """With no key, they read one that can write from the environment."""
    url = request.build_absolute_uri(f"/api/v1/bases/{base.id}/")
    # A key that is held to a user fills in that user's id.
    scope = {} if key and key.user_id else {"user_id": "ada"}
    calls = {
        "memories/": {"content": "Ada prefers email to phone calls.", **scope},
        "search/": {"query": "Does Ada prefer email or phone?", **scope},
    }
    if key and key.permission == Permission.READ:
        del calls["memories/"]
    return [Snippet("curl", _curl(url, calls, secret)), Snippet("Python", _python(url, calls, secret))]


def _curl(url: str, calls: Calls, secret: str | None) -> str:
    return "\n".join(
        f"curl {shlex.quote(urljoin(url, path))} \\\n"
        f'  -H "Authorization: Bearer {secret or "$" + KEY_VARIABLE}" \\\n'
        '  -H "Content-Type: application/json" \\\n'
        f"  -d {shlex.quote(json.dumps(body))}\n"
        for path, body in calls.items()
    )


def _python(url: str, calls: Calls, secret: str | None) -> str:
    return _PYTHON.format(
        imports="import json" if secret else "import json\nimport os",
        url=json.dumps(url),
        key=json.dumps(secret) if secret else f'os.environ["{KEY_VARIABLE}"]',
        write=f'post("memories/", {json.dumps(calls["memories/"])})\n' if "memories/" in calls else "",
        search=json.dumps(calls["search/"]),
    )
