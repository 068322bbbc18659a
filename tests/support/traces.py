"""Puts a text everywhere that a user can, and looks for it in the bytes that are stored."""

from pathlib import Path

from django.conf import settings
from django.db import connection

from memorybase.jobs.worker import run_job
from tests.support.agent import ok

CARD = "4111 1111 1111 1111"
EMAIL = "ada.lovelace@example.org"


def stored_bytes():
    """SQLite's files, or every row of PostgreSQL's tables, and the uploads."""
    files = list(Path(settings.UPLOAD_DIR).iterdir())
    if connection.vendor == "sqlite":
        database = Path(connection.settings_dict["NAME"])
        return b"".join(path.read_bytes() for path in [*files, *database.parent.glob(f"{database.name}*")])
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names()
        rows = [cursor.execute(f'SELECT t::text FROM "{table}" t').fetchall() for table in tables]
    return repr(rows).encode() + b"".join(path.read_bytes() for path in files)


def is_stored(text):
    return text.encode() in stored_bytes()


def finish(api, response):
    """Works on the job that the response started, and gives its result."""
    job_id = ok(response)["id"]
    run_job(job_id)
    job = ok(api.get(f"jobs/{job_id}/"))
    assert job["state"] == "succeeded", job["error"]
    return job["result"]


def change_handling(api, base, handling):
    job_id = ok(api.patch(f"bases/{base.id}/", {"sensitive_data": handling}))["sensitive_data_job"]
    return finish(api, api.get(f"jobs/{job_id}/"))


def fill(api, base, text, *, user="ada", agent="helper"):
    """Gives the routes that then show the text, as methods, paths and bodies."""
    route, scope = f"bases/{base.id}/", {"user_id": user, "agent_id": agent}
    session = f"{route}sessions/chat-{user}-{agent}/"

    def post(path, **body):
        once = {"Idempotency-Key": f"{path} {user} {agent} {len(str(body))}"}
        return api.post(path, body, once)

    memory = ok(post(f"{route}memories/", content=f"A first note: {text}", metadata={"note": text}, **scope))
    one = f"{route}memories/{memory['id']}/"
    ok(api.patch(one, {"content": f"The billing details are {text}", "tags": [text]}))
    said = [{"role": "user", "content": f"I work at the harbour, and my details are {text}."}]
    job = ok(post(f"{route}capture/", messages=said, **scope))
    run_job(job["id"])
    post(f"{route}capture/", messages=[*said, *said], **scope)
    ok(post(f"{session}messages/", messages=said, **scope))
    ok(post(f"{session}begin/", input=f"Charge {text}"))
    for tool in ("look_up", "charge"):
        ok(post(f"{session}tool/", tool=tool, params={"with": text}, result={"used": text}))
    ok(post(f"{session}finish/", result=f"Charged {text}"))
    ok(api.patch(f"{session}working/", {"scratchpad": text}))
    ok(api.put(f"{session}storage/kept/", {"value": [text], "scope": "agent"}))
    question = {"query": f"billing details {text}", "threshold": 0}
    api.search(base, **question, **scope)
    gets = [one, f"{one}history/", f"{route}memories/", f"jobs/{job['id']}/", "jobs/", f"{route}export.json"]
    gets += [session + part for part in ("messages/", "working/", "actions/", "interactions/", "reflection/")]
    gets += [session + part for part in ("storage/", "storage/kept/", "suggestion/?tool=charge")]
    layers = {"layers": ["ephemeral"], "session_id": f"chat-{user}-{agent}"}
    return [
        *(("GET", path, None) for path in gets),
        ("POST", f"{route}search/", question | scope),
        ("POST", f"{route}search/", question | layers),
        ("POST", f"{session}search/", question),
        ("POST", f"{session}context/", {}),
    ]


def answer(api, method, path, body):
    response = api.request(method, path, body)
    assert response.status_code == 200, (path, response.content)
    return response.getvalue().decode()
