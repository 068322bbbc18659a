"""Stands in for each provider on loopback: its routes, its replies, and what it is known to refuse."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support.llm_server import facts

KEY = "right-key-0123456789"
MODEL = "current-model"
# The root of each provider's API, and what an operator would put after the host to name it.
ROOTS = {
    "anthropic": ("/v1", ""),
    "aws_bedrock": ("", ""),
    "azure_openai": ("/openai/v1", "/"),
    "deepseek": ("", ""),
    "gemini": ("/v1beta/openai", ""),
    "groq": ("/openai/v1", ""),
    "lmstudio": ("/v1", ""),
    "minimax": ("/v1", "/v1"),
    "ollama": ("/api", ""),
    "openai": ("/v1", "/v1"),
    "sarvam": ("/v1", "/v1"),
    "together": ("/v1", "/v1"),
    "vllm": ("/v1", "/v1"),
    "xai": ("/v1", "/v1"),
}
KEYLESS = ("lmstudio", "ollama")
RETIRED = ("gpt-5-mini", "gemini-2.0-flash", "deepseek-chat", "llama-3.3-70b-versatile", "sarvam-m")
SAMPLING = ("temperature", "top_p", "top_k")
_CHAT = {"model", "messages", "max_tokens", "response_format", "reasoning_effort", "temperature", "top_p"}


@dataclass
class Refused(Exception):
    status: int
    message: str
    code: str | None = None
    details: tuple = ()


def tokens(text):
    return len(text.encode()) // 4


class ProviderServer(ThreadingHTTPServer):
    """`failures` are raised first, one for each request. `prompts` are what the model got to read."""

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = name
        self.url = f"http://127.0.0.1:{self.server_port}{ROOTS[name][1]}"
        self.models = {MODEL}
        # A model that thinks takes no sampling parameters at OpenAI, Azure and Anthropic.
        self.thinks = True
        self.context = 4_096 if name == "lmstudio" else 128_000
        self.reply, self.ending, self.embed = facts("User is a teaching assistant"), "done", None
        self.failures, self.requests, self.prompts = [], [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, headers, body):
        if path == "/api/tags" and self.name == "ollama":
            return {
                "models": [{"name": f"{model}:latest", "model": f"{model}:latest"} for model in self.models]
            }
        if path == "/api/pull" and self.name == "ollama":
            self.models.add(body["model"])
            return {"status": "success"}
        self.requests.append(body)
        self._check_key(headers)
        if self.failures:
            raise self.failures.pop(0)
        routes = {
            "anthropic": {"/messages": self._anthropic},
            "aws_bedrock": {"/converse": self._converse, "/invoke": self._titan},
            "ollama": {"/chat": self._ollama, "/embed": self._ollama_embed},
        }.get(self.name, {"/chat/completions": self._chat, "/embeddings": self._embeddings})
        model = body.get("model")
        if named := self.name == "aws_bedrock" and re.fullmatch(r"/model/([^/]+)(/\w+)", path):
            model, path = unquote(named[1]), named[2]
        route = {ROOTS[self.name][0] + end: call for end, call in routes.items()}.get(path)
        if not route:
            raise Refused(200 if self.name == "lmstudio" else 404, f"There is no endpoint {path}")
        if model in RETIRED or model not in self.models:
            status, message = {
                "aws_bedrock": (400, f"The provided model identifier is invalid: {model}"),
                "deepseek": (400, f"Model Not Exist: {model}"),
                "minimax": (400, f"invalid params, unknown model '{model}'"),
                "sarvam": (400, f"Invalid model {model}"),
            }.get(self.name, (404, f"The model {model} was not found"))
            raise Refused(status, message)
        return route(body)

    def _check_key(self, headers):
        given = (self.name == "anthropic" and headers["x-api-key"]) or headers.get("Authorization", "")
        if self.name == "aws_bedrock":
            given = re.sub(r"^AWS4-HMAC-SHA256 Credential=([^/]+)/.*", r"\1", given)
        given = given.removeprefix("Bearer ")
        if self.name not in KEYLESS and given != KEY:
            status = {"gemini": 400, "xai": 400, "aws_bedrock": 403, "sarvam": 403}.get(self.name, 401)
            raise Refused(status, f"Incorrect API key provided: {given}, or {given[:3]}****{given[-4:]}")

    def _read(self, *texts):
        prompt = "\n".join(texts)
        if tokens(prompt) > self.context:
            raise Refused(400, f"The prompt has {tokens(prompt)} tokens, over the context length")
        self.prompts.append(prompt)
        return tokens(prompt)

    def _refuse_unknown(self, body, known):
        if unknown := body.keys() - known:
            raise Refused(400, f"Unsupported parameter: '{min(unknown)}'")

    def _chat(self, body):
        texts = [message["content"] for message in body["messages"]]
        known = _CHAT
        if self.name in ("openai", "azure_openai"):
            known = (known | {"max_completion_tokens"}) - (
                {"max_tokens", *SAMPLING} if self.thinks else set()
            )
        self._refuse_unknown(body, known)
        if body.get("response_format", {}).get("type") == "json_object":
            if self.name == "lmstudio":
                raise Refused(400, "'response_format.type' must be 'json_schema' or 'text'")
            if "json" not in "".join(texts).lower():
                raise Refused(400, "JSON mode needs the word JSON in a message")
            if self.name == "groq" and not self.reply.startswith("{"):
                raise Refused(400, "Failed to generate JSON", "json_validate_failed")
        # MiniMax's models always think, in the text of the reply.
        text = f"<think>{facts('A draft')}</think>" * (self.name == "minimax") + self.reply
        ending = {"done": "stop", "cut": "length", "declined": "content_filter"}[self.ending]
        return {
            "choices": [
                {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": text}}
            ],
            "usage": {"prompt_tokens": self._read(*texts), "completion_tokens": 10},
        }

    def _anthropic(self, body):
        self._refuse_unknown(
            body, {"model", "system", "messages", "max_tokens", *SAMPLING * (not self.thinks)}
        )
        if "max_tokens" not in body or any(message["role"] == "system" for message in body["messages"]):
            raise Refused(400, "max_tokens is required, and system is no role")
        read = self._read(body["system"], body["messages"][0]["content"])
        thought = {"type": "thinking", "thinking": facts("A draft"), "signature": "s"}
        return {
            "type": "message",
            "role": "assistant",
            "content": [thought, {"type": "text", "text": self.reply}],
            "stop_reason": {"done": "end_turn", "cut": "max_tokens", "declined": "refusal"}[self.ending],
            "usage": {"input_tokens": read, "output_tokens": 10},
        }

    def _converse(self, body):
        if self.thinks and body.get("inferenceConfig", {}).keys() & {"temperature", "topP"}:
            raise Refused(400, "Unsupported parameter: 'temperature'")
        read = self._read(body["system"][0]["text"], body["messages"][0]["content"][0]["text"])
        thought = {"reasoningContent": {"reasoningText": {"text": facts("A draft")}}}
        return {
            "output": {"message": {"role": "assistant", "content": [thought, {"text": self.reply}]}},
            "stopReason": {"done": "end_turn", "cut": "max_tokens", "declined": "content_filtered"}[
                self.ending
            ],
            "usage": {"inputTokens": read, "outputTokens": 10, "totalTokens": read + 10},
        }

    def _ollama(self, body):
        """Unless told otherwise, Ollama keeps the end of a prompt that does not fit, and says nothing."""
        prompt = "\n".join(message["content"] for message in body["messages"])
        room = min(self.context, body.get("options", {}).get("num_ctx", 4_096))
        if tokens(prompt) > room and body.get("truncate") is False:
            raise Refused(400, "the input length exceeds the context length")
        return {
            "message": {"role": "assistant", "content": self.reply, "thinking": facts("A draft")},
            "done": True,
            "done_reason": {"done": "stop", "cut": "length"}[self.ending],
            "prompt_eval_count": self._read(prompt.encode()[-4 * room :].decode(errors="ignore")),
            "eval_count": 10,
        }

    def _embeddings(self, body):
        sizable = self.name in ("openai", "azure_openai", "gemini")
        self._refuse_unknown(body, {"model", "input", "encoding_format", *["dimensions"] * sizable})
        return {"data": [{"index": 0, "embedding": self.embed(body["input"][0]).tolist()}]}

    def _ollama_embed(self, body):
        return {"embeddings": [self.embed(body["input"]).tolist()]}

    def _titan(self, body):
        return {"embedding": self.embed(body["inputText"]).tolist()}

    def error_body(self, refused):
        error = {"message": refused.message, "code": refused.code}
        return {
            "anthropic": {"type": "error", "error": {"type": "api_error", "message": refused.message}},
            "aws_bedrock": {"message": refused.message},
            "gemini": [{"error": error | {"code": refused.status, "details": refused.details}}],
            "lmstudio": {"error": refused.message},
            "minimax": {"choices": None, "base_resp": {"status_code": 1008, "status_msg": refused.message}},
            "ollama": {"error": refused.message},
            "xai": {"code": "Invalid argument", "error": refused.message},
        }.get(self.name, {"error": error})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            status, answer = 200, self.server.answer(self.path, self.headers, body)
        except Refused as refused:
            status, answer = refused.status, self.server.error_body(refused)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *args):
        pass
