"""A well-used account, and every page and dialog that shows it. The routes come from the URLconf."""

import json
from dataclasses import dataclass

from django.urls import reverse

from memorybase.accounts.caller import Caller
from memorybase.capture.models import Review
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.portability.imports.start import PREVIEW_KIND, Options, start_import
from memorybase.site.urls import dashboard_patterns
from tests.support.agent import ok
from tests.support.visitor import Visitor, url

# All that users wrote is Chinese, so any English on a Chinese page is ours.
FACTS = [
    "我住在杭州西湖区。",
    "我喜欢喝绿茶，不加糖。",
    "我的邮箱是 lin@example.com",
    "我住在上海。",
    "我养了一只猫。",
]
SCOPE = {"user_id": "林", "agent_id": "客服"}


@dataclass(frozen=True)
class Stop:
    """`posted` is sent to the path, for a dialog's later step."""

    name: str
    path: str
    is_dialog: bool
    posted: dict | None = None


def _ended(response):
    job_id = ok(response)["id"]
    run_job(job_id)
    return job_id


def _memories(api, base):
    api.remember_all(base, FACTS, tags=["个人"], category="资料", **SCOPE)
    api.remember_all(base, [f"第 {number} 号订单已经发货。" for number in range(18)])
    home, tea, email, moved, cat = base.memories.order_by("row")[:5]
    ok(api.patch(f"bases/{base.id}/memories/{tea.id}/", {"content": "我喜欢喝红茶。", "importance": 0.9}))
    base.memories.filter(id=home.id).update(state="superseded", superseded_by=moved.id)
    base.memories.filter(id=cat.id).update(state="archived")
    review = Review.objects.create(base=base, old=tea, new=email, reason="It is already remembered.")
    return {"memory_id": tea.id, "review_id": review.id}


def _session(api, base):
    path = f"bases/{base.id}/sessions/chat-1/"
    ok(
        api.put(
            f"bases/{base.id}/agents/客服/", {"system_prompt": "你是客服。", "transfer_policy": "carry_all"}
        )
    )
    ok(api.post(f"{path}begin/", {"input": "我的订单到哪里了？", **SCOPE}))
    ok(api.post(f"{path}tool/", {"tool": "查询", "params": {"订单": 7}, "result": "运输中"}))
    ok(api.post(f"{path}messages/", {"messages": [{"role": "assistant", "content": "明天送达。"}]}))
    ok(api.patch(f"{path}working/", {"plan_steps": ["查询订单", "答复"], "variables": {"订单": 7}}))
    ok(api.put(f"{path}storage/note/", {"value": "加急", "scope": "session"}))
    return {"session_id": "chat-1", "profile_id": base.agents.get().id}


def _searches(api, base):
    path = f"bases/{base.id}/"
    for query in ("我喜欢喝红茶。", "退款政策是什么？", "林开什么车？"):
        missed = ok(api.post(f"{path}search/", {"query": query, **SCOPE}))["retrieval_id"]
    feedback = {"retrieval_id": missed, "helpful": False, "expected": ["自行车"]}
    question = ok(api.post(f"{path}feedback/", feedback))["question"]
    return {"retrieval_id": missed, "question_id": question}


def _jobs(api, base):
    path, rows = f"bases/{base.id}/", ["我会弹钢琴。", {"content": ""}]
    said = [{"role": "user", "content": text} for text in ("你好！", "我在一家医院工作。", "今天几号？")]
    # First, since an erasure discards previews.
    erased = _ended(api.post(f"{path}erase/", {"user_id": "王", "missing_ok": True}))
    preview = start_import(
        Caller(base.account_id),
        base,
        [json.dumps(rows).encode()],
        Options(),
        filename="旧.json",
        kind=PREVIEW_KIND,
    )
    run_job(preview.id)
    jobs = {
        "capture": _ended(api.post(f"{path}capture/", {"messages": said, **SCOPE})),
        "import": _ended(api.upload(f"{path}import/", rows)),
        "evaluate": _ended(api.post(f"{path}evaluate/", {})),
        "erase": erased,
        "upkeep": _ended(api.post(f"{path}upkeep/", {})),
        "running": ok(api.post(f"{path}capture/", {"messages": said, "user_id": "赵"}))["id"],
        "failed": ok(api.post(f"{path}capture/", {"messages": said, "user_id": "钱"}))["id"],
    }
    error = {
        "code": "llm_timeout",
        "detail": Message("The LLM did not answer within {seconds} s.", seconds=120),
    }
    Job.objects.filter(id=jobs["failed"]).update(state="failed", error=error)
    return jobs | {"preview": preview.id}


def _later_steps(ids, jobs):
    base = ids["base_id"]
    asked = {"query": "林喝什么？", "expected": "我住在杭州西湖区。", **SCOPE}
    return [
        *(Stop(f"job-{name}", url("job", jobs[name]), True) for name in jobs if name != "preview"),
        Stop("superseded", url("base", base) + "?state=superseded", False),
        Stop("key-made", url("create-base-key", base), True, {"permission": "write", "layers": "persistent"}),
        Stop("refused", url("add-memory", base), True, {"content": " ", "importance": "7", "type": "fact"}),
        Stop("diagnosed", url("diagnose", base), True, asked),
        Stop("erase-confirm", url("erase", base), True, {"user_id": "林"}),
        Stop("handling-preview", url("edit-handling", base), True, {"sensitive_data": "redact"}),
        Stop("retention-preview", url("edit-retention", base), True, {"keep_expired": "on"}),
    ]


def list_stops(owner, outsider, make_base, make_agent):
    strategies = [{"type": kind} for kind in ("facts", "user-preferences", "summarization")]
    base = make_base(
        "客户支持",
        description="每位客户的订单、问题和偏好。",
        embedding="fast",
        strategies=[*strategies, {"type": "custom-prompt", "prompt": "配送问题"}],
        retention={"archive_after": 86_400 * 90, "max_versions": 5},
    )
    make_base("研究笔记", embedding="fast", status="inactive")
    api = make_agent(name="管理")
    make_agent("write", name="客服", base=base.id, max_sensitivity="restricted")
    ids = {"base_id": base.id, "account_id": outsider.id, "key_id": base.keys.get().id}
    ids |= _memories(api, base) | _session(api, base) | _searches(api, base)
    jobs = _jobs(api, base)
    ids |= {"job_id": jobs["preview"], "evaluation_id": base.evaluations.get().id}

    visitor, found = Visitor(owner), []
    for route in dashboard_patterns:
        if route.name not in ("login", "setup", "job"):
            query = {"all": "true"} if route.name.endswith("-many") else {}
            query |= {"limit": 1, "threshold": 0} if route.name == "apply-run" else {}
            given = ids | ({"job_id": jobs["capture"]} if route.name == "trial" else {})
            named = {name: given[name] for name in route.pattern.converters}
            path = reverse(f"dashboard:{route.name}", kwargs=named, query=query)
            response = visitor.get(path)
            assert response.status_code in (200, 405), (path, response.text)
            # The others are actions, downloads, and parts that pages load.
            if not response.streaming and ("<html" in response.text or 'class="sheet' in response.text):
                found.append(Stop(route.name, path, "<html" not in response.text))
    return found + _later_steps(ids, jobs)
