"""What is too much for one request is refused by name, and what real programs send is not."""

import json
import random
import tracemalloc

import pytest
from django.test import RequestFactory

from memorybase.api import parsers
from memorybase.capture.schemas import CaptureRequest
from memorybase.core import inputs, limits
from memorybase.core.errors import TooLarge
from memorybase.core.inputs import parse_body
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory
from memorybase.memories.schemas import Batch
from memorybase.privacy import redaction
from memorybase.privacy.detect import scan
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.search.text import clear_word_cache, extract_keywords


@pytest.fixture
def post(make_agent, base):
    client = make_agent(base=str(base.id)).client

    def post(path, body):
        path = path if path.startswith("/") else f"/api/v1/bases/{base.id}/{path}"
        return client.post(path, json.dumps(body), "application/json")

    return post


@pytest.mark.parametrize("path", ["search/", "/v3/memories/search/"])
@pytest.mark.parametrize(
    ("count", "status", "named"), [(101, 400, "at most 100 fields"), (250_000, 413, "250,000 JSON values")]
)
def test_a_crowd_of_fields_gets_one_short_error(post, path, count, status, named):
    response = post(path, {"query": "tea", **dict.fromkeys(map(str, range(count)), 0)})

    assert response.status_code == status and named in response.json()["detail"]
    assert len(response.content) < 300


@pytest.mark.parametrize("name", ["colour", "\ud800", "é" * 40_000])
def test_a_batch_with_thousands_of_faults_is_a_400(post, name):
    response = post("memories/", {"memories": [{name: 1}] + [{"content": 5, "text": "a"}] * 999})

    assert response.status_code == 400 and 0 < len(response.json()["fields"]) <= 20
    assert name != "colour" or response.json()["fields"]["memories.0.colour"] == ["This field is unknown."]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("memories/", {"memories": [{"content": "a" * limits.CONTENT}] * 130}),
        ("capture/", {"messages": [{"role": "user", "content": "a" * limits.MESSAGE}] * 16}),
        (
            "/v3/memories/add/",
            {"user_id": "ada", "messages": [{"role": "user", "content": "a" * 5000}] * 900},
        ),
    ],
)
def test_too_much_text_is_refused_before_anything_is_stored(post, path, body):
    response = post(path, body)

    assert response.status_code == 413 and "limit of 4,000,000" in response.json()["detail"]
    assert not (Memory.objects.exists() or Job.objects.exists())


def test_the_largest_ordinary_requests_pass():
    labels = {"tags": list("abcdefghij"), "metadata": {f"field {n}": [n, "text"] for n in range(50)}}
    image = {"type": "image_url", "image_url": {"url": "a" * 6_000_000}}
    turns = [{"role": "user", "content": "Tea, [milk], {sugar}. " * 160}] * 998
    turns += [{"role": "user", "content": "a" * limits.MESSAGE}, {"role": "user", "content": [image]}]

    def read(kind, body):
        request = RequestFactory().post("/", json.dumps(body), "application/json")
        return parse_body(kind, parsers.decode_json(parsers.read_body(request)))

    assert len(read(Batch, {"memories": [{"content": "a" * 2_000, **labels}] * 1_000}).memories) == 1_000
    assert len(read(CaptureRequest, {"messages": turns}).messages) == 1_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("chunk", [7, 64, 4096])
def test_values_are_counted_past_any_string(monkeypatch, encoding, chunk):
    monkeypatch.setattr(inputs, "CHUNK_BYTES", chunk)
    choose = random.Random(1).choices
    texts = ["".join(choose('\\",[{∢a', k=9)) for _ in range(100)]
    data = json.dumps([{text: [text]} for text in texts], ensure_ascii=False).encode(encoding)

    monkeypatch.setattr(limits, "JSON_VALUES", 301)
    inputs.check_json_value_count(data)
    monkeypatch.setattr(limits, "JSON_VALUES", 300)
    with pytest.raises(TooLarge):
        inputs.check_json_value_count(data)


@pytest.mark.parametrize("letters", [[chr(code) for code in range(0x4E00, 0x5E00)], ["a1-", "b2.", "c3_"]])
def test_the_word_cache_keeps_no_token_that_has_many_keywords(letters):
    choose = random.Random(1).choices
    text = " ".join("".join(choose(letters, k=7)) + "z" * (len(letters) == 3) for _ in range(1_000))
    clear_word_cache()
    tracemalloc.start()
    try:
        assert len(extract_keywords(text)) > 10_000
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert kept < 300 * limits.KIB


def test_short_numbers_are_not_read_one_by_one_and_json_is_read_once(monkeypatch):
    read, find = [], scan.find_sensitive
    monkeypatch.setattr(redaction, "find_sensitive", lambda text: read.append(text) or find(text))
    monkeypatch.setattr(redaction, "_known_json", {})
    metadata = {"readings": [*range(3_000), 1_700_000_000]}

    assert not (redaction.kinds_in(metadata) or redaction.kinds_in([dict(metadata)], "other"))
    assert read.count('readings: "1700000000"') == 1 and len(read) < 10
    assert redaction.kinds_in({"pin": [7, 482]}) == {SensitiveKind.PASSWORD}
    assert redaction.kinds_in({"readings": [7, 4111111111111111]}) == {SensitiveKind.CARD}


def test_a_number_is_classified_as_its_digits_would_be():
    names = (
        "n pin cvv password token api_key phone fax dob born ssn passport license address card 生日 电话 护照"
    )
    chance = random.Random(1)
    for name in ["", *names.split()]:
        for number in (chance.randrange(10**length) for length in range(1, 11) for _ in range(20)):
            assert redaction.kinds_in(number, name) == redaction.kinds_in(str(number), name), (name, number)
