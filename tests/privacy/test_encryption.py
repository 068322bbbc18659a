"""Encrypted text is in no stored byte, and reads and is found as before."""

import io

import pytest
from django.apps import apps
from django.db import connection, models, transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from memorybase.jobs.worker import run_job
from memorybase.memories.models import Memory
from memorybase.privacy import encryption, keys
from memorybase.privacy.digests import _digest
from memorybase.privacy.encryption import PACKED_PREFIX, DamagedText
from memorybase.privacy.fields import UserField
from memorybase.privacy.models import DataKey
from memorybase.privacy.user_text import UserTextModel
from tests.support.agent import ok
from tests.support.traces import CARD, EMAIL, answer, change_handling, fill, finish, is_stored


@pytest.mark.parametrize(
    ("fields", "sensitivity"),
    [
        ({"content": "Ada likes tea"}, "internal"),
        ({"content": "Ada has asthma"}, "restricted"),
        ({"content": f"Ada has asthma, and pays with {CARD}"}, "confidential"),
        ({"content": "Her login", "metadata": {"login": {"password": "my dog Rex"}}}, "confidential"),
        ({"content": "Her card", "metadata": {"cards": [4111111111111111]}}, "confidential"),
        ({"content": "Her friend", "tags": [EMAIL]}, "confidential"),
    ],
)
def test_a_memory_has_the_class_of_its_content_tags_and_metadata(api, base, fields, sensitivity):
    assert api.remember(base, **fields)["sensitivity"] == sensitivity
    assert api.listed(base, f"sensitivity={sensitivity}") == [fields["content"]]


def test_each_version_and_message_has_a_class_of_its_own(api, base):
    one = f"bases/{base.id}/memories/{api.remember(base, f'Write to {EMAIL}')['id']}/"
    ok(api.patch(one, {"content": "Write by post"}))
    said = [{"role": "user", "content": text} for text in ("Hello", "I have asthma")]
    messages = ok(api.post(f"bases/{base.id}/sessions/s/messages/", {"messages": said}))["results"]

    assert [each["sensitivity"] for each in ok(api.get(f"{one}history/"))["results"]] == [
        "confidential",
        "internal",
    ]
    assert [message["sensitivity"] for message in messages] == ["internal", "restricted"]


@pytest.mark.parametrize(
    ("handling", "text"), [("encrypt", CARD), ("encrypt", "type 2 diabetes"), ("encrypt-all", "quince jelly")]
)
def test_encrypted_text_is_stored_nowhere_and_is_shown_as_it_was_written(api, base, handling, text):
    if handling != "encrypt":
        change_handling(api, base, handling)

    routes = fill(api, base, text)
    api.upload(f"bases/{base.id}/import/", [{"content": f"Waiting: {text}"}])
    rows = [{"content": f"Imported: {text}"}, {"content": text, "created_at": "some day"}]
    assert finish(api, api.upload(f"bases/{base.id}/import/", rows))["rejected"] == 1

    assert not is_stored(text)
    assert [path for method, path, body in routes if text not in answer(api, method, path, body)] == []


def test_text_that_is_not_sensitive_stays_readable_in_the_database(api, base):
    fill(api, base, "quince jelly")

    assert is_stored("quince jelly")


def test_encrypted_text_is_found_by_meaning_by_keyword_and_by_filter(api, make_base):
    base = make_base(sensitive_data="encrypt-all")
    wanted = "The insulin for Ada's diabetes is under reference ZX-4471"
    api.remember(base, wanted, tags=["care"], metadata={"contact": EMAIL})
    api.remember_all(base, ["Bo plays the cello", "The office opens at nine"])

    assert api.found(base, "blood sugar medication")[0] == api.found(base, "ZX-4471")[0] == wanted
    assert api.found(base, "a", threshold=0, filters={"tag": "care", "metadata": {"contact": EMAIL}}) == [
        wanted
    ]
    assert api.remember(base, wanted)["version"] == 1 and len(api.listed(base)) == 3


def test_a_keyword_that_found_an_encrypted_memory_is_not_logged_in_the_plain(api, base):
    api.remember(base, f"The zebrafish account is paid with {CARD}")

    assert api.found(base, "zebrafish") and not is_stored("zebrafish")


def test_a_guess_at_encrypted_metadata_cannot_be_tested_without_the_key(api, base):
    api.remember(base, "Her phone", metadata={"phone": "+1 415 555 2671"})

    assert not is_stored(_digest(base.id, 8, "phone", "+1 415 555 2671"))


def test_a_quote_is_encrypted_for_what_it_holds_and_leaves_the_memorys_class_alone(api, base):
    said = [{"role": "user", "content": f"I love sailing. You can write to {EMAIL} about the invoice."}]
    row = {"content": "I love sailing.", "source": {"kind": "capture", "messages": said}}
    finish(api, api.upload(f"bases/{base.id}/import/", [row | {"version": 1, "confirmations": 0}]))

    (memory,) = ok(api.get(f"bases/{base.id}/memories/"))["results"]
    assert memory["sensitivity"] == "internal" and EMAIL in memory["source"]["messages"][0]["content"]
    assert not is_stored(EMAIL)


def test_each_base_has_a_key_of_its_own(api, base, make_base):
    other = make_base("Sales", embedding="fast")
    for each in (base, other):
        api.remember(each, CARD)

    assert len({keys.key_for_base(each).cipher.secret for each in (base.id, other.id, None)}) == 3
    assert not any(
        keys.key_by_id(row.id).cipher.secret in bytes(row.wrapped) for row in DataKey.objects.all()
    )


def test_a_key_whose_transaction_was_rolled_back_is_not_used_again(api, base):
    with transaction.atomic():
        keys.key_for_base(base.id)
        transaction.set_rollback(True)
    api.remember(base, CARD)
    keys.forget_key(base.id)

    assert api.listed(base) == [CARD]


@pytest.mark.parametrize(
    "text",
    [
        PACKED_PREFIX,
        f"{PACKED_PREFIX}{PACKED_PREFIX}",
        f"{PACKED_PREFIX}s0123456789abcdefAAAA",
        f"{PACKED_PREFIX}z",
    ],
)
def test_text_that_looks_encrypted_is_kept_as_it_is(api, base, text):
    api.remember(base, f"{text} hello")
    session = f"bases/{base.id}/sessions/s/"
    ok(api.post(f"{session}begin/", {"input": "Hello"}))
    ok(api.put(f"{session}storage/it/", {"value": text}))

    assert api.listed(base) == [f"{text} hello"]
    assert ok(api.get(f"{session}storage/it/"))["value"] == text


def test_a_value_that_was_tampered_with_is_an_error_and_not_text(api, base):
    api.remember(base, CARD)
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE bases_memory SET content = substr(content, 1, 30) || 'AAAA' || substr(content, 35)"
        )

    response = api.get(f"bases/{base.id}/memories/")
    assert (response.status_code, response.json()["code"]) == (503, "damaged_text")


def test_no_way_of_writing_a_row_skips_the_encryption(api, base):
    api.remember(base, "Ada likes tea")

    Memory.objects.update(content=CARD)
    with pytest.raises(TypeError):
        models.QuerySet(Memory).update(content=EMAIL)

    assert Memory.objects.filter(sensitivity="confidential").get().content == CARD
    assert not is_stored(CARD)


def test_every_column_of_users_text_is_in_a_guarded_model():
    with_text = [
        m for m in apps.get_models() if any(isinstance(field, UserField) for field in m._meta.fields)
    ]

    assert with_text and [model for model in with_text if not issubclass(model, UserTextModel)] == []


def test_an_encrypted_file_reads_from_any_position(base, tmp_path):
    path, data = tmp_path / "file", bytes(range(251)) * 800

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(
        st.sampled_from([0, 1, 65_535, 65_536, 65_537, 131_072, len(data)]),
        st.integers(0, 210_000),
        st.integers(0, 70_000),
    )
    def reads(size, start, count):
        path.write_bytes(b"".join(encryption.encrypt_chunks([data[: size // 3], data[size // 3 : size]])))
        with encryption.open_decrypted(path) as file:
            assert file.seek(0, io.SEEK_END) == size
            file.seek(start)
            assert file.read(count) == data[:size][start : start + count]

    reads()
    path.write_bytes(b"".join(encryption.encrypt_chunks([data]))[:-40])
    with pytest.raises(DamagedText), encryption.open_decrypted(path) as file:
        file.read()


def test_an_upload_that_is_not_encrypted_is_still_imported(api, base, tmp_path):
    job = ok(api.upload(f"bases/{base.id}/import/", [{"content": "New"}]))
    (path,) = tmp_path.iterdir()
    path.write_text('[{"content": "As it was uploaded"}]')

    run_job(job["id"])

    assert api.listed(base) == ["As it was uploaded"]
