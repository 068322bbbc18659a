"""The dashboard speaks the browser's language. Agents, logs and the database never hear of it."""

import gettext
import io
import json
import re
import shutil
from collections import Counter
from html import unescape
from uuid import uuid4

import httpx
import pytest
from django.test import Client
from django.utils import translation

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action, ActionCategory, AuditEntry, Interface, Layer, Permission
from memorybase.capture.models import Decision
from memorybase.core.errors import Problem
from memorybase.core.inputs import parse
from memorybase.core.messages import Message, joined
from memorybase.dashboard.shortcuts import translate
from memorybase.dashboard.templatetags import labels as label_filters
from memorybase.engine.embedding_profiles import get_profile
from memorybase.insight.traces import Stage
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.memories.models import MemoryBase, MemoryType, State
from memorybase.memories.schemas import Draft
from memorybase.portability.archive.parts import PART_NAMES, PARTS
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity
from memorybase.sessions.models import Session
from strategies.models import Policy, StrategyType
from strategies.templates import TEMPLATES
from tests.dashboard.helpers import MARKUP
from tests.support.agent import ok
from tests.support.traces import CARD
from tests.support.visitor import Visitor, errors, url, words
from tools.catalogues import CHINESE, ROOT, compiled, entries, extracted

ASKING = {"Accept-Language": "zh-CN,zh;q=0.9", "Cookie": "memorybase_language=zh-hans"}
HAN = re.compile("[\u4e00-\u9fff]")
CHOICES = [
    Action,
    ActionCategory,
    Decision,
    Interface,
    Job.State,
    Layer,
    MemoryBase.Status,
    MemoryType,
    Permission,
]
CHOICES += [Policy, Sensitivity, Session.State, Stage, State, StrategyType]

needs_gettext = pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext must be on the PATH")


def catalogue():
    return list(entries((ROOT / CHINESE / "django.po").read_text(encoding="utf-8")))


@pytest.fixture
def reader(visitor):
    visitor.cookies["memorybase_language"] = "zh-hans"
    return visitor


@needs_gettext
def test_the_catalogue_has_just_the_strings_that_are_marked():
    def english(found):
        return {(each.get("msgctxt"), each["msgid"], each.get("msgid_plural")) for each in found}

    assert english(entries(extracted())) == english(catalogue()), "Run `make messages`."


@needs_gettext
def test_what_is_compiled_is_not_stale():
    def read(data):
        return vars(gettext.GNUTranslations(io.BytesIO(data)))["_catalog"]

    source = ROOT / CHINESE / "django.po"
    assert read(source.with_suffix(".mo").read_bytes()) == read(compiled(source)), "Run `make messages`."


def test_each_string_is_translated_with_its_own_placeholders_and_markup():
    def fixed(text):
        # Templates trust a translation, so a new quote could end an attribute.
        parts = r'%\(\w+\)s|\{\w+[^{}]*\}|<[^>]*>|[<>"`]'
        return Counter(re.findall(parts, text))

    for each in catalogue():
        assert each["msgstr"] and not each["fuzzy"], each
        assert fixed(each["msgstr"]) == fixed(each.get("msgid_plural", each["msgid"])), each


def test_every_label_is_translated():
    phrases = [*(kind.phrase for kind in SensitiveKind), *(template.name for template in TEMPLATES.values())]
    with translation.override("zh-hans"):
        labels = [str(label) for choices in CHOICES for label in choices.labels]
        labels += [translate(phrase) for phrase in phrases]
        assert {label for label in labels if not HAN.search(label)} == {"REST API", "MCP"}
        assert [str(label) for label in StrategyType.labels[:3]] == ["总结归纳", "用户偏好", "自定义提示"]


def test_every_part_of_an_archive_has_a_name_in_chinese():
    with translation.override("zh-hans"):
        assert [name for name in PARTS if not HAN.search(translate(PART_NAMES.get(name, name)))] == []
        assert [name for name in PARTS if not HAN.search(str(label_filters.term(name, "part")))] == []


def test_a_word_with_several_meanings_has_a_translation_for_each():
    with translation.override("zh-hans"):
        assert (MemoryBase.Status.ACTIVE.label, Session.State.ACTIVE.label) == ("已启用", "进行中")
        assert State.ACTIVE.label not in ("已启用", "进行中")


def refusal(function, *arguments):
    with pytest.raises(Problem) as refused:
        function(*arguments)
    return refused.value.detail


def assert_reads(text, english, chinese):
    assert translate(text) == text == english
    with translation.override("zh-hans"):
        assert (text, translate(text)) == (english, chinese)


def test_errors_are_translated_and_keep_their_values(owner):
    assert_reads(refusal(Caller(owner.id).base, uuid4()), "There is no such base.", "该记忆库不存在。")
    blank = refusal(parse, Draft, {"content": " "})
    assert_reads(blank, "content: Must not be blank.", "content：不能为空。")
    # "Facts" has a translation, but here it is what a user typed.
    with translation.override("zh-hans"):
        assert "没有名为 Facts 的嵌入方案。" in translate(refusal(get_profile, "Facts"))


def test_what_the_catalogue_lacks_stays_english():
    sentences = joined([Message("It is code."), Message("It is new to us."), Message("It is a question.")])
    assert_reads(
        sentences, "It is code. It is new to us. It is a question.", "这是代码。It is new to us.这是提问。"
    )
    assert_reads("It is code.", "It is code.", "这是代码。")
    assert_reads("a: " * 150 + "It is code.", "a: " * 150 + "It is code.", "a: " * 150 + "It is code.")


def test_a_list_inside_an_error_is_translated(reader, make_base):
    base = make_base(sensitive_data="block")
    refused = reader.submit("add-memory", base.id, content=f"My card is {CARD}. My password is hunter2!x")
    assert re.search("其中含有银行卡号[、和]密码，而此记忆库会拦截机密文本。", refused.text)


def test_buttons_replace_the_advice_about_dates_in_both_languages(reader, owner):
    for client, question in ((Visitor(owner), "03/04/2026' (row 2)"), (reader, "可能日在前")):
        client.submit("import", pasted="content,date\nLikes tea,03/04/2026")
        job = Job.objects.latest("created_at")
        run_job(job.id)
        text = words(client.read("preview", job.id))
        assert question in text and "date_order" not in text


def test_a_stored_error_is_chinese_on_the_page_and_english_for_agents(reader, api, base):
    job_id = ok(api.upload(f"bases/{base.id}/import/", []))["id"]
    run_job(job_id)
    detail = ok(api.get(f"jobs/{job_id}/"))["error"]["detail"]
    assert detail.isascii() and detail not in reader.read("job", job_id)
    assert detail in unescape(Visitor(base.account).read("job", job_id))


@pytest.mark.parametrize(
    ("accepted", "language"),
    [
        *((tag, "zh-hans") for tag in ("zh", "zh-CN", "zh-TW", "zh-Hant-HK", "fr, zh-SG;q=0.5")),
        *((tag, "en") for tag in ("", "de", "en-GB, zh;q=0.5", "*", ";;")),
    ],
)
def test_the_language_follows_the_browser(client, owner, accepted, language):
    for path in (url("login"), "/nowhere/"):
        page = client.get(path, headers={"Accept-Language": accepted}).text
        assert f'<html lang="{language}"' in page
        assert bool(HAN.search(re.search("<h1>.*</h1>", page)[0])) == (language != "en")


def test_the_switches_override_the_browser_and_return_to_the_page(owner):
    client = Client(headers={"Accept-Language": "zh-CN"})
    assert client.post(url("appearance"), {"language": "en", "return_to": "/login/?a=b"}).url == "/login/?a=b"
    client.post(url("appearance"), {"theme": "dark"})
    for elsewhere in ("//example.test/", "https://example.test/", "dashboard:keys"):
        refused = client.post(url("appearance"), {"language": "de", "theme": "pink", "return_to": elsewhere})
        assert (refused.url, list(refused.cookies)) == ("/", [])

    assert '<html lang="en" data-theme="dark">' in client.get(url("login")).text


def test_no_chinese_page_has_english_words(stops, reader):
    names = "Memorybase|English|mem0-cli|OpenMemory|ChatGPT|Claude|Letta|LangGraph|langgraph|Python|Markdown"
    names += (
        "|curl|npm|pip|stdio|token|Lines|Redis|Beat|SQLite|PostgreSQL|pgvector|[MG]iB|zip|User|Assistant|Ctrl"
    )
    names = f"Claude Code|Claude Desktop|Cursor|VS Code|OpenAI|{names}"
    values = (
        "owner|outsider|english|fast|multilingual|encrypt|all|redact|block|none|chat|note|store|compile|false"
    )
    values += "|system|user|assistant|tool|content|context|support-bot|Recall|[0-9a-f-]{36}"
    values += r"|utf-\d+(?:-[lb]e)?|windows-\d+|mac-roman"
    ours = re.compile(rf"\b(?:{values}|{names}|[A-Z]+|\w*[_\d]\w*)\b|(?:/[\w.-]+)+", re.ASCII)
    # Code, prompts, and text that users or the audit log wrote.
    quoted = re.compile(r"<(code|pre|bdi|script|textarea)\b.*?</\1>|You are a helpful assistant.", re.DOTALL)
    found = {}
    for stop in stops:
        html = (reader.post(stop.path, stop.posted) if stop.posted else reader.get(stop.path)).text
        labels = re.findall(r' (?:title|aria-label|hx-confirm)="([^"]*)"', html)
        found[stop.name] = re.findall(
            "[A-Za-z]{2,}", ours.sub("", words(quoted.sub("", html) + " ".join(labels)))
        )
    assert not any(found.values()), str({name: english for name, english in found.items() if english})


def test_users_text_stays_escaped_in_chinese(paths, reader):
    for path in paths.values():
        assert MARKUP.encode() not in reader.get(path).getvalue() or path.endswith(
            ("/file/", ".json", "/rejected/")
        )


def test_numbers_are_grouped_only_in_text(reader, make_base):
    base = make_base(config={"similarity_threshold": 0.25}, retention={"max_versions": 1000})
    assert reader.form("edit-base", base.id)["similarity_threshold"] == ["0.25"]
    assert reader.form("edit-retention", base.id)["base-max_versions"] == ["1000"]
    assert "保留 1,000 个版本" in reader.read("privacy", base.id)


def test_refusals_are_chinese_and_what_is_stored_is_not(reader, owner, api):
    assert errors(reader.submit("create-base", name=" ")) == {"name": "不能为空。"}
    stored = []
    for client in (reader, Visitor(owner)):
        AuditEntry.objects.all().delete()
        client.post(url("create-base"), client.form("create-base", start="customer-support") | {"name": "A"})
        base = owner.bases.latest("created_at")
        client.submit("add-memory", base.id, content="Write to ada@example.com")
        client.post(
            url("reveal"), {"token": re.search('"token" value="(.+?)"', client.read("base", base.id))[1]}
        )
        client.submit("create-base-key", base.id)
        client.submit("import", base=base.id, pasted="Tea")
        stored.append(
            [
                [re.sub(r"mb_\w+", "", entry.detail) for entry in AuditEntry.objects.order_by("id")],
                [base.description, base.keys.get().name, base.memories.get().source],
                [base.jobs.get().payload["stem"], *base.strategies.values_list("type", "prompt")],
            ]
        )
    assert stored[0] == stored[1]


def test_agents_get_the_same_bytes_whatever_language_they_ask_for(served):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "save_memory"}}
    calls = [
        ("GET", "/api/v1/templates/", None),
        ("GET", f"/api/v1/bases/{served.id}/", None),
        ("GET", "/api/v1/nowhere/", None),
        ("PUT", "/api/v1/bases/", "{}"),
        ("POST", "/api/v1/bases/", "{"),
        ("POST", f"/api/v1/bases/{served.id}/memories/", '{"content": " ", "importance": 7}'),
        ("GET", "/api/v1/schema/", None),
        ("POST", "/v3/memories/search/", "{}"),
        ("PATCH", "/v1/ping/", None),
        ("POST", "/mcp", json.dumps(call)),
    ]
    usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    with httpx.Client(base_url=served.url, headers=usual, timeout=60) as http:
        for key in (served.key("manage"), "unknown"):
            http.headers["Authorization"] = f"Bearer {key}"
            for method, path, body in calls:
                # The thread that answers may just have drawn a Chinese page.
                assert http.get(url("login"), headers=ASKING).headers["Content-Language"] == "zh-hans"
                asked = http.request(method, path, content=body, headers=ASKING)
                assert asked.content == http.request(method, path, content=body).content, path
                assert not HAN.search(asked.text) and "Content-Language" not in asked.headers, path
