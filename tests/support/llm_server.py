"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from strategies.prompts import JUDGE_SYSTEM


@dataclass
class Refusal:
    status: int
    message: str = "No."
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    body: dict
    path: str
    authorization: str

    @property
    def system(self):
        return self.body["messages"][0]["content"]

    @property
    def prompt(self):
        return self.body["messages"][1]["content"]

    def section(self, name):
        return self.prompt.split(f"## {name}\n")[1].split("\n\n")[0].strip()

    @property
    def said(self):
        """The role and the text of each new message."""
        lines = [line.split(": ", 1) for line in self.section("New Messages").split("\n")]
        return [(role, json.loads(text)) for role, text in lines]


def facts(*texts, role="user"):
    return json.dumps({"memory": [{"text": text, "attributed_to": role} for text in texts]})


class LlmServer(ThreadingHTTPServer):
    """Extractions take their replies from `script`, whose last one repeats. `verdict` judges each pair.

    A reply is the completion's text, a `Refusal`, raw bytes, or a function from the call to one of those.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = [facts()]
        self.verdict = lambda new, old: "unrelated"
        self.extractions, self.judgings = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reply(self, call):
        if call.system == JUDGE_SYSTEM:
            self.judgings.append(call)
            pairs = json.loads(call.prompt)
            return json.dumps(
                {"verdicts": [{"pair": p["pair"], "verdict": self.verdict(p["a"], p["b"])} for p in pairs]}
            )
        self.extractions.append(call)
        reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return reply(call) if callable(reply) else reply

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.reply(Call(body, self.path, self.headers["Authorization"]))
        if isinstance(reply, Refusal):
            self._send(
                reply.status, json.dumps({"error": {"message": reply.message}}).encode(), reply.headers
            )
        elif isinstance(reply, bytes):
            self._send(200, reply, {"Content-Type": "text/html"})
        else:
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
            self._send(200, json.dumps({"choices": [choice], "usage": usage}).encode(), {})

    def _send(self, status, data, headers):
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


LLM_KEY = "secret-llm-key-0123456789"
