"""Short replies that mean something only beside the question or proposal that they answer."""

import re

from strategies.extractors.cues import spelled_out
from strategies.extractors.kinds import Kind
from strategies.extractors.languages import Language
from strategies.extractors.reading import Line

_LONGEST_ANSWER = 40
_PROPOSES = re.compile(
    r"\b(?:shall we|should we|how about we|what if we|why do not we|i (?:suggest|propose) (?:that )?we"
    r"|we should|let us (?:use|go with|switch|move|ship|pick))\b|(?:我们|咱们).{1,30}(?:吧|怎么样|如何|好吗)"
    r"|要不要?我们|建议我们"
)
_ASSENTS = re.compile(
    r"(?:(?:yes|yeah|yep|ok|okay|sure|agreed|deal|great|perfect|sounds good|works for me|go ahead|do it"
    r"|let us (?:do|go with) (?:it|that)|好的?|行|可以|同意|没问题|就这么[办定]了?|就这样)吧?\W*)+"
)
_ASKS_ABOUT_THEM = re.compile(
    r"\b(?:(?:what|which|when) (?:\w+ )?(?:is|was|are) your|what's your|how old are you"
    r"|where are you (?:from|based)|(?:where|who|what \w+|which \w+|how many \w+) do you (?:live|work|use"
    r"|have|prefer|speak|own|study))\b|[你您](?:叫什么|住在?哪|在哪.{0,3}(?:工作|上班)|多大"
    r"|的.{1,8}是(?:什么|多少|哪))"
)
_EVADES = re.compile(
    r"\b(?:no|not|nope|nothing|none|never|dunno|idk|why|you|thanks|sorry|hm+|um+|ok|okay|hi|hello|wait|skip"
    r"|pass)\b|不|没|谢|你"
)


def answers(line: Line, asked: Line) -> bool:
    """Whether `line` agrees to a proposal, or gives a bare answer to a question about the speaker."""
    if not line.from_user or line.speaker == asked.speaker:
        return False
    if len(line.text) > _LONGEST_ANSWER or line.clause.kind in (Kind.QUESTION, Kind.REQUEST):
        return False
    reply, question = spelled_out(line.text), spelled_out(asked.text)
    if _ASSENTS.fullmatch(reply):
        return bool(_PROPOSES.search(question))
    bare = (
        len(reply.split()) <= 4 and not re.search(r"\b(?:i|my|we)\b|我", reply) and not _EVADES.search(reply)
    )
    return bare and any(map(str.isalnum, reply)) and bool(_ASKS_ABOUT_THEM.search(question))


def in_context(line: Line, asked: Line) -> str:
    label = "回应：" if asked.language is Language.CHINESE else "In reply to: "
    return f"{line.text} ({label}{asked.text})"
