"""Changing a base's embedding profile."""

import pytest

from memorybase.jobs import worker
from memorybase.memories import reembed, writer
from memorybase.memories.bases import unreadable_count
from memorybase.memories.models import Embedding, MemoryBase
from memorybase.memories.schemas import Draft
from memorybase.memories.write import remember
from memorybase.search.index import index_cache
from memorybase.search.search import SearchRequest, search_memories
from tests.support.agent import ok

FACTS = ["Ada drives a red Volvo", "我对花生过敏", "The warranty lasts for two years"]


@pytest.fixture
def base(api, make_base):
    base = make_base(embedding="english")
    api.remember_all(base, FACTS)
    return base


def choose(api, base, profile, query=""):
    return ok(api.patch(f"bases/{base.id}/{query}", {"embedding": profile}))


def profiles():
    return sorted(Embedding.objects.values_list("profile", flat=True))


def test_the_new_profile_takes_over_and_the_old_vectors_go(api, base, worker):
    assert unreadable_count(base) == 1

    changed = choose(api, base, "multilingual", "?wait=60")
    job = ok(api.get(f"jobs/{base.jobs.get().id}/?wait=60"))

    assert (changed["embedding"], job["progress"]) == ("multilingual", {"done": 3, "total": 3})
    assert api.found(base, "peanut allergy")[0] == "我对花生过敏"
    assert (profiles(), unreadable_count(MemoryBase.objects.get())) == (["multilingual"] * 3, 0)


def test_search_and_writes_go_on_during_the_job(api, base, monkeypatch):
    changed = choose(api, base, "fast")
    volvo, _, warranty = api.export(base.id)
    embed, meanwhile = writer.embed_texts, []

    def embed_while_agents_work(*args):
        if not meanwhile:
            api.remember(base, "Ada keeps bees")
            api.patch(f"bases/{base.id}/memories/{volvo['id']}/", {"content": "Ada rides a horse"})
            api.delete(f"bases/{base.id}/memories/{warranty['id']}/")
            meanwhile.extend(api.found(base, "honey insects"))
        return embed(*args)

    monkeypatch.setattr(reembed, "embed_texts", embed_while_agents_work)
    worker.run_job(changed["embedding_job"])

    assert (changed["active_embedding"], meanwhile[0]) == ("english", "Ada keeps bees")
    assert profiles() == ["fast"] * 3
    assert api.found(base, "equestrian")[0] == "Ada rides a horse"


def test_a_request_that_began_before_the_switch_uses_the_new_profile(api, base):
    for_search, for_write = MemoryBase.objects.get(), MemoryBase.objects.get()
    worker.run_job(choose(api, base, "fast")["embedding_job"])
    index_cache.drop(base.id)

    assert search_memories(for_search, SearchRequest(query="car")).hits[0].memory.content == FACTS[0]
    remember(for_write, [Draft(content="Ada keeps bees")])
    assert profiles() == ["fast"] * 4


def test_changing_back_cancels_the_job(api, base):
    first = choose(api, base, "fast")["embedding_job"]

    back = choose(api, base, "english")
    for job in base.jobs.all():
        worker.run_job(job.id)

    assert (ok(api.get(f"jobs/{first}/"))["state"], back["embedding_job"]) == ("cancelled", None)
    assert profiles() == ["english"] * 3


def test_an_empty_base_changes_at_once(api, make_base):
    assert choose(api, make_base("Empty"), "fast")["active_embedding"] == "fast"
