import pytest

from tests.support.agent import ok
from tests.support.mem0_clients import Wire
from tests.support.traces import CARD, EMAIL, answer, fill


@pytest.fixture
def barred(make_agent, base):
    return make_agent("write", base=str(base.id), max_sensitivity="restricted")


def test_no_route_shows_a_barred_key_confidential_text(api, base, barred):
    routes = fill(api, base, CARD)

    responses = [barred.request(*route) for route in routes]

    assert [response.status_code for response in responses].count(200) == len(routes) - 4
    assert not any(CARD in response.getvalue().decode() for response in responses)
    assert "[CARD]" in answer(barred, "GET", f"bases/{base.id}/sessions/chat-ada-helper/messages/", None)


def test_confidential_memories_are_not_there_for_it_and_take_no_place_in_its_results(api, base, barred):
    secret, *_ = api.remember_all(
        base, [f"Ada's card is {CARD}", "Ada has asthma", "Ada's card is blue"], user_id=EMAIL
    )
    one, wire, mine = f"bases/{base.id}/memories/{secret['id']}/", Wire(barred), {"user_id": EMAIL}

    (hit,) = barred.search(base, f"Ada's card is {CARD}", limit=1, **mine)

    assert (hit["content"], hit["user_id"]) == ("Ada's card is blue", EMAIL)
    assert sorted(barred.listed(base)) == wire.listed(mine) == ["Ada has asthma", "Ada's card is blue"]
    assert sorted(wire.found("Ada's card", mine, threshold=0)) == wire.listed(mine)
    refused = [barred.get(one), barred.patch(one, {"tags": []}), barred.delete(one)]
    refused.append(wire.send("PUT", "/v1/batch/", {"memories": [{"memory_id": secret["id"], "text": "x"}]}))
    assert [response.status_code for response in refused] == [404] * 4


def test_it_cannot_read_or_restore_a_confidential_version(api, base, barred):
    one = f"bases/{base.id}/memories/{api.remember(base, CARD)['id']}/"
    ok(api.patch(one, {"content": "No card on file"}))

    assert [version["version"] for version in ok(barred.get(f"{one}history/"))["results"]] == [2]
    assert barred.post(f"{one}restore/", {"version": 1}).status_code == 400


def test_a_key_can_be_held_to_internal_memories_but_a_manage_key_cannot_be_barred(api, base, make_agent):
    api.remember_all(base, ["Ada has asthma", "Ada likes tea"])

    assert make_agent("read", max_sensitivity="internal").listed(base) == ["Ada likes tea"]
    refused = api.post("keys/", {"permission": "manage", "max_sensitivity": "restricted"})
    assert list(refused.json()["fields"]) == ["max_sensitivity"]


def test_a_secret_that_is_known_only_by_its_name_stays_hidden_and_cannot_be_guessed_by_score(
    api, base, barred
):
    session = f"bases/{base.id}/sessions/s/"
    ok(api.post(f"{session}begin/", {"input": "My PIN is 4821"}))
    ok(
        api.patch(
            f"{session}working/", {"variables": {"password": "sparkling horse", "passwords": ["Zq47pass"]}}
        )
    )
    ok(api.put(f"{session}storage/password/", {"value": "sparkling"}))
    question = {"query": "My PIN is 4821, password", "threshold": 0}
    layers = {"session_id": "s", "layers": ["contextual", "ephemeral"]}

    seen = [answer(barred, "GET", session + part, None) for part in ("storage/", "working/")]
    seen += [answer(barred, "POST", f"{session}context/", {})]
    found = ok(barred.post(f"bases/{base.id}/search/", question | layers))["results"]

    assert not any(secret in str([seen, found]) for secret in ("sparkling", "Zq47pass", "is 4821"))
    assert {hit["layer"] for hit in found} == {"ephemeral"}
    assert ok(barred.post(f"{session}search/", question))["results"] == []
