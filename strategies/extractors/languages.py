"""Tells English and Chinese from the rest, and holds the few rules that the rest have."""

import re
from enum import Enum, auto
from functools import cache

from strategies.extractors import data
from strategies.extractors.kinds import Clause, Kind


class Language(Enum):
    ENGLISH = auto()
    CHINESE = auto()
    OTHER = auto()


_HAN = re.compile(r"[\u3400-\u9fff]")
_KANA_OR_HANGUL = re.compile(r"[\u3040-\u30ff\uac00-\ud7af]")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_ADDRESS = re.compile(r"(?:@|://|www\.)[!-~]++")
_WORD = re.compile(r"[^\W\d_]+")
_LATIN = re.compile(r"[a-z\u00c0-\u024f\u1e00-\u1eff]")
_ENGLISH = re.compile(
    r"i|my|the|is|and|to|of|you|it|we|our|that|for|with|have|are|was|this|at|on|not|what|how|can|from|please"
    r"|write|tell|give|show"
)
_FOREIGN = re.compile(
    r"ich|und|ist|nicht|mein|meine|der|das|ein|eine|bin|habe|wir|sie|mit|für|bei|ihr|auf|sehr|wie|danke|guten"
    r"|je|suis|est|les|des|une|pas|mon|nous|vous|avec|dans|pour|et|le|du|ai|aime|habite|merci|bonjour|très"
    r"|yo|mi|el|los|las|una|que|por|para|con|es|en|de|la|un|y|muy|estoy|tengo|vivo|gusta|gustan|hola|gracias"
    r"|eu|não|meu|minha|uma|em|sou|moro|gosto|obrigado|olá|sono|il|di|che|non|mio|mia|ho|piace|grazie|abito"
    r"|ik|het|een|niet|mijn|van|woon|jag|och|är|inte|jeg|og|er|ikke|bor|jestem|nie|się|mieszkam|bir|ve|çok"
    r"|saya|dan|tidak|yang|tôi|không|là|al|del|soy|prefiero|prefiro|preferisco|odio|encanta|trabajo|llamo"
)
_LIKING = re.compile(
    r"\bme (?:gusta|encanta)|\b(?:prefiero|prefiro|preferisco|odio|odeio|adoro|gosto de|mi piac)|\bj'(?:aime"
    r"|adore)\b|\bje (?:n'aime|préfère|déteste)\b|\bich (?:mag|liebe|hasse|bevorzuge)\b|\bich \w+ (?:gerne?"
    r"|lieber|keine?n?|nie)\b|\bmeine? lieblings|\bik (?:hou|houd|haat)\b|al+[eé]rgi(?:c[oa]|que|sch|as?\b)"
    r"|v[eé]g[eé]tari(?:an[oa]|en|er)|люблю|мне (?:не )?нрав|предпочитаю|ненавижу|аллерги|好き|嫌い|苦手"
    r"|アレルギー|좋아(?:해|합)|싫어(?:해|합)|알레르기"
)
_GREETING = re.compile(
    r"\W*(?:hola|buen[oa]s|(?:muchas )?gracias|adiós|hasta|bonjour|bonsoir|salut|merci|au revoir|hallo|guten"
    r"|danke|vielen dank|tschüss|ciao|buongiorno|grazie|olá|(?:muito )?obrigad|bom dia|bedankt|привет"
    r"|спасибо|здравствуй|добрый|до свидания|こんにちは|こんばんは|おはよう|(?:どうも)?ありがとう|よろしく"
    r"|안녕|감사|고마워|مرحبا|شكرا)"
)
_ASKS = re.compile(r"^¿|[?？؟]\W{0,3}$|(?:ですか|ますか|습니까|나요)\W{0,3}$")
_FEWEST_WORDS = 3
_FEWEST_UNKNOWN = 4
_LONGEST_GREETING = 5


def language_of(text: str) -> Language:
    words = _WORD.findall(_ADDRESS.sub(" ", text.lower()))
    english = sum(1 for word in words if _ENGLISH.fullmatch(word))
    if not text.isascii():
        han = len(_HAN.findall(text))
        if len(_KANA_OR_HANGUL.findall(text)) > han / 4 and not english:
            return Language.OTHER
        if han > 2 * english:
            return Language.CHINESE
    foreign = sum(1 for word in words if _FOREIGN.fullmatch(word) or not _LATIN.match(word))
    accented = sum(1 for word in words if not word.isascii())
    if foreign + accented / 2 > 2 * english + 1:
        return Language.OTHER
    if english or not _everyday().isdisjoint(words):
        return Language.ENGLISH
    unknown = len(words) >= _FEWEST_UNKNOWN and not any(word.endswith(("ed", "ing", "s")) for word in words)
    return Language.OTHER if unknown or (words and 4 * foreign >= len(words)) else Language.ENGLISH


@cache
def _everyday() -> frozenset[str]:
    # Two-letter words belong to too many languages.
    return frozenset(word for word in data.text("common").split() if len(word) > 2)


def clauses(sentence: str) -> list[Clause]:
    """A sentence in any other language is taken whole."""
    return [Clause(sentence, _kind(sentence.lower().replace("’", "'")))]


def _kind(text: str) -> Kind:
    size = len(text.split()) + len(_UNSPACED.findall(text)) // 3
    if _ASKS.search(text):
        return Kind.QUESTION
    if _LIKING.search(text):
        return Kind.PREFERENCE
    if size < _FEWEST_WORDS or (size <= _LONGEST_GREETING and _GREETING.match(text)):
        return Kind.SMALL_TALK
    return Kind.UNREAD
