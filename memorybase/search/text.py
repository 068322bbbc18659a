"""Reads the keywords of a text, for the index and for queries.

A keyword is a word that was folded and stemmed, and is no stop word. A code is a keyword that identifies
something, such as an order number, an email address or a street address.
"""

import re
import threading
import unicodedata
import zlib
from bisect import bisect
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import Stemmer


def word_list(words: str) -> list[str]:
    """Splits a string of words, which is easier to read in the source than a list of them."""
    return words.split()


STOP_WORDS = frozenset(
    word_list(
        """a about after all also am an and any are as at be been before being but by can could d did do does
    for from had has have he her hers him his how i if in into is it its ll m me my of on or our re s she
    should so some t than that the their them then there these they this those to us ve was we were what
    when where which who whom whose why will with would you your"""
    )
)

# Words that frame a question or a fact without being its subject. A small scope is too small to show that
# they are common, and two texts that share one of them seldom share a meaning.
_LIGHT_WORDS = word_list(
    """user customer like love enjoy prefer preference favorite want need use get go make take give know
    think tell say talk discuss mention remember recall happen kind type sort thing something anything
    everything someone anyone many much more most best good new usually often ever still just very really
    please no not don doesn didn up out over during while such other own current currently now call name
    way info information detail"""
)

# Forms of a word that the stemmer cannot join. The first of each group stands for the rest.
_WORD_FORMS = [
    group.split("/")
    for group in word_list(
        """become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
        catch/caught child/children/kid/kids choose/chose/chosen come/came draw/drew/drawn
        drink/drank/drunk drive/drove/driven eat/ate/eaten feed/fed feel/felt fight/fought
        find/found fly/flew/flown foot/feet forget/forgot/forgotten get/got/gotten give/gave/given
        go/went/gone/goes grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept
        know/knew/known lead/led learn/learnt lose/lost make/made man/men meet/met pay/paid
        person/people ride/rode/ridden run/ran say/said see/saw/seen sell/sold send/sent
        sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen
        swim/swam take/took/taken teach/taught tell/told think/thought throw/threw/thrown
        tooth/teeth wake/woke wear/wore/worn win/won woman/women write/wrote/written
        mother/mom/mum father/dad favorite/favourite/fave photo/picture/pic/pics/pictures
        allergy/allergic diabetes/diabetic color/colour/colors/colours wife/wives"""
    )
]

_TIME_WORDS = word_list(
    """yesterday today tonight tomorrow ago last next recently since weekend week month year monday tuesday
    wednesday thursday friday saturday sunday january february march april june july august september
    october november december"""
)

_STREET_WORDS = word_list(
    """street st road rd avenue ave lane ln drive dr boulevard blvd way court ct place square terrace close
    crescent highway parkway"""
)

# Pronouns, particles, question words and framing words of Chinese, then Korean particles and endings.
_LIGHT_CHARACTERS = (
    "的了吗嗎呢吧啊是我你他她它们們什么麼哪谁誰怎样樣有在和这這那个個些很都也就请請私何喜欢歡用户戶最"
    "은는이가을를에의도와과로서요다까니습나내저무엇뭐"
)

# The weight of a keyword that says little, such as one of the light words. Most keywords weigh 1.
LIGHT_WEIGHT = 0.25
# The term under which every memory with a code is indexed, and the prefix of the terms for kinds of code.
ANY_CODE = "#"

_CJK = "\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
# Thai, Lao, Burmese and Khmer, which like Chinese put no spaces between words.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
# `\w` leaves out the vowel signs of Indic scripts, and would cut a word at each of them.
_MARKS = "".join(c for c in map(chr, range(0x900, 0x1100)) if unicodedata.category(c).startswith("M"))
_WORD = f"(?>[^\\W_{_CJK}{_UNSPACED}]|[{_MARKS}])++"
_TOKEN = re.compile(f"[{_CJK}]+|[{_UNSPACED}]+|{_WORD}(?>[-_.@/+]{_WORD})*+")
_ASCII_TOKEN = re.compile(r"[a-z0-9]++(?>[-_.@/+][a-z0-9]++)*+")
_CJK_RUN, _UNSPACED_RUN = re.compile(f"[{_CJK}]"), re.compile(f"[{_UNSPACED}]")
_LIGHT_CHARACTER = re.compile(f"[{_LIGHT_CHARACTERS}\u3041-\u309f]")
_JOINER = re.compile(r"[-_.@/+]")
_LETTERS_AND_DIGITS = re.compile(r"([a-z]+)(\d+)|(\d+)([a-z]+)")
_ADDRESS = re.compile(rf"\b(\d{{1,5}}[a-z]?) ([a-z]++)(?: [a-z]++){{0,2}}? (?:{'|'.join(_STREET_WORDS)})\b")
_SUBJECT = re.compile(r"(\w++)(?: [A-Z]\w*+)?(?::|['’]s\b| (?:is|has|was|had|will)\b)")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][^\W\d_]++")
NAMES_KEPT = 4
_DIGIT = re.compile(r"\d")
_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_IP_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
# Numbers count as alike in size if their lengths fall between the same two of these.
_NUMBER_SIZES = (2, 3, 5, 9)
# A flag, or one picture without its skin tone.
_EMOJI = re.compile(
    "[\U0001f1e6-\U0001f1ff]{2}|[\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001f3fa\U0001f400-\U0001faff]"
)
# Neither an endless run of letters nor one letter over and over is a word.
_REAL_WORD = re.compile(
    rf"(?<![^\W_])(?!(.)(?>\1){{2,}}+(?![^\W_]))[^\W_]{{1,64}}+(?![^\W_])|[{_CJK}{_UNSPACED}]"
)
# Small and round numbers, years, and quantities such as "10mg" or "3rd" identify nothing.
_QUANTITY = re.compile(r"\d{1,3}|(?:19|20)\d\d|\d{1,4}000|\d\d00|\d{1,4}[a-z]+")
# Accents, the optional vowel points of Hebrew and Arabic, and invisible characters.
# The mark of the Cyrillic short i stays, since Russian endings are known by it.
_IGNORED = re.compile(
    "(?!(?<=\u0438)\u0306)[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u200c\u200d\ufe0f]"
)
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "\u2010": "-", "\u2013": "-"}
)
# A cached word has at most three keywords and takes under 1 KiB, so the cache stays under 32 MiB.
_MAX_CACHED_LENGTH, _MAX_CACHED_WORDS = 24, 32_768
# From here on come the scripts without spaces, where a token has two keywords for each character.
_FIRST_UNCACHED = "\u0e01"

_BASE_FORMS = {form: group[0] for group in _WORD_FORMS for form in group}
# A word in one of these scripts is stemmed as the language that most people write in it.
_SCRIPT_LANGUAGES = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARMENIAN": "armenian",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
}
_stemmers = {language: Stemmer.Stemmer(language, 0) for language in Stemmer.algorithms()}
_stemmer_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Keyword:
    """A term of a text. `weight` is how much it says before its rarity is known.

    In a query, `stem_of` marks a guess at another language's stem. It is the term that this one may replace.
    """

    term: str
    weight: float = 1
    is_code: bool = False
    stem_of: str | None = None


def fold_text(text: str) -> str:
    """Returns the text in lower case, without accents or invisible characters."""
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def is_mostly_cjk(text: str) -> bool:
    """Whether at least a third of the text is Chinese, Japanese or Korean characters."""
    return not text.isascii() and 3 * len(_CJK_RUN.findall(text)) >= len(text)


def has_words(text: str) -> bool:
    """Whether the text has a real word. To an encoder, all texts that have none look alike."""
    return bool(_REAL_WORD.search(text))


def opens_with_subject(text: str) -> bool:
    """Whether the first word is surely who the text is about: "Ann: hello" is, and "Plays chess" is not."""
    match = _SUBJECT.match(text)
    return bool(match and match[1].lower() not in STOP_WORDS)


def stem_in(language: str, word: str) -> str:
    with _stemmer_lock:
        return str(_stemmers[language].stemWord(word)) or word


def stem(word: str) -> str:
    """Stems a folded word by its script. The Latin script counts as English: see `languages` for the rest."""
    script = "" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
    return stem_in(_SCRIPT_LANGUAGES.get(script, "english"), _BASE_FORMS.get(word, word))


_LIGHT_TERMS = frozenset(map(stem, _LIGHT_WORDS))
TIME_TERMS = frozenset(map(stem, _TIME_WORDS))
# "A 20 minute drive" is no address.
_UNITS = frozenset(map(stem, ("minute", "min", "hour", "day", "mile", "km")))


def _is_code(word: str) -> bool:
    return bool(_DIGIT.search(word)) and not _QUANTITY.fullmatch(word)


def _word_keywords(word: str) -> list[Keyword]:
    """Returns a single word's keywords. A word such as "b12" also gives its letters and its digits."""
    if word in STOP_WORDS:
        return []
    if not _DIGIT.search(word):
        term = stem(word)
        return [Keyword(term, LIGHT_WEIGHT if term in _LIGHT_TERMS else 1)]
    halves = _LETTERS_AND_DIGITS.fullmatch(word)
    parts = [Keyword(stem(half), LIGHT_WEIGHT) for half in halves.groups() if half] if halves else []
    return [Keyword(word, is_code=_is_code(word)), *parts]


def _compound_keywords(token: str, parts: list[str]) -> list[Keyword]:
    """Returns the keywords of a token with joiners in it: its parts, and the whole if that is a code.

    So "ZX-9" finds "ZX9", and one email address does not find another.
    """
    found = [keyword for part in parts for keyword in _word_keywords(part)]
    joined = "".join(parts)
    if "@" in token or _IP_ADDRESS.fullmatch(token):
        return [*(Keyword(keyword.term, keyword.weight) for keyword in found), Keyword(token, is_code=True)]
    if _is_code(joined) and (len(joined) >= 6 or not joined.isdigit()):
        whole = joined
    elif len(token) >= 6 and any(joiner in token for joiner in "_."):
        whole = token
    else:
        return found
    pairs = [Keyword(a + b, LIGHT_WEIGHT) for a, b in pairwise(parts) if a.isalpha() and b.isdigit()]
    # "B-88213" is not the "A-88213" that was asked for.
    found = [Keyword(keyword.term) if keyword.term.isdigit() else keyword for keyword in found]
    return [*found, *(pair for pair in pairs if pair.term != whole), Keyword(whole, is_code=True)]


def _split_token(token: str) -> tuple[Keyword, ...]:
    """Returns a token's keywords. Scripts without spaces are cut into characters and pairs of them."""
    if _CJK_RUN.match(token):
        grams = [*token, *map("".join, pairwise(token))]
        light = LIGHT_WEIGHT / 2
        return tuple(Keyword(gram, light if _LIGHT_CHARACTER.search(gram) else 0.5) for gram in grams)
    if _UNSPACED_RUN.match(token):
        return tuple(Keyword(token[i : i + 2], 0.5) for i in range(max(1, len(token) - 1)))
    parts = _JOINER.split(token)
    return tuple(_compound_keywords(token, parts) if len(parts) > 1 else _word_keywords(token))


_split_token_cached = lru_cache(maxsize=_MAX_CACHED_WORDS)(_split_token)


def clear_word_cache() -> None:
    """Empties the cache of split words, which may hold words of a text that was erased."""
    _split_token_cached.cache_clear()


def _tokens(folded: str) -> list[str]:
    return (_ASCII_TOKEN if folded.isascii() else _TOKEN).findall(folded)


def _token_keywords(token: str) -> tuple[Keyword, ...]:
    is_word = len(token) <= _MAX_CACHED_LENGTH and token < _FIRST_UNCACHED and token.isalnum()
    return _split_token_cached(token) if is_word else _split_token(token)


def _address_keywords(folded: str) -> list[Keyword]:
    return [
        Keyword(f"{number} {street}", is_code=True)
        for number, street in (_ADDRESS.findall(folded) if _DIGIT.search(folded) else ())
        if street not in STOP_WORDS and stem(street) not in _UNITS
    ]


def extract_keywords(text: str) -> list[Keyword]:
    """Returns the text's keywords in order, with repeats. Street addresses and emoji come last."""
    folded = fold_text(text)
    found: list[Keyword] = []
    for token in _tokens(folded):
        found += _token_keywords(token)
    found += _address_keywords(folded)
    if not folded.isascii():
        found += [Keyword(emoji, LIGHT_WEIGHT) for emoji in _EMOJI.findall(folded)]
    return found


def name_digests(text: str) -> list[int]:
    """Returns digests of the first few words that are capitalised inside a sentence, filled up with zeros."""
    terms = (keyword.term for name in _NAME.findall(text) for keyword in _token_keywords(name.lower()))
    names = dict.fromkeys(term for term in terms if term not in TIME_TERMS)
    return [*map(term_digest, names), *[0] * NAMES_KEPT][:NAMES_KEPT]


def term_digest(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace"))


def extract_terms(text: str) -> list[str]:
    return [keyword.term for keyword in extract_keywords(text)]


def _code_shapes(code: str) -> list[str]:
    """Returns patterns that codes of one kind share, such as "@" for every email address."""
    if "@" in code:
        return ["@"]
    if _IP_ADDRESS.fullmatch(code):
        return ["ip"]
    if not _DIGIT.search(code):
        # Hosts and files go by their ending.
        return [code[code.rfind(".") :]] if "." in code else []
    sized = _DIGITS.sub(lambda run: str(bisect(_NUMBER_SIZES, len(run[0]))), code)
    shape = _LETTERS.sub(lambda run: "a" * len(run[0]), sized)
    if len(_DIGITS.findall(code)) > 2:
        # In a hash or a key, letters and digits fall anywhere.
        return [f"{len(code)} mixed"]
    return [shape] if code.isdigit() else [shape, _DIGITS.sub("*", code)]


def code_kinds(text: str) -> set[str]:
    """Returns index terms for the kinds of code in the text.

    Two codes of one kind share their shape, their letters, or the word that labels them. The ranking uses
    this to tell a memory about the wrong order from one that is about no order at all.
    """
    folded = fold_text(text)
    kinds = {"street"} if _address_keywords(folded) else set()
    for before, found in pairwise([(), *map(_token_keywords, _tokens(folded))]):
        if codes := [keyword.term for keyword in found if keyword.is_code]:
            # "A-48213" is also known as 48213.
            numbers = [k.term for k in found if k.term.isdigit() and _is_code(k.term)]
            kinds.update(form for code in (*codes, *numbers) for form in _code_shapes(code))
            if len(before) == 1 and before[0].weight == 1:
                kinds.add(f"after {before[0].term}")
    return {ANY_CODE + kind for kind in kinds}
