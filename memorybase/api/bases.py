import time
from contextlib import suppress
from uuid import UUID

from memorybase.access.caller import Caller, one
from memorybase.api.endpoint import NO_CONTENT, Endpoint, Operation, Wait, wait_for
from memorybase.api.paging import Page, Paging, page
from memorybase.api.shapes import BaseBody, describe_base
from memorybase.bases.models import MemoryBase
from memorybase.errors import NotFound
from memorybase.memories.bases import (
    BaseEdit,
    BaseRequest,
    configure_all,
    create_base,
    edit_base,
    protecting_job,
    with_counts,
)
from memorybase.memories.reembed import reembedding_job
from memorybase.memories.strategies import Config
from memorybase.upkeep.erasure import erase_base


def _describe(caller: Caller, base_id: UUID) -> BaseBody:
    return describe_base(one(with_counts(caller.bases()), "base", id=base_id))


class Bases(Endpoint):
    @Operation("List the bases", "read", {200: Page[BaseBody]}, query=Paging, layers=())
    def get(self, query: Paging) -> Page[BaseBody]:
        return page(self.request, query, with_counts(self.caller.bases()), describe_base)

    @Operation("Create a base", "manage", {201: BaseBody}, body=BaseRequest)
    def post(self, body: BaseRequest) -> BaseBody:
        """Without `strategies`, it gets facts, user preferences and summarization."""
        self.caller.require_whole_account()
        return _describe(self.caller, create_base(self.caller.account_id, body).id)


class Base(Endpoint):
    @Operation("Get a base", "read", {200: BaseBody}, layers=())
    def get(self, base: MemoryBase) -> BaseBody:
        return _describe(self.caller, base.id)

    @Operation("Edit a base", "manage", {200: BaseBody}, body=BaseEdit, query=Wait)
    def patch(self, base: MemoryBase, body: BaseEdit, query: Wait) -> BaseBody:
        """Another `embedding` starts `embedding_job`. Until that ends, searches use `active_embedding`.

        Another `sensitive_data` starts `sensitive_data_job`. What that redacts cannot be brought back.
        """
        self.caller.require_whole_base()
        base, until = edit_base(base, body), time.monotonic() + query.wait
        for job in filter(None, [reembedding_job(base), protecting_job(base)]):
            with suppress(NotFound):
                wait_for(job, max(until - time.monotonic(), 0))
        return _describe(self.caller, base.id)

    @Operation("Delete a base, with all that it holds", "manage", NO_CONTENT)
    def delete(self, base: MemoryBase) -> None:
        self.caller.require_whole_base()
        erase_base(base)


class Configure(Endpoint):
    @Operation(
        "Set a limit or a threshold on a base and all its strategies", "manage", {200: BaseBody}, body=Config
    )
    def post(self, base: MemoryBase, body: Config) -> BaseBody:
        """Searches then get what a run of the test questions showed for those figures."""
        self.caller.require_whole_base()
        configure_all(base, body)
        return _describe(self.caller, base.id)
