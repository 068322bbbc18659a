"""One base's part of the mem0 project. Every request names the base, and every reply is checked for it."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any, TypeVar
from urllib.parse import quote

from memorybase.engine.hosted import service
from memorybase.engine.hosted.copies import MARKER, Copy, app_of
from memorybase.engine.hosted.failures import Failure, Outage, Rejected
from memorybase.engine.hosted.models import Mirror

T = TypeVar("T")

EVENT_SECONDS = 120
_PAGE = 200
_BATCH = 1_000
_EVENT_PAGES = 3


class EventFailed(Failure):
    code = "mem0_event_failed"


@dataclass(frozen=True)
class Page:
    """`total` is the number of rows on all pages."""

    items: list[dict[str, Any]]
    total: int
    is_last: bool


@dataclass(frozen=True)
class Receipt:
    """What an add or its event has answered so far."""

    event_id: str | None
    status: str
    items: list[dict[str, Any]]

    @classmethod
    def read(cls, reply: dict[str, Any]) -> "Receipt":
        event_id, items = reply.get("event_id") or reply.get("id"), reply.get("results") or []
        if not (event_id or "results" in reply):
            raise TypeError
        added = [item for item in items if item.get("event", "ADD") == "ADD"]
        for item in added:
            Copy.read(item)
        return cls(event_id and str(event_id), reply.get("status") or "SUCCEEDED", added)


def _get(client: Any, path: str, **query: object) -> Any:
    """The client has no method for events."""
    return client.client.get(path, params=query).raise_for_status().json()


def _page(filters: dict[str, Any], number: int, client: Any) -> Page:
    reply = client.get_all(filters=filters, page=number, page_size=_PAGE, show_expired=True)
    items = [{**item} for item in reply["results"]]
    return Page(items, int(reply.get("count") or len(items)), is_last=not (items and reply.get("next")))


def pages(call: Callable[..., Page], filters: dict[str, Any]) -> Iterator[Page]:
    """By number: the `next` address is the service's word, and is never followed."""
    for number in count(1):
        try:
            page = call("list", partial(_page, filters, number))
        except Rejected as rejected:
            # The last page has gone, since rows were deleted meanwhile.
            if number > 1 and rejected.answer == 404:
                return
            raise
        yield page
        if page.is_last:
            return


@dataclass(frozen=True)
class Remote:
    """`pulse` is called before each request, and may raise to stop. `until` bounds all of them together."""

    mirror: Mirror
    pulse: Callable[[], None] = lambda: None
    until: float | None = None

    def _call(self, operation: str, request: Callable[[Any], T], **options: Any) -> T:
        self.pulse()
        until, mirror = self.until or service.deadline(), self.mirror
        if mirror.project_id is None:
            unpinned = Mirror.objects.filter(base_id=mirror.base_id, project_id=None)
            unpinned.update(project_id=service.service().ping(until))
            mirror.refresh_from_db(fields=["project_id"])
        return service.service().call(operation, request, until=until, project=mirror.project_id, **options)

    @property
    def _app(self) -> str:
        return app_of(self.mirror.base_id)

    def _filters(self, owners: Sequence[str] | None, *more: dict[str, Any]) -> dict[str, Any]:
        """Both ids are always named, since mem0 may take one that is left out to mean "none"."""
        users = "*" if owners is None else owners[0] if len(owners) == 1 else {"in": list(owners)}
        return {"AND": [{"app_id": self._app}, {"user_id": users}, *more]}

    def _own(self, items: Sequence[dict[str, Any]]) -> list[Copy]:
        return [
            Copy.read(item)
            for item in items
            if str(item.get("user_id")).startswith(f"{self._app}-")
            and item.get("app_id") in (None, self._app)
            and item.get("id")
            and isinstance(item.get("memory"), str)
        ]

    def search(self, query: str, owners: Sequence[str] | None, **options: object) -> tuple[list[Copy], int]:
        """The base's hits, and how many came back in all. With no `owners`, those of every user."""

        def request(client: Any) -> tuple[list[Copy], int]:
            items = client.search(query, filters=self._filters(owners), **options)["results"]
            return self._own(items), len(items)

        return self._call("search", request)

    def listing(self, owner: str | None = None, **metadata: str) -> Iterator[tuple[list[Copy], int]]:
        """A page at a time, each with the number of rows in all."""
        filters = self._filters([owner] if owner else None, *([{"metadata": metadata}] if metadata else []))
        for page in pages(self._call, filters):
            copies = self._own(page.items)
            yield [copy for copy in copies if metadata.items() <= copy.metadata.items()], page.total

    def find(self, wording: str, owner: str | None = None, **metadata: str) -> str | None:
        copies = (copy for page, _ in self.listing(owner, **metadata) for copy in page)
        return next((copy.id for copy in copies if copy.wording == wording), None)

    def add(self, copy: Copy) -> str:
        """Stores it as written, once, and returns mem0's id for it."""
        assert copy.created_at
        marked = partial(self.find, copy.wording, copy.owner, **{MARKER: str(copy.marker)})
        fields = self._fields(copy.owner, copy.metadata, datetime.fromisoformat(copy.created_at))
        answer: Receipt | str = self._call(
            "add",
            lambda client: Receipt.read(client.add(copy.text, infer=False, **fields)),
            recover=marked,
        )
        if isinstance(answer, str):
            return answer
        try:
            made = self.outcome(answer, copy.owner)
            # mem0 answers with nothing if it holds the text already.
            found = made[0].id if made else marked() or self.find(copy.wording, copy.owner)
        except Failure as failure:
            failure.unsure = True
            raise
        if found is None:
            raise Rejected(200)
        return found

    def _fields(self, owner: str, metadata: dict[str, Any], at: datetime) -> dict[str, Any]:
        return {"app_id": self._app, "user_id": owner, "metadata": metadata, "timestamp": int(at.timestamp())}

    def start_extracting(
        self, messages: list[dict[str, str]], owner: str, *, instructions: str, at: datetime, **metadata: str
    ) -> Receipt:
        """`metadata` must tell this add from every other."""
        fields = {**self._fields(owner, metadata, at), "custom_instructions": instructions}
        return self._call(
            "add",
            lambda client: Receipt.read(client.add(messages, **fields)),
            recover=partial(self.find_extraction, owner, **metadata),
        )

    def find_extraction(self, owner: str, **metadata: str) -> Receipt | None:
        """An add whose reply was lost: by its event, else by the memories that it made."""
        for number in range(1, _EVENT_PAGES + 1):
            events, more = self._events(number)
            for event in events:
                sent = json.dumps([event.get("payload"), event.get("metadata")])
                if all(value in sent for value in metadata.values()) and event.get("status") != "FAILED":
                    return Receipt(str(event.get("id")), "PENDING", [])
            if not more:
                break
        made = [{"id": c.id, "memory": c.text} for page, _ in self.listing(owner, **metadata) for c in page]
        return Receipt(None, "SUCCEEDED", made) if made else None

    def _events(self, number: int) -> tuple[list[dict[str, Any]], bool]:
        def request(client: Any) -> tuple[list[dict[str, Any]], bool]:
            reply = _get(client, "/v1/events/", page=number)
            return [{**event} for event in reply["results"]], bool(reply.get("next"))

        try:
            return self._call("event", request)
        except Rejected:
            return [], False

    def outcome(self, receipt: Receipt, owner: str) -> list[Copy]:
        """What an add made, once its event has ended."""
        path = f"/v1/event/{quote(receipt.event_id or '', safe='')}/"
        until, pause = time.monotonic() + EVENT_SECONDS, 0.05
        while receipt.status in ("PENDING", "RUNNING") and not receipt.items:
            if time.monotonic() > until:
                raise Outage(f"did not finish an add within {EVENT_SECONDS} s")
            time.sleep(pause)
            pause = min(2 * pause, 2)
            receipt = self._call("event", lambda client: Receipt.read({"id": path, **_get(client, path)}))
            # An event that is still running may list a part of its results.
            if receipt.status in ("PENDING", "RUNNING"):
                receipt = replace(receipt, items=[])
        if receipt.status == "FAILED":
            raise EventFailed("mem0's service took the add, and then failed it.")
        copies = map(Copy.read, receipt.items)
        return [replace(copy, owner=owner) for copy in copies if copy.owner in ("", owner)]

    def update(self, remote_id: str, copy: Copy) -> bool:
        """False if mem0 does not have it."""
        return self._change("update", lambda c: c.update(remote_id, text=copy.text, metadata=copy.metadata))

    def delete(self, remote_id: str) -> None:
        self._change("delete", lambda client: client.delete(remote_id))

    def delete_many(self, remote_ids: Sequence[str]) -> None:
        def request(ids: Sequence[str], client: Any) -> object:
            return client.batch_delete([{"memory_id": remote_id} for remote_id in ids])

        for start in range(0, len(remote_ids), _BATCH):
            batch = remote_ids[start : start + _BATCH]
            try:
                self._call("delete", partial(request, batch))
            except Rejected:
                # One that is gone already fails the whole batch.
                for remote_id in batch:
                    self.delete(remote_id)

    def _change(self, operation: str, request: Callable[[Any], object]) -> bool:
        try:
            self._call(operation, request)
        except Rejected as rejected:
            if rejected.answer != 404:
                raise
            return False
        return True
