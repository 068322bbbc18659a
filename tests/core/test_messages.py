"""A message is English for agents, and in the page's language on a page, also after it was stored."""

import copy
import json

import pytest
from django.utils import translation

from memorybase.core.messages import Message, from_json, joined, listed, to_json
from memorybase.dashboard.shortcuts import translate
from memorybase.jobs.models import Job

NO_BASE = Message("There is no such base.")


def in_chinese(text):
    with translation.override("zh-hans"):
        return translate(text)


def test_a_message_is_english_whatever_language_is_active():
    with translation.override("zh-hans"):
        message = Message("Line {line:,}: {error}", line=1200, error=Message("There is no such base."))
    assert json.dumps(message) == '"Line 1,200: There is no such base."'
    assert in_chinese(message) == "Line 1,200: 该记忆库不存在。"


@pytest.mark.parametrize("text", ["There is no such base.", "{text.__class__} %s {"])
def test_a_users_text_in_a_message_stays_as_it_is(text):
    message = Message("{text}!", text=text)
    assert message == in_chinese(message) == in_chinese(from_json(to_json(message))) == f"{text}!"


def test_sentences_and_lists_are_joined_as_each_language_does():
    assert joined([NO_BASE, "", NO_BASE]) == "There is no such base. There is no such base."
    assert in_chinese(joined([NO_BASE, NO_BASE])) == "该记忆库不存在。该记忆库不存在。"
    assert [listed("abc"[:count], " and ") for count in range(4)] == ["", "a", "a and b", "a, b and c"]
    assert in_chinese(listed("abc")) == "a、b、c"


def test_a_plain_string_is_looked_up_whole_or_stays():
    assert in_chinese("There is no such base.") == "该记忆库不存在。"
    assert in_chinese("It is new to us.") == "It is new to us."
    assert in_chinese(None) == in_chinese("") == ""


@pytest.mark.parametrize("key", ["\0message", "\0\0message", "message", "\0"])
def test_a_users_object_is_never_taken_for_a_stored_message(key):
    record = {"row": [{key: "{x.__class__}", "params": {"x": 1}}]}
    assert from_json(json.loads(json.dumps(to_json(record)))) == record


def test_a_copy_is_still_translated():
    assert in_chinese(copy.deepcopy(Message("({error})", error=NO_BASE))) == "(该记忆库不存在。)"


def test_a_job_stores_a_message_with_its_parameters(base):
    warning = joined([Message("({error})", error=NO_BASE), NO_BASE])
    job = Job.objects.create(
        account_id=base.account_id, base=base, kind="bulk", result={"warnings": [warning]}
    )

    (stored,) = Job.objects.get(id=job.id).result["warnings"]

    assert stored == "(There is no such base.) There is no such base."
    assert in_chinese(stored) == "(该记忆库不存在。)该记忆库不存在。"
