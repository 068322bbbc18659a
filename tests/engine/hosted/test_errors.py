"""Backoff, the breaker, the cache, and what each fault is called."""

from itertools import pairwise

import pytest

from memorybase.engine import adapter
from memorybase.engine.hosted import engine, sender, service, tasks
from memorybase.engine.hosted.models import Trouble
from tests.support.agent import ok
from tests.support.hosted import answer, come_back, drain, go_down, standing
from tests.support.visitor import Visitor, errors, words
from tools.mem0_server import EMPTY, HANG, RESET, Refusal


@pytest.fixture
def base(api, base):
    api.remember(base, "Ada prefers email")
    drain()
    return base


def test_the_score_is_mem0s(api, base):
    (hit,) = api.search(base, "prefers pigeons or email", explain=True)

    assert (hit["score"], hit["explain"]) == (0.5, {"mem0": 1})


@pytest.mark.parametrize("fault", [RESET, EMPTY, *map(Refusal, (408, 429, 500, 502, 503, 504))], ids=str)
def test_a_passing_fault_is_retried(api, base, mem0, fault):
    mem0.faults["search"] = [fault] * 3

    assert not answer(api, base, "email")["degraded"]
    assert (len(mem0.made("search")), standing(api, base)["fault"]) == (4, None)


def test_the_waits_double_and_vary(api, base, mem0, monkeypatch):
    waits = []
    monkeypatch.setattr(service.time, "sleep", waits.append)
    for query in ("email", "post"):
        mem0.faults["search"] = [Refusal(503)] * 4
        api.search(base, query)

    assert len(set(waits)) == 8
    assert all(2**n / 2 <= wait / service.FIRST_WAIT <= 2**n for n, wait in enumerate(waits[:4]))


def test_retry_after_is_waited_out_if_the_deadline_allows(api, base, mem0):
    mem0.faults["search"] = [Refusal(429, retry_after=1)]

    assert not answer(api, base, "email")["degraded"]
    assert [later.at - earlier.at >= 1 for earlier, later in pairwise(mem0.made("search"))] == [True]


@pytest.mark.parametrize("wait", [600, "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_long_retry_after_keeps_every_caller_away(api, base, mem0, wait):
    mem0.faults["search"] = [Refusal(429, retry_after=wait)]
    before = len(mem0.calls)

    assert answer(api, base, "email")["degraded"] and answer(api, base, "post")["degraded"]
    api.remember(base, "Bob prefers post")
    sender.send()
    assert len(mem0.calls) == before + 1


def test_a_search_that_hangs_is_answered_from_the_mirror(api, base, mem0, monkeypatch):
    monkeypatch.setattr(engine, "SEARCH_SECONDS", 0.3)
    mem0.faults["search"], mem0.hang_seconds = [HANG], 600

    found = answer(api, base, "email")

    assert (found["degraded"], found["results"][0]["content"]) == (True, "Ada prefers email")


def test_another_4xx_is_an_error_and_is_not_retried(api, base, mem0):
    mem0.faults["search"] = [Refusal(400, detail="Bad query: email")]

    response = api.post(f"bases/{base.id}/search/", {"query": "email"})

    assert (response.status_code, response.json()["code"], len(mem0.made("search"))) == (
        502,
        "mem0_rejected",
        1,
    )
    assert "email" not in response.text


def test_the_breaker_spares_callers_and_closes_by_itself(api, base, mem0, monkeypatch):
    monkeypatch.setattr(service, "FIRST_PAUSE", 600)
    monkeypatch.setattr(service, "LONGEST_PAUSE", 600)
    go_down(mem0)
    before = len(mem0.calls)

    assert all(answer(api, base, f"email {number}")["degraded"] for number in range(10))
    assert len(mem0.calls) == before + service.FAILURES_TO_OPEN
    tasks.probe()

    mem0.fault, now = lambda call: None, service.time.monotonic
    monkeypatch.setattr(service.time, "monotonic", lambda: now() + 600)
    tasks.probe()
    assert standing(api, base)["fault"] is None
    assert not answer(api, base, "email")["degraded"]


def test_a_repeated_search_is_cached_until_a_write(api, base, mem0):
    assert api.found(base, "prefers") == api.found(base, "prefers") == ["Ada prefers email"]
    assert len(mem0.made("search")) == 1

    api.remember(base, "Bob prefers post")
    assert len(api.found(base, "prefers")) == 2
    drain()
    assert len(api.found(base, "prefers")) == len(api.found(base, "prefers")) == 2
    assert len(mem0.made("search")) == 3


def test_the_cache_is_short_lived(api, base, mem0, monkeypatch):
    monkeypatch.setattr(engine, "CACHE_SECONDS", 0)

    api.search(base, "email")
    api.search(base, "email")

    assert len(mem0.made("search")) == 2


def test_a_service_that_is_down_stops_neither_a_start_nor_a_new_base(api, mem0, settings):
    settings.MEM0_BASE_URL = mem0.url
    mem0.__exit__()

    adapter.warm_up()
    made = ok(api.post("bases/", {"name": "New", "engine": "hosted", "embedding": "fast"}))
    ok(api.post(f"bases/{made['id']}/memories/", {"content": "Ada prefers email"}))
    found = ok(api.post(f"bases/{made['id']}/search/", {"query": "email"}))

    assert (made["engine"], found["degraded"], len(found["results"])) == ("hosted", True, 1)


def test_a_wrong_key_is_an_error_that_says_so_and_loses_no_write(
    api, base, mem0, owner, run_capture, settings
):
    key, mem0.key = mem0.key, "another"

    searched = api.post(f"bases/{base.id}/search/", {"query": "email"})
    assert (searched.status_code, searched.json()["code"], len(mem0.made("search"))) == (
        502,
        "mem0_key_refused",
        1,
    )
    assert key not in searched.text
    assert (
        "MEM0_API_KEY"
        in api.post("bases/", {"name": "New", "engine": "hosted"}).json()["fields"]["engine"][0]
    )
    assert run_capture(base, "I work at Initech")["error"]["code"] == "mem0_key_refused"
    api.remember(base, "Bob prefers post")
    sender.send()
    page = words(Visitor(owner).read("base", base.id))
    assert "mem0 refuses this server’s key" in page and "1 write is safe here" in page

    mem0.key = key
    drain()
    assert (len(mem0.texts()), standing(api, base)["fault"]) == (2, None)


def test_a_wrong_address_is_an_error_that_says_so(api, base, mem0, settings):
    settings.MEM0_BASE_URL = f"{mem0.url}/dashboard"

    assert api.post(f"bases/{base.id}/search/", {"query": "email"}).json()["code"] == "mem0_wrong_address"


@pytest.mark.parametrize(
    "fault", [Refusal(402), Refusal(413), Refusal(429, detail="Monthly quota reached")], ids=str
)
def test_a_used_quota_is_named_and_its_writes_wait(api, base, mem0, owner, fault):
    mem0.fault = lambda call: fault if call.name == "add" else None
    api.remember(base, "Bob prefers post")
    sender.send()

    assert len(api.found(base, "prefers")) == len(mem0.made("add")) == 2
    assert "quota is used up" in words(Visitor(owner).read("home"))
    come_back(mem0)
    drain()
    assert (len(mem0.texts()), standing(api, base)["fault"]) == (2, None)


def test_the_dashboard_says_since_when_mem0_is_down_and_whose_scores_these_are(api, base, mem0, owner):
    go_down(mem0)
    api.remember_all(base, ["One", "Two"])
    sender.send()

    for page in (Visitor(owner).read("home"), Visitor(owner).read("base-status", base.id)):
        assert all(
            part in words(page) for part in ("unreachable since", "2 writes are safe", "are mem0’s own")
        )


def test_without_a_key_the_engine_is_not_offered_and_its_bases_use_the_mirror(api, base, owner, settings):
    assert 'value="hosted"' in Visitor(owner).read("create-base")
    settings.MEM0_API_KEY = ""

    assert 'value="hosted"' not in Visitor(owner).read("create-base")
    assert list(errors(Visitor(owner).submit("create-base", name="New", engine="hosted"))) == ["engine"]
    assert list(api.post("bases/", {"name": "New", "copy_from": str(base.id)}).json()["fields"]) == ["engine"]
    assert answer(api, base, "email")["degraded"] and standing(api, base)["fault"]["code"] == "mem0_no_key"


def test_the_engine_is_chosen_once(api, base, owner):
    Visitor(owner).submit("create-base", name="From the form", engine="hosted", embedding="fast")
    Visitor(owner).submit("edit-base", base.id, name="Renamed")

    assert set(owner.bases.values_list("name", "engine")) == {
        ("From the form", "hosted"),
        ("Renamed", "hosted"),
    }
    assert list(api.patch(f"bases/{base.id}/", {"engine": "local"}).json()["fields"]) == ["engine"]
    assert ok(api.patch(f"bases/{base.id}/", {"engine": "hosted"}))["engine"] == "hosted"


def test_encrypt_all_is_refused(api, base):
    refused = api.post("bases/", {"name": "New", "engine": "hosted", "sensitive_data": "encrypt-all"})

    assert list(refused.json()["fields"]) == ["sensitive_data"]
    assert api.patch(f"bases/{base.id}/", {"sensitive_data": "encrypt-all"}).status_code == 400
    assert api.post("bases/", {"name": "Local", "sensitive_data": "encrypt-all"}).status_code == 201


def test_searches_that_fail_alone_stay_known_and_spared_while_writes_work(api, base, mem0, monkeypatch):
    monkeypatch.setattr(service, "FIRST_PAUSE", 600)
    monkeypatch.setattr(service, "LONGEST_PAUSE", 600)
    mem0.fault = lambda call: Refusal(503) if call.name == "search" else None
    api.search(base, "email")

    api.remember(base, "Bob prefers post")
    drain()
    tasks.probe()

    assert answer(api, base, "post")["degraded"] and len(mem0.made("search")) == service.FAILURES_TO_OPEN
    assert (len(mem0.texts()), standing(api, base)["fault"]["code"]) == (2, "mem0_unreachable")


def test_a_write_that_is_sent_during_a_search_is_not_hidden_by_the_cache(api, base, monkeypatch):
    api.remember(base, "Bob prefers post")
    assert api.found(base, "post") == ["Bob prefers post"]
    unsent = engine.HostedEngine._unsent
    monkeypatch.setattr(engine.HostedEngine, "_unsent", lambda *given: drain() or unsent(*given))

    assert api.found(base, "post") == ["Bob prefers post"]


def test_hits_that_name_no_owner_are_known_by_their_ids(api, base, mem0):
    mem0.store("Email of a stranger", user_id="ada")
    mem0._found = lambda call: [{**row, "user_id": None, "app_id": None} for row in mem0.rows.values()]

    assert api.found(base, "email") == ["Ada prefers email"]


def test_the_two_searches_of_a_context_share_one_deadline(api, base, mem0, monkeypatch):
    monkeypatch.setattr(engine, "SEARCH_SECONDS", 0.5)
    mem0.fault, mem0.hang_seconds = lambda call: HANG if call.name == "search" else None, 600
    session = f"bases/{base.id}/sessions/chat/"
    ok(api.post(f"{session}messages/", {"messages": [{"role": "user", "content": "Hello"}]}))

    context = ok(api.post(f"{session}context/", {"query": "Who prefers email?"}))

    assert ([memory["content"] for memory in context["memories"]], len(mem0.made("search"))) == (
        ["Ada prefers email"],
        1,
    )


def test_no_wait_between_attempts_runs_past_the_deadline(api, base, mem0, monkeypatch):
    waits = []
    monkeypatch.setattr(service.time, "sleep", waits.append)
    monkeypatch.setattr(service, "FIRST_WAIT", 2 * engine.SEARCH_SECONDS)
    go_down(mem0)

    assert answer(api, base, "email")["degraded"]
    assert (waits, len(mem0.made("search"))) == ([], 1)


def test_a_recorded_fault_keeps_what_translating_it_needs(api, base, mem0):
    mem0.key = "another"
    api.post(f"bases/{base.id}/search/", {"query": "email"})

    fault = service.recorded_fault()

    assert (fault.cause.params, fault.remedy.code) == ({"status": 401}, "Correct MEM0_API_KEY, and restart.")


def test_a_fault_that_was_recorded_as_plain_text_is_still_shown(api, base):
    detail = "mem0 refused the API key (HTTP 401). Correct MEM0_API_KEY, and restart."
    Trouble.objects.create(code="mem0_key_refused", detail=detail, operation="search")

    assert standing(api, base)["fault"]["detail"] == detail
