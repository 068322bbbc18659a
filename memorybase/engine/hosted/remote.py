"""One base's part of the mem0 project. Every request names the base, and every reply is checked for it.

mem0 hides a row that it takes for a near duplicate of another, and calls that merging. The row is still a
memory of ours, so every read asks for merged rows too.

Lets one thread, of whichever process, change a base's copies at a time. That keeps writes in order.
"""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.engine.hosted import mirrors, service
from memorybase.engine.hosted.copies import MARKER, Copy, app_id_for
from memorybase.engine.hosted.errors import Busy, EventFailed, Outage, Rejected, ServiceError
from memorybase.engine.hosted.models import Mirror

T = TypeVar("T")

EVENT_SECONDS = 60
# A new event may be unknown for a moment.
_APPEARS_SECONDS = 5
_PAGE = 200
_BATCH = 1_000
_EVENT_PAGES = 3
_OPEN = ("PENDING", "RUNNING")


@dataclass(frozen=True)
class Page:
    """`total` is the number of rows on all pages."""

    items: list[dict[str, Any]]
    total: int
    is_last: bool


@dataclass(frozen=True)
class AddResult:
    """What an add or its event has answered so far."""

    event_id: str | None
    status: str
    items: list[dict[str, Any]]

    @classmethod
    def read(cls, reply: dict[str, Any]) -> "AddResult":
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


def _page(client: Any, **options: object) -> Page:
    reply = client.get_all(page_size=_PAGE, show_expired=True, **options)
    items = [{**item} for item in reply["results"]]
    return Page(items, int(reply.get("count") or len(items)), is_last=not (items and reply.get("next")))


def list_pages(call: Callable[..., Page], filters: dict[str, Any], **options: object) -> Iterator[Page]:
    """By number: the `next` address is the service's word, and is never followed."""
    for number in count(1):
        try:
            page = call("list", partial(_page, filters=filters, page=number, **options))
        except Rejected as rejected:
            # The last page has gone, since rows were deleted meanwhile.
            if number > 1 and rejected.answer == 404:
                return
            raise
        yield page
        if page.is_last:
            return


@dataclass(frozen=True)
class RemoteBase:
    """`pulse` is called before each request, and may raise to stop. `until` bounds all of them together."""

    mirror: Mirror
    pulse: Callable[[], None] = lambda: None
    until: float | None = None

    def _call(self, operation: str, request: Callable[[Any], T], **options: Any) -> T:
        self.pulse()
        until, mirror = self.until or service.deadline_after(), self.mirror
        if mirror.project_id is None:
            unpinned = Mirror.objects.filter(base_id=mirror.base_id, project_id=None)
            unpinned.update(project_id=service.get_service().ping(until))
            mirror.refresh_from_db(fields=["project_id"])
        return service.get_service().call(
            operation, request, until=until, project=mirror.project_id, **options
        )

    @property
    def _app(self) -> str:
        return app_id_for(self.mirror.base_id)

    def _filters(self, owners: Sequence[str] | None, *more: dict[str, Any]) -> dict[str, Any]:
        """Both ids are always named, since mem0 may take one that is left out to mean "none"."""
        users = "*" if owners is None else owners[0] if len(owners) == 1 else {"in": list(owners)}
        return {"AND": [{"app_id": self._app}, {"user_id": users}, *more]}

    def _write(self, operation: str, request: Callable[[Any], T], made: Callable[[], T | None]) -> T:
        """`made` looks for what an attempt did whose reply was lost."""

        def recover() -> T | None:
            mirrors.record_lost_reply(self.mirror.base_id)
            return made()

        try:
            return self._call(operation, request, recover=recover)
        except ServiceError as failure:
            if failure.unsure:
                mirrors.record_lost_reply(self.mirror.base_id)
            raise

    def _own(self, items: Sequence[dict[str, Any]], *, nameless: bool = False) -> list[Copy]:
        """With `nameless`, also the rows that name no owner: the caller must then know them by their ids."""
        return [
            Copy.read(item)
            for item in items
            if (str(item["user_id"]).startswith(f"{self._app}-") if item.get("user_id") else nameless)
            and item.get("app_id") in (None, self._app)
            and item.get("id")
            and isinstance(item.get("memory"), str)
        ]

    def search(self, query: str, owners: Sequence[str] | None, **options: object) -> tuple[list[Copy], int]:
        """The base's hits, and how many came back in all. With no `owners`, those of every user."""

        def request(client: Any) -> tuple[list[Copy], int]:
            reply = client.search(query, filters=self._filters(owners), include_merged=True, **options)
            items = reply["results"]
            return self._own(items, nameless=True), len(items)

        return self._call("search", request)

    def listing(self, owner: str | None = None, *more: dict[str, Any]) -> Iterator[tuple[list[Copy], int]]:
        """A page at a time, each with the number of rows in all."""
        for page in list_pages(
            self._call, self._filters([owner] if owner else None, *more), include_merged=True
        ):
            yield self._own(page.items), page.total

    def marked(self, owner: str | None, **metadata: str) -> list[Copy]:
        def among(*more: dict[str, Any]) -> list[Copy]:
            copies = (copy for page, _ in self.listing(owner, *more) for copy in page)
            return [copy for copy in copies if metadata.items() <= copy.metadata.items()]

        try:
            return among({"metadata": metadata}) if metadata else among()
        except Rejected:
            return among()

    def find(self, wording: str, owner: str | None = None, **metadata: str) -> str | None:
        return next((copy.id for copy in self.marked(owner, **metadata) if copy.wording == wording), None)

    def add(self, copy: Copy) -> str:
        """Stores it as written, once, and returns mem0's id for it."""
        assert copy.created_at
        marked = partial(self.find, copy.wording, copy.owner, **{MARKER: str(copy.marker)})
        fields = self._fields(copy.owner, copy.metadata, datetime.fromisoformat(copy.created_at))

        def request(client: Any) -> AddResult | str:
            return AddResult.read(client.add(copy.text, infer=False, **fields))

        answer = self._write("add", request, marked)
        if isinstance(answer, str):
            return answer
        try:
            made = self.outcome(answer, copy.owner)
            # The answer may leave out a row that was merged at once, or name the one that it went into.
            found = next((each.id for each in made if each.wording == copy.wording), None) or marked()
            # It has nothing at all if mem0 holds the very text already.
            found = found or (made[0].id if made else self.find(copy.wording, copy.owner))
        except ServiceError as failure:
            failure.unsure = True
            raise
        if found is None:
            raise Outage(Message("took a memory, and does not list it yet"), answer=200)
        return found

    def _fields(self, owner: str, metadata: dict[str, Any], at: datetime) -> dict[str, Any]:
        return {"app_id": self._app, "user_id": owner, "metadata": metadata, "timestamp": int(at.timestamp())}

    def start_extracting(
        self, messages: list[dict[str, str]], owner: str, *, instructions: str, at: datetime, **metadata: str
    ) -> AddResult:
        """`metadata` must tell this add from every other."""
        fields = {**self._fields(owner, metadata, at), "custom_instructions": instructions}
        made = partial(self.find_extraction, owner, **metadata)
        return self._write("add", lambda client: AddResult.read(client.add(messages, **fields)), made)

    def find_extraction(self, owner: str, **metadata: str) -> AddResult | None:
        """An add whose reply was lost: by its event, else by the memories that it made."""
        for number in range(1, _EVENT_PAGES + 1):
            events, more = self._events(number)
            for event in events:
                sent = json.dumps([event.get("payload"), event.get("metadata")])
                if all(value in sent for value in metadata.values()) and event.get("status") != "FAILED":
                    return AddResult(str(event.get("id")), "PENDING", [])
            if not more:
                break
        made = [{"id": copy.id, "memory": copy.text} for copy in self.marked(owner, **metadata)]
        return AddResult(None, "SUCCEEDED", made) if made else None

    def _events(self, number: int) -> tuple[list[dict[str, Any]], bool]:
        def request(client: Any) -> tuple[list[dict[str, Any]], bool]:
            reply = _get(client, "/v1/events/", page=number)
            return [{**event} for event in reply["results"]], bool(reply.get("next"))

        try:
            return self._call("event", request)
        except Rejected:
            return [], False

    def _event(self, event_id: str, *, is_new: bool) -> AddResult:
        path = f"/v1/event/{quote(event_id, safe='')}/"
        try:
            receipt: AddResult = self._call(
                "event", lambda client: AddResult.read({"id": event_id, **_get(client, path)})
            )
        except Rejected as rejected:
            if rejected.answer == 404 and is_new:
                return AddResult(event_id, "PENDING", [])
            raise
        # An event that is still running may list a part of its results.
        return replace(receipt, items=[]) if receipt.status in _OPEN else receipt

    def outcome(self, receipt: AddResult, owner: str) -> list[Copy]:
        """What an add made, once its event has ended."""
        began, pause = time.monotonic(), 0.05
        while receipt.event_id and receipt.status in _OPEN and not receipt.items:
            if (waited := time.monotonic() - began) > EVENT_SECONDS:
                slow = Outage(
                    Message("did not finish an add within {event_seconds} s", event_seconds=EVENT_SECONDS)
                )
                service.record_error(slow, "event")
                raise slow
            time.sleep(pause)
            pause = min(2 * pause, 2)
            receipt = self._event(receipt.event_id, is_new=waited < _APPEARS_SECONDS)
        if receipt.status == "FAILED":
            raise EventFailed(Message("mem0's service took the add, and then failed it."))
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

        for batch in batches(remote_ids, _BATCH):
            try:
                self._call("delete", partial(request, batch))
            except Rejected:
                # One that is gone already fails the whole batch.
                for remote_id in batch:
                    self.delete(remote_id)

    def _change(self, operation: str, request: Callable[[Any], object]) -> bool:
        try:
            self._write(operation, request, lambda: None)
        except Rejected as rejected:
            if rejected.answer != 404:
                raise
            return False
        return True


_RENEW_SECONDS = 5
_POLL_SECONDS = 0.1


def _length() -> timedelta:
    """Longer than any one call with its retries."""
    return timedelta(seconds=3 * settings.MEM0_TIMEOUT + 2 * _RENEW_SECONDS)


@contextmanager
def hold_lease(
    base_id: UUID, *, wait: float = 0, pulse: Callable[[], None] = lambda: None
) -> Iterator[RemoteBase]:
    """Raises `Busy` if another holds it for longer than `wait`, or takes it over later."""
    token, mirror, given_up = uuid.uuid4(), Mirror.objects.filter(base_id=base_id), time.monotonic() + wait
    mine = mirror.filter(holder=token)
    while not mirror.filter(held_until__lte=timezone.now()).update(
        holder=token, held_until=timezone.now() + _length()
    ):
        if time.monotonic() >= given_up:
            raise Busy
        # A sender with much to send would otherwise take it again at once.
        mirror.update(rest_until=timezone.now() + timedelta(seconds=1))
        pulse()
        time.sleep(_POLL_SECONDS)
    renewed = time.monotonic()

    def renew() -> None:
        nonlocal renewed
        pulse()
        if time.monotonic() - renewed > _RENEW_SECONDS:
            if not mine.update(held_until=timezone.now() + _length()):
                raise Busy
            renewed = time.monotonic()

    try:
        yield RemoteBase(mine.get(), renew)
    finally:
        mine.update(holder=None, held_until=timezone.now())


def release_all_leases() -> None:
    """For a start at which no other process can be running."""
    Mirror.objects.exclude(holder=None).update(holder=None, held_until=timezone.now())
