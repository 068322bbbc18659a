import pytest
from django.apps import apps

from memorybase.privacy.models import DataKey
from tests.support.agent import ok


def test_a_new_base_has_the_defaults(api):
    response = api.post("bases/", {"name": "Support"})
    base = response.json()

    assert response.status_code == 201
    assert [strategy["type"] for strategy in base["strategies"]] == [
        "facts",
        "user-preferences",
        "summarization",
    ]
    assert base["config"] == {"max_memories": 10, "similarity_threshold": 0.1}
    assert (base["status"], base["engine"], base["embedding"]) == ("active", "local", "english")
    assert (base["memory_count"], base["last_used_at"]) == (0, None)
    assert base["created_at"].endswith("Z")
    assert ok(api.get(f"bases/{base['id']}/")) == base


def test_a_base_may_have_no_strategies(api):
    assert ok(api.post("bases/", {"name": "Plain", "strategies": []}))["strategies"] == []


def test_patch_replaces_only_the_fields_that_it_names(api, make_base):
    base = make_base(description="Tickets", config={"max_memories": 3, "similarity_threshold": 0.4})

    edited = ok(api.patch(f"bases/{base.id}/", {"config": {"max_memories": 5}}))

    assert edited["config"] == {"max_memories": 5, "similarity_threshold": 0.1}
    assert (edited["name"], edited["description"], len(edited["strategies"])) == ("Support", "Tickets", 3)


def test_replacing_the_strategies_keeps_those_that_stay(api, base):
    facts, preferences, _ = ok(api.get(f"bases/{base.id}/"))["strategies"]
    wanted = [
        {"type": "facts"},
        {**preferences, "enabled": False},
        {"type": "custom-prompt", "prompt": "Deadlines"},
    ]

    strategies = ok(api.patch(f"bases/{base.id}/", {"strategies": wanted}))["strategies"]

    assert strategies[:2] == [facts, {**preferences, "enabled": False}]
    assert [strategy["prompt"] for strategy in strategies[2:]] == ["Deadlines"]


def test_a_bad_strategy_undoes_the_whole_change(api, base, make_base):
    foreign = str(make_base("Sales").strategies.first().id)

    edited = api.patch(f"bases/{base.id}/", {"name": "New", "strategies": [{"type": "facts", "id": foreign}]})
    created = api.post("bases/", {"name": "New", "strategies": [{"type": "custom-prompt"}]})

    assert list(edited.json()["fields"]) == ["strategies.0.id"]
    assert list(created.json()["fields"]) == ["strategies.0.prompt"]
    assert [base["name"] for base in ok(api.get("bases/"))["results"]] == ["Sales", "Support"]


def test_strategies_are_added_edited_and_deleted_and_their_memories_stay(api, base):
    route = f"bases/{base.id}/strategies/"
    made = ok(
        api.post(route, {"type": "custom-prompt", "prompt": "Deadlines", "config": {"max_memories": 2}})
    )
    memory = api.remember(base, "The report is due on Friday")
    base.memories.update(strategy=made["id"])

    assert ok(api.patch(f"{route}{made['id']}/", {"enabled": False})) == {**made, "enabled": False}
    assert "prompt" in api.patch(f"{route}{made['id']}/", {"prompt": " "}).json()["fields"]
    assert ok(api.get(route))["count"] == 4
    assert api.delete(f"{route}{made['id']}/").status_code == 204
    assert ok(api.get(f"bases/{base.id}/memories/{memory['id']}/"))["strategy"] is None


@pytest.mark.parametrize(
    "fields",
    [
        {"engine": "hosted"},
        {"sensitive_data": "shred"},
        {"retention": 60},
        {"embedding": "huge"},
    ],
)
def test_a_choice_that_is_not_offered_is_refused(api, fields):
    response = api.post("bases/", {"name": "Support", **fields})

    assert (response.status_code, list(response.json()["fields"])) == (400, list(fields))


def test_an_inactive_base_refuses_agents_but_can_be_managed(api, base):
    memory = api.remember(base, "Ada prefers email")
    ok(api.patch(f"bases/{base.id}/", {"status": "inactive"}))

    for route, body in {
        "memories": {"content": "New"},
        "search": {"query": "Ada"},
        "capture": {"messages": []},
    }.items():
        response = api.post(f"bases/{base.id}/{route}/", body)
        assert (response.status_code, response.json()["code"]) == (409, "base_inactive")
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"importance": 1}))
    assert api.listed(base) == [memory["content"] for memory in api.export(base.id)] == ["Ada prefers email"]
    assert api.upload(f"bases/{base.id}/import/", [{"content": "New"}]).status_code == 202


def test_deleting_a_base_leaves_no_row_of_it(api, base, make_base, make_agent):
    memory = api.remember(base, "Ada prefers email")
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"content": "Ada prefers calls"}))
    api.post(f"bases/{base.id}/capture/", {"messages": []}, headers={"Idempotency-Key": "one"})
    bound = make_agent(base=str(base.id))
    bound.search(base, "Ada")

    assert api.delete(f"bases/{base.id}/").status_code == 204

    ours = [model for model in apps.get_models() if model._meta.app_label not in ("auth", "contenttypes")]
    assert {model.__name__ for model in ours if model.objects.exists()} == {
        "Account",
        "ApiKey",
        "AuditEntry",
        "Erasure",
        "DataKey",
    }
    assert list(DataKey.objects.values_list("base", flat=True)) == [None]
    assert bound.get("bases/").status_code == 401


def test_listing_bases_takes_the_same_queries_however_many(api, make_base, django_assert_max_num_queries):
    for number in range(8):
        make_base(f"Base {number}")

    with django_assert_max_num_queries(5):
        assert ok(api.get("bases/"))["count"] == 8
