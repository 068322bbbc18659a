"""A user's request to forget something."""

import pytest

from memorybase.jobs.models import Job
from strategies.reader import Comparison, Relation
from tests.support.conversations import said, texts
from tests.support.llm_server import facts

BERLIN, LISBON, TEA = "I live in Berlin.", "I moved to Lisbon.", "I love green tea."
FORGET = "Please forget that I live in Berlin."


def test_the_memory_is_archived_and_the_result_says_so(api, base, capture):
    capture(base, BERLIN, TEA)

    result = capture(base, FORGET, said("Done, I have deleted your home in Berlin.", role="assistant"))

    assert (texts(result["forgotten"]), result["counts"]["forgotten"]) == ([BERLIN], 1)
    assert (api.listed(base), api.listed(base, "state=archived")) == ([TEA], [BERLIN])
    assert not any("Berlin" in str(job.result) + str(job.payload) for job in Job.objects.all())


def test_its_copies_and_forerunners_go_too_and_other_statements_stay(api, base, capture):
    capture(base, "I live in Rome.", BERLIN)
    api.remember(base, f"User: {BERLIN} {TEA}", type="summary")
    api.remember(base, BERLIN, type="turn")

    capture(base, FORGET)

    assert (api.listed(base), api.listed(base, "state=superseded")) == ([f"User: {TEA}"], [])


def test_a_superseded_memory_can_be_forgotten(api, facts_base, capture):
    capture(facts_base, BERLIN, LISBON)

    assert BERLIN in texts(capture(facts_base, FORGET)["forgotten"])


def test_only_the_users_own_and_general_memories_are_forgotten(api, base, capture):
    own = [{"user_id": "ada"}, {"user_id": "ada", "agent_id": "guide"}]
    others = [{"shared": True}, {"user_id": "bob"}, {"user_id": "ada", "agent_id": "cook"}]
    written = api.remember_all(base, [{"content": BERLIN, **scope} for scope in own + others])

    result = capture(base, FORGET, user_id="ada", agent_id="guide")

    assert {each["id"] for each in result["forgotten"]} == {each["id"] for each in written[:2]}
    assert capture(base, FORGET)["forgotten"] == capture(base, FORGET, shared=True)["forgotten"] == []


def test_what_is_said_and_then_forgotten_is_not_stored_and_replaces_nothing(api, base, capture):
    capture(base, "I work at Acme.")

    result = capture(base, TEA, "I work at Globex now.", "Please forget what I just said.")

    assert sorted(api.listed(base)) == [TEA, "I work at Acme."]
    assert "Globex" not in str(result) and base.memories.count() == 2


def test_what_is_said_after_the_request_stays(api, facts_base, capture):
    capture(facts_base, said(BERLIN, 9))
    assert capture(facts_base, said(FORGET, 5))["forgotten"] == []

    capture(facts_base, "Please forget where I live. I live in Oslo.")

    assert api.listed(facts_base) == ["I live in Oslo."]


def test_a_request_that_matches_nothing_is_reported_without_its_text(api, base, capture):
    capture(base, TEA)

    result = capture(base, FORGET)

    assert "no stored memory matched" in result["warnings"][0] and "Berlin" not in str(result)
    assert api.listed(base) == [TEA]


@pytest.mark.parametrize(
    "talk",
    [
        ["Delete that from your memory."],
        ["Erase what I told you."],
        ["I drink black tea at work.", "Please forget what I just said."],
    ],
)
def test_a_request_that_names_nothing_archives_no_other_memory(api, base, capture, monkeypatch, talk):
    api.remember_all(base, [TEA, BERLIN])
    monkeypatch.setattr(Comparison, "relation", Relation.FORGETS)

    assert capture(base, *talk)["forgotten"] == []
    assert sorted(api.listed(base)) == [BERLIN, TEA]


def test_a_dry_run_forgets_nothing(api, base, capture):
    api.remember(base, BERLIN)

    assert texts(capture(base, FORGET, dry_run=True)["forgotten"]) == api.listed(base) == [BERLIN]


@pytest.mark.parametrize("extracted", [[], ["User works at Acme"]])
def test_it_holds_with_an_llm(llm, api, facts_base, capture, extracted):
    api.remember(facts_base, "User works at Acme")
    llm.script = [facts(*extracted)]

    capture(facts_base, "I work at Acme.", "Forget where I work.")

    assert api.listed(facts_base) == []
