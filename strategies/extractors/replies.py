"""Short replies that mean something only beside the question or proposal that they answer."""

import re

from strategies.extractors.cues import spelled_out
from strategies.extractors.kinds import Kind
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
_ASKS_FOR_A_VALUE = re.compile(
    r"\b(?:(?:what|which|when) (?:\w+ )?(?:is|was|are) your|what's your|how old are you"
    r"|where (?:are|were) you (?:from|based|born)|(?:where|who|what|which|how many)(?: \w+){0,2} (?:do|would"
    r"|are) you (?:live|work|use|using|have|prefer|speak|own|study|allergic)|(?:confirm|provide|share|give me"
    r"|tell me|may i have) (?:your|the (?:\w+ )?(?:e-?mail|number|address|name)))\b"
    r"|[你您](?:叫什么|住在?哪|在哪.{0,3}(?:工作|上班)|多大|的.{1,8}是(?:什么|多少|哪|[?？])|[有对]什么过敏)"
)
_ASKS_WHETHER = re.compile(
    r"\b(?:do you (?:have|own|smoke|drink|eat|drive|live|work|use|speak|take)|are you (?:an?|allergic|married"
    r"|pregnant|retired|veg\w+|taking))\b|[你您](?:有|抽烟|吸烟|喝酒|吃|结婚|对.{1,8}过敏).{0,10}吗"
)
# These ask about the conversation, not about the person.
_OF_THE_MOMENT = re.compile(
    r"\b(?:questions?|else|other|minute|moment|second|time(?! ?zone)|mind|thoughts?|ideas?|that|this|it)\b"
    r"|问题|其他|别的|时间|空"
)
_YES_OR_NO = re.compile(
    r"(?:yes|yeah|yep|no|nope|none|never|i (?:am|do|have)(?: not)?|是的?|不是?|没?有|对)\W*"
)
_EVADES = re.compile(
    r"\b(?:no|not|nope|nothing|none|never|dunno|idk|why|you|thanks|sorry|hm+|um+|ok|okay|hi|hello|wait|skip"
    r"|pass|i|my|we|sec|second|moment|hold on|let me|maybe)\b|[不没谢你我]|稍等|等一?下"
)
_FILLER = re.compile(r"(?:yes|yeah|sure|of course|好的?|可以)\W*")
_MOST_WORDS = 4


def asks(line: Line) -> bool:
    """Whether a short reply to it could be worth keeping."""
    return line.clause.kind is Kind.QUESTION or bool(_PROPOSES.search(spelled_out(line.text)))


def answers(line: Line, asked: Line) -> bool:
    """Whether `line` agrees to a proposal, or gives a bare answer to a question about the speaker."""
    if not line.from_user or line.speaker == asked.speaker or line.position != asked.position + 1:
        return False
    if len(line.text) > _LONGEST_ANSWER or line.clause.kind in (Kind.QUESTION, Kind.BORROWED):
        return False
    reply, question = spelled_out(line.text), spelled_out(asked.text)
    if _ASSENTS.fullmatch(reply) and _PROPOSES.search(question):
        return True
    whether = bool(_ASKS_WHETHER.search(question)) and not _OF_THE_MOMENT.search(question)
    if _YES_OR_NO.fullmatch(reply):
        return whether
    if any(empty.fullmatch(reply) for empty in (_ASSENTS, _FILLER)) or _EVADES.search(reply):
        return False
    bare = len(reply.split()) <= _MOST_WORDS and any(map(str.isalnum, reply))
    return bare and (whether or bool(_ASKS_FOR_A_VALUE.search(question)))
