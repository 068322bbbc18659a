import json

import pytest
from django.urls import reverse
from playwright.sync_api import sync_playwright
from pytest_django.live_server_helper import LiveServer

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import ApiKey
from memorybase.capture.models import Review
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.portability.imports.start import PREVIEW_KIND, Options, start_import
from tests.dashboard.helpers import MARKUP, PRIVATE, fill_session
from tests.dashboard.tour import list_stops
from tests.support.agent import ok
from tests.support.browser import CHROMIUM
from tests.support.traces import finish


@pytest.fixture
def site(transactional_db):
    """In this process, where the models are loaded already."""
    server = LiveServer("localhost")
    yield server.url
    server.stop()


@pytest.fixture
def browse(site):
    """Once a browser has started, this thread cannot use the database."""
    started = []

    def start():
        started.append(sync_playwright().start())
        browser = started[0].chromium.launch(executable_path=CHROMIUM)
        return browser.new_page(base_url=site, reduced_motion="reduce", timezone_id="Asia/Shanghai")

    yield start
    for playwright in started:
        playwright.stop()


@pytest.fixture
def paths(owner, make_base, make_agent, api):
    """Every private route, aimed at rows of the owner's that have markup in every text."""
    base = make_base(MARKUP, description=MARKUP, strategies=[{"type": "custom-prompt", "prompt": MARKUP}])
    texts = dict.fromkeys(["user_id", "agent_id", "session_id", "category", "key"], MARKUP)
    memory = api.remember(base, MARKUP, tags=[MARKUP], metadata={MARKUP: MARKUP}, **texts)
    make_agent(name=MARKUP, base=base.id, user_id=MARKUP)
    api.remember(base, f"{MARKUP} again")
    said = {"role": MARKUP, "name": MARKUP, "content": MARKUP}
    source = {
        "kind": MARKUP,
        "extractor": "llm",
        "model": MARKUP,
        "strategy_type": MARKUP,
        "messages": [said],
    }
    base.memories.update(source=source)
    old, new = base.memories.order_by("row")
    review = Review.objects.create(base=base, old=old, new=new, reason=MARKUP)
    fill_session(api, base)
    job = Job.objects.create(
        account=owner,
        base=base,
        kind="capture",
        state="failed",
        error={"detail": MARKUP},
        payload={"dry_run": False},
    )
    base.sessions.update(transfer_job=job)
    ids = {"base_id": base.id, "memory_id": memory["id"], "job_id": job.id, "account_id": owner.id}
    ids["key_id"] = ApiKey.objects.get(base=base).id
    ids |= {"review_id": review.id, "session_id": "chat", "profile_id": base.agents.get().id}
    ids["retrieval_id"] = ok(api.post(f"bases/{base.id}/search/", {"query": MARKUP, "user_id": MARKUP}))[
        "retrieval_id"
    ]
    feedback = {"retrieval_id": ids["retrieval_id"], "helpful": False, "expected": [MARKUP]}
    ids["question_id"] = ok(api.post(f"bases/{base.id}/feedback/", feedback))["question"]
    ids["evaluation_id"] = finish(api, api.post(f"bases/{base.id}/evaluate/", {}))["id"]
    preview = start_import(
        Caller(owner.id), base, [json.dumps([MARKUP, 7]).encode()], Options(), kind=PREVIEW_KIND
    )
    run_job(preview.id)

    def path_of(route):
        given = ids | ({"job_id": preview.id} if route.name in ("preview", "rejected") else {})
        query = {"all": "true", "tag": MARKUP} if route.name.endswith("-many") else {}
        query |= {"limit": 1, "threshold": 0} if route.name == "apply-run" else {}
        named = {name: given[name] for name in route.pattern.converters}
        return reverse(f"dashboard:{route.name}", kwargs=named, query=query)

    return {route: path_of(route) for route in PRIVATE}


@pytest.fixture
def stops(owner, outsider, make_base, make_agent):
    return list_stops(owner, outsider, make_base, make_agent)
