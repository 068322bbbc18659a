from uuid import UUID

from memorybase.access.caller import one
from memorybase.api.endpoint import NO_CONTENT, Endpoint, Operation
from memorybase.api.paging import Page, Paging, page
from memorybase.api.shapes import StrategyBody, describe_strategy
from memorybase.bases.models import MemoryBase
from memorybase.memories.strategies import (
    StrategyEdit,
    StrategyRequest,
    add_strategy,
    delete_strategy,
    edit_strategy,
)
from strategies.models import MemoryStrategy


def _strategy(base: MemoryBase, strategy_id: UUID) -> MemoryStrategy:
    return one(base.strategies.all(), "strategy", id=strategy_id)


class Strategies(Endpoint):
    @Operation("List a base's strategies", "read", {200: Page[StrategyBody]}, query=Paging)
    def get(self, base: MemoryBase, query: Paging) -> Page[StrategyBody]:
        return page(self.request, query, base.strategies.all(), describe_strategy, order=("created_at", "id"))

    @Operation("Add a strategy", "manage", {201: StrategyBody}, body=StrategyRequest)
    def post(self, base: MemoryBase, body: StrategyRequest) -> StrategyBody:
        self.caller.require_whole_base()
        return describe_strategy(add_strategy(base, body))


class Strategy(Endpoint):
    @Operation("Get a strategy", "read", {200: StrategyBody})
    def get(self, base: MemoryBase, strategy_id: UUID) -> StrategyBody:
        return describe_strategy(_strategy(base, strategy_id))

    @Operation("Edit a strategy", "manage", {200: StrategyBody}, body=StrategyEdit)
    def patch(self, base: MemoryBase, strategy_id: UUID, body: StrategyEdit) -> StrategyBody:
        self.caller.require_whole_base()
        return describe_strategy(edit_strategy(base, _strategy(base, strategy_id), body))

    @Operation("Delete a strategy, and keep its memories", "manage", NO_CONTENT)
    def delete(self, base: MemoryBase, strategy_id: UUID) -> None:
        self.caller.require_whole_base()
        delete_strategy(base, _strategy(base, strategy_id))
