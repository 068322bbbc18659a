"""A memory is seen by every user only when it says so."""

import pytest

from tests.support.agent import ok
from tests.support.traces import finish

VERA = "My name is Vera and I have a heart condition."


def seen(agent, base, **scope):
    return set(agent.found(base, "Who is Vera, and when do we open?", threshold=0, **scope))


def capture(api, base, text, **fields):
    body = {"messages": [{"role": "user", "content": text}], **fields}
    return finish(api, api.post(f"bases/{base.id}/capture/", body))


def ltm(agent, **body):
    return agent.client.post("/api/agents/helper/memory/ltm", body, "application/json")


WAYS = {
    "write": lambda api, base, fields: api.remember(base, VERA, **fields),
    "batch": lambda api, base, fields: api.remember_all(base, [VERA], **fields),
    "capture": lambda api, base, fields: capture(api, base, VERA, **fields),
    "ltm": lambda api, base, fields: ok(ltm(api, content=VERA, shared=fields.get("shared", False))),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("fields", [{}, {"user_id": None}, {"shared": True}])
def test_a_user_sees_a_memory_with_no_user_only_if_it_is_shared(base, make_agent, way, fields):
    api, bob = make_agent(base=base.id), make_agent(user_id="bob")
    WAYS[way](api, base, fields)
    session = f"bases/{base.id}/sessions/chat/"
    ok(bob.post(f"{session}messages/", {"messages": [{"role": "user", "content": "Who is Vera?"}]}))

    expected = {VERA} if fields.get("shared") else set()
    assert seen(api, base, user_id="bob") == seen(bob, base) == set(bob.listed(base)) == expected
    assert {memory["content"] for memory in bob.export(base.id)} == expected
    assert {memory["content"] for memory in ok(bob.post(f"{session}context/", {}))["memories"]} == expected
    assert seen(api, base) == seen(api, base, all_users=True) == {VERA}


def test_an_edit_shares_and_unshares_at_once_but_never_shows_the_past(api, base, make_agent):
    bob = make_agent(user_id="bob")
    one = f"bases/{base.id}/memories/{api.remember(base, VERA)['id']}/"
    assert (seen(bob, base), bob.get(one).status_code) == (set(), 404)

    ok(api.patch(one, {"content": "We open at nine.", "shared": True}))

    assert seen(bob, base) == {"We open at nine."}
    assert [version["version"] for version in ok(bob.get(f"{one}history/"))["results"]] == [2]
    assert (
        "Vera"
        not in bob.get(f"{one}diff/").text + bob.get(f"bases/{base.id}/export.json").getvalue().decode()
    )
    assert (api.listed(base, "shared=true"), api.listed(base, "shared=false")) == (["We open at nine."], [])
    ok(api.patch(one, {"shared": False}))
    assert seen(bob, base) == set()


def test_a_memory_of_a_user_cannot_be_shared(api, base, make_agent):
    ada, route = make_agent(base=base.id, user_id="ada"), f"bases/{base.id}/"
    one = f"{route}memories/{ada.remember(base, VERA)['id']}/"
    both = {"user_id": "ada", "shared": True}

    for refused in [
        api.post(f"{route}memories/", {"content": VERA, **both}),
        api.post(f"{route}capture/", {"messages": [], **both}),
        api.patch(one, {"shared": True}),
        ada.patch(one, {"shared": True}),
    ]:
        assert (refused.status_code, list(refused.json()["fields"])) == (400, ["shared"])
    for refused in [
        ada.post(f"{route}memories/", {"content": VERA, "shared": True}),
        ada.post(f"{route}memories/", {"memories": [{"content": VERA, "shared": True}]}),
        ada.post(f"{route}capture/", {"messages": [], "shared": True}),
        ltm(ada, content=VERA, shared=True),
    ]:
        assert refused.status_code == 403
    assert seen(api, base, user_id="bob") == set()


def test_a_write_that_forgets_its_user_adds_nothing_to_a_shared_memory(api, base):
    hours = api.remember(base, "We open at nine.", shared=True)
    api.remember(base, "The gold plan is best.", key="plan", shared=True)

    repeat = api.remember(base, "We open at nine.", metadata={"asked_by": "Vera"})
    assert "no longer" in api.remember(base, "Vera is on the free plan.", key="plan")["warnings"][0]

    assert (repeat["id"], repeat["metadata"], repeat["shared"]) == (hours["id"], {}, True)
    assert "shared: true" in repeat["warnings"][0]
    assert seen(api, base, user_id="bob") == {"We open at nine."}


def test_writing_it_again_as_shared_shares_it_without_its_conversation(api, base):
    (kept,) = capture(api, base, "I work at the harbour.")["memories"]

    again = api.remember(base, kept["content"], shared=True)

    assert (again["id"], again["shared"], again["source"]["messages"]) == (kept["id"], True, None)


@pytest.mark.parametrize("has_users", [False, True])
def test_a_capture_with_no_user_supersedes_a_shared_fact_only_where_nobody_has_a_user(api, base, has_users):
    api.remember(base, "I live in Berlin.", shared=True)
    if has_users:
        api.remember(base, "Bob likes tea.", user_id="bob")

    result = capture(api, base, "I moved to Lisbon.")

    counts = result["counts"]
    assert any("names no user" in warning for warning in result["warnings"]) is has_users
    assert (counts["superseded"], counts["review"]) == ((0, 1) if has_users else (1, 0))
