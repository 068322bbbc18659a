"""Filters that the index answers give what the database would."""

import random
from functools import reduce
from operator import and_, or_

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from memorybase.memories.models import Memory
from memorybase.privacy.digests import metadata_facet, tag_facet
from memorybase.search.search import SearchRequest, search_memories
from tests.support.agent import ok


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


def test_any_mix_of_conditions_finds_what_the_database_holds(api, base):
    chance = random.Random(0)
    choices = {
        "tags": [[], ["a"], ["a", "b"]],
        "metadata": [{}, {"n": 1}, {"n": "1"}],
        "category": [None, "a"],
        "user_id": [None, "a", "b"],
        "type": ["fact", "turn"],
        "importance": [0.2, 0.8],
    }
    texts = [f"Note {n}. " + "It rained. " * 80 * (n % 9 == 0) for n in range(30)]
    drafts = [{"content": text, **{name: chance.choice(v) for name, v in choices.items()}} for text in texts]
    stored = api.remember_all(base, drafts)
    leaves = [
        *(Q(facets__contains=tag_facet(base.id, tag)) for tag in "abc"),
        *(Q(facets__contains=metadata_facet(base.id, "n", value)) for value in (1, "1")),
        *(Q(category="a"), Q(user_id__in={"a", "c"}), Q(user_id__in=[]), Q(user_id=None), Q(type="turn")),
        Q(importance__gte=0.5),
    ]

    def draw(depth):
        parts = [draw(depth - 1) for _ in range(2)] if depth else [chance.choice(leaves)]
        joined = reduce(chance.choice([and_, or_]), parts)
        return ~joined if chance.random() < 0.3 else joined

    everything = SearchRequest(query="note", all_users=True, limit=100, threshold=0)
    # The second round is on an index that was compacted.
    for deleted in ([], stored[5:25]):
        for memory in deleted:
            api.delete(f"bases/{base.id}/memories/{memory['id']}/")
        base.refresh_from_db()
        for condition in (draw(chance.randrange(3)) for _ in range(25)):
            hits = search_memories(base, everything, condition=condition).hits
            assert {hit.memory for hit in hits} == set(Memory.objects.filter(condition)), condition


def test_a_tag_or_metadata_filter_reads_no_scope_and_follows_an_edit(api, base):
    first, _ = api.remember_all(base, ["Note one", "Note two"], tags=["old"], metadata={"team": 1})
    filters = {"tag": "old", "metadata": {"team": 1}}
    assert len(api.found(base, "note", filters=filters)) == 2

    with CaptureQueriesContext(connection) as made:
        api.search(base, "note", filters=filters)
    statements = [query["sql"] for query in made]
    ok(api.patch(f"bases/{base.id}/memories/{first['id']}/", {"tags": ["new"]}))

    assert statements and not [sql for sql in statements if " LIKE " in sql]
    assert api.found(base, "note", filters=filters) == ["Note two"]
    assert api.found(base, "note", filters={"tag": "new"}) == ["Note one"]
