from typing import Annotated, Any

from django import forms
from django.http import QueryDict
from pydantic import Field

from memorybase.dashboard.forms.core import CoreForm, Text, menu
from memorybase.inputs import Scoped, parse
from memorybase.sessions.context import ContextRequest
from memorybase.sessions.models import Session


class _Filters(Scoped):
    state: Annotated[Session.State, Field(strict=False)] | None = None


class SessionFilterForm(CoreForm):
    user_id = Text("User", placeholder="Any")
    agent_id = Text("Agent", placeholder="Any")
    state = Text("State", menu([("", "Any"), *Session.State.choices]))

    def __init__(self, data: QueryDict) -> None:
        super().__init__(data, auto_id="filter-%s")

    def lookups(self) -> dict[str, Any]:
        return parse(_Filters, self.filled()).given()


class PromptForm(CoreForm):
    query = Text("Query", placeholder="The user’s latest message", autocomplete="off")
    max_tokens = Text("Max tokens", forms.NumberInput(), placeholder="No limit", min=1)

    def request(self) -> ContextRequest:
        return parse(ContextRequest, self.filled(), from_text=True)
