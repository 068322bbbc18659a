"""The code examples that a user pastes to make an agent's first calls. They hold no text of a user's."""

import json
import shlex
import sys
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _

from memorybase.accounts.models import ApiKey, Layer, Permission
from memorybase.client import KEY_VARIABLE, URL_VARIABLE
from memorybase.memories.models import MemoryBase

_MEMORY, _QUERY = "Ada prefers email to phone calls.", "Does Ada prefer email or phone?"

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
    """A piece of code in one language, or the config of one client."""

    language: str
    code: str
    file: str = ""  # Where it goes, if it is a config.


@dataclass(frozen=True)
class Example:
    """The same calls in each language. `interface` is the tab that it stands under."""

    interface: str
    name: str
    title: str
    snippets: list[Snippet]
    hint: str = ""


@dataclass(frozen=True)
class _Client:
    """What the examples need to know of the server and the key, and the code that several of them share.

    Without a `secret`, the code reads the key from the environment. `scope` is the ids that calls must send.
    """

    host: str
    url: str
    secret: str | None
    scope: dict[str, str]
    writes: bool

    @property
    def shell_key(self) -> str:
        return self.secret or f"${KEY_VARIABLE}"

    @property
    def python_key(self) -> str:
        return json.dumps(self.secret) if self.secret else f'os.environ["{KEY_VARIABLE}"]'

    @property
    def title(self) -> str:
        return _("Write a memory, and find it") if self.writes else _("Find a memory")

    def script(self, before: str, write: str, search: str) -> str:
        """Joins the lines of an example, and leaves out the write if the key may only read."""
        return "\n".join([before, "", *([write] if self.writes else []), search, ""])

    def with_imports(self, line: str) -> str:
        """Returns an import line, after `import os` if the key is read from the environment."""
        return line if self.secret else f"import os\n{line}"

    def curl(self, address: str, calls: Calls) -> str:
        """Returns a curl command for each call. `address` must be quoted for the shell already."""
        return "\n".join(
            f"curl {address}{shlex.quote(path)} \\\n"
            f'  -H "Authorization: Bearer {self.shell_key}" \\\n'
            '  -H "Content-Type: application/json" \\\n'
            f"  -d {shlex.quote(json.dumps(body))}\n"
            for path, body in calls.items()
        )

    def python(self, calls: str, *modules: str) -> str:
        names = ["json", *modules] if self.secret else ["json", "os", *modules]
        imports = "\n".join(f"import {name}" for name in names)
        return _PYTHON.format(imports=imports, url=json.dumps(self.url), key=self.python_key, calls=calls)


def _memories_example(client: _Client) -> Example:
    memory, search = {"content": _MEMORY, **client.scope}, {"query": _QUERY, **client.scope}
    calls: Calls = {"memories/": memory, "search/": search} if client.writes else {"search/": search}
    curl = client.curl(shlex.quote(client.url), calls)
    write = f'post("memories/", {json.dumps(memory)})\n' if client.writes else ""
    python = client.python(write + _PYTHON_SEARCH.format(search=json.dumps(search)))
    return Example("REST", "memories", client.title, [Snippet("curl", curl), Snippet("Python", python)])


def _session_example(client: _Client) -> Example:
    append = {"messages": [{"role": "user", "content": "I live in Lisbon."}], **client.scope}
    calls: Calls = {"/messages/": append, "/context/": {}, "/end/?wait=30": {}}
    # An ended session takes no more messages, so each run needs an id of its own.
    start = f"SESSION={shlex.quote(client.url + 'sessions/')}chat-$(date +%s)-$$\n\n"
    curl = start + client.curl('"$SESSION"', calls)
    python = client.python(_PYTHON_SESSION.format(append=json.dumps(append)), "uuid")
    title = _("Run a session: append, get the context, end")
    return Example("REST", "session", title, [Snippet("curl", curl), Snippet("Python", python)])


def _mem0_example(client: _Client) -> Example:
    host, named = json.dumps(client.host), bool(client.scope)
    python = client.script(
        client.with_imports("from mem0 import MemoryClient")
        + f"\n\nclient = MemoryClient(\n    host={host},\n    api_key={client.python_key},\n)",
        f"""client.add("{_MEMORY}", {'user_id="ada", ' * named}infer=False)""",
        f"""print(client.search("{_QUERY}"{', filters={"user_id": "ada"}' * named}))""",
    )
    key = json.dumps(client.secret) if client.secret else f"process.env.{KEY_VARIABLE}"
    messages = f'[{{ role: "user", content: "{_MEMORY}" }}]'
    npm = client.script(
        'import { MemoryClient } from "mem0ai";\n\n'
        f"const client = new MemoryClient({{\n  host: {host},\n  apiKey: {key},\n}});",
        f"""await client.add({messages}, {{ {'userId: "ada", ' * named}infer: false }});""",
        f"""console.log(await client.search("{_QUERY}"{', { filters: { user_id: "ada" } }' * named}));""",
    )
    cli = client.script(
        f'export MEM0_BASE_URL={shlex.quote(client.host)}\nexport MEM0_API_KEY="{client.shell_key}"',
        f'mem0 add "{_MEMORY}"{" --user-id ada" * named} --no-infer',
        f'mem0 search "{_QUERY}"{" --user-id ada" * named}',
    )
    snippets = [Snippet("Python", python), Snippet("npm", npm), Snippet("CLI", cli)]
    hint = _(
        "For mem0ai from pip or npm, or mem0-cli. They report usage to mem0 unless MEM0_TELEMETRY=false."
    )
    return Example("mem0", "mem0", client.title, snippets, hint)


def _mcp_example(client: _Client) -> Example:
    # Clients differ in how a config names a variable, and some cannot.
    key = client.secret or "YOUR_KEY"
    env = {URL_VARIABLE: client.host, KEY_VARIABLE: key}
    address = {"url": f"{client.host}/mcp", "headers": {"Authorization": f"Bearer {key}"}}
    # A desktop application starts it with a PATH of its own, which has no virtual environment.
    command = {"command": sys.executable, "args": ["-m", "memorybase", "mcp"], "env": env}
    configs = {
        "Claude Code": (".mcp.json", "mcpServers", {"type": "http", **address}),
        "Claude Desktop": ("claude_desktop_config.json", "mcpServers", command),
        "Cursor": (".cursor/mcp.json", "mcpServers", address),
        "VS Code": (".vscode/mcp.json", "servers", {"type": "http", **address}),
    }
    snippets = [
        Snippet(name, json.dumps({section: {"memorybase": server}}, indent=2) + "\n", file)
        for name, (file, section, server) in configs.items()
    ]
    hint = _(
        "Claude Desktop's config suits any client that starts commands. It names this server's Python: "
        "if the client runs elsewhere, install Memorybase there and give that Python's path."
    )
    if client.scope:
        hint += " " + _("With a key that is bound to a user, the model needs no ids.")
    return Example("MCP", "mcp", _("Add this to your MCP client's config"), snippets, hint)


def _langgraph_example(client: _Client) -> Example:
    users = '    users=("memories", "*"),\n' if client.scope else ""
    namespace = '("memories", "ada")' if client.scope else '("memories",)'
    python = client.script(
        client.with_imports("from memorybase.langgraph import MemorybaseStore")
        + f"\n\nstore = MemorybaseStore(\n    {json.dumps(client.host)},\n    {client.python_key},\n{users})",
        f'store.put({namespace}, "contact", {{"text": "{_MEMORY}"}})',
        f'print(store.search({namespace}, query="{_QUERY}"))',
    )
    hint = _("Give it to a graph with compile(store=store). It needs Memorybase's langgraph extra.")
    return Example("LangGraph", "langgraph", client.title, [Snippet("Python", python)], hint)


def build_examples(
    request: HttpRequest, base: MemoryBase, key: ApiKey | None = None, secret: str | None = None
) -> list[Example]:
    """Returns the examples that the key may run. With no key, they read a write key from the environment."""
    # A key that is held to a user fills in that user's id.
    scope = {} if key and key.user_id else {"user_id": "ada"}
    host = request.build_absolute_uri("/").rstrip("/")
    writes = key is None or key.permission != Permission.READ
    client = _Client(host, f"{host}/api/v1/bases/{base.id}/", secret, scope, writes)
    layers = (key and key.layers) or Layer.values
    session = [_session_example(client)] if writes and Layer.CONTEXTUAL in layers else []
    if Layer.PERSISTENT not in layers:
        return session
    others = [_mem0_example(client), _mcp_example(client), _langgraph_example(client)]
    return [_memories_example(client), *session, *others]
