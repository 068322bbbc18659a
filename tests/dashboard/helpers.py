"""The dashboard's routes, and text with markup to show on them."""

from urllib.parse import quote

from memorybase.site.urls import dashboard_patterns
from tests.support.agent import ok

PUBLIC = {"appearance", "login", "logout", "setup"}
PRIVATE = [route for route in dashboard_patterns if route.name not in PUBLIC]
MARKUP = "<img src=x onerror=owned>"


def fill_session(api, base):
    path, scope = f"bases/{base.id}/sessions/chat/", {"user_id": MARKUP, "agent_id": MARKUP}
    ok(api.put(f"bases/{base.id}/agents/{quote(MARKUP)}/", {"system_prompt": MARKUP}))
    ok(api.post(f"{path}begin/", {"input": MARKUP, **scope}))
    context = {"topic": MARKUP, "entities": [MARKUP]}
    ok(api.post(f"{path}messages/", {"messages": [{"role": "user", "name": MARKUP, "context": context}]}))
    ok(api.post(f"{path}tool/", {"tool": MARKUP, "params": {MARKUP: MARKUP}, "result": MARKUP}))
    lists = {"plan_steps": [MARKUP, MARKUP], "reasoning": [MARKUP]}
    ok(api.patch(f"{path}working/", {"variables": {MARKUP: MARKUP}, "scratchpad": MARKUP, **lists}))
    ok(api.post(f"{path}finish/", {"result": MARKUP}))
