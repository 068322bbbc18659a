"""Each provider that we offer, through its SDK, against a server that refuses what the real one refuses."""

import json
import os
import re
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from django.core.management import call_command

from memorybase.core.errors import Problem
from memorybase.engine import extraction, providers
from memorybase.engine.embedding_profiles import EMBEDDERS
from memorybase.engine.llm import Llm, check_configuration, connection_from_settings
from memorybase.engine.providers import PROVIDERS
from memorybase.search.embeddings import profiles
from memorybase.search.models import OperatorProfile
from memorybase.site.doctor import _check_llm
from tests.engine.provider_server import KEY, KEYLESS, MODEL, RETIRED, SAMPLING, ProviderServer, Refused
from tests.support.conversations import texts
from tests.support.llm_server import facts

SAID = "I am a teaching assistant."
KEPT = ["User is a teaching assistant"]


@pytest.fixture(autouse=True)
def no_accounts(monkeypatch):
    """Whoever runs the tests may have real accounts, which no SDK must find."""
    named = [name for each in PROVIDERS.values() for name in (*each.key_variables, *each.address_variables)]
    for name in [*named, *(name for name in os.environ if name.startswith(("AWS_", "AZURE_", "EMBEDDING_")))]:
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def provider(settings, waits):
    """Starts a provider's stand-in, and sets no more than an operator must."""
    with ExitStack() as servers:

        def start(name):
            server = servers.enter_context(ProviderServer(name))
            default = PROVIDERS[name].default_model
            server.models.add(default)
            settings.LLM_PROVIDER, settings.LLM_BASE_URL = name, server.url
            settings.LLM_MODEL, settings.LLM_API_KEY = (
                "" if default else MODEL,
                "" if name in KEYLESS else KEY,
            )
            return server

        yield start


def extract():
    return extraction.extract_sample(Llm(lambda: None))


def failure():
    with pytest.raises(Problem) as raised:
        extract()
    return raised.value


def test_the_docs_offer_the_providers_that_are_tested():
    page = (Path(__file__).parents[2] / "docs/llm.md").read_text().split("## Providers")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `([a-z_]+)` \| (.*)", page, re.MULTILINE))
    assert rows.keys() == PROVIDERS.keys()
    assert all(each.default_model in rows[name] for name, each in PROVIDERS.items())
    assert not {each.default_model for each in PROVIDERS.values()} & set(RETIRED)


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_provider_captures_as_it_comes(provider, facts_base, capture, name):
    server = provider(name)

    result = capture(facts_base, SAID)

    assert texts(result["memories"]) == KEPT
    (request,), (prompt,) = server.requests, server.prompts
    assert SAID in prompt and prompt.lstrip().startswith(("# ROLE", "You pick out"))
    assert not re.search(f'"({"|".join(SAMPLING)}|topP)":', json.dumps(request))
    assert (result["tokens"]["completion_tokens"], result["tokens"]["prompt_tokens"] > 300) == (10, True)


@pytest.mark.parametrize("name", PROVIDERS)
def test_the_operators_limit_and_options_are_sent(provider, settings, name):
    server = provider(name)
    settings.LLM_MAX_TOKENS = 1234
    assert extract() == KEPT and len(server.requests) == 1

    server.thinks, settings.LLM_OPTIONS = False, {"temperature": 0.25}
    assert extract() == KEPT
    sent = server.requests[1]
    sent = sent.get("options") or sent.get("inferenceConfig") or sent
    assert sent["temperature"] == 0.25 and 1234 in sent.values()


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_refusal_shows_the_providers_words_and_the_setting_to_correct(
    provider, settings, monkeypatch, name
):
    server = provider(name)
    settings.LLM_MODEL = "no-such-model"
    assert re.search(r"HTTP 40\d: [^{]*no-such-model.* check MEMORYBASE_LLM_MODEL", failure().detail)
    assert len(server.requests) == 1

    if name not in KEYLESS:
        settings.LLM_API_KEY = "wrong-key-9876"
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "sk-wrong-9876")
        detail = failure().detail
        assert "Incorrect API key provided: [key], or [key]." in detail and "LLM_API_KEY" in detail


@pytest.mark.parametrize("name", [name for name, each in PROVIDERS.items() if each.default_model])
def test_a_default_model_that_is_retired_says_so(provider, name):
    provider(name).models = {MODEL}

    assert "set MEMORYBASE_LLM_MODEL, since the default model may have been retired" in failure().detail


@pytest.mark.parametrize("name", ["openai", "anthropic", "ollama", "aws_bedrock"])
def test_a_reply_that_was_cut_off_or_declined_is_not_asked_for_again(provider, name):
    server = provider(name)
    # What it wrote before the cut may be a draft.
    server.ending = "cut"
    assert "raise MEMORYBASE_LLM_MAX_TOKENS" in failure().detail and len(server.requests) == 1

    if name != "ollama":
        server.ending = "declined"
        assert "declined" in failure().detail and len(server.requests) == 2


@pytest.mark.parametrize("name", ["openai", "anthropic", "ollama", "aws_bedrock"])
def test_only_we_retry_an_outage(provider, name):
    server = provider(name)
    server.failures = [Refused(503, "Overloaded")] * 9

    assert (failure().code, len(server.requests)) == ("llm_unavailable", 4)


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("openai", Refused(429, "You exceeded your current quota", "insufficient_quota")),
        ("anthropic", Refused(400, "Your credit balance is too low")),
        ("deepseek", Refused(402, "Insufficient Balance")),
        ("minimax", Refused(200, "insufficient balance")),
    ],
)
def test_an_account_without_credit_is_not_asked_again(provider, name, refused):
    server = provider(name)
    server.failures = [refused]

    assert f"{refused.message}. The messages are kept: add credit" in failure().detail
    assert len(server.requests) == 1


def test_geminis_retry_delay_is_honoured(provider, waits):
    def slow_down(delay):
        info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
        return Refused(429, "You exceeded your current quota", details=[info])

    server = provider("gemini")
    server.failures = [slow_down("37s")]
    assert (extract(), waits) == (KEPT, [37])

    server.failures = [slow_down("78413s")]
    assert "78413 s" in failure().detail and waits == [37]


@pytest.mark.parametrize(
    "reply",
    [
        "Perhaps {draft}. No.\n</think>\n\n{answer}",
        '{{"x" ' * 50 + "{draft}</think>{answer}",
        "<thinking>{draft}</thinking>{answer}",
        "[THINK]{draft}[/THINK]{answer}",
        "{answer}",
        '{{"result": {answer}}}',
    ],
)
def test_a_draft_among_the_models_thoughts_is_not_the_answer(provider, reply):
    text = "User ends a template with </think> {}"
    provider("vllm").reply = reply.format(draft=facts("A draft"), answer=facts(text))

    assert extract() == [text]


@pytest.mark.parametrize("reply", ["{draft}</think>I found nothing.", "<think>{draft}"])
def test_a_draft_with_no_answer_is_a_bad_reply(provider, reply):
    provider("vllm").reply = reply.format(draft=facts("A draft"))

    assert failure().code == "llm_bad_reply"


@pytest.mark.parametrize("name", ["lmstudio", "deepseek", "groq"])
def test_another_server_named_as_openai_is_asked_without_what_it_refuses(provider, settings, name):
    server = provider(name)
    server.reply = f"Here it is: {server.reply}"
    settings.LLM_BASE_URL = connection_from_settings().address
    settings.LLM_PROVIDER, settings.LLM_PROMPT, settings.LLM_MAX_TOKENS = "openai", "short", 900
    llm = Llm(lambda: None)

    assert extraction.extract_sample(llm) == KEPT
    learnt = len(server.requests)
    assert extraction.extract_sample(llm) == KEPT
    assert len(server.requests) == learnt + 1 and server.requests[-1]["max_tokens"] == 900


def test_an_option_of_the_operators_that_is_refused_is_named(provider, settings):
    provider("openai")
    settings.LLM_OPTIONS = {"temperature": 0.1}

    assert "Unsupported parameter: 'temperature'" in failure().detail


def test_ollamas_context_holds_the_prompt_and_the_reply_and_stays_the_same(provider, facts_base, capture):
    server = provider("ollama")

    capture(facts_base, "Hello")
    capture(facts_base, "茶" * 2_600)

    (size,) = {request["options"]["num_ctx"] for request in server.requests}
    assert len(max(server.prompts, key=len).encode()) / 4 + 4_000 < size <= 20_480


@pytest.mark.parametrize("name", ["ollama", "lmstudio"])
def test_a_model_whose_context_is_too_short_fails_and_reads_no_part(provider, settings, name):
    server = provider(name)
    server.context, settings.LLM_PROMPT = 4_096, "full"

    assert "MEMORYBASE_LLM_PROMPT=short" in failure().detail and server.prompts == []


def test_ollama_named_as_openai_is_called_in_its_own_protocol(provider, settings, monkeypatch):
    server = provider("ollama")
    monkeypatch.setattr(providers, "OLLAMA_PORT", server.server_port)
    settings.LLM_PROVIDER, settings.LLM_BASE_URL = "openai", f"{server.url}/v1"

    assert extract() == KEPT and server.requests[0]["options"]["num_ctx"] > 12_000


@pytest.mark.parametrize(
    "path", ["openai/v1/", "openai/deployments/d/chat/completions?api-version=2024-10-21"]
)
def test_azure_takes_each_address_that_its_portal_shows(provider, settings, path):
    settings.LLM_BASE_URL = provider("azure_openai").url + path

    assert extract() == KEPT


def test_azure_signs_in_through_entra_when_it_has_no_key(provider, settings, monkeypatch, tmp_path):
    provider("azure_openai")
    settings.LLM_API_KEY = ""
    program = tmp_path / "az"
    program.write_text(f"#!/bin/sh\necho '{json.dumps({'accessToken': KEY, 'expires_on': 2**33})}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert extract() == KEPT

    program.unlink()
    assert failure().code == "llm_misconfigured"


def test_the_providers_own_variables_are_read_but_openais_key_goes_only_to_it(
    provider, settings, monkeypatch
):
    server = provider("deepseek")
    settings.LLM_API_KEY = settings.LLM_BASE_URL = ""
    for name, value in {
        "DEEPSEEK_API_BASE": server.url,
        "DEEPSEEK_API_KEY": KEY,
        "OPENAI_API_KEY": KEY,
    }.items():
        monkeypatch.setenv(name, value)
    assert extract() == KEPT

    settings.LLM_PROVIDER, settings.LLM_BASE_URL = "openai", server.url
    assert "provided: none" in failure().detail


@pytest.mark.parametrize("name", ["lmstudio", "ollama"])
def test_a_server_on_this_machine_is_not_called_through_a_proxy(provider, monkeypatch, name):
    provider(name)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")

        assert extract() == KEPT


def test_in_a_container_localhost_is_the_machine_that_runs_it(provider, settings):
    server = provider("ollama")
    # Nothing listens there, as nothing does inside the container.
    settings.LLM_BASE_URL, settings.LOCALHOST = f"http://[::1]:{server.server_port}", "127.0.0.1"
    assert extract() == KEPT

    settings.LOCALHOST = "host.docker.internal"
    assert providers.resolve_address("ollama", "") == "http://host.docker.internal:11434"
    assert providers.resolve_address("ollama", "http://ollama:1") == "http://ollama:1"


@pytest.mark.parametrize(
    ("wrong", "remedy"),
    [
        ({"PROVIDER": "gpt"}, "Use one of"),
        ({"PROVIDER": "litellm"}, "LiteLLM proxy"),
        ({"PROVIDER": "aws_bedrock"}, r"\.\[bedrock\]"),
        ({"PROVIDER": "gemini", "MODEL": ""}, "MEMORYBASE_LLM_MODEL must be set"),
        ({"PROVIDER": "azure_openai", "BASE_URL": ""}, "MEMORYBASE_LLM_BASE_URL must be set"),
        ({"API_KEY": "", "BASE_URL": ""}, "MEMORYBASE_LLM_API_KEY must be set"),
        ({"API_KEY": "“quoted”"}, "characters that no key has"),
        ({"PROMPT": "tiny"}, "full or short"),
        ({"BASE_URL": "nowhere"}, "http://"),
        ({"BASE_URL": "http://localhost:port"}, "http://"),
        ({"OPTIONS": {"stream": True}}, "cannot set stream"),
    ],
)
def test_a_wrong_setting_is_named_without_a_call(provider, settings, monkeypatch, wrong, remedy):
    server = provider("deepseek")
    monkeypatch.setitem(sys.modules, "boto3", None)
    check_configuration()
    for name, value in wrong.items():
        setattr(settings, f"LLM_{name}", value)

    with pytest.raises(Problem, match=remedy):
        check_configuration()
    assert server.requests == []


def test_the_doctor_makes_a_real_extraction(provider):
    server = provider("openai")
    assert KEPT[0] in _check_llm(thorough=True).detail

    server.reply = facts()
    assert _check_llm(thorough=True).level == "warning"

    # A short call would fit.
    server.context = 4_096
    found = _check_llm(thorough=True)
    assert found.level == "fault" and "over the context length" in found.detail
    assert len(server.requests) == 3


def add_profile(server, model=MODEL):
    server.embed = profiles.FAST.encoder.query
    config = {f"{server.name}_base_url": server.url, **({"model": model} if model else {})}
    key = [] if server.name in (*KEYLESS, "aws_bedrock") else ["--api-key-env", "EMBEDDING_KEY"]
    call_command("addprofile", "own", "--embedder", server.name, "--config", json.dumps(config), *key)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder_works_as_it_comes_and_shows_its_providers_error(api, make_base, monkeypatch, name):
    monkeypatch.setenv("EMBEDDING_KEY", KEY)
    monkeypatch.setattr(
        "memorybase.search.calibration.estimate_calibration", lambda encoder: profiles.FAST.calibration
    )
    with ProviderServer(name) as server:
        # Ollama fetches a model that it lacks.
        server.models = set() if name == "ollama" else {EMBEDDERS[name] or MODEL}
        add_profile(server, None if EMBEDDERS[name] else MODEL)
        base = make_base(embedding="own")
        api.remember_all(base, ["Ada drives a red Volvo", "The warranty lasts for two years"])
        assert api.found(base, "What car does she have?")[0] == "Ada drives a red Volvo"

        server.failures = [
            Refused(404, f"The model is retired for {KEY if server.name == 'openai' else 'all'}")
        ]
        detail = api.post(f"bases/{base.id}/search/", {"query": "A new question"}).json()["detail"]

    assert "HTTP 404: The model is retired" in detail and KEY not in detail
    assert KEY not in str(OperatorProfile.objects.values().get())
