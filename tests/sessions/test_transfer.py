from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.sessions.models import Action, Item, MessageEmbedding, SessionMessage
from memorybase.sessions.tasks import end_idle
from strategies.conversation import Utterance
from strategies.explicit import asked_to_remember
from tests.support.agent import ok
from tests.support.chat import assistant, calling
from tests.support.llm_server import LlmServer

TALK = [
    "Hello! I live in Oslo. I prefer window seats.",
    assistant(
        "The night train from Oslo reaches Bergen at 6:30, and the sleeper cabins cost 950 kroner. "
        "The dining car closes at midnight. Bicycles need a reservation from May until September."
    ),
    "Remember that the door code is 4417.",
    calling("c1", name="memory__save_memory", arguments='{"content": "Trip planned for June"}'),
    calling("c2", name="save_memory", arguments="not JSON"),
]
KEPT = {
    "carry_all": {"Oslo.", "window", "4417", "June", "kroner"},
    "facts_only": {"Oslo.", "window", "4417", "June"},
    "explicit_only": {"4417", "June"},
    "none": set(),
}


def go_idle(minutes=31):
    with time_machine.travel(timezone.now() + timedelta(minutes=minutes)):
        end_idle()
    for job in Job.objects.filter(state="queued"):
        run_job(job.id)


@pytest.mark.parametrize("policy", KEPT)
def test_each_policy_keeps_what_it_says(api, base, chat, profile, policy):
    profile(transfer_policy=policy)

    kept = chat().say(*TALK).end()["memories"]

    stored = " ".join(api.listed(base, "user_id=ada&agent_id=helper&session_id=s1"))
    assert {word for word in KEPT["carry_all"] if word in stored} == KEPT[policy]
    assert len(kept) == len(api.listed(base))


def test_with_an_llm_only_the_policys_strategies_ask_it(chat, settings):
    with LlmServer() as server:
        settings.LLM_PROVIDER, settings.LLM_MODEL = "openai", "scripted"
        settings.LLM_BASE_URL, settings.LLM_API_KEY = server.url, "unused"

        told = chat(start={"transfer_policy": "explicit_only"}).say("Remember that I row.").end()
        extracted = chat("s2").say("I live in Oslo.").end()
        server.shutdown()

    assert [(memory["content"], memory["source"]["extractor"]) for memory in told["memories"]] == [
        ("I row.", "built-in")
    ]
    purposes = [spent["purpose"] for spent in extracted["tokens"]["by_strategy"]]
    # The fact that the LLM left out is kept in the user's words, and so is judged against the first.
    assert purposes == ["user-preferences", "facts", "judging"]


def test_facts_only_has_its_two_strategies_when_the_base_lacks_them(api, base, chat):
    ok(api.patch(f"bases/{base.id}/", {"strategies": [{"type": "summarization"}]}))

    assert {memory["type"] for memory in chat().say(TALK[0]).end()["memories"]} == {"fact", "user-preference"}


@pytest.mark.parametrize("strategies", [[], [{"type": "summarization", "enabled": False}]])
def test_a_base_with_no_strategy_switched_on_captures_nothing(
    api, base, chat, make_agent, worker, strategies
):
    ok(api.patch(f"bases/{base.id}/", {"strategies": strategies}))

    result = ok(api.post(f"{chat().say(TALK[0]).path}end/?wait=60"))["result"]
    said = {"messages": [{"role": "user", "content": "I live in Oslo."}], "user_id": "ada"}
    added = make_agent(base=base.id).client.post("/v3/memories/add/", said, "application/json")

    assert (
        result["warnings"]
        == ok(added)["warnings"]
        == ["The base has no enabled strategy. Add or enable one."]
    )
    assert api.listed(base) == []


def test_the_policy_none_deletes_the_messages_and_working_memory(api, chat, profile):
    profile(transfer_policy="carry_all")
    session = chat(start={"transfer_policy": "none"}).say(*TALK)
    session.post("begin", input="I live in Oslo")
    session.post("tool", tool="lookup", result="Oslo")
    session.put("city", "Oslo")

    assert "none" in session.end()["skipped"][0]["reason"]

    assert not any(kind.objects.exists() for kind in (SessionMessage, MessageEmbedding, Action, Item))
    assert "Oslo" not in str([session.post("context"), session.get("working/"), list(Job.objects.values())])


def test_a_session_with_no_user_transfers_only_when_a_policy_is_named(api, base, chat, profile):
    profile(stm_window=10)
    assert "user_id" in chat(user_id=None).say("I live in Oslo.").end()["skipped"][0]["reason"]
    assert api.listed(base) == []

    chat("s2", user_id=None, start={"transfer_policy": "facts_only"}).say("I own a bicycle.").end()
    profile(transfer_policy="facts_only")
    chat("s3", user_id=None).say("I work at Acme.").end()

    assert api.listed(base) == ["I work at Acme.", "I own a bicycle."]


def test_each_message_is_transferred_once_however_often_the_session_ends(api, base, chat):
    session = chat().say("I live in Oslo.")
    assert session.post("end")["id"] == session.post("end")["id"]
    [memory] = session.end()["memories"]
    api.delete(f"bases/{base.id}/memories/{memory['id']}/")

    assert session.end()["memories"] == []
    go_idle()

    assert api.listed(base) == []
    assert session.append("More").json()["code"] == "session_ended"


def test_an_idle_session_is_transferred_and_can_be_reopened(api, base, chat):
    session = chat().say("I live in Oslo.")
    session.put("draft", 1)
    go_idle(29)
    assert (session.get()["state"], api.listed(base)) == ("active", [])

    go_idle()
    assert (session.get()["state"], api.listed(base)) == ("idle", ["I live in Oslo."])

    assert (session.say("I own a bicycle.").get()["state"], session.items()) == ("active", {"draft": 1})
    ended = session.end()
    assert ([memory["content"] for memory in ended["memories"]], ended["skipped"]) == (
        ["I own a bicycle."],
        [],
    )


def test_open_sessions_follow_a_new_idle_timeout(chat, profile):
    session = chat().say("Hello")

    profile(idle_timeout=None)
    go_idle(10_000)
    assert session.get()["state"] == "active"
    profile(idle_timeout=60)
    go_idle(2)
    assert session.get()["state"] == "idle"


def test_deleting_a_session_right_after_its_end_loses_nothing(api, base, chat):
    session = chat().say(*(f"Okay {number % 10}?" for number in range(1000))).say("I live in Oslo.")
    job = session.post("end")
    api.delete(session.path)

    run_job(job["id"])

    assert api.listed(base) == ["I live in Oslo."]


def test_ending_again_retries_a_transfer_that_stopped(api, base, chat):
    session = chat().say("I live in Oslo.")
    ok(api.post(f"jobs/{session.post('end')['id']}/cancel/"))

    assert len(session.end()["memories"]) == 1


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (["Remember that I'm vegetarian. I live in Oslo."], ["I'm vegetarian."]),
        (["Please don’t forget my daughter is allergic to nuts"], ["My daughter is allergic to nuts"]),
        (["Can you remember that my locker is 12?"], ["My locker is 12"]),
        (["Thanks, and remember to call me Ada."], ["Call me Ada."]),
        (["Keep in mind: iPhones only"], ["iPhones only"]),
        (["I work nights, remember that."], ["I work nights"]),
        (["I work nights. Please remember that!"], ["I work nights."]),
        (["I work nights.", "Remember this."], ["I work nights."]),
        (["记住我对花生过敏。我住在北京。"], ["我对花生过敏。"]),
        (["请帮我记一下：周五交报告"], ["周五交报告"]),
        (["别忘了我喜欢绿茶"], ["我喜欢绿茶"]),
        (["不要忘记我住在杭州", "别忘记我吃素", "請記住我對貓過敏"], ["我住在杭州", "我吃素", "我對貓過敏"]),
        (["你能帮我记住我的车位是B12吗？", "记住这个周末我不在家"], ["我的车位是B12", "这个周末我不在家"]),
        (["我不吃辣，记住哦"], ["我不吃辣"]),
        (
            ["hi remember I row", "Can you remember whole milk is my choice?"],
            ["I row", "Whole milk is my choice"],
        ),
        (["remember when we went to Paris", "Remember the time I fell.", "你能记住多少东西？"], []),
        (["Do you remember that I moved?", "Remember when we met?", "Can you remember what I said?"], []),
        (["I remember that it rained.", "I can't remember my password.", "I never forget a face."], []),
        (["你还记得我吗？", "我记住了。", "我记得那天下雨了。"], []),
    ],
)
def test_only_what_was_asked_for_is_explicit(said, kept):
    now = timezone.now()
    utterances = [
        Utterance("assistant", "Remember that I am a bot.", now),
        *(Utterance("user", text, now) for text in said),
    ]

    assert [found.text for found in asked_to_remember(utterances).kept] == kept


def test_remember_that_after_an_answer_keeps_the_answer(chat):
    session = chat(start={"transfer_policy": "explicit_only"})
    session.say("Which gate is it?", assistant("Your flight leaves from gate 12."), "Remember that.")

    assert [memory["content"] for memory in session.end()["memories"]] == ["Your flight leaves from gate 12."]


def test_a_failed_transfer_is_not_lost_when_the_session_reopens(api, base, chat):
    session = chat().say("I live in Oslo.")
    with time_machine.travel(timezone.now() + timedelta(hours=1)):
        end_idle()
    Job.objects.update(state="failed")

    session.say("I own a bicycle.")
    go_idle()

    assert sorted(api.listed(base)) == ["I live in Oslo.", "I own a bicycle."]


def test_an_idle_session_says_why_nothing_was_kept(api, chat):
    session = chat(user_id=None).say("I live in Oslo.")
    go_idle()

    assert "user_id" in ok(api.get(f"jobs/{session.get()['transfer_job']}/"))["result"]["warnings"][0]


def test_a_damaged_session_does_not_keep_others_from_going_idle(api, base, chat):
    chat().say("Hello")
    SessionMessage.objects.update(tool_calls=[{}])
    chat("s2").say("I live in Oslo.")

    go_idle()

    assert api.listed(base) == ["I live in Oslo."]


def test_a_failed_save_does_not_undo_others_with_its_id(chat):
    session = chat(start={"transfer_policy": "explicit_only"})
    for content, worked in [("Ada rows", True), ("Ada sails", False), ("The boat is red", True)]:
        session.say(calling("0", name="save_memory", arguments=f'{{"content": "{content}"}}'))
        session.post("tool", tool="save_memory", tool_call_id="0", ok=worked)

    assert [memory["content"] for memory in session.end()["memories"]] == ["Ada rows", "The boat is red"]


def test_a_save_in_anthropics_shape_is_kept_unless_it_failed(chat):
    session = chat(start={"transfer_policy": "explicit_only"})
    for content, failed in [("Ada rows", False), ("Ada sails", True)]:
        use = {"type": "tool_use", "id": "0", "name": "save_memory", "input": {"content": content}}
        session.say(assistant([use]))
        session.say(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "0", "is_error": failed}]}
        )

    assert [memory["content"] for memory in session.end()["memories"]] == ["Ada rows"]


def test_putting_back_a_profile_does_not_share_sessions_with_no_user(api, base, chat, profile):
    profile(**ok(api.get(f"bases/{base.id}/agents/helper/")) | {"stm_window": 5})

    assert chat(user_id=None).say("I live in Oslo.").end()["memories"] == []


def test_a_remembered_answer_is_no_longer_than_a_memory_may_be(chat):
    session = chat(start={"transfer_policy": "explicit_only"})
    session.say("Which way?", assistant("Go north." + " " * 32_000 + "Then east."), "Remember that.")

    [memory] = session.end()["memories"]

    assert memory["content"].startswith("Go north.") and "east" not in memory["content"]
