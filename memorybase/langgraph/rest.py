"""The store's client for the REST API of one base."""

import json
import time
import uuid
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import httpx

from memorybase.client import connect, unexpected_response_error, unreachable_error
from memorybase.core.errors import Problem

Json = dict[str, Any]

_MAX_ATTEMPTS = 3
_LONGEST_PAUSE = 60
_PAGE_SIZE = 200


class StoreError(Problem):
    """The server refused a call, or could not be reached. `status` and `code` are the REST API's."""

    @classmethod
    def from_problem(cls, problem: Problem, status: int | None = None) -> "StoreError":
        error = cls(problem.detail, code=problem.code)
        error.status = status or problem.status
        return error


class RestClient:
    """Calls the routes of one base, and raises `StoreError` for whatever goes wrong."""

    def __init__(self, url: str | None, key: str | None, base: str | uuid.UUID | None) -> None:
        try:
            self._client = connect(url, key)
        except Problem as problem:
            raise ValueError(problem.detail) from None
        try:
            self._base = base and uuid.UUID(str(base))
        except ValueError:
            detail = f"base must be a base's id, as its Connect panel shows it, not {base!r}."
            raise ValueError(detail) from None

    def close(self) -> None:
        self._client.close()

    def _send(self, request: httpx.Request) -> httpx.Response:
        """Sends a request, again after a rate limit or a dropped connection. Every call is safe to repeat."""
        for attempt in range(1, _MAX_ATTEMPTS):
            try:
                response = self._client.send(request)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                time.sleep(0.25 * attempt)
                continue
            pause = response.headers.get("Retry-After", "")
            if not pause.isdecimal() or int(pause) > _LONGEST_PAUSE:
                return response
            time.sleep(int(pause))
        return self._client.send(request)

    def _call(self, method: str, path: str, body: Json | None = None, query: Json | None = None) -> Json:
        request = self._client.build_request(
            method,
            f"api/v1/{path}",
            content=None if body is None else json.dumps(body),
            params={name: value for name, value in (query or {}).items() if value is not None},
            headers={"Content-Type": "application/json"},
        )
        try:
            response = self._send(request)
            answer: Json = {} if response.status_code == 204 else response.json()
            if response.is_success:
                return answer
            problem = Problem(answer["detail"], code=answer["code"])
            raise StoreError.from_problem(problem, response.status_code)
        except httpx.RequestError as error:
            raise StoreError.from_problem(unreachable_error(self._client, error)) from error
        except (ValueError, LookupError, TypeError) as error:
            raise StoreError.from_problem(unexpected_response_error(self._client, response)) from error

    @cached_property
    def _base_path(self) -> str:
        """The path of the base that was named, or else of the only one that the key reaches."""
        if self._base:
            return f"bases/{self._base}/"
        bases = self._call("GET", "bases/", query={"page_size": 1})
        if bases["count"] != 1:
            detail = f"The key reaches {bases['count']} bases. Give base=, or use a key that is bound to one."
            raise StoreError(detail, code="base_needed")
        return f"bases/{bases['results'][0]['id']}/"

    def call(self, method: str, path: str, body: Json | None = None, query: Json | None = None) -> Json:
        return self._call(method, self._base_path + path, body, query)

    @cached_property
    def bound_ids(self) -> set[str]:
        """Which of `user_id` and `agent_id` the key is bound to.

        A bound key is refused when it names another id, so this asks for a random one.
        """
        names = set()
        for name in ("user_id", "agent_id"):
            try:
                self.call("GET", "memories/", query={name: uuid.uuid4().hex})
            except StoreError as error:
                if error.status != 403:
                    raise
                names.add(name)
        return names

    def list_memories(self, *, first_page_size: int = _PAGE_SIZE, **filters: object) -> Iterator[Json]:
        """Yields the memories that match, oldest first. A page is fetched only when it is needed."""
        query = {**filters, "order": "oldest", "page_size": max(1, min(first_page_size, _PAGE_SIZE))}
        while True:
            page = self.call("GET", "memories/", query=query)
            yield from page["results"]
            if page["next"] is None:
                return
            # Take only the cursor from the link, since behind a proxy it may name another address.
            query |= {"cursor": httpx.URL(page["next"]).params["cursor"], "page_size": _PAGE_SIZE}
