"""Reads and writes one base's part of the mem0 project, and holds the lease that keeps writes in order.

Every request names the base, and every reply is checked for it. mem0 hides a row that it takes for a near
duplicate of another, and calls that merging. The row is still a memory of ours, so every read asks for
merged rows too.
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
from typing import Any, Self, TypeVar
from urllib.parse import quote

from django.conf import settings
from django.utils import timezone

from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.engine.hosted import mirrors
from memorybase.engine.hosted.copies import MARKER, Copy, app_id_for
from memorybase.engine.hosted.errors import Busy, EventFailed, Outage, Rejected, ServiceError
from memorybase.engine.hosted.models import Mirror
from memorybase.engine.hosted.service import deadline_after, get_service, record_fault

T = TypeVar("T")

# How long an add's event may take to end, and how long a new one may be unknown to the service.
EVENT_SECONDS = 60
_NEW_EVENT_SECONDS = 5
_OPEN_STATUSES = ("PENDING", "RUNNING")
_EVENT_PAGES = 3
_PAGE = 200
_DELETE_BATCH = 1_000
_LEASE_RENEW_SECONDS = 5
_LEASE_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Page:
    """One page of a listing. `total` is the number of rows on all pages."""

    items: list[dict[str, Any]]
    total: int
    is_last: bool


def list_pages(call: Callable[..., Page], filters: dict[str, Any], **options: object) -> Iterator[Page]:
    """Lists the rows that match `filters`. `call` takes an operation's name and a request, and makes it.

    Pages are asked for by number. The `next` address is the service's word, and is never followed.
    """

    def request(number: int, client: Any) -> Page:
        reply = client.get_all(page_size=_PAGE, show_expired=True, filters=filters, page=number, **options)
        items = [{**item} for item in reply["results"]]
        return Page(items, int(reply.get("count") or len(items)), is_last=not (items and reply.get("next")))

    for number in count(1):
        try:
            page = call("list", partial(request, number))
        except Rejected as error:
            # The last page has gone, since rows were deleted meanwhile.
            if number > 1 and error.remote_status == 404:
                return
            raise
        yield page
        if page.is_last:
            return


@dataclass(frozen=True)
class AddResult:
    """What an add, or the event in which mem0 carries it out, has answered so far."""

    event_id: str | None
    status: str
    items: list[dict[str, Any]]

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> Self:
        """Reads a reply. One of another shape raises, so that the call counts as failed."""
        event_id = reply.get("event_id") or reply.get("id")
        if not (event_id or "results" in reply):
            raise TypeError
        added = [item for item in reply.get("results") or [] if item.get("event", "ADD") == "ADD"]
        for item in added:
            Copy.from_reply(item)
        return cls(event_id and str(event_id), reply.get("status") or "SUCCEEDED", added)


@dataclass(frozen=True)
class RemoteBase:
    """The copies of one base's memories on mem0's service.

    `heartbeat` is called before each request, and may raise to stop. `until` is one deadline for all the
    requests together. Without it, each has its own.
    """

    mirror: Mirror
    heartbeat: Callable[[], None] = lambda: None
    until: float | None = None

    def search(self, query: str, owners: Sequence[str] | None, **options: object) -> tuple[list[Copy], int]:
        """Returns the base's hits, and how many came back in all. With no `owners`, it searches them all."""

        def request(client: Any) -> tuple[list[Copy], int]:
            reply = client.search(query, filters=self._filters(owners), include_merged=True, **options)
            items = reply["results"]
            return self._own_copies(items, allow_ownerless=True), len(items)

        return self._call("search", request)

    def list_copies(
        self, owner: str | None = None, *conditions: dict[str, Any]
    ) -> Iterator[tuple[list[Copy], int]]:
        """Yields the base's copies a page at a time, each page with the number of rows in all."""
        filters = self._filters([owner] if owner else None, *conditions)
        for page in list_pages(self._call, filters, include_merged=True):
            yield self._own_copies(page.items), page.total

    def list_by_metadata(self, owner: str | None, **metadata: str) -> list[Copy]:
        """Returns the copies that have this metadata. If mem0 rejects the filter, it is applied only here."""

        def matching(*conditions: dict[str, Any]) -> list[Copy]:
            copies = (copy for page, _ in self.list_copies(owner, *conditions) for copy in page)
            return [copy for copy in copies if metadata.items() <= copy.metadata.items()]

        try:
            return matching({"metadata": metadata}) if metadata else matching()
        except Rejected:
            return matching()

    def find(self, wording: str, owner: str | None = None, **metadata: str) -> str | None:
        """Returns mem0's id for a copy with this wording and this metadata, if it has one."""
        copies = self.list_by_metadata(owner, **metadata)
        return next((copy.id for copy in copies if copy.wording == wording), None)

    def add(self, copy: Copy) -> str:
        """Stores the copy as it is written, once, and returns mem0's id for it."""
        assert copy.created_at
        find_by_marker = partial(self.find, copy.wording, copy.owner, **{MARKER: str(copy.marker)})
        fields = self._add_fields(copy.owner, copy.metadata, datetime.fromisoformat(copy.created_at))

        def request(client: Any) -> AddResult | str:
            return AddResult.from_reply(client.add(copy.text, infer=False, **fields))

        result = self._write("add", request, find_by_marker)
        if isinstance(result, str):
            return result
        try:
            made = self.wait_for_add(result, copy.owner)
            remote_id = next((each.id for each in made if each.wording == copy.wording), None)
            # The answer may leave out a row that was merged at once, or name the one that it went into.
            remote_id = remote_id or find_by_marker()
            # It has nothing at all if mem0 holds the very text already.
            remote_id = remote_id or (made[0].id if made else self.find(copy.wording, copy.owner))
        except ServiceError as error:
            error.maybe_applied = True
            raise
        if remote_id is None:
            cause = Message("mem0's service took a memory, and does not list it yet.")
            raise Outage(cause, remote_status=200)
        return remote_id

    def start_extraction(
        self, messages: list[dict[str, str]], owner: str, instructions: str, at: datetime, **metadata: str
    ) -> AddResult:
        """Has mem0 extract memories from the messages. `metadata` must tell this add from every other."""
        fields = {**self._add_fields(owner, metadata, at), "custom_instructions": instructions}
        return self._write(
            "add",
            lambda client: AddResult.from_reply(client.add(messages, **fields)),
            partial(self.find_extraction, owner, **metadata),
        )

    def find_extraction(self, owner: str, **metadata: str) -> AddResult | None:
        """Looks for an add whose reply was lost: among the latest events, then by the rows that it made."""

        def request(number: int, client: Any) -> tuple[list[dict[str, Any]], bool]:
            reply = _get_json(client, "/v1/events/", page=number)
            return [{**event} for event in reply["results"]], bool(reply.get("next"))

        for number in range(1, _EVENT_PAGES + 1):
            try:
                events, has_more = self._call("event", partial(request, number))
            except Rejected:
                break
            for event in events:
                sent = json.dumps([event.get("payload"), event.get("metadata")])
                if all(value in sent for value in metadata.values()) and event.get("status") != "FAILED":
                    return AddResult(str(event.get("id")), "PENDING", [])
            if not has_more:
                break
        made = [{"id": copy.id, "memory": copy.text} for copy in self.list_by_metadata(owner, **metadata)]
        return AddResult(None, "SUCCEEDED", made) if made else None

    def wait_for_add(self, result: AddResult, owner: str) -> list[Copy]:
        """Polls an add's event until it has ended, and returns the copies that it made."""
        began, pause = time.monotonic(), 0.05
        while result.event_id and result.status in _OPEN_STATUSES and not result.items:
            waited = time.monotonic() - began
            if waited > EVENT_SECONDS:
                outage = Outage(
                    Message("mem0's service did not finish an add within {seconds} s.", seconds=EVENT_SECONDS)
                )
                record_fault(outage, "event")
                raise outage
            time.sleep(pause)
            pause = min(2 * pause, 2)
            result = self._get_event(result.event_id, is_new=waited < _NEW_EVENT_SECONDS)
        if result.status == "FAILED":
            raise EventFailed(Message("mem0's service took the add, and then failed it."))
        copies = map(Copy.from_reply, result.items)
        return [replace(copy, owner=owner) for copy in copies if copy.owner in ("", owner)]

    def _get_event(self, event_id: str, *, is_new: bool) -> AddResult:
        def request(client: Any) -> AddResult:
            reply = _get_json(client, f"/v1/event/{quote(event_id, safe='')}/")
            return AddResult.from_reply({"id": event_id, **reply})

        try:
            result = self._call("event", request)
        except Rejected as error:
            if error.remote_status == 404 and is_new:
                return AddResult(event_id, "PENDING", [])
            raise
        # An event that is still running may list a part of its results.
        return replace(result, items=[]) if result.status in _OPEN_STATUSES else result

    def update(self, remote_id: str, copy: Copy) -> bool:
        """Replaces a row's text and metadata. Returns False if mem0 does not have the row."""
        return self._write_if_exists(
            "update", lambda client: client.update(remote_id, text=copy.text, metadata=copy.metadata)
        )

    def delete(self, remote_id: str) -> None:
        """Deletes a row, if mem0 still has it."""
        self._write_if_exists("delete", lambda client: client.delete(remote_id))

    def delete_many(self, remote_ids: Sequence[str]) -> None:
        def request(ids: Sequence[str], client: Any) -> object:
            return client.batch_delete([{"memory_id": remote_id} for remote_id in ids])

        for batch in batches(remote_ids, _DELETE_BATCH):
            try:
                self._call("delete", partial(request, batch))
            except Rejected:
                # One that is gone already fails the whole batch.
                for remote_id in batch:
                    self.delete(remote_id)

    def _call(self, operation: str, request: Callable[[Any], T], **options: Any) -> T:
        """Makes a request in the base's project. The first one pins the base to the project of the key."""
        self.heartbeat()
        until = self.until or deadline_after()
        if self.mirror.project_id is None:
            unpinned = Mirror.objects.filter(base_id=self.mirror.base_id, project_id=None)
            unpinned.update(project_id=get_service().ping(until))
            self.mirror.refresh_from_db(fields=["project_id"])
        return get_service().call(operation, request, until=until, project=self.mirror.project_id, **options)

    def _write(self, operation: str, request: Callable[[Any], T], find_result: Callable[[], T | None]) -> T:
        """Makes a request that changes something. If a reply is lost, `find_result` looks for what it did."""

        def recover() -> T | None:
            mirrors.record_lost_reply(self.mirror.base_id)
            return find_result()

        try:
            return self._call(operation, request, recover=recover)
        except ServiceError as error:
            if error.maybe_applied:
                mirrors.record_lost_reply(self.mirror.base_id)
            raise

    def _write_if_exists(self, operation: str, request: Callable[[Any], object]) -> bool:
        try:
            self._write(operation, request, lambda: None)
        except Rejected as error:
            if error.remote_status != 404:
                raise
            return False
        return True

    @property
    def _app_id(self) -> str:
        return app_id_for(self.mirror.base_id)

    def _add_fields(self, owner: str, metadata: dict[str, Any], at: datetime) -> dict[str, Any]:
        timestamp = int(at.timestamp())
        return {"app_id": self._app_id, "user_id": owner, "metadata": metadata, "timestamp": timestamp}

    def _filters(self, owners: Sequence[str] | None, *conditions: dict[str, Any]) -> dict[str, Any]:
        """Returns mem0's filter for the owners. It names both ids, since one left out may mean "none"."""
        users: object = "*"
        if owners is not None:
            users = owners[0] if len(owners) == 1 else {"in": list(owners)}
        return {"AND": [{"app_id": self._app_id}, {"user_id": users}, *conditions]}

    def _own_copies(self, items: Sequence[dict[str, Any]], *, allow_ownerless: bool = False) -> list[Copy]:
        """Returns those rows of a reply that belong to this base.

        With `allow_ownerless`, rows that name no owner pass too. The caller must then know them by their ids.
        """
        copies = []
        for item in items:
            owner = item.get("user_id")
            has_our_owner = str(owner).startswith(f"{self._app_id}-") if owner else allow_ownerless
            is_ours = has_our_owner and item.get("app_id") in (None, self._app_id)
            if is_ours and item.get("id") and isinstance(item.get("memory"), str):
                copies.append(Copy.from_reply(item))
        return copies


def _get_json(client: Any, path: str, **query: object) -> Any:
    """Makes a GET on the client's own connection, since the client has no method for events."""
    return client.client.get(path, params=query).raise_for_status().json()


@contextmanager
def hold_lease(
    base_id: uuid.UUID, *, wait: float = 0, heartbeat: Callable[[], None] = lambda: None
) -> Iterator[RemoteBase]:
    """Lets this thread alone, of all processes, change the base's copies for the length of the block.

    The sender, a reconcile and an erasure all write to mem0, and two at once could apply a memory's changes
    out of order. No transaction may stay open over a network call, so the lock is a lease in the `Mirror`
    row, taken by one conditional UPDATE. It runs out by itself if its holder dies. The `RemoteBase` that is
    yielded renews it before its requests, and it lasts longer than any one call with its retries. So a holder
    that stalled and lost it finds that out before it sends again.

    Raises `Busy` if another holds the lease for more than `wait` seconds, or takes it over later.
    """
    length = timedelta(seconds=3 * settings.MEM0_TIMEOUT + 2 * _LEASE_RENEW_SECONDS)
    token = uuid.uuid4()
    mirror = Mirror.objects.filter(base_id=base_id)
    mine = mirror.filter(holder=token)
    give_up_at = time.monotonic() + wait
    while not mirror.filter(held_until__lte=timezone.now()).update(
        holder=token, held_until=timezone.now() + length
    ):
        if time.monotonic() >= give_up_at:
            raise Busy
        # A sender with much to send would otherwise take it again at once.
        mirror.update(rest_until=timezone.now() + timedelta(seconds=1))
        heartbeat()
        time.sleep(_LEASE_POLL_SECONDS)
    renewed_at = time.monotonic()

    def renew() -> None:
        nonlocal renewed_at
        heartbeat()
        if time.monotonic() - renewed_at > _LEASE_RENEW_SECONDS:
            if not mine.update(held_until=timezone.now() + length):
                raise Busy
            renewed_at = time.monotonic()

    try:
        yield RemoteBase(mine.get(), renew)
    finally:
        mine.update(holder=None, held_until=timezone.now())
