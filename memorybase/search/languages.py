"""Tells the languages of the Latin script apart by their common words, and stems words in them.

A memory in such a language is indexed under that language's stems, beside its ordinary keywords. A query may
be too short to show its language, so it guesses at several stems, and `candidates` keeps the one that the
scope has.
"""

import re
from collections import Counter
from collections.abc import Iterable

from memorybase.search.text import STOP_WORDS, Keyword, fold_text, stem, stem_in, word_list

_LETTER = re.compile(r"[^\W\d_]")
_LATIN_WORD = re.compile(r"[a-z]+")
# Each language's common words, without their accents. None before the bar is a common word or name in
# English. Those after it are also found in names ("Maria de la Cruz") or in English.
_COMMON_WORDS = {
    "spanish": """que una unos unas soy estoy esta estan tengo tiene gusta gustan quiero donde cual cuando
        como pero muy porque usuario vive trabaja prefiere
        | el la los las de del en es un y mi por para con al se su yo""",
    "portuguese": """que esta como porque usuario vive nao uma voce meu minha tenho gosto gosta moro muito
        onde qual | de por para se eu em um os na da""",
    "french": """que je suis est une avec dans mes nous vous elle quel quelle aime habite sont ne cette
        utilisateur | la de en un se le les du des et il au ou pour mon ma pas sur ai j l""",
    "italian": """una sono che gli della nella piace mio abito sempre utente
        molto | la del un mi con al da le il di e per non ho""",
    "german": """ich ist und nicht ein eine einen mein meine habe gern gerne wohne wohnt sind auf fur wie
        welche gegen benutzer nutzer | es des der die das den dem mit von zu im wo bin hat mag""",
    "dutch": "ik het een niet mijn heb zijn voor graag waar | de en van op ben er",
    "swedish": "jag och inte att eller | en har det som ar pa",
    "norwegian": "jeg ikke eller | en er og har det som pa",
    "danish": "jeg ikke eller | en er og har det som pa",
    "polish": "jest jestem nie sie mam lubie moj moja | na w z",
    "czech": "jsem jsou mam | na se z ve",
    "turkish": "bir icin benim cok nedir degil | ve bu ne",
    "indonesian": "saya yang tidak suka dengan adalah untuk | di ini itu dan",
    "vietnamese": "toi khong thich cua nguoi |",
}
_CLUES = {language: frozenset(word_list(words)) - {"|"} for language, words in _COMMON_WORDS.items()}
_ALL_CLUES = frozenset().union(*_CLUES.values())
_FOREIGN_WORDS = frozenset(word for words in _COMMON_WORDS.values() for word in words.split("|")[0].split())
_ENGLISH_WORDS = STOP_WORDS - set(word_list("a am an as d do i in m me on s t was"))
# Vietnamese words have no endings.
_STEMMED = [language for language in _COMMON_WORDS if language != "vietnamese"]
_MIN_STEMMED_LENGTH, _MAX_STEMMED_LENGTH = 3, 40
# A query of so few words may be in any language, unless one of them is plainly English.
_FEW_WORDS = 4


def is_english(text: str) -> bool:
    """Whether an English encoder can read the text.

    A text in doubt counts as English, since a name, a code or two words give too little to tell by.
    """
    folded = fold_text(text)
    words = _LATIN_WORD.findall(folded)
    if not folded.isascii():
        latin = sum(map(len, words))
        # Emoji alone are as unknown to the encoder as another script.
        if 3 * latin < 2 * len(_LETTER.findall(folded)) or not any(map(str.isalnum, folded)):
            return False
    if _FOREIGN_WORDS.isdisjoint(words):
        return True
    foreign = sum(word in _ALL_CLUES for word in words)
    english = sum(word in _ENGLISH_WORDS for word in words)
    return foreign < max(2, 3 * english + 1, len(words) / 6)


def _likely_languages(words: list[str]) -> list[str]:
    """Returns the languages that have the most common words among these, if that is more than English has."""
    if not (clues := _ALL_CLUES.intersection(words)):
        return []
    counts = Counter({language: len(clues & _CLUES[language]) for language in _STEMMED})
    most = max(*counts.values(), len(_ENGLISH_WORDS.intersection(words)) + 1)
    return [language for language, count in counts.items() if count == most]


def _stems(words: Iterable[str], languages: Iterable[str]) -> list[tuple[str, str]]:
    """Returns pairs of a word and its term in one of the languages. The term names the language."""
    return [
        (word, f"{language}:{stem_in(language, word)}")
        for language in languages
        for word in words
        if _MIN_STEMMED_LENGTH <= len(word) <= _MAX_STEMMED_LENGTH and word not in _CLUES[language]
    ]


def foreign_terms(text: str) -> list[str]:
    """Returns the terms that a memory is indexed under beside its keywords. An English one has none."""
    words = _LATIN_WORD.findall(fold_text(text))
    return [term for _, term in _stems(words, _likely_languages(words))]


def guessed_stems(folded: str) -> list[Keyword]:
    """Returns the stems that a query's words have in each language that it may be in, but for English."""
    words = list(dict.fromkeys(_LATIN_WORD.findall(folded)))
    is_unclear = len(words) <= _FEW_WORDS and _ENGLISH_WORDS.isdisjoint(words)
    languages = _STEMMED if is_unclear else _likely_languages(words)
    return [Keyword(term, stem_of=stem(word)) for word, term in _stems(words, languages)]
