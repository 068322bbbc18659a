"""Tells the text that an English encoder can read from the rest."""

import re

from memorybase.retrieval.terms import fold
from memorybase.retrieval.words import STOP_WORDS, listed

_LETTER = re.compile(r"[^\W\d_]")
_WORD = re.compile(r"[a-z]+")
# Common words of Spanish, Portuguese, French, Italian, German, Dutch, the Nordic languages, Polish, Czech,
# Turkish, Indonesian and Vietnamese, without their accents. None is also a common word or name in English.
_FOREIGN = frozenset(
    listed(
        """que una unos unas soy estoy esta estan tengo tiene gusta gustan quiero donde cual cuando como pero
        muy porque usuario vive trabaja prefiere nao uma voce meu minha tenho gosto gosta moro muito onde
        qual je suis est une avec dans mes nous vous elle quel quelle aime habite sont ne cette utilisateur
        sono che gli della nella piace mio abito sempre utente molto ich ist und nicht ein eine einen mein
        meine habe gern gerne wohne wohnt ist sind auf fur wie welche gegen benutzer nutzer ik het een niet
        mijn heb zijn voor graag waar jag jeg och ikke inte att eller jest jestem nie sie mam lubie moj moja
        jsem jsou bir icin benim cok nedir degil saya yang tidak suka dengan adalah untuk toi khong thich
        cua nguoi"""
    )
)
# These are also found in names ("Maria de la Cruz") or in English, so they only support the words above.
_DOUBTFUL = frozenset(
    listed(
        """el la los las de del en es un y mi por para con al se su yo eu em um os na da le les du des et il
        au ou pour mon ma pas sur ai j l di e per non ho der die das den dem mit von zu im wo bin hat mag van
        op ben er og har det som ar pa w z ve bu ne ini itu dan"""
    )
)
_ENGLISH = frozenset(STOP_WORDS) - set(listed("a am an as d do i in m me on s t was"))


def _is_other_latin_language(words: list[str]) -> bool:
    if _FOREIGN.isdisjoint(words):
        return False
    foreign = sum(word in _FOREIGN or word in _DOUBTFUL for word in words)
    english = sum(word in _ENGLISH for word in words)
    return foreign >= max(2, 3 * english + 1, len(words) / 6)


def is_english(text: str) -> bool:
    """Doubt goes to English: a name, a code or two words give too little to tell by."""
    folded = fold(text)
    words = _WORD.findall(folded)
    if not folded.isascii():
        latin = sum(map(len, words))
        # Emoji alone are as unknown to the encoder as another script.
        if 3 * latin < 2 * len(_LETTER.findall(folded)) or not any(map(str.isalnum, folded)):
            return False
    return not _is_other_latin_language(words)
