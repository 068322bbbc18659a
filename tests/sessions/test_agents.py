import pytest

from tests.support.agent import ok

YAML = """\
name: Support bot
model: {name: small, temperature: 0}
system_prompt: |
  你好. Be brief.
memory:
  transfer_policy: carry_all
  stm_window: 20
  idle_timeout: null
"""


def put_yaml(api, base, data):
    return api.client.put(f"/api/v1/bases/{base.id}/agents/helper/", data, content_type="application/yaml")


def test_an_agent_with_no_profile_has_the_defaults_and_put_replaces_them(api, base, profile):
    route = f"bases/{base.id}/agents/helper/"
    defaults = ok(api.get(route))
    assert [
        defaults[name] for name in ("transfer_policy", "ltm_max_results", "stm_window", "idle_timeout")
    ] == [*("facts_only", 30, 50, 1800)]

    profile(ltm_max_results=3)
    assert profile(stm_window=5) == ok(api.get(route)) == {**defaults, "stm_window": 5}
    assert ok(api.put(route, defaults)) == defaults
    assert api.delete(route).status_code == 204
    assert ok(api.get(f"bases/{base.id}/agents/"))["count"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_is_loaded_from_an_agents_yaml_file(api, base, encoding):
    saved = ok(put_yaml(api, base, YAML.replace("\n", "\r\n").encode(encoding)))

    assert saved["system_prompt"] == "你好. Be brief.\n"
    assert (saved["transfer_policy"], saved["stm_window"], saved["idle_timeout"]) == ("carry_all", 20, None)


def test_bad_yaml_is_refused_with_its_cause(api, base):
    doubling = "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
    )
    for text, cause in {
        "memory:\n  stm_window: [": "line 2",
        "memory:\n  window: 5": "window",
        "memory:\n  stm_window: 0": "stm_window",
        "memory: 5": "memory",
        "": "memory",
        "memory: !!python/name:os.getcwd ''": "constructor",
        "memory:\n  system_prompt: 2024-13-45": "impossible value",
        "[" * 5000: "nested",
        doubling: "unknown",
    }.items():
        response = put_yaml(api, base, text.encode())

        assert response.status_code == 400 and cause in response.json()["detail"], response.json()
    assert not base.agents.exists()


def test_a_session_keeps_the_system_prompt_that_it_began_with(chat, profile):
    profile(system_prompt="Be brief.")
    first = chat().say("Hello")
    profile(system_prompt="Be thorough.")

    assert (first.prompt(), chat("s2").say("Hello").prompt()) == ("Be brief.", "Be thorough.")


def test_the_ltm_routes_write_and_clear_one_agent_in_the_keys_base(api, base, make_agent, make_base):
    other = make_base("Sales")
    api.remember(other, "Elsewhere", agent_id="helper")
    api.remember_all(base, ["Shared", {"content": "Another agent's", "agent_id": "sales"}])
    api.remember_all(base, [f"Note {number}" for number in range(150)], agent_id="helper", user_id="ada")
    api.remember(base, "Bob's", agent_id="helper", user_id="bob")
    agent, ada = make_agent("write", base=str(base.id)), make_agent("write", base=str(base.id), user_id="ada")
    route = "/api/agents/helper/memory/ltm"

    made = agent.client.post(
        route, {"content": "Refunds take 5 days", "type": "knowledge-base"}, "application/json"
    )

    assert (made.status_code, set(made.json())) == (201, {"id", "content", "type", "created_at"})
    assert api.found(base, "refund", agent_id="helper")[0] == "Refunds take 5 days"
    for refused in (
        api,
        make_agent("read", base=str(base.id)),
        make_agent(base=str(base.id), agent_id="sales"),
    ):
        assert refused.client.delete(route).status_code == 403
    assert ada.client.delete(route).status_code == 204
    assert set(api.listed(base, "agent_id=helper")) == {"Bob's", "Refunds take 5 days"}
    assert agent.client.delete(route).status_code == 204
    assert (set(api.listed(base)), api.listed(other)) == ({"Shared", "Another agent's"}, ["Elsewhere"])
    assert "Refunds take 5 days" not in api.found(base, "refund", agent_id="helper", threshold=0)


def test_the_rest_of_an_agents_file_may_hold_anything(api, base):
    assert ok(put_yaml(api, base, f"---\ntoken: !ENV TOKEN\n{YAML}---\n".encode()))["stm_window"] == 20
    assert ok(put_yaml(api, base, b"system_prompt: Hi\nmemory:\n  # stm_window: 5"))["stm_window"] == 50
    assert "system_prompt" in put_yaml(api, base, b"system_prompt: !include a.md\nmemory:").json()["fields"]
    assert "several" in put_yaml(api, base, f"{YAML}---\n{YAML}".encode()).json()["detail"]
