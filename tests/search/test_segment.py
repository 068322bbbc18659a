import random
from dataclasses import replace

import numpy as np
import pytest

from memorybase.search.segment import Column, Segment
from tests.search.helpers import CHORES, NOW, Store


def test_filters_apply_before_the_cut():
    store = Store(CHORES)
    row = store.add("Quarks have fractional charge")

    assert store.rank("Who locked the van?", rows=[row]).rows == [row]
    assert store.gather("Who locked the van?", rows=[])[0] is None


@pytest.mark.parametrize("others", [[], CHORES], ids=["small", "large"])
def test_hidden_memories_stay_out_even_as_neighbours_or_by_code(others):
    store, thread = Store(others), (None, "one")
    expired = store.add("ZX9 expired", expires_at=NOW.timestamp() - 1, thread=thread)
    ours = store.add("ZX9 is ours", agent_id="ours", thread=thread)
    theirs = store.add("ZX9 is theirs", agent_id="theirs", thread=thread)
    removed = store.add("ZX9 was removed. " * 100, thread=thread)
    store.segments[0].remove([removed])

    found, _ = store.gather("ZX9 in January 2020", agent_id="ours")

    assert {expired, ours, theirs, removed} & set(found.rows.tolist()) == {ours}
    assert found.searched == len(others) + 1


def test_a_segment_that_was_changed_ranks_as_one_built_afresh():
    chance, changed = random.Random(1), Store()
    texts = [*CHORES[:60], *(". ".join(chance.sample(CHORES, 40)) for _ in range(6))]
    chance.shuffle(texts)
    entries = [changed.entry(text, thread=(None, str(n % 3))) for n, text in enumerate(texts)]
    segment, held = changed.segments[0], {}
    for _ in range(12):
        added = [entry for entry in chance.sample(entries, 30) if entry.row not in held]
        segment.add(added)
        held.update((entry.row, entry) for entry in added)
        gone = chance.sample(sorted(held), len(held) // 2)
        segment.remove(gone)
        held = {row: entry for row, entry in held.items() if row not in gone}
        fresh = Store()
        fresh.segments[0].add([held[row] for row in sorted(held)])

        got, wanted = (store.rank("Who locked the steel gate?") for store in (changed, fresh))

        assert len(segment) == len(held)
        assert dict(zip(got.rows, got.scores, strict=True)) == pytest.approx(
            dict(zip(wanted.rows, wanted.scores, strict=True)), abs=1e-4
        )


def test_removing_memories_gives_their_bytes_back():
    store = Store(CHORES)
    full = store.segments[0].nbytes

    store.segments[0].remove(list(store.texts))

    assert store.segments[0].nbytes == Segment().nbytes < full / 10
    assert store.gather("van")[0] is None


def test_candidates_do_not_alias_the_segment():
    store = Store(CHORES[:5])
    segment = store.segments[0]
    columns = [column.values for column in vars(segment).values() if isinstance(column, Column)]

    arrays = [value for value in vars(store.gather("van")[0]).values() if isinstance(value, np.ndarray)]

    assert not any(np.shares_memory(array, column) for array in arrays for column in columns)


@pytest.mark.parametrize("count", [2, 40])
def test_words_are_found_when_the_vectors_were_cut_into_other_windows(count):
    store = Store(CHORES[:5])
    entry = store.entry(". ".join([*CHORES[:60], "Zanzibar"]))
    store.segments[0].add([replace(entry, vectors=entry.vectors[:1].repeat(count, axis=0))])

    assert store.rank("Zanzibar", rerank=True).rows[0] == entry.row
