"""The forms that add, edit, filter and search memories, and that change many at once."""

import json
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.core.errors import Invalid
from memorybase.core.inputs import check_json_value_count, parse
from memorybase.core.messages import Message
from memorybase.dashboard.forms.common import (
    LINE_END,
    ChangeForm,
    DashboardForm,
    IdField,
    LocalDateTimeInput,
    SwitchField,
    TextField,
    fraction_field,
    select,
    select_or_any,
    textarea,
    trim,
    unquote_id,
)
from memorybase.memories.bulk import AsOf, BulkRequest, select_memories
from memorybase.memories.edit import Edit
from memorybase.memories.models import Memory, MemoryBase, MemoryType, State
from memorybase.memories.schemas import Draft, ListFilters, format_time
from memorybase.portability.records import ExportFilters
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.search.search import SearchRequest

_MOVE_CHOICES = [("", _("As it is")), ("named", _("This one:"))]
# Each choice of the sharing filter, with its label and the fields of `ListFilters` that it stands for.
SHARING_FILTERS: dict[str, tuple[StrOrPromise, dict[str, bool]]] = {
    "shared": (_("Shared"), {"no_user": True, "shared": True}),
    "unshared": (_("No user"), {"no_user": True, "shared": False}),
    "either": (_("Shared or no user"), {"no_user": True}),
}


def _parse_metadata(text: str) -> object:
    check_json_value_count(text.encode())
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid.field("metadata", Message("This is not valid JSON: {error}.", error=error)) from None


class EditMemoryForm(ChangeForm):
    content = TextField(_("Content"), textarea(5), mark_required=True, autofocus=True)
    type = TextField(_("Type"), select(MemoryType.choices))
    category = IdField(_("Category"))
    tags = TextField(_("Tags"), textarea(3), hint=_("One on each line."))
    importance = fraction_field(_("Importance"), hint=_("From 0 to 1."))
    metadata = TextField(_("Metadata"), textarea(3), hint=_("A JSON object."), spellcheck="false")
    expires_at = TextField(
        _("Expires"), LocalDateTimeInput(), hint=_("In your time zone. Empty means never.")
    )
    shared = SwitchField(_("Shared with every user"), hint=_("Only a memory with no user can be shared."))

    def __init__(self, data: QueryDict | None, memory: Memory) -> None:
        self._tags = {LINE_END.sub("", tag): tag for tag in memory.tags}
        as_text = {
            "tags": "\n".join(self._tags),
            "metadata": json.dumps(memory.metadata, ensure_ascii=False, indent=2) if memory.metadata else "",
            "expires_at": format_time(memory.expires_at),
        }
        initial = {name: getattr(memory, name) for name in EditMemoryForm.base_fields}
        super().__init__(data, initial=initial | as_text)

    def _value(self, name: str) -> Any:
        """Returns a field's value as the API would get it."""
        if name == "shared":
            return self.cleaned_data[name]
        text = self.cleaned_text(name)
        match name:
            case "tags":
                return [self._tags.get(line, trim(line)) for line in text.split("\n") if trim(line)]
            case "metadata":
                return _parse_metadata(text) if text.strip() else {}
            case "content" | "importance":
                return text
        return text or None

    def to_edit(self) -> Edit:
        """Returns an edit of only the fields that were changed."""
        changed = {name: self._value(name) for name in self.fields if self.field_changed(name)}
        return parse(Edit, changed, from_text=True)


class AddMemoryForm(EditMemoryForm):
    user_id = IdField(
        _("User"),
        hint=_("With none, a search that names a user finds it only if it is shared."),
        data_instead_of="id_shared",
    )
    agent_id = IdField(_("Agent"), hint=_("Empty shares it with every agent."))

    def __init__(self, data: QueryDict | None) -> None:
        super().__init__(data, Memory())

    def to_draft(self) -> Draft:
        names = [name for name in Draft.model_fields if name in self.fields]
        draft = parse(Draft, {name: self._value(name) for name in names}, from_text=True)
        if draft.expires_at and draft.expires_at <= timezone.now():
            error = Message(
                "This time has passed, so no search would find the memory. Choose a later one, or none."
            )
            raise Invalid.field("expires_at", error)
        return draft


class MemoryFilterForm(DashboardForm):
    user_id = IdField(_("User"), placeholder=_("Any"))
    sharing = TextField(
        _("Sharing"), select_or_any((name, label) for name, (label, _given) in SHARING_FILTERS.items())
    )
    agent_id = IdField(_("Agent"), placeholder=_("Any"))
    session_id = IdField(_("Session"), placeholder=_("Any"))
    tag = IdField(_("Tag"), placeholder=_("Any"))
    category = IdField(_("Category"), placeholder=_("Any"))
    type = TextField(_("Type"), select_or_any(MemoryType.choices))
    strategy = TextField(_("Strategy"))
    sensitivity = TextField(_("Sensitivity"), select_or_any(Sensitivity.choices))
    pinned = TextField(_("Pinned"), select_or_any([("true", _("Pinned")), ("false", _("Not pinned"))]))
    state = TextField(
        _("State"), select([("", State.ACTIVE.label), *State.choices[1:], ("expired", _("Expired"))])
    )

    def __init__(self, data: QueryDict, base: MemoryBase) -> None:
        super().__init__(data, auto_id="filter-%s")
        strategies = [(strategy.id, str(strategy)) for strategy in base.strategies.all()]
        self.fields["strategy"].widget = select_or_any(strategies)

    def to_filters(self) -> ListFilters:
        given = self.filled_data()
        if given.get("state") == "expired":
            given |= {"state": State.ACTIVE, "expired": True}
        if given.get("sharing") in SHARING_FILTERS:
            given |= SHARING_FILTERS[given.pop("sharing")][1]
        return parse(ListFilters, given, from_text=True)


class SearchForm(DashboardForm):
    query = TextField(
        _("Query"), mark_required=True, placeholder=_("Ask as an agent would"), autocomplete="off"
    )
    user_id = IdField(_("User"), placeholder=_("None"), data_instead_of="search-all_users")
    agent_id = IdField(_("Agent"), placeholder=_("Any"))
    all_users = SwitchField(_("All users"))
    rerank = SwitchField(_("Rerank"))
    state = TextField(_("State"), select([("", _("Default")), *State.choices]))
    as_of = TextField(_("As of"), LocalDateTimeInput())

    def __init__(self, data: QueryDict | None = None) -> None:
        super().__init__(data, auto_id="search-%s", initial={"all_users": True})

    def to_request(self) -> SearchRequest:
        given = self.filled_data()
        if state := given.pop("state", None):
            given["filters"] = {"state": state}
        return parse(SearchRequest, {**given, "explain": True}, from_text=True)


class _SelectionExportFilters(ExportFilters):
    """Export filters that leave out the memories written after the dialog counted them."""

    last_row: int

    def condition(self, base_id: UUID) -> Q:
        return super().condition(base_id) & Q(row__lte=self.last_row)


@dataclass(frozen=True)
class Selection:
    """The memories that were ticked in a base's list: some ids, or all that matched its filter.

    `as_of` is when the dialog opened, so that what agents write later is left alone. `params` is the
    selection as hidden fields, which carry it from one step of the dialog to the next.
    """

    base: MemoryBase
    ids: list[Any] | None
    filters: ListFilters | None
    as_of: AsOf
    params: dict[str, str]

    @classmethod
    def from_request(cls, data: QueryDict, base: MemoryBase) -> Self:
        if sent := data.get("as_of"):
            as_of = parse(AsOf, dict(zip(AsOf.model_fields, sent.split(), strict=False)), from_text=True)
        else:
            as_of = AsOf.now(base)
        params = {"as_of": " ".join(map(str, as_of.model_dump(mode="json").values()))}
        if "all" not in data and (ids := ",".join(data.getlist("ids"))):
            return cls(base, parse(ExportFilters, {"ids": ids}).ids, None, as_of, params | {"ids": ids})
        form = MemoryFilterForm(data, base)
        if not form.is_valid():
            raise Invalid({name: [str(error) for error in errors] for name, errors in form.errors.items()})
        params |= {"all": "true"} | {name: form[name].value() for name in form.filled_data()}
        return cls(base, None, form.to_filters(), as_of, params)

    @property
    def memories(self) -> QuerySet[Memory]:
        return select_memories(self.base, self.ids, self.filters).filter(self.as_of.condition(self.filters))

    def to_export(self) -> ExportFilters:
        if self.filters:
            return _SelectionExportFilters(**dict(self.filters), last_row=self.as_of.last_row)
        return ExportFilters(ids=self.ids)


class BulkForm(DashboardForm):
    """Confirms a change to a selection. A subclass asks for what its action needs."""

    def _details(self) -> dict[str, Any]:
        """Returns the fields of the `BulkRequest` that belong to this action."""
        return {}

    def to_request(self, action: str, selection: Selection) -> BulkRequest:
        named: dict[str, Any] = {"filters": selection.filters}
        if not selection.filters:
            # An agent may have deleted some since they were ticked.
            named = {"ids": list(selection.memories.values_list("id", flat=True))}
            if not named["ids"]:
                raise Invalid.field("ids", Message("These memories are no longer in the base."))
        return parse(BulkRequest, {"action": action, **named, **self._details()})


class TagForm(BulkForm):
    tags = TextField(_("Tags"), textarea(3), hint=_("One on each line."), mark_required=True, autofocus=True)

    def _details(self) -> dict[str, Any]:
        return {"tags": [unquote_id(line) for line in self.cleaned_lines("tags")]}


class MoveForm(BulkForm):
    to_base = TextField(_("Base"))
    user_fate = TextField(
        _("User"), select([*_MOVE_CHOICES, ("none", _("No user")), ("shared", _("Shared with every user"))])
    )
    to_user_id = IdField(_("User’s id"), data_chooses="id_user_fate")
    agent_fate = TextField(_("Agent"), select([*_MOVE_CHOICES, ("none", _("Shared with every agent"))]))
    to_agent_id = IdField(_("Agent’s id"), data_chooses="id_agent_fate")

    def _details(self) -> dict[str, Any]:
        given = self.cleaned_data
        to = {"base": given["to_base"]} if given["to_base"] else {}
        for name in ("user", "agent"):
            if choice := given[f"{name}_fate"]:
                to[f"{name}_id"] = given[f"to_{name}_id"] if choice == "named" else None
        if given["user_fate"] == "shared":
            to["shared"] = True
        if not to:
            raise Invalid.field("to", Message("Choose another base, user or agent."))
        return {"to": to}

    def add_errors_at(self, path: str, errors: list[str]) -> None:
        super().add_errors_at(path.replace(".", "_"), errors)
