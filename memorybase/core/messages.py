"""Text for people that is English everywhere, and that a page can show in its own language.

Errors, warnings and findings are made far from the page that shows them, and a job's are shown days later.
Agents, logs and commands always get English. So a `Message` is an English string that also keeps its gettext
id and its parameters, and the dashboard's `translate` looks the id up at the moment that a page shows it.
"""

from collections.abc import Callable, Iterable
from typing import Any, Self

# The key that marks a message in stored JSON. An imported file could have the same key, so a key of a user's
# that looks like it is stored with one more NUL before it.
_STORED_AS = "\0message"

Gettext = Callable[[str], str]


class Message(str):
    """An English sentence or phrase, as in `Message("Line {line:,} is empty.", line=1200)`.

    `code` is the gettext id. It must be a literal, so that `make messages` finds it, and it is filled in by
    `str.format` if there are parameters. A parameter that is itself a Message is translated too. Any other
    stays as it is, so users' text is never mistaken for ours.

    String operations give a plain string, which stays English. Build on a message by making it a parameter
    of another, or with `joined` and `listed`.
    """

    code: str
    params: dict[str, Any]

    def __new__(cls, code: str, /, **params: object) -> Self:
        params = {name: v if isinstance(v, str | int | float) else str(v) for name, v in params.items()}
        message = super().__new__(cls, code.format_map(params) if params else code)
        message.code, message.params = code, params
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return from_json, (to_json(self),)

    def translated(self, gettext: Gettext) -> str:
        template = gettext(self.code)
        params = {name: _translate_parameter(value, gettext) for name, value in self.params.items()}
        return template.format_map(params) if params else template


class _Joined(Message):
    """Several messages in a row. Its code is the separator between them."""

    def __new__(cls, separator: str, parts: list[str]) -> Self:
        message = str.__new__(cls, separator.join(parts))
        message.code, message.params = separator, {"parts": parts}
        return message

    def translated(self, gettext: Gettext) -> str:
        separator = gettext(_SEPARATORS[self.code].code).format(first="", second="")
        return separator.join(_translate_parameter(part, gettext) for part in self.params["parts"])


# Each separator, with the entry in the catalogue that gives it in another language.
_SEPARATORS = {
    " ": Message("{first} {second}"),
    ", ": Message("{first}, {second}"),
    " and ": Message("{first} and {second}"),
    " or ": Message("{first} or {second}"),
    "; ": Message("{first}; {second}"),
}


def joined(parts: Iterable[str], separator: str = " ") -> Message:
    """Joins sentences, or other messages, with one of `_SEPARATORS`. Empty parts are left out."""
    if separator not in _SEPARATORS:
        raise ValueError(f"{separator!r} has no translation.")
    return _Joined(separator, [part for part in parts if part])


def listed(items: Iterable[str], last: str = ", ") -> Message:
    """Joins the items of a list with commas. With `last=" and "` it reads "a, b and c"."""
    items = list(items)
    return joined([joined(items[:-1], ", "), *items[-1:]], last)


def _translate_parameter(value: Any, gettext: Gettext) -> Any:
    return value.translated(gettext) if isinstance(value, Message) else value


def _looks_like_ours(key: object) -> bool:
    return isinstance(key, str) and key.startswith("\0") and key.lstrip("\0") == "message"


def to_json(value: Any) -> Any:
    """Returns `value` with each message in it as an object, from which `from_json` makes it again."""
    if isinstance(value, _Joined):
        return {_STORED_AS: value.code, "parts": to_json(value.params["parts"])}
    if isinstance(value, Message):
        return {_STORED_AS: value.code, "params": to_json(value.params)}
    if isinstance(value, dict):
        return {"\0" + key if _looks_like_ours(key) else key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return value


def from_json(value: Any) -> Any:
    """Undoes `to_json`."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: from_json(item) for key, item in value.items()}
    if _STORED_AS not in value:
        return {key[1:] if _looks_like_ours(key) else key: item for key, item in value.items()}
    if "parts" in value:
        return _Joined(value[_STORED_AS], value["parts"])
    return Message(value[_STORED_AS], **value["params"])
