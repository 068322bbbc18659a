"""`redact` and `block`, and what a change of `sensitive_data` does to what is stored."""

import json
import re

import pytest

from memorybase.jobs.worker import run_job
from memorybase.memories.models import Embedding
from memorybase.memories.schemas import Draft
from memorybase.memories.write import remember
from memorybase.privacy.policy import HandlingChanged
from tests.privacy.helpers import is_held, user
from tests.support.agent import ok
from tests.support.hosted import drain
from tests.support.llm_server import Refusal, facts
from tests.support.traces import CARD, EMAIL, answer, change_handling, fill, finish, is_stored


def test_redact_leaves_a_placeholder_wherever_the_text_would_be(api, base):
    change_handling(api, base, "redact")

    routes = fill(api, base, CARD)
    finish(
        api,
        api.upload(
            f"bases/{base.id}/import/", [{"content": CARD}, {"content": CARD, "created_at": "some day"}]
        ),
    )

    assert not is_held(CARD)
    assert [path for method, path, body in routes if "[CARD]" not in answer(api, method, path, body)] == []


def test_redacting_keeps_ids_and_leaves_a_tool_calls_arguments_valid(api, base):
    change_handling(api, base, "redact")
    call = {
        "id": "call_1",
        "function": {"name": "pay", "arguments": '{"card": 4111111111111111, "times": 2}'},
    }
    body = {"user_id": EMAIL, "messages": [{"role": "assistant", "tool_calls": [call]}]}

    (message,) = ok(api.post(f"bases/{base.id}/sessions/s/messages/", body))["results"]
    memory = api.remember(base, "Her friends", user_id=EMAIL, metadata={EMAIL: 1, "bo@example.org": 2})

    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"card": "[CARD]", "times": 2}
    assert (memory["user_id"], sorted(memory["metadata"].values())) == (EMAIL, [1, 2])


def test_an_llm_never_sees_what_is_redacted_and_cannot_write_it_back(api, base, llm):
    change_handling(api, base, "redact")
    llm.script = [facts(f"Ada's address is {EMAIL}")]
    said = user(f"My card is {CARD}. My address is my first name, at the usual place.")

    result = finish(api, api.post(f"bases/{base.id}/capture/", {"messages": said}))

    assert "[CARD]" in llm.extractions[0].prompt and CARD not in str([*llm.extractions, *llm.judgings])
    assert [memory["content"] for memory in result["memories"]] == ["Ada's address is [EMAIL]"]


def test_a_capture_that_waited_follows_the_new_setting(api, base, llm):
    job = ok(api.post(f"bases/{base.id}/capture/", {"messages": user(f"My card is {CARD}")}))
    ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "redact"}))

    run_job(job["id"])

    assert llm.extractions and CARD not in str(llm.extractions)


def test_hosted_mem0_never_sees_what_is_redacted(api, mem0, make_base):
    base = make_base(engine="hosted", embedding="fast", sensitive_data="redact")

    fill(api, base, CARD)
    drain()

    assert {"add", "search"} <= {call.name for call in mem0.calls}
    assert "[CARD]" in str(mem0.texts()) and CARD not in str(mem0.calls)


BLOCKED = [
    ("POST", "memories/", {"content": CARD}, "content"),
    (
        "POST",
        "memories/",
        {"memories": [{"content": "Fine"}, {"content": "x", "tags": [CARD]}]},
        "memories.1.tags",
    ),
    ("PATCH", "memories/{id}/", {"metadata": {"a": [CARD]}}, "metadata"),
    ("POST", "capture/", {"messages": [*user("Hello"), *user(CARD)]}, "messages.1.content"),
    ("POST", "capture/", {"messages": user("Hello"), "metadata": {"a": CARD}, "dry_run": True}, "metadata"),
    ("POST", "sessions/s/messages/", {"messages": user(CARD)}, "messages.0.content"),
    ("POST", "sessions/s/begin/", {"input": CARD}, "input"),
    ("POST", "sessions/s/tool/", {"tool": "pay", "params": {"with": CARD}}, "params"),
    ("POST", "sessions/s/finish/", {"result": [CARD]}, "result"),
    ("PATCH", "sessions/s/working/", {"variables": {"a": CARD}}, "variables"),
    ("PUT", "sessions/s/storage/it/", {"value": CARD}, "value"),
]


def test_block_refuses_confidential_text_at_every_route_and_names_its_kind(api, base):
    change_handling(api, base, "block")
    memory = api.remember(base, "Ada has asthma")
    ok(api.post(f"bases/{base.id}/sessions/", {"id": "s"}))

    for method, path, body, field in BLOCKED:
        response = api.request(method, f"bases/{base.id}/{path.format(**memory)}", body)
        error = response.json()
        assert (response.status_code, error["code"], list(error["fields"])) == (
            422,
            "sensitive_data",
            [field],
        )
        assert "a card number" in error["detail"] and CARD not in error["detail"]

    assert api.found(base, f"Ada has asthma, {CARD}") == api.listed(base) == ["Ada has asthma"]
    assert not is_held(CARD) and not is_stored("asthma")


@pytest.mark.parametrize("digits", ["My card is four, then fifteen ones.", "Four, then fifteen ones."])
def test_block_rejects_an_imports_rows_and_an_llms_facts_and_keeps_the_rest(api, base, llm, digits):
    change_handling(api, base, "block")
    llm.script = [facts("Ada keeps bees", f"Ada's card is {CARD}")]

    imported = finish(api, api.upload(f"bases/{base.id}/import/", [{"content": CARD}, {"content": "Fine"}]))
    captured = finish(
        api, api.post(f"bases/{base.id}/capture/", {"messages": user(f"I keep bees. {digits}")})
    )

    assert (
        "a card number" in imported["errors"][0]["detail"]
        and "a card number" in captured["skipped"][0]["reason"]
    )
    assert api.listed(base) == ["Ada keeps bees", "Fine"] and not is_held(CARD)


def test_encrypt_all_encrypts_what_is_stored_and_encrypt_decrypts_it_again(api, base):
    routes = fill(api, base, "quince jelly")
    before = api.export(base.id)
    effect = ok(api.post(f"bases/{base.id}/preview/", {"sensitive_data": "encrypt-all"}))["sensitive_data"]
    assert effect["memories"] == {"seal": len(before), "unseal": 0, "redact": 0} and is_stored("quince jelly")

    result = change_handling(api, base, "encrypt-all")

    assert result["sealed"] >= effect["memories"]["seal"] + effect["others"]["seal"]
    assert not is_stored("quince jelly") and api.export(base.id) == before
    assert all("quince jelly" in answer(api, *route) for route in routes)
    change_handling(api, base, "encrypt")
    assert is_stored("quince jelly") and ok(api.get(f"bases/{base.id}/"))["sensitive_data_job"] is None


@pytest.mark.parametrize(("handling", "health"), [("redact", "Bo has [HEALTH]"), ("block", "Bo has asthma")])
def test_redact_and_block_rewrite_what_is_stored_as_the_preview_says(api, base, handling, health):
    routes = fill(api, base, CARD)
    memory = api.remember(base, f"Bo pays with {CARD}")
    api.remember(base, "Bo has asthma")
    finish(
        api, api.post(f"bases/{base.id}/capture/", {"messages": user(f"I love sailing. Is {CARD} on file?")})
    )
    vectors = Embedding.objects.filter(memory__id=memory["id"]).values_list("vectors", flat=True)
    old = bytes(vectors.get())
    effect = ok(api.post(f"bases/{base.id}/preview/", {"sensitive_data": handling}))["sensitive_data"]
    assert is_held(CARD) and ok(api.get(f"bases/{base.id}/"))["sensitive_data"] == "encrypt"

    result = change_handling(api, base, handling)

    assert result["redacted"] == effect["memories"]["redact"] + effect["others"]["redact"]
    assert {"id": memory["id"], "content": "Bo pays with [CARD]", "kinds": ["card"]} in effect["samples"]
    assert effect["memories"]["redact"] == sum(
        bool(re.search(r"\[[A-Z]+]", str(m))) for m in api.export(base.id)
    )
    assert not is_held(CARD) and bytes(vectors.get()) != old and health in api.listed(base)
    assert all("[CARD]" in answer(api, *route) for route in routes)


def test_a_write_that_was_screened_by_the_old_setting_is_not_stored(api, base):
    ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "redact"}))

    with pytest.raises(HandlingChanged):
        remember(base, [Draft(content=CARD)])

    assert api.listed(base) == []


def test_null_leaves_the_setting_as_it_is_and_a_copy_takes_it_along(api):
    fields = {"sensitive_data": "block", "retention": {"max_age": 60}, "keep_expired": True}
    made = ok(api.post("bases/", {"name": "One", **fields}))

    kept = ok(api.patch(f"bases/{made['id']}/", {"sensitive_data": None}))
    copy = ok(api.post("bases/", {"name": "Two", "copy_from": made["id"]}))

    assert all(base.items() >= fields.items() for base in (kept, copy))
    assert (
        ok(api.post("bases/", {"name": "New", "sensitive_data": None, "retention": None}))["sensitive_data"]
        == "encrypt"
    )


def test_a_secret_that_an_llm_repeats_without_its_label_is_encrypted_and_later_redacted(api, base, llm):
    llm.script = [facts("Ada logs in to the bank with Zq1pass")]

    result = finish(api, api.post(f"bases/{base.id}/capture/", {"messages": user("My password is Zq1pass")}))

    assert result["memories"][0]["sensitivity"] == "confidential" and not is_stored("Zq1pass")
    change_handling(api, base, "redact")
    assert api.listed(base) == ["Ada logs in to the bank with [PASSWORD]"]


def test_shortening_a_text_leaves_no_part_of_a_card_in_the_plain(api, base):
    session = f"bases/{base.id}/sessions/s/"
    ok(api.post(f"{session}begin/", {"input": f"{'word ' * 20}{CARD} and more", "user_id": "ada"}))
    ok(
        api.patch(
            f"{session}working/",
            {"plan_steps": ["One", "Two"], "current_task": f"{'word ' * 21}{CARD} and more"},
        )
    )

    ok(api.post(f"{session}finish/", {"result": "Done"}))

    assert ok(api.get(f"{session}interactions/"))["count"] == 1 and not is_stored("4111 1111")


def test_a_jobs_error_quotes_no_secret(api, base, llm):
    llm.script = [Refusal(400, "Invalid input: my password is Zq2pass")]
    job = ok(api.post(f"bases/{base.id}/capture/", {"messages": user("My password is Zq2pass")}))

    run_job(job["id"])

    assert "my password is [PASSWORD]" in ok(api.get(f"jobs/{job['id']}/"))["error"]["detail"]


def test_an_archives_blocked_item_is_not_kept_among_the_rejected_rows(api, base, make_base):
    ok(api.post(f"bases/{base.id}/sessions/s/begin/", {"input": "Hello"}))
    ok(api.put(f"bases/{base.id}/sessions/s/storage/password/", {"value": "sparkling"}))
    archive = api.get(f"bases/{base.id}/export.zip").getvalue()

    job = api.upload(f"bases/{make_base(sensitive_data='block', embedding='fast').id}/import/", archive)

    assert finish(api, job)["rejected"] == 1
    assert "sparkling" not in answer(api, "GET", f"jobs/{job.json()['id']}/rejected/", None)
