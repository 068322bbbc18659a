"""The forms that create, edit and find bases, and that try a base's strategies on a conversation."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.capture.schemas import TrialRequest, parse_pasted_conversation
from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import check_json_value_count, parse, parse_body
from memorybase.core.messages import Message
from memorybase.dashboard.forms.common import (
    ChangeForm,
    DashboardForm,
    IdField,
    SwitchField,
    TextField,
    fraction_field,
    select,
    textarea,
    trim,
)
from memorybase.dashboard.templatetags.labels import term
from memorybase.engine import embedding_profiles, llm
from memorybase.engine.adapter import offers_hosted
from memorybase.memories.bases import BaseEdit, BaseRequest
from memorybase.memories.models import MemoryBase
from memorybase.memories.strategies import DEFAULT_STRATEGIES
from memorybase.privacy.policy import Handling
from memorybase.search.text import fold_text
from strategies.models import MemoryStrategy, StrategyType

_ORDERS: dict[str, tuple[StrOrPromise, Callable[[Any], Any]]] = {
    "": (_("Newest first"), lambda base: -base.created_at.timestamp()),
    "name": (_("By name"), lambda base: fold_text(base.name)),
    "memories": (_("Most memories"), lambda base: -base.memory_count),
    "used": (
        pgettext_lazy("order", "Last used"),
        lambda base: -base.last_used_at.timestamp() if base.last_used_at else 0,
    ),
}
STRATEGY_DESCRIPTIONS = {
    StrategyType.FACTS: _("Keeps what users state about themselves and their affairs."),
    StrategyType.USER_PREFERENCES: _("Keeps likes, dislikes, habits and standing instructions."),
    StrategyType.SUMMARIZATION: _("Compresses a conversation into its key points."),
    StrategyType.CUSTOM_PROMPT: _("Keeps what your own prompt asks for."),
}
HANDLING_DESCRIPTIONS: dict[str, StrOrPromise] = {
    Handling.ENCRYPT: _("Confidential and restricted text is encrypted. Search still finds it."),
    Handling.ENCRYPT_ALL: _("All text is encrypted, whether or not anything was detected in it."),
    Handling.REDACT: _("What is detected is never stored. A placeholder such as [EMAIL] takes its place."),
    Handling.BLOCK: _("A write with confidential text is refused. Restricted text is encrypted."),
}
# A copy of a base takes these along, though the dialog has no fields for them.
_COPIED_SETTINGS = ("retention", "retention_by_sensitivity", "keep_expired")
_WITH_LLM = _(
    "Instructions beyond the prompt’s subject need an LLM. This server has one, and it follows them."
)
_WITHOUT_LLM = _(
    "It keeps what is on the prompt’s subject. Instructions beyond that need an LLM, "
    "and this server has none configured."
)
_CHANGED_BEFORE_REMOVAL = _(
    "This strategy was changed elsewhere while the dialog was open, so nothing was saved. "
    "Remove it again if you still want to."
)
_REMOVED_ELSEWHERE = _(
    "This strategy was removed elsewhere while the dialog was open, so nothing was saved. "
    "Save again to add it back."
)


class ConfigForm(ChangeForm):
    """The two search settings that a base and a strategy both have."""

    max_memories = TextField(
        _("Max memories"), forms.NumberInput(), mark_required=True, min=1, max=limits.RESULTS
    )
    similarity_threshold = fraction_field(_("Similarity threshold"))

    def config(self) -> dict[str, str]:
        return {name: self.cleaned_data[name] for name in ConfigForm.base_fields}


class StrategyForm(ConfigForm):
    """One strategy, as a row of the base's dialog."""

    id = TextField(_("Id"), forms.HiddenInput())
    type = TextField(_("Type"), select((kind.value, kind.label) for kind in STRATEGY_DESCRIPTIONS))
    enabled = SwitchField(_("Enabled"))
    prompt = TextField(
        _("Prompt"), textarea(3), placeholder=_("Delivery problems, and the orders that they concern")
    )
    copied_retention = TextField(_("Retention"), forms.HiddenInput())
    purposes = STRATEGY_DESCRIPTIONS
    together = [("type", "prompt")]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fields["prompt"].help_text = _WITH_LLM if llm.is_configured() else _WITHOUT_LLM

    @classmethod
    def for_strategy(cls, strategy: MemoryStrategy) -> "StrategyForm":
        """Returns an unbound row. Its prefix is random, so rows can come and go without renumbering."""
        initial = {name: getattr(strategy, name) for name in cls.base_fields if name != "copied_retention"}
        initial["retention"] = strategy.retention
        if strategy._state.adding:
            del initial["id"]
            initial["copied_retention"] = json.dumps(strategy.retention) if strategy.retention else ""
        return cls(prefix=f"s{secrets.token_hex(4)}", initial=initial)

    def to_fields(self) -> dict[str, Any]:
        """Returns the row as the fields of a `ListedStrategy`."""
        data = self.cleaned_data
        # The rows replace the base's strategies, so one that left out its retention would lose it.
        retention: Any = data["copied_retention"] or self.initial.get("retention")
        if data["copied_retention"]:
            check_json_value_count(retention.encode())
            with suppress(ValueError, RecursionError):
                retention = json.loads(retention)
        return {
            "id": data["id"] or None,
            "type": data["type"],
            "enabled": data["enabled"],
            # The other types hide the field, and a prompt left in it is not meant.
            "prompt": self.cleaned_text("prompt") if data["type"] == StrategyType.CUSTOM_PROMPT else None,
            "config": self.config(),
            "retention": retention,
        }


class MemoryBaseForm(ConfigForm):
    """Creates or edits a base, with a `StrategyForm` for each of its strategies."""

    name = TextField(
        _("Name"), mark_required=True, placeholder=_("Customer support"), autofocus=True, autocomplete="off"
    )
    description = TextField(
        _("Description"), textarea(2), placeholder=_("What this base remembers, and for which agents")
    )
    embedding = TextField(_("Embedding profile"))
    engine = TextField(_("Engine"))
    sensitive_data = TextField(_("Sensitive data"))
    handlings = HANDLING_DESCRIPTIONS

    def __init__(self, data: QueryDict | None, base: MemoryBase | None = None) -> None:
        shown = base or MemoryBase()
        super().__init__(data, initial={name: getattr(shown, name) for name in self.base_fields})
        self.profiles = embedding_profiles.list_profiles()
        self.offers_hosted = offers_hosted()
        self._stored = {
            str(each.id): StrategyForm.for_strategy(each) for each in (base.strategies.all() if base else [])
        }
        self.stored_digests |= {
            strategy_id: "".join(row.stored_digests.values()) for strategy_id, row in self._stored.items()
        }
        self.strategies = list(self._stored.values() if data is None else self._merged_rows(data))

    def _merged_rows(self, data: QueryDict) -> Iterator[StrategyForm]:
        """Yields the rows that were sent, merged with what was added or removed since the dialog opened.

        A strategy that was added elsewhere is kept, and one that was removed elsewhere stays removed. One
        that was removed on one side and edited on the other comes back with an error, for a person to decide.
        """
        unsent = dict(self._stored)
        for prefix in data.getlist("strategy"):
            strategy_id = data.get(f"{prefix}-id", "")
            stored = unsent.pop(strategy_id, None)
            row = StrategyForm(data, prefix=prefix, initial=stored.initial if stored else None)
            if stored or not strategy_id:
                yield row
            elif row.was_edited(row.fields):
                row = StrategyForm({**data.dict(), f"{prefix}-id": ""}, prefix=prefix)
                row.add_error(None, _REMOVED_ELSEWHERE)
                yield row
        for strategy_id, stored in unsent.items():
            shown = self.shown_digests.get(strategy_id)
            if shown != self.stored_digests[strategy_id]:
                untouched = {field.html_name: field.initial for field in stored}
                row = StrategyForm(untouched, prefix=stored.prefix, initial=stored.initial)
                if shown:
                    row.add_error(None, _CHANGED_BEFORE_REMOVAL)
                yield row

    def start_from(self, settings: dict[str, Any]) -> None:
        """Fills a new base's form with fields of a `BaseRequest`."""
        self.initial.update({name: settings[name] for name in self.fields if name in settings})
        self.initial.update(dict(settings.get("config", {})))
        self.strategies = []
        for listed in settings.get("strategies", DEFAULT_STRATEGIES):
            strategy = MemoryStrategy(type=listed.type, enabled=listed.enabled, **dict(listed.config))
            strategy.prompt = listed.prompt
            strategy.retention = listed.retention.as_json() if listed.retention else {}
            self.strategies.append(StrategyForm.for_strategy(strategy))

    def is_valid(self) -> bool:
        return super().is_valid() and all(row.is_valid() for row in self.strategies)

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        match path.split(".", 2):
            case ["strategies", position, rest]:
                self.strategies[int(position)].add_errors_at(rest, errors)
            case _:
                super().add_errors_at(path, errors)

    def _fields(self) -> dict[str, Any]:
        """Returns what a request to create a base and one to edit it have in common."""
        fields: dict[str, Any] = {
            "name": self.cleaned_text("name"),
            "description": self.cleaned_text("description"),
            "config": self.config(),
            "strategies": [row.to_fields() for row in self.strategies],
        }
        # Naming the profile starts a job, so it is named only when another was chosen.
        if self.cleaned_data["embedding"] and self.field_changed("embedding"):
            fields["embedding"] = self.cleaned_text("embedding")
        if self.cleaned_data["engine"]:
            fields["engine"] = self.cleaned_text("engine")
        return fields

    def to_request(self, started_from: dict[str, Any]) -> BaseRequest:
        """`started_from` is the settings of the template or the base that the new base starts from."""
        carried = {name: started_from[name] for name in _COPIED_SETTINGS if name in started_from}
        handling = {"sensitive_data": self.cleaned_data["sensitive_data"] or None}
        return parse(BaseRequest, self._fields() | carried | handling, from_text=True)

    def to_edit(self) -> BaseEdit:
        """Returns the edit. It leaves `sensitive_data` out, since that changes only after a preview."""
        fields = self._fields()
        # The audit log would say that the strategies changed, if they were named.
        same_rows = [row.cleaned_data["id"] for row in self.strategies] == list(self._stored)
        if same_rows and not any(row.field_changed(name) for row in self.strategies for name in row.fields):
            del fields["strategies"]
        return parse(BaseEdit, fields, from_text=True)


class TrialForm(DashboardForm):
    """Tries the strategies of a base's dialog, saved or not, on a pasted conversation."""

    conversation = TextField(
        _("Conversation"),
        textarea(4),
        hint=_("Turns that start with “User:”, “Assistant:” or a name, or messages as JSON."),
        placeholder=_("User: Hi! I moved to Lisbon. Please always answer briefly.\nAssistant: Noted."),
    )
    user_id = IdField(_("As user"), placeholder=_("None"), data_enter="try", data_instead_of="id_shared")
    agent_id = IdField(_("As agent"), placeholder=_("None"), data_enter="try")
    shared = SwitchField(_("Shared with every user"))

    def __init__(self, data: QueryDict | None) -> None:
        super().__init__(data)
        self.strategies = [StrategyForm(data, prefix=row) for row in data.getlist("strategy")] if data else []

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        """Shows errors with the name of their place, since only the trial's result is drawn again."""
        match path.split("."):
            case ["strategies" | "messages" as kind, position, *_rest, name]:
                wording = _("Message {number}, {field}")
                if kind == "strategies":
                    wording = _("Strategy {number}, {field}")
                place = wording.format(number=int(position) + 1, field=term(name, "field").replace("_", " "))
            case ["user_id" | "agent_id" | "shared" as name]:
                place = str(self.fields[name].label)
            case ["strategies", *_rest]:
                place = gettext("Strategies")
            case _:
                place = gettext("Conversation")
        self.add_error(None, _("{place}: {error}").format(place=place, error=" ".join(errors)))

    def to_request(self) -> TrialRequest:
        conversation = self.cleaned_text("conversation")
        if conversation.lstrip().startswith(("[", "{")):
            check_json_value_count(conversation.encode())
        if not (messages := parse_pasted_conversation(conversation)):
            raise Invalid.field("messages", Message("Paste one to try the strategies on."))
        for position, row in enumerate(self.strategies):
            for name, errors in row.errors.items():
                raise Invalid.field(f"strategies.{position}.{name}", str(errors[0]))
        fields = {
            "messages": messages,
            "strategies": [row.to_fields() for row in self.strategies],
            "user_id": self.cleaned_data["user_id"] or None,
            "agent_id": self.cleaned_data["agent_id"] or None,
            "shared": self.cleaned_data["shared"],
        }
        return parse_body(TrialRequest, fields, from_text=True)


class BaseSearchForm(DashboardForm):
    """Searches and sorts the cards of the Memory page."""

    q = TextField(_("Find a base"), forms.SearchInput(), placeholder=_("Find a base"), autocomplete="off")
    order = TextField(_("Order"), select((name, label) for name, (label, _key) in _ORDERS.items()))

    def filter_and_sort(self, bases: Sequence[Any]) -> list[Any]:
        """Keeps the base with the typed id, or those with each word, whatever its case and accents."""
        words = fold_text(trim(self.data.get("q", ""))).split()
        _label, key = _ORDERS.get(self.data.get("order", ""), _ORDERS[""])
        found = []
        for base in bases:
            text = fold_text(f"{base.name} {base.description}")
            if words == [str(base.id)] or all(word in text for word in words):
                found.append(base)
        return sorted(found, key=key)
