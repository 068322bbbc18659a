"""A long message comes back as the passage that matched, and an overlong query is searched by its end."""

import pytest

from memorybase.search.windows import passage, split_windows
from tests.search.helpers import CHORES
from tests.support.agent import ok
from tests.support.mem0_clients import Wire

BEES = "My grandmother keeps bees in Slovenia."
BEFORE, AFTER = (" ".join(f"{chore}." for chore in part) for part in (CHORES[:70], CHORES[70:140]))
LONG, QUERY = f"{BEFORE} {BEES} {AFTER}", "Who keeps bees?"


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


def is_passage(text):
    return BEES in text and text.startswith("… ") and text.endswith(" …") and len(text) < 1_300


def test_windows_that_touch_are_joined_and_a_gap_is_marked():
    windows = split_windows(LONG)

    joined = passage(LONG, len(windows), {0, 1})
    assert LONG.startswith(joined.removesuffix(" …")) and joined.endswith(f"{windows[1]} …")
    assert passage(LONG, len(windows), {0, len(windows) - 1}) == f"{windows[0]} … {windows[-1]}"
    assert passage(LONG[:700], 2, {0}) is None
    assert passage(LONG, len(windows), set()) is None


def test_a_long_turn_comes_as_its_passage_unless_it_is_wanted_whole(api, make_agent, base, chat):
    api.remember(base, LONG, type="turn", user_id="ada")

    [cut], [whole] = (api.search(base, QUERY, user_id="ada", whole=wanted) for wanted in (False, True))

    assert is_passage(cut["content"])
    assert (whole["content"], whole["passage"]) == (LONG, cut["content"])
    assert ok(api.get(f"bases/{base.id}/memories/{cut['id']}/"))["content"] == LONG
    assert Wire(make_agent(base=str(base.id))).found(QUERY, {"user_id": "ada"}) == [cut["content"]]
    prompt = chat().say(QUERY).prompt()
    assert cut["content"] in prompt and CHORES[0] not in prompt


def test_a_prompt_shows_no_part_of_a_secret_that_a_passage_would_cut(api, base, chat):
    lines = [f"MIIEvQ{number:02}" * 8 for number in range(25)]
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    api.remember(base, f"{BEFORE[:600]}\n{key}\n{BEES} {AFTER[:600]}", type="turn", user_id="ada")
    assert lines[-1] in api.search(base, QUERY, user_id="ada")[0]["passage"]

    context = str(chat().say(QUERY).post("context"))

    assert BEES in context and "MIIEvQ" not in context


def test_another_long_memory_stays_whole_and_names_its_passage(api, base):
    api.remember_all(base, [LONG, "Bees make honey"])

    hits = {hit["content"]: hit.get("passage") for hit in api.search(base, QUERY, threshold=0)}

    assert is_passage(hits[LONG]) and hits["Bees make honey"] is None


def test_a_long_message_of_a_session_comes_as_its_passage(api, base, chat):
    session = chat().say(LONG, *["ok"] * 50)

    layered = api.search(base, QUERY, layers=["contextual"], session_id="s1")

    assert is_passage(layered[0]["content"])
    assert session.post("search", query=QUERY)["results"][0]["content"] == layered[0]["content"]
    assert session.post("search", query=QUERY, whole=True)["results"][0]["content"] == LONG
    assert BEES in session.prompt(query=QUERY)


def test_mem0s_protocol_searches_an_overlong_query_by_its_end(api, make_agent, base):
    api.remember_all(base, [BEES, "I play the cello."], user_id="ada")
    joined = "Which instrument do I play? " + "user: nice weather\nassistant: it is\n" * 2_000 + QUERY

    assert Wire(make_agent(base=str(base.id))).found(joined, {"user_id": "ada"})[0] == BEES
