"""Builders of chat messages, and one session as an agent uses it."""

from memorybase.jobs.worker import run_job
from tests.support.agent import ok


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def calling(*ids, name="lookup", arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": arguments}} for id in ids]
    return assistant(None, tool_calls=calls)


def result(id, text="Done", **more):
    return {"role": "tool", "tool_call_id": id, "content": text, **more}


class Chat:
    """One session, through the API."""

    def __init__(self, api, base, id, scope):
        self.api, self.scope, self.path = api, scope, f"bases/{base.id}/sessions/{id}/"

    def get(self, route=""):
        return ok(self.api.get(self.path + route))

    def post(self, route, **body):
        return ok(self.api.post(f"{self.path}{route}/", body))

    def append(self, *messages):
        messages = [user(message) if isinstance(message, str) else message for message in messages]
        return self.api.post(f"{self.path}messages/", {"messages": messages, **self.scope})

    def say(self, *messages):
        ok(self.append(*messages))
        return self

    def texts(self, query=""):
        return [message["content"] for message in self.get(f"messages/?{query}")["results"]]

    def prompt(self, **body):
        return self.post("context", **body)["messages"][0]["content"]

    def put(self, key, value, **more):
        return ok(self.api.put(f"{self.path}storage/{key}/", {"value": value, **more}))

    def items(self):
        return {item["key"]: item["value"] for item in self.get("storage/")["results"]}

    def end(self):
        job = self.post("end")
        run_job(job["id"])
        job = ok(self.api.get(f"jobs/{job['id']}/"))
        assert job["state"] == "succeeded", job["error"]
        return job["result"]
