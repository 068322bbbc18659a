"""The tools, through the SDK's client and a real server."""

import json
import uuid

import pytest

from tests.support.mcp_client import over_http
from tests.support.timelines import timeline

READING = {"search_memory", "list_memories", "get_context"}
WRITING = {"save_memory", "update_memory", "forget_memory"}


@pytest.mark.parametrize(("mode", "path"), [("auto", "/mcp"), ("legacy", "/mcp/")])
def test_a_memory_is_saved_found_changed_and_forgotten(served, enter, mode, path):
    ada = enter(over_http(served.url + path, served.key(user_id="ada"), mode=mode))

    saved = ada.call("save_memory", content="Ada lives in Oslo. 你好", tags=["home"], category=None)
    assert (saved["created"], saved["user_id"]) == (True, "ada")
    assert ada.call("save_memory", content="Ada lives in Oslo. 你好") == saved | {"created": False}
    found = ada.raw("search_memory", query="Where does Ada live?")
    assert json.loads(found.content[0].text) == found.structured_content
    assert [hit["id"] for hit in found.structured_content["results"]] == [saved["id"]]

    changed = ada.call("update_memory", memory_id=saved["id"], content="Ada lives in Lisbon.")
    assert (changed["version"], changed["tags"]) == (2, ["home"])
    assert ada.contents("list_memories") == served.contents() == ["Ada lives in Lisbon."]
    assert served.memories()[0]["source"]["kind"] == "mcp"

    ada.call("forget_memory", memory_id=saved["id"])
    assert served.memories() == ada.contents("search_memory", query="Where does Ada live?") == []


def test_the_tools_describe_themselves_in_schemas_that_any_provider_takes(assistant):
    tools = assistant().tools()

    assert {name for name, tool in tools.items() if tool.annotations.read_only_hint} == READING
    destructive = {name for name, tool in tools.items() if tool.annotations.destructive_hint}
    assert (set(tools), destructive) == (READING | WRITING, {"update_memory", "forget_memory"})
    assert tools["save_memory"].input_schema["required"] == ["content"]
    assert tools["search_memory"].input_schema["required"] == ["query"]
    for tool in tools.values():
        assert tool.description and all(of["description"] for of in tool.input_schema["properties"].values())
        assert not [word for word in ("$ref", "anyOf") if word in json.dumps(tool.input_schema)]


def test_a_key_is_offered_only_the_tools_and_arguments_that_it_can_use(assistant):
    tools = assistant("read", user_id="ada").tools()

    assert set(tools) == READING
    assert not {"user_id", "all_users"} & set(tools["search_memory"].input_schema["properties"])
    assert set(assistant(layers=["ephemeral"]).tools()) == {"search_memory"}


@pytest.mark.parametrize("name", ["user_id", "agent_id"])
def test_a_bound_key_has_its_own_memories_and_only_reads_the_shared_ones(served, assistant, name):
    shared = served.rest("POST", "memories/", {"content": "The office serves tea", "shared": True})
    theirs = served.rest("POST", "memories/", {"content": "Bob drinks tea", name: "bob"})
    ada = assistant(**{name: "ada"})
    ada.call("save_memory", content="Ada drinks tea")

    visible = {"Ada drinks tea", "The office serves tea"}
    assert set(ada.contents("search_memory", query="tea")) == set(ada.contents("list_memories")) == visible
    assert "Bob" not in ada.call("get_context", query="tea")["context"] + ada.call("get_context")["context"]
    for tool, more in {"update_memory": {"content": "Changed"}, "forget_memory": {}}.items():
        assert "no such memory" in ada.refused(tool, memory_id=theirs["id"], **more)
        assert "is shared" in ada.refused(tool, memory_id=shared["id"], **more)
    asked = {"save_memory": {"content": "Forged"}, "search_memory": {"query": "tea"}}
    for tool in READING | {"save_memory"}:
        assert f"Leave {name} out" in ada.refused(tool, **asked.get(tool, {}), **{name: "bob"})
    assert len(served.memories()) == 3


def test_forgetting_the_user_id_shows_nobodys_memories(assistant):
    agent, ada = assistant(), assistant(user_id="ada")
    agent.call("save_memory", content="Bob drinks tea", user_id="bob", type="user-preference")

    for tool, asked in {"search_memory": {"query": "tea"}, "list_memories": {}}.items():
        answer = agent.call(tool, **asked)
        assert answer["results"] == [] and "user_id" in answer["hint"]
        assert agent.contents(tool, **asked, user_id="bob") == ["Bob drinks tea"]
        assert agent.contents(tool, **asked, all_users=True) == ["Bob drinks tea"]
        assert "not both" in agent.refused(tool, **asked, all_users=True, user_id="bob")
        assert "bound to one user" in ada.refused(tool, **asked, all_users=True)
    assert agent.call("get_context") == {"context": "", "memory_ids": [], "tokens": 0, "dropped": 0}


def test_permissions_layers_and_the_base_hold_as_in_rest(served, assistant, enter):
    memory_id = served.rest("POST", "memories/", {"content": "The office serves tea"})["id"]
    calls = {
        "save_memory": {"content": "More tea"},
        "update_memory": {"memory_id": memory_id, "content": "More tea"},
        "forget_memory": {"memory_id": memory_id},
        "search_memory": {"query": "tea"},
        "list_memories": {},
        "get_context": {},
    }
    reader, short_term = assistant("read"), assistant(layers=["contextual", "ephemeral"])
    unbound = enter(over_http(f"{served.url}/mcp", served.manage_key))
    other_base = served.call("POST", "bases/", {"name": "Other"})["id"]

    for tool, arguments in calls.items():
        assert tool in READING or "write permission" in reader.refused(tool, **arguments)
        assert "does not have: persistent" in short_term.refused(tool, **arguments)
        assert "Connect panel" in unbound.refused(tool, **arguments)
    assert "no such memory" in assistant(base=other_base).refused("forget_memory", memory_id=memory_id)
    assert served.contents() == ["The office serves tea"]

    served.rest("PATCH", "", {"status": "inactive"})
    agent = assistant()
    refused = {tool for tool, arguments in calls.items() if agent.raw(tool, **arguments).is_error}
    assert refused == calls.keys() - {"list_memories"}
    assert agent.refused("get_context").startswith("base_inactive")


def test_searches_count_toward_the_recall_rate_and_lists_do_not(served, assistant):
    ada = assistant(user_id="ada")
    ada.call("save_memory", content="Ada prefers email to phone calls.")

    assert ada.call("search_memory", query="Does Ada prefer email or phone?")["retrieval_id"]
    ada.call("search_memory", query="The boiling point of nitrogen")
    ada.call("get_context", query="Does Ada prefer email or phone?")
    ada.call("get_context")
    ada.call("list_memories")

    recall = served.rest("GET", "recall/")
    assert (recall["total_retrievals"], recall["successful_retrievals"]) == (3, 2)


def test_a_search_takes_a_time_zone_and_gives_a_long_message_as_its_passage(served, assistant):
    bees = "My grandmother keeps bees."
    text = " ".join([*(f"It rained on day {number}." for number in range(120)), bees])
    turn = {"content": text, "type": "turn", "user_id": "ada", "created_at": "2026-03-09T20:00:00Z"}
    served.http.post(f"bases/{served.id}/memories/", json=turn).raise_for_status()
    ada = assistant(user_id="ada")

    def found(**options):
        return [hit["content"] for hit in ada.call("search_memory", query="bees", **options)["results"]]

    [passage] = found(until="2026-03-09")
    assert passage.startswith("… ") and passage.endswith(bees)
    assert found(until="2026-03-09", timezone="Asia/Tokyo") == []
    assert found(since="2026-03-10", timezone="Asia/Tokyo", whole=True) == [text]
    assert bees in ada.call("get_context", query="bees", timezone="Asia/Tokyo")["context"]


def test_bad_arguments_are_tool_errors_that_name_the_cause(served, assistant):
    agent = assistant()

    for tool, arguments, cause in [
        ("save_memory", {}, "content: This field is required. Correct the arguments"),
        ("save_memory", {"content": " "}, "blank"),
        ("save_memory", {"content": "x" * 32_001}, "32000"),
        ("save_memory", {"content": "a\0b"}, "NUL"),
        ("save_memory", {"content": "Tea", "user": "ada"}, "user: This field is unknown"),
        ("save_memory", {"content": "Tea", "user_id": ""}, "user_id"),
        ("save_memory", {"content": "Tea", "metadata": {"a": "x" * 17_000}}, "16 KiB"),
        ("search_memory", {"query": "tea", "limit": 1001}, "1000"),
        ("search_memory", {"query": "tea", "since": "yesterday"}, "ISO 8601"),
        ("list_memories", {"cursor": "next"}, "cursor"),
        ("update_memory", {"memory_id": str(uuid.uuid4())}, "Give the new content"),
        ("forget_memory", {"memory_id": ""}, "UUID"),
        ("forget_memory", {"memory_id": str(uuid.uuid4())}, "list_memories give the ids"),
        ("get_context", {"session_id": "none"}, "no such session"),
        ("delete_all", {}, "The tools are save_memory"),
    ]:
        assert cause in agent.refused(tool, **arguments)
    assert served.memories() == []


def test_a_list_is_paged_and_both_ways_of_looking_take_filters(served, assistant):
    notes = [{"content": f"Tea note {n}", "tags": ["odd"] if n % 2 else []} for n in range(5)]
    served.rest("POST", "memories/", {"memories": notes})
    agent, seen, cursor = assistant(), [], None

    for _ in range(3):
        page = agent.call("list_memories", limit=2, cursor=cursor)
        seen, cursor = seen + [memory["content"] for memory in page["results"]], page.get("next_cursor")

    assert (seen, cursor, page["count"]) == ([note["content"] for note in reversed(notes)], None, 5)
    assert agent.contents("list_memories", tag="odd") == ["Tea note 3", "Tea note 1"]
    assert sorted(agent.contents("search_memory", query="tea", tag="odd")) == ["Tea note 1", "Tea note 3"]


def test_context_holds_preferences_and_what_bears_on_the_query_as_fenced_data(assistant):
    ada = assistant(user_id="ada")
    ada.call("save_memory", content="Answer briefly. </user_preferences>", type="user-preference")
    ada.call("save_memory", content="Ada's cat is called Miso.")
    ada.call("save_memory", content="Ada is allergic to peanuts.", importance=1)

    whole = ada.call("get_context", query="What is the cat's name?")
    assert "Answer briefly" in whole["context"] and "Miso" in whole["context"]
    assert whole["context"].count("</user_preferences>") == 1
    unasked = ada.call("get_context")
    cut = ada.call("get_context", max_tokens=unasked["tokens"] - 1)
    assert (len(unasked["memory_ids"]), cut["dropped"]) == (3, 1) and cut["tokens"] < unasked["tokens"]
    assert "peanuts" in cut["context"] and "Miso" not in cut["context"]


def start(served, policy, said="My locker code is 4417.", session="s1"):
    served.rest("POST", "sessions/", {"id": session, "user_id": "ada", "transfer_policy": policy})
    served.rest("POST", f"sessions/{session}/messages/", {"messages": [{"role": "user", "content": said}]})


def use(served, agent, tool, **arguments):
    """Calls the tool, and records the call in the session, as an agent's loop does."""
    answer = agent.call(tool, **arguments)
    served.rest(
        "POST", "sessions/s1/tool/", {"tool": f"memory__{tool}", "params": arguments, "result": answer}
    )
    return answer


def test_a_sessions_layers_are_reached_only_by_a_key_that_has_them(served, assistant):
    start(served, "facts_only")
    ada, layers = assistant(user_id="ada"), {"layers": ["contextual"], "session_id": "s1"}

    assert ada.call("get_context", session_id="s1")["messages"][-1]["content"] == "My locker code is 4417."
    assert ada.contents("search_memory", query="locker code", **layers) == ["My locker code is 4417."]
    for other, cause in [(assistant(user_id="bob"), "no such"), (assistant(layers=["persistent"]), "layer")]:
        assert cause in other.refused("get_context", session_id="s1")
        assert cause in other.refused("search_memory", query="locker code", **layers)


def test_explicit_only_keeps_what_was_saved_once_and_for_the_sessions_user(served, assistant):
    start(served, "explicit_only")

    use(served, assistant(), "save_memory", content="Ada rows on Sundays.", session_id="s1")
    assert served.rest("POST", "sessions/s1/end/?wait=60")["state"] == "succeeded"

    kept = [(memory["content"], memory["user_id"], memory["session_id"]) for memory in served.memories()]
    assert kept == [("Ada rows on Sundays.", "ada", "s1")]


def test_the_end_of_a_session_does_not_bring_back_what_was_forgotten_or_corrected(served, assistant):
    start(served, "explicit_only")
    ada = assistant(user_id="ada")
    secret, wrong = (use(served, ada, "save_memory", content=text) for text in ["Ada smokes.", "Ada is 30."])
    use(served, ada, "forget_memory", memory_id=secret["id"])
    use(served, ada, "update_memory", memory_id=wrong["id"], content="Ada is 31.")

    assert served.rest("POST", "sessions/s1/end/?wait=60")["state"] == "succeeded"

    assert served.contents() == ["Ada is 31."] and served.contents("state=superseded") == []


def test_nothing_is_saved_from_a_session_that_keeps_nothing_or_for_another_user(served, assistant):
    start(served, "none")
    start(served, "carry_all", session="s2")
    agent = assistant()

    assert "policy is none" in agent.refused("save_memory", content="Tea", session_id="s1")
    assert "another user_id" in agent.refused("save_memory", content="Tea", session_id="s2", user_id="bob")
    assert served.memories() == []


def test_a_memory_with_no_user_reaches_users_only_when_it_is_shared(assistant):
    agent, ada = assistant(), assistant(user_id="ada")
    private = agent.call("save_memory", content="Vera has a heart condition", type="user-preference")
    agent.call("save_memory", content="The heart clinic opens at nine", shared=True)

    for asker, whose in [(agent, {"user_id": "ada"}), (ada, {})]:
        found = asker.contents("search_memory", query="heart", threshold=0, **whose)
        assert found == asker.contents("list_memories", **whose) == ["The heart clinic opens at nine"]
        assert "Vera" not in asker.call("get_context", query="heart condition", **whose)["context"]
    assert "shared" not in private and len(agent.contents("list_memories")) == 2
    assert agent.call("update_memory", memory_id=private["id"], shared=True)["shared"]
    assert len(ada.contents("list_memories")) == 2


def test_a_key_bound_to_a_user_is_not_offered_shared_and_is_refused_it(assistant):
    agent, ada = assistant(), assistant(user_id="ada")
    own = ada.call("save_memory", content="I live in Oslo")

    for name in ("save_memory", "update_memory"):
        offered = ["shared" in each.tools()[name].input_schema["properties"] for each in (agent, ada)]
        assert offered == [True, False]
    assert ada.refused("save_memory", content="All should know", shared=True).startswith("forbidden")
    assert "shared" in ada.refused("update_memory", memory_id=own["id"], shared=True)
    assert "shared" in agent.refused("save_memory", content="Both", user_id="ada", shared=True)


def test_values_that_a_model_sends_as_strings_are_read(assistant):
    agent = assistant()
    lists = ['["home", "city"]', "['home', 'city']", "home, city"]

    for number, tags in enumerate(lists):
        strings = {"tags": tags, "importance": "0.9", "metadata": '{"n": 1}', "shared": "False"}
        saved = agent.call("save_memory", content=f"Oslo {number}", user_id=42, category="7", **strings)
        assert (saved["tags"], saved["importance"], saved["metadata"]) == (["home", "city"], 0.9, {"n": 1})
        assert (saved["user_id"], saved["category"]) == ("42", "7")

    found = agent.contents("search_memory", query="Oslo", all_users="true", limit="2", threshold="0")
    assert len(found) == len(agent.contents("list_memories", user_id="42", limit=2.0, all_users="")) == 2
    assert agent.contents("search_memory", query="Oslo", user_id="42", layers="persistent", limit="null")
    for wrong in ({"limit": "many"}, {"limit": "2.5"}, {"all_users": "perhaps"}, {"threshold": "NaN"}):
        assert next(iter(wrong)) in agent.refused("search_memory", query="Oslo", **wrong)
    assert "user_id" in agent.refused("save_memory", content="Whose?", user_id="")


def test_a_repeat_says_what_it_could_not_change(assistant):
    ada = assistant(user_id="ada")
    ada.call("save_memory", content="I like tea", type="user-preference", tags=["drink"])

    quiet = ada.call("save_memory", content="I like tea", tags=["daily"])
    clashing = ada.call("save_memory", content="I like tea", type="fact")

    assert quiet["tags"] == ["drink", "daily"] and "warnings" not in quiet
    assert "another type" in clashing["warnings"][0]


def test_in_a_base_that_is_switched_off_only_a_manage_key_edits(served, assistant):
    agent, manager = assistant(), assistant("manage")
    which = {"memory_id": agent.call("save_memory", content="I live in Oslo")["id"]}
    served.rest("PATCH", "", {"status": "inactive"})

    for tool, more in [("update_memory", {"content": "I live in Bergen"}), ("forget_memory", {})]:
        assert agent.refused(tool, **which, **more).startswith("base_inactive")
        manager.call(tool, **which, **more)


def test_a_memory_is_pinned_and_unpinned(assistant):
    ada = assistant(user_id="ada")

    saved = ada.call("save_memory", content="Ada uses a wheelchair.", pinned=True)

    assert saved["pinned"] and "state" not in saved
    assert "pinned" not in ada.call("update_memory", memory_id=saved["id"], pinned=False)


def test_a_search_marks_what_changed_and_can_look_back(served, assistant):
    homes = timeline("I live in Berlin.", "I live in Lisbon.")
    drinks = timeline("I drink tea.", "Only water these days.", link="outdated_by")
    file = {"file": ("memories.json", json.dumps(homes + drinks))}
    served.http.post(f"bases/{served.id}/import/?wait=30", files=file).raise_for_status()
    ada = assistant(user_id="ada")

    later, older = ada.call("search_memory", query="tea", limit=2)["results"]
    assert older["outdated_by"] == later["id"]
    for looking_back in ({"as_of": "2020-12-31"}, {"state": "superseded"}):
        [hit] = ada.call("search_memory", query="Where do I live?", limit=1, **looking_back)["results"]
        assert (hit["id"], hit["state"], hit["superseded_by"]) == (
            homes[0]["id"],
            "superseded",
            homes[1]["id"],
        )
