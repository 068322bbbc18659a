"""Brings the later memory into a search's results wherever an earlier one matched.

A change seldom has the words of the question: "I'm at Stripe now" answers "where do I work" only through the
"I work at Deloitte" that it replaced. So a superseded memory hands its place to its successor, and an
outdated one has the later memory put before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from django.db import connection
from django.db.models import Q

from memorybase.memories.models import Memory, MemoryBase, State, unexpired_q
from memorybase.search.query import Hit, Query

# The most links that one search follows, in all its chains together.
_MAX_LINKS = 5_000
_TABLE = Memory._meta.db_table
_LATER = f"CASE m.state WHEN '{State.SUPERSEDED}' THEN m.superseded_by ELSE m.outdated_by END"
# One statement, since a value that changes daily makes a long chain. UNION ends a chain that is a circle.
_CHAINS = f"""
    WITH RECURSIVE chain(number, id, state, later) AS (
        SELECT m."row", m.id, m.state, {_LATER} FROM "{_TABLE}" m WHERE m."row" IN ({{rows}})
        UNION
        SELECT m."row", m.id, m.state, {_LATER}
        FROM chain JOIN "{_TABLE}" m ON m.id = chain.later AND m.base_id = %s
    )
    SELECT * FROM chain LIMIT {_MAX_LINKS}
"""


def add_successors(
    base: MemoryBase, query: Query, hits: Sequence[Hit], asks_about_past: Callable[[], bool]
) -> list[Hit]:
    """Returns an engine's hits with the later memories among them, within the query's limit.

    A later memory takes the score of the one that led to it, so scores never rise down the list. A superseded
    lead stays only in the answer to a question about the past, and its successor then follows it.
    """
    leads = {hit.memory.row for hit in hits if query.with_leads and hit.memory.state == State.SUPERSEDED}
    outdated = {hit.memory.row for hit in hits if hit.memory.outdated_by and hit.memory.state == State.ACTIVE}
    if not (leads or outdated):
        return list(hits)
    later = _later_memories(base, query, [*leads, *outdated])

    keeps_leads = bool(leads) and asks_about_past()
    ranked: dict[int, Hit] = {}
    for hit in hits:
        if keeps_leads or hit.memory.row not in leads:
            ranked.setdefault(hit.memory.row, hit)
        if hit.memory.row in leads and (chain := later[hit.memory.row]):
            ranked.setdefault(chain[0].row, replace(hit, memory=chain[0], passage=None))
            later.setdefault(chain[0].row, chain[1:])
    in_order = list(ranked.values())
    chosen, _ = query.cut((hit.score, hit.memory.strategy_id) for hit in in_order)

    results: dict[int, Hit] = {}
    for hit in (in_order[position] for position in chosen):
        if hit.memory.row not in leads:
            for memory in reversed(later.get(hit.memory.row, [])):
                results.setdefault(memory.row, replace(hit, memory=memory, passage=None))
        results.setdefault(hit.memory.row, hit)
    return list(results.values())[: query.cutoff.limit]


def _later_memories(base: MemoryBase, query: Query, rows: Sequence[int]) -> dict[int, list[Memory]]:
    """Returns the chain of later memories that the query may see, for each of the rows, nearest first.

    A chain goes on through a memory that is superseded itself, or hidden from the query.
    """
    base_id = MemoryBase._meta.pk.get_db_prep_value(base.id, connection)
    with connection.cursor() as cursor:
        cursor.execute(_CHAINS.format(rows=", ".join(["%s"] * len(rows))), [*rows, base_id])
        links = cursor.fetchall()
    row_of = {memory_id: row for row, memory_id, _, _ in links}
    next_row = {row: row_of.get(later) for row, _, _, later in links}
    wanted = {row for row, _, state, _ in links if state in query.states}.intersection(next_row.values())
    # The base is not named, so that the planner has no index to choose but the primary key.
    memories = Memory.objects.seen_by(query.user_id, query.agent_id, all_users=query.all_users)
    memories = memories.filter(query.condition or Q(), unexpired_q(), row__in=wanted, state__in=query.states)
    visible = {memory.row: memory for memory in memories}

    chains = {}
    for start in rows:
        path: dict[int, None] = {start: None}
        row = next_row.get(start)
        while row is not None and row not in path:
            path[row], row = None, next_row[row]
        chains[start] = [visible[row] for row in path if row != start and row in visible]
    return chains
