"""Getting the readers' models, and doing without them."""

import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from memorybase.capture import readers
from memorybase.capture.models import Review
from memorybase.capture.readers import ENGLISH_JUDGE, ENGLISH_READER, MULTILINGUAL_READER, new_reader
from memorybase.core.errors import Unavailable
from memorybase.engine.adapter import warm_up
from memorybase.jobs.worker import run_job
from memorybase.memories.models import Memory
from memorybase.search.embeddings.download import GRAPH_FILE, TOKENIZER_FILE, HubModel
from memorybase.search.embeddings.profiles import E5, MINILM, PARAPHRASE, RELEVANCE_JUDGE
from memorybase.site.doctor import run_checks
from strategies.reader import Kind, Relation
from tests.support.agent import ok
from tests.support.conversations import said, texts

BEIJING, SHANGHAI = "我住在北京。", "我搬到上海了。"


@pytest.fixture
def hub(settings, tmp_path, monkeypatch):
    """A model folder without the multilingual reader, and a hub that answers 503 while `hub.open` is set."""
    models = E5, MINILM, PARAPHRASE, RELEVANCE_JUDGE, ENGLISH_READER, ENGLISH_JUDGE
    for folder in [model.fetch() for model in models]:
        (tmp_path / folder.name).symlink_to(folder)
    settings.MODEL_DIR = tmp_path

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub.requests += 1
            hub.asked.set()
            hub.open.wait()
            self.send_error(503)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.requests, hub.asked, hub.open = 0, threading.Event(), threading.Event()
        hub.open.set()
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=hub.serve_forever, args=[0.02]).start()
        yield hub
        hub.open.set()
        for download in readers._downloads.values():
            download.join()
        hub.shutdown()


def test_a_capture_without_the_multilingual_reader_loses_nothing(api, base, capture, hub):
    capture(base, said(BEIJING, 1), user_id="li")
    result = capture(base, said(SHANGHAI, 2), said("忘掉我住在哪里。", 3), "Thanks!", user_id="li")

    assert sorted(api.listed(base, "state=active")) == sorted([BEIJING, SHANGHAI, "忘掉我住在哪里。"])
    assert ["could not be downloaded" in warning for warning in result["warnings"]] == [True]
    assert hub.requests == 1


def test_a_base_of_preferences_keeps_what_could_not_be_read(make_base, capture, hub):
    base = make_base(strategies=[{"type": "user-preferences"}])
    result = capture(base, "我喜欢喝绿茶。", "My brother works at the harbour.")
    assert [(each["content"], each["type"]) for each in result["memories"]] == [("我喜欢喝绿茶。", "turn")]


def test_english_needs_no_other_reader(base, capture, hub):
    result = capture(base, "I live in Oslo.")
    assert (texts(result["memories"]), result["warnings"], hub.requests) == (["I live in Oslo."], [], 0)


def test_the_download_is_tried_again_later(hub, monkeypatch):
    monkeypatch.setattr(readers, "_RETRY_SECONDS", 0)
    for _ in range(2):
        reader = new_reader()
        assert reader.read(BEIJING).kind is Kind.FACT
        assert reader.compare(BEIJING, SHANGHAI).relation is Relation.BOTH
    assert hub.requests == 2


def test_a_capture_fails_without_the_english_reader(base, run_capture, hub):
    ENGLISH_READER.folder.unlink()
    job = run_capture(base, "I live in Oslo.")
    assert (job["state"], job["error"]["code"]) == ("failed", "model_unavailable")
    assert "Could not download the model" in job["error"]["detail"]


def test_a_job_can_be_cancelled_during_the_download(api, base, hub):
    hub.open.clear()
    job = ok(api.post(f"bases/{base.id}/capture/", {"messages": [said(BEIJING)]}))
    worker = threading.Thread(target=run_job, args=[job["id"]])
    worker.start()
    assert hub.asked.wait(60)

    ok(api.post(f"jobs/{job['id']}/cancel/"))
    worker.join()

    assert readers._downloads[MULTILINGUAL_READER.folder].is_alive()
    assert api.listed(base) == []


@pytest.mark.parametrize("has_english", [True, False])
def test_no_request_waits_for_a_download(api, base, chat, hub, has_english):
    hub.open.clear()
    if not has_english:
        ENGLISH_READER.folder.unlink()
    api.remember(base, BEIJING, user_id="ada")

    assert api.found(base, "我以前住在北京吗？", user_id="ada") == [BEIJING]
    assert BEIJING in chat().say("我住在北京的哪里？").prompt()
    ok(api.post(f"bases/{base.id}/capture/", {"messages": [said(SHANGHAI)], "user_id": "ada"}))
    assert new_reader(wait=False).read(BEIJING).topic is None

    assert hub.asked.wait(60)
    model = MULTILINGUAL_READER if has_english else ENGLISH_READER
    assert readers._downloads[model.folder].is_alive()


def test_a_review_is_not_settled_by_guessing_which_statement_is_disputed(api, base, hub):
    old, new = (
        Memory.objects.get(id=api.remember(base, text)["id"]) for text in (f"{BEIJING}我有猫。", SHANGHAI)
    )
    review = Review.objects.create(base=base, old=old, new=new)

    response = api.post(f"bases/{base.id}/review/{review.id}/", {"decision": "keep-new"})

    assert (response.status_code, len(api.listed(base, "state=active"))) == (503, 2)


def test_a_multilingual_base_asks_for_its_reader_ahead_and_works_without(api, hub):
    ok(api.post("bases/", {"name": "Many", "embedding": "multilingual"}))
    run_job(job_id := ok(api.get("jobs/"))["results"][0]["id"])

    assert (ok(api.get(f"jobs/{job_id}/"))["state"], hub.requests) == ("succeeded", 1)
    warm_up()
    assert dict(run_checks(thorough=False))["Models"].level == "warning"


def test_the_start_and_the_checks_need_the_english_reader(client, base, hub):
    ENGLISH_READER.folder.unlink()

    assert client.get("/healthz").status_code == 503
    assert dict(run_checks(thorough=False))["Models"].level == "fault"
    with pytest.raises(Unavailable, match="Could not download the model"):
        warm_up()


def test_only_the_last_of_the_earlier_tunings_is_kept(settings, tmp_path, monkeypatch):
    def download(model, files, staging):
        staging.mkdir()
        for name in (TOKENIZER_FILE, GRAPH_FILE):
            (staging / name).touch()

    settings.MODEL_DIR = tmp_path / "models"
    monkeypatch.setattr(HubModel, "_download", download)
    plain = HubModel("some/model", "main", onnx=GRAPH_FILE)
    folders = [plain.fetch()]
    for version in range(4):
        (tuning := tmp_path / f"tuning{version}").write_text(str(version))
        folders.append(replace(plain, tuning=tuning).fetch())
        os.utime(folders[-1], (version, version))

    assert set(settings.MODEL_DIR.iterdir()) == {folders[0], *folders[-2:]}
