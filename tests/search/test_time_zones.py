"""A day is the user's day."""

from datetime import UTC, datetime

import pytest
import time_machine

from memorybase.sessions.models import SessionMessage
from tests.support.chat import user
from tests.support.mem0_clients import Wire

# It is 9 March at 18:00 in Los Angeles, and 10 March in UTC.
NOW = datetime(2026, 3, 10, 1, tzinfo=UTC)
SUNDAY, MONDAY = "I cooked risotto", "I cooked goulash"


@pytest.fixture
def base(make_base):
    with time_machine.travel(NOW):
        yield make_base(embedding="fast")


@pytest.fixture
def meals(api, base):
    times = {SUNDAY: "2026-03-08T12:00:00-07:00", MONDAY: "2026-03-09T12:00:00-07:00"}
    api.remember_all(base, [{"content": text, "created_at": at} for text, at in times.items()], user_id="ada")


@pytest.mark.parametrize(
    ("zone", "meal"), [(None, MONDAY), ("America/Los_Angeles", SUNDAY), ("-07:00", SUNDAY)]
)
def test_yesterday_is_counted_in_the_time_zone_of_the_search(api, make_agent, base, meals, zone, meal):
    query, wire = "What did I cook yesterday?", Wire(make_agent(base=str(base.id)))

    assert api.found(base, query, user_id="ada", timezone=zone)[0] == meal
    assert wire.found(query, {"user_id": "ada"}, timezone=zone)[0] == meal


def test_a_date_in_a_filter_or_in_as_of_is_a_day_in_that_zone(api, base, meals):
    def found(**fields):
        return api.found(base, "cooked", user_id="ada", timezone="Asia/Tokyo", **fields)

    assert found(as_of="2026-03-09") == found(filters={"until": "2026-03-09"}) == [SUNDAY]
    assert found(filters={"since": "2026-03-10"}) == [MONDAY]
    assert len(found(as_of="2026-03-09T23:00:00Z")) == 2


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "+25:00", "../etc", "Europe", "a\0b", 2])
def test_an_unknown_time_zone_is_refused_by_name(api, base, zone):
    response = api.post(f"bases/{base.id}/search/", {"query": "x", "timezone": zone, "as_of": "2026-03-09"})

    assert response.status_code == 400
    assert "timezone" in response.content.decode()


def test_a_session_keeps_the_offset_for_its_memories_its_prompts_and_later_searches(api, base, chat, meals):
    said = chat().say(user("I adopted a kitten yesterday.", created_at="2026-03-09T17:30:00-07:00"))
    said.end()

    assert said.get("messages/")["results"][0]["created_at"] == "2026-03-10T00:30:00Z"
    assert SessionMessage.objects.get().utc_offset == -420
    prompt = chat("s2").say("Tell me about my kitten").prompt()
    assert "(2026-03-09) I adopted a kitten yesterday (2026-03-08)" in prompt
    assert api.found(base, "What did I cook yesterday?", user_id="ada")[0] == SUNDAY
    assert api.found(base, "What did I cook yesterday?", user_id="ada", timezone="UTC")[0] == MONDAY


def test_a_context_counts_days_as_the_latest_message_does(chat, meals):
    asking = chat().say(user("What did I cook yesterday?", created_at="2026-03-09T17:59:00-07:00"))

    assert asking.post("context")["memories"][0]["content"] == SUNDAY
    assert asking.post("context", timezone="UTC")["memories"][0]["content"] == MONDAY
