"""Text that is deleted, redacted, erased or out of a key's reach is served by no route, page or tool.

Each way in plants a marker of its own. The routes come from the URLconfs, so a new one is searched at once.
"""

import io
import json
import re
import zipfile
from contextlib import suppress
from html import unescape
from itertools import product

import pytest
from django.urls import reverse

from memorybase.accounts import audit
from memorybase.accounts.keys import authenticate
from memorybase.api.urls import ROUTES
from memorybase.core.errors import Problem
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.mcp import tools
from memorybase.site.urls import dashboard_patterns as PAGES
from tests.support.agent import ok
from tests.support.traces import change_handling, finish
from tests.support.visitor import Visitor, url

ADA = {"user_id": "ada", "agent_id": "helper"}
IN_MEMORIES = {"write", "version", "key", "ltm", "capture", "add", "raw", "mcp", "import", "form"}
IN_SESSIONS = {"message", "task", "tool", "answer"}
IN_BOTH = {"transfer"}
# These are nobody's copy, and have no delete of their own.
ELSEWHERE = {"query", "rejected", "skipped"}
EVERYWHERE = IN_MEMORIES | IN_SESSIONS | IN_BOTH | ELSEWHERE

KEYS = {
    "manage": {"permission": "manage"},
    "read": {"permission": "read"},
    "hers": {"permission": "manage", "user_id": "ada"},
    "another's": {"permission": "manage", "user_id": "bob"},
    "barred": {"permission": "write", "max_sensitivity": "internal"},
    "long-term": {"permission": "manage", "layers": ["persistent"]},
    "short-term": {"permission": "manage", "layers": ["contextual", "ephemeral"]},
}
QUERY = "Which email addresses are there?"
QUERY_STRINGS = {
    "memories/": ["", "state=superseded", "state=archived", "expired=true"],
    "person.json": ["user_id=ada"],
    "suggestion/": ["tool=send"],
}


def marker(way):
    """An email address, so that a key can be barred from it and a base can redact it."""
    return f"zq{way}@example.org"


def fact(way):
    return f"My {way} contact is {marker(way)}."


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def call_tool(agent, name, **arguments):
    with audit.use_request_context(audit.RequestContext("mcp")):
        return tools.call_tool(authenticate(agent.key), name, arguments)


def mem0(agent, method, path, body=None):
    return agent.client.generic(method, path, json.dumps(body) if body else "", "application/json")


class Planted:
    def __init__(self, owner, base, make_agent):
        self.base, self.route, self.visitor = base, f"bases/{base.id}/", Visitor(owner)
        self.keys = {name: make_agent(base=base.id, **bounds) for name, bounds in KEYS.items()}
        self.api, self.repeats, self.buttons = self.keys["manage"], [], set()
        self._write()
        self._capture()
        self._chat()
        self.ids = {
            "base_id": [base.id],
            "memory_id": list(base.memories.values_list("id", flat=True)),
            "job_id": list(Job.objects.values_list("id", flat=True)),
            "session_id": ["ended", "open", "later"],
            "retrieval_id": list(base.queries.values_list("retrieval_id", flat=True)),
            "strategy_id": [base.strategies.first().id],
            "agent_id": ["helper"],
            "key": ["last_result"],
        }

    def post(self, path, **body):
        """With an Idempotency-Key, so that its answer is stored and can be asked for again."""
        request = (self.route + path, body, {"Idempotency-Key": str(len(self.repeats))})
        self.repeats.append(request)
        return self.api.post(*request)

    def _write(self):
        api, hers = self.api, self.keys["hers"]
        ok(self.post("memories/", content=fact("write"), metadata={"to": marker("write")}, **ADA))
        (edited,) = ok(self.post("memories/", memories=[{"content": fact("version"), **ADA}]))["results"]
        ok(api.patch(f"{self.route}memories/{edited['id']}/", {"content": "I changed my mind."}))
        ok(self.post("memories/", content=fact("key"), key="contact", **ADA))
        ok(mem0(hers, "POST", "/api/agents/helper/memory/ltm", {"content": fact("ltm")}))
        ok(mem0(hers, "POST", "/v3/memories/add/", {"messages": said(fact("raw")), "infer": False}))
        call_tool(hers, "save_memory", content=fact("mcp"))
        self.visitor.submit("add-memory", self.base.id, content=fact("form"), **ADA)
        rows = (
            f"content,user_id,created_at\n{fact('import')},ada,2026-01-05\nShifted,ada,{marker('rejected')}\n"
        )
        for dry_run in ("true", "false"):
            finish(api, api.upload(f"{self.route}import/", rows.encode(), "rows.csv", dry_run=dry_run))
        api.search(self.base, f"Who is {marker('query')} in the regatta?", threshold=1, **ADA)

    def _capture(self):
        talk = said(f"{fact('capture')} I work at the harbour.")
        for dry_run in (True, False, False):
            finish(self.api, self.post("capture/", messages=talk, dry_run=dry_run, **ADA))
        finish(
            self.api, self.post("capture/", messages=said(f"Imagine if I were {marker('skipped')}."), **ADA)
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("memorybase.mem0_api.memories.WAIT_SECONDS", 0)
            added = mem0(self.keys["hers"], "POST", "/v3/memories/add/", {"messages": said(fact("add"))})
        run_job(ok(added)["event_id"])

    def _chat(self):
        # A hypothetical is not kept, so its marker is the session's alone.
        talk = said(f"{fact('transfer')} Imagine if I were {marker('message')}.")
        ok(self.post("sessions/ended/messages/", messages=talk, **ADA))
        ok(self.api.post(f"{self.route}sessions/ended/context/", {}))
        finish(self.api, self.post("sessions/ended/end/"))
        ok(self.post("sessions/open/begin/", input=f"Write to {marker('task')}", **ADA))
        for tool in ("look_up", "send"):
            ok(self.post("sessions/open/tool/", tool=tool, params={"to": marker("tool")}, result="Done"))
        ok(self.post("sessions/open/finish/", result=f"Wrote to {marker('answer')}"))
        ok(self.post("sessions/later/messages/", messages=said("Hello again"), **ADA))

    def _filled(self, names):
        """Every choice of ids. A route about a kind of row that was not planted has none."""
        return (dict(zip(names, ids, strict=True)) for ids in product(*(self.ids.get(n, ()) for n in names)))

    def _of_rest(self, agent):
        for route in (route for route in ROUTES if hasattr(route.callback.view_class, "get")):
            queries = next((q for end, q in QUERY_STRINGS.items() if str(route.pattern).endswith(end)), [""])
            for ids, query in product(self._filled(route.pattern.converters), queries):
                path = re.sub(r"<\w+:(\w+)>", r"{\1}", str(route.pattern)).format(**ids)
                yield agent.get(f"{path}?{query}")
        search = {"query": QUERY, "threshold": 0, "limit": 100}
        for scope in ({}, {"user_id": "ada"}, {"all_users": True}):
            yield agent.post(f"{self.route}search/", search | scope)
        for text in ("My contact is an address", "Who is in the regatta?", "Can you write to them?"):
            yield agent.post(f"{self.route}diagnose/", {"query": QUERY, "expected": text, "user_id": "ada"})
        for session in self.ids["session_id"]:
            yield agent.post(f"{self.route}sessions/{session}/context/", {})
            yield agent.post(f"{self.route}sessions/{session}/search/", search)
            for layer in ("contextual", "ephemeral"):
                yield agent.post(f"{self.route}search/", search | {"layers": [layer], "session_id": session})
        if agent is self.api:
            yield from (agent.post(*request) for request in self.repeats)

    def _of_mem0(self, agent):
        ada = {"filters": {"user_id": "ada"}}
        yield mem0(agent, "POST", "/v3/memories/search/", ada | {"query": QUERY, "threshold": 0})
        yield mem0(agent, "POST", "/v3/memories/", ada)
        paths = ["entities", "events", *(f"event/{job}" for job in self.ids["job_id"])]
        paths += [f"memories/{memory}{end}" for memory in self.ids["memory_id"] for end in ("", "/history")]
        yield from (mem0(agent, "GET", f"/v1/{path}/") for path in paths)

    def _of_mcp(self, agent):
        calls = [("search_memory", {"query": QUERY}), ("list_memories", {}), ("get_context", {})]
        calls += [("get_context", {"session_id": session}) for session in self.ids["session_id"]]
        for name, arguments in calls:
            with suppress(Problem):
                yield str(call_tool(agent, name, user_id="ada", **arguments))

    def _of_dashboard(self):
        for page in PAGES:
            for ids in self._filled(page.pattern.converters):
                response = self.visitor.get(reverse(f"dashboard:{page.name}", kwargs=ids), {"user_id": "ada"})
                self.buttons.update(re.findall(r'name="token" value="([^"]+)"', text_of(response)))
                yield response
        # Those of pages that were opened earlier are pressed too.
        yield from (self.visitor.post(url("reveal"), {"token": unescape(token)}) for token in self.buttons)

    def found_by(self, name):
        """Each way whose marker was served, with one place that served it."""
        if name == "a person":
            answers = list(self._of_dashboard())
        else:
            agent = self.keys[name]
            answers = [*self._of_rest(agent), *self._of_mem0(agent), *self._of_mcp(agent)]
        return {
            way: answer if isinstance(answer, str) else answer.request["PATH_INFO"]
            for answer in answers
            for way in re.findall(r"zq(\w+)@", text_of(answer))
        }

    def found_by_anyone(self):
        return {way: (name, at) for name in [*KEYS, "a person"] for way, at in self.found_by(name).items()}


def text_of(answer):
    if isinstance(answer, str):
        return answer
    if not hasattr(answer, "body"):
        assert answer.status_code < 500, answer.request["PATH_INFO"]
        answer.body = answer.getvalue()
    if not zipfile.is_zipfile(io.BytesIO(answer.body)):
        return answer.body.decode(errors="replace")
    with zipfile.ZipFile(io.BytesIO(answer.body)) as archive:
        return "".join(archive.read(name).decode(errors="replace") for name in archive.namelist())


@pytest.fixture
def planted(owner, make_base, make_agent):
    made = Planted(owner, make_base(strategies=[{"type": "facts"}], embedding="fast"), make_agent)
    # A marker that could never be found would prove nothing by being gone.
    assert made.found_by("a person").keys() == EVERYWHERE
    return made


def only(found, ways):
    return {way: at for way, at in found.items() if way in ways}


def test_a_key_is_served_only_what_is_within_its_bounds(planted):
    assert planted.found_by("manage").keys() == EVERYWHERE
    assert planted.found_by("another's") == planted.found_by("barred") == {}
    assert only(planted.found_by("long-term"), IN_SESSIONS) == {}
    assert only(planted.found_by("short-term"), IN_MEMORIES | ELSEWHERE) == {}
    assert only(planted.found_by("read"), {"rejected", "query"}) == {}


def test_what_is_deleted_is_served_no_more(planted):
    api, route = planted.api, planted.route
    # Its sibling stays, and so does whatever that quotes.
    for memory in planted.base.memories.all():
        if memory.content != "I work at the harbour.":
            assert api.delete(f"{route}memories/{memory.id}/").status_code == 204
    for session in ("ended", "open"):
        assert api.delete(f"{route}sessions/{session}/").status_code == 204

    found = planted.found_by_anyone()

    assert only(found, EVERYWHERE - ELSEWHERE) == {}
    assert found.keys() == ELSEWHERE
    assert api.listed(planted.base) == ["I work at the harbour."]


def test_what_is_redacted_is_served_no_more(planted):
    change_handling(planted.api, planted.base, "redact")
    change_handling(planted.api, planted.base, "encrypt")

    assert planted.found_by_anyone() == {}


def test_what_is_erased_is_served_no_more(planted):
    finish(planted.api, planted.api.post(f"{planted.route}erase/", {"user_id": "ada"}))
    # The erasure revoked her key.
    planted.keys["hers"] = planted.keys["read"]

    assert planted.found_by_anyone() == {}
