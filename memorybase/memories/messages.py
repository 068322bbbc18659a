"""A message in OpenAI's chat shape. What a provider adds to that shape is ignored."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from memorybase import limits
from memorybase.inputs import Input, Label, Time, storable
from strategies.conversation import Utterance


def _text_of(content: Any) -> Any:
    """Joins the text parts of a list. Images, audio and files hold no text to keep."""
    if not isinstance(content, list):
        return "" if content is None else content
    if not all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in content):
        raise ValueError('Each part must be an object with a type, such as {"type": "text", "text": "Hello"}')
    texts = [part.get("text") for part in content if part["type"] in ("text", "input_text", "output_text")]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("A text part must have a string as its text")
    return "\n".join(texts)


MessageText = Annotated[
    str,
    Field(max_length=limits.MESSAGE),
    AfterValidator(storable),
    BeforeValidator(_text_of, json_schema_input_type=str | list[dict[str, Any]] | None),
]


class Message(Input):
    model_config = ConfigDict(extra="ignore")

    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: MessageText = ""
    name: Label | None = None
    created_at: Time | None = None

    def utterance(self, received_at: datetime) -> Utterance:
        role = "tool" if self.role == "function" else self.role
        return Utterance(role, self.content, self.created_at or received_at, self.name)
