"""The errors that a caller can act on. Each interface shows them in its own way."""

from typing import NotRequired

from typing_extensions import TypedDict

from memorybase.core.messages import Message, joined


class ErrorBody(TypedDict):
    code: str
    detail: str
    fields: NotRequired[dict[str, list[str]]]


class Problem(Exception):
    """An error with an HTTP status and a stable code. `detail` names the cause, and says what to do next."""

    status = 400
    code = "bad_request"

    def __init__(self, detail: str, *, code: str | None = None, retry_after: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.retry_after = retry_after

    def body(self) -> ErrorBody:
        return {"code": self.code, "detail": self.detail}


class Invalid(Problem):
    """The input was refused. `fields` maps the dotted path of each bad value to what is wrong with it."""

    code = "invalid"

    def __init__(self, fields: dict[str, list[str]]) -> None:
        parts = [
            Message("{field}: {errors}", field=name, errors=joined(errors)) for name, errors in fields.items()
        ]
        super().__init__(joined(parts))
        self.fields = fields

    @classmethod
    def field(cls, name: str, error: str) -> "Invalid":
        return cls({name: [error]})

    def body(self) -> ErrorBody:
        return {**super().body(), "fields": self.fields}


class Forbidden(Problem):
    status = 403
    code = "forbidden"


class NotFound(Problem):
    status = 404
    code = "not_found"


class NotVisible(NotFound):
    """Something exists, but the caller may not see it. It is answered as missing, and is audited."""


class Conflict(Problem):
    status = 409
    code = "conflict"


class TooLarge(Problem):
    status = 413
    code = "too_large"


class Unavailable(Problem):
    """The request was right, but something that the operator provides did not work."""

    status = 503
    code = "unavailable"
