"""The word lists behind keyword matching.

The keywords of a text: folded, stemmed, and without stop words.

Tells the text that an English encoder can read from the rest.

Cuts up a long text, since an encoder reads only so far and blurs what it reads.
"""

import re
import threading
import unicodedata
from bisect import bisect
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import Stemmer


def word_list(words: str) -> list[str]:
    return words.split()


STOP_WORDS = word_list(
    """a about after all also am an and any are as at be been before being but by can could d did do does
    for from had has have he her hers him his how i if in into is it its ll m me my of on or our re s she
    should so some t than that the their them then there these they this those to us ve was we were what
    when where which who whom whose why will with would you your"""
)

# Words that frame a question or a fact without being its subject. A small scope is too small to show that
# they are common, and two texts that share one of them seldom share a meaning.
LIGHT_WORDS = word_list(
    """user customer like love enjoy prefer preference favorite want need use get go make take give know
    think tell say talk discuss mention remember recall happen kind type sort thing something anything
    everything someone anyone many much more most best good new usually often ever still just very really
    please no not don doesn didn up out over during while such other own current currently now call name
    way info information detail"""
)

# What the stemmer cannot join. The first word of each group stands for the rest.
WORD_FORMS = [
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

TIME_WORDS = word_list(
    """yesterday today tonight tomorrow ago last next recently since weekend week month year monday tuesday
    wednesday thursday friday saturday sunday january february march april june july august september
    october november december"""
)

STREET_WORDS = word_list(
    """street st road rd avenue ave lane ln drive dr boulevard blvd way court ct place square terrace close
    crescent highway parkway"""
)

# Pronouns, particles, question words and framing words of Chinese, then Korean particles and endings.
LIGHT_CHARACTERS = (
    "的了吗嗎呢吧啊是我你他她它们們什么麼哪谁誰怎样樣有在和这這那个個些很都也就请請私何喜欢歡用户戶最"
    "은는이가을를에의도와과로서요다까니습나내저무엇뭐"
)


LIGHT_WEIGHT = 0.25
# The kind that every code is of.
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
_LIGHT_CHARACTER = re.compile(f"[{LIGHT_CHARACTERS}\u3041-\u309f]")
_JOINER = re.compile(r"[-_.@/+]")
_LETTERS_AND_DIGITS = re.compile(r"([a-z]+)(\d+)|(\d+)([a-z]+)")
_ADDRESS = re.compile(rf"\b(\d{{1,5}}[a-z]?) ([a-z]++)(?: [a-z]++){{0,2}}? (?:{'|'.join(STREET_WORDS)})\b")
_SUBJECT = re.compile(r"(\w++)(?: [A-Z]\w*+)?(?::|['’]s\b| (?:is|has|was|had|will)\b)")
_DIGIT = re.compile(r"\d")
_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_IP_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
# Numbers are of a like size unless one of these lengths parts them.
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
_IGNORED = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u200c\u200d\ufe0f]")
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "\u2010": "-", "\u2013": "-"}
)
# A cached word has at most three keywords and takes under 1 KiB, so the cache stays under 32 MiB.
_LONGEST_CACHED, _MOST_CACHED = 24, 32_768
# From here on come the scripts without spaces, where a token has two keywords for each character.
_FIRST_UNCACHED = "\u0e01"

_STOP_WORDS = frozenset(STOP_WORDS)
_FORMS = {form: group[0] for group in WORD_FORMS for form in group}
_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


@dataclass(frozen=True, slots=True)
class Keyword:
    """A term of a query. `weight` is how much it says before its rarity is known."""

    term: str
    weight: float = 1
    is_code: bool = False


def fold_text(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def is_mostly_cjk(text: str) -> bool:
    return not text.isascii() and 3 * len(_CJK_RUN.findall(text)) >= len(text)


def has_words(text: str) -> bool:
    """To an encoder, all texts that have none look alike."""
    return bool(_REAL_WORD.search(text))


def opens_with_subject(text: str) -> bool:
    """Whether the first word is surely who the text is about: "Ann: hello" is, and "Plays chess" is not."""
    match = _SUBJECT.match(text)
    return bool(match and match[1].lower() not in _STOP_WORDS)


def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(_FORMS.get(word, word)))


_LIGHT_TERMS = frozenset(map(_stem, LIGHT_WORDS))
TIME_TERMS = frozenset(map(_stem, TIME_WORDS))
# "A 20 minute drive" is no address.
_UNITS = frozenset(map(_stem, ("minute", "min", "hour", "day", "mile", "km")))


def _is_code(word: str) -> bool:
    return bool(_DIGIT.search(word)) and not _QUANTITY.fullmatch(word)


def _word(word: str) -> list[Keyword]:
    if word in _STOP_WORDS:
        return []
    if not _DIGIT.search(word):
        stem = _stem(word)
        return [Keyword(stem, LIGHT_WEIGHT if stem in _LIGHT_TERMS else 1)]
    halves = _LETTERS_AND_DIGITS.fullmatch(word)
    parts = [Keyword(_stem(half), LIGHT_WEIGHT) for half in halves.groups() if half] if halves else []
    return [Keyword(word, is_code=_is_code(word)), *parts]


def _compound(token: str, parts: list[str]) -> list[Keyword]:
    """Its parts, and the whole as a code: "ZX-9" must find "ZX9", and one address must not find another."""
    found = [keyword for part in parts for keyword in _word(part)]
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


def _split(token: str) -> tuple[Keyword, ...]:
    if _CJK_RUN.match(token):
        grams = [*token, *map("".join, pairwise(token))]
        return tuple(
            Keyword(gram, LIGHT_WEIGHT / 2 if _LIGHT_CHARACTER.search(gram) else 0.5) for gram in grams
        )
    if _UNSPACED_RUN.match(token):
        return tuple(Keyword(token[i : i + 2], 0.5) for i in range(max(1, len(token) - 1)))
    parts = _JOINER.split(token)
    return tuple(_compound(token, parts) if len(parts) > 1 else _word(token))


_split_cached = lru_cache(maxsize=_MOST_CACHED)(_split)


def clear_word_cache() -> None:
    _split_cached.cache_clear()


def _tokens(folded: str) -> list[str]:
    return (_ASCII_TOKEN if folded.isascii() else _TOKEN).findall(folded)


def _of_token(token: str) -> tuple[Keyword, ...]:
    is_word = len(token) <= _LONGEST_CACHED and token < _FIRST_UNCACHED and token.isalnum()
    return _split_cached(token) if is_word else _split(token)


def _addresses(folded: str) -> list[Keyword]:
    return [
        Keyword(f"{number} {street}", is_code=True)
        for number, street in (_ADDRESS.findall(folded) if _DIGIT.search(folded) else ())
        if street not in _STOP_WORDS and _stem(street) not in _UNITS
    ]


def extract_keywords(text: str) -> list[Keyword]:
    """In the order of the text, with repeats. Street addresses and emoji come last."""
    folded = fold_text(text)
    found: list[Keyword] = []
    for token in _tokens(folded):
        found += _of_token(token)
    found += _addresses(folded)
    if not folded.isascii():
        found += [Keyword(emoji, LIGHT_WEIGHT) for emoji in _EMOJI.findall(folded)]
    return found


def _forms(code: str) -> list[str]:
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
    """Terms that two codes of one kind share: their shape, their letters, or the word that labels them."""
    folded = fold_text(text)
    kinds = {"street"} if _addresses(folded) else set()
    for before, found in pairwise([(), *map(_of_token, _tokens(folded))]):
        if codes := [keyword.term for keyword in found if keyword.is_code]:
            # "A-48213" is also known as 48213.
            numbers = [k.term for k in found if k.term.isdigit() and _is_code(k.term)]
            kinds.update(form for code in (*codes, *numbers) for form in _forms(code))
            if len(before) == 1 and before[0].weight == 1:
                kinds.add(f"after {before[0].term}")
    return {ANY_CODE + kind for kind in kinds}


def extract_terms(text: str) -> list[str]:
    return [keyword.term for keyword in extract_keywords(text)]


_LETTER = re.compile(r"[^\W\d_]")
_LATIN_WORD = re.compile(r"[a-z]+")
# Common words of Spanish, Portuguese, French, Italian, German, Dutch, the Nordic languages, Polish, Czech,
# Turkish, Indonesian and Vietnamese, without their accents. None is also a common word or name in English.
_FOREIGN = frozenset(
    word_list(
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
    word_list(
        """el la los las de del en es un y mi por para con al se su yo eu em um os na da le les du des et il
        au ou pour mon ma pas sur ai j l di e per non ho der die das den dem mit von zu im wo bin hat mag van
        op ben er og har det som ar pa w z ve bu ne ini itu dan"""
    )
)
_ENGLISH = frozenset(STOP_WORDS) - set(word_list("a am an as d do i in m me on s t was"))


def _is_other_latin_language(words: list[str]) -> bool:
    if _FOREIGN.isdisjoint(words):
        return False
    foreign = sum(word in _FOREIGN or word in _DOUBTFUL for word in words)
    english = sum(word in _ENGLISH for word in words)
    return foreign >= max(2, 3 * english + 1, len(words) / 6)


def is_english(text: str) -> bool:
    """Doubt goes to English: a name, a code or two words give too little to tell by."""
    folded = fold_text(text)
    words = _LATIN_WORD.findall(folded)
    if not folded.isascii():
        latin = sum(map(len, words))
        # Emoji alone are as unknown to the encoder as another script.
        if 3 * latin < 2 * len(_LETTER.findall(folded)) or not any(map(str.isalnum, folded)):
            return False
    return not _is_other_latin_language(words)


_BUDGET = 600
_SENTENCE = re.compile(r".+?(?:[.!?]+\s+|[。！？]+|\n+|\Z)", re.DOTALL)
_PIECE = re.compile(r".{1,199}(?:\s|\Z)|.{1,200}", re.DOTALL)
_SHORT_QUERY, _CLAUSE = 200, 80
_CLAUSE_BREAK = re.compile(r"(?<=[,;:，；：、])|\b(?=(?:what|which|where|who|when|why|how)\b)", re.IGNORECASE)


def _size(text: str) -> int:
    # UTF-8 length tracks the token count across scripts far better than the character count does.
    return len(text.encode())


def split_windows(text: str) -> list[str]:
    """Whole sentences where they fit. Each window repeats the last sentence of the one before, if short."""
    if _size(text) <= _BUDGET:
        return [text]
    found: list[str] = []
    window = previous = ""
    for sentence in _SENTENCE.findall(text):
        for piece in [sentence] if _size(sentence) <= _BUDGET else _PIECE.findall(sentence):
            if window and _size(window + piece) > _BUDGET:
                found.append(window)
                overlap = _size(previous) <= _BUDGET // 3 and _size(previous + piece) <= _BUDGET
                window = previous if overlap else ""
            window += piece
            previous = piece
    return [part.strip() for part in [*found, window] if part.strip()] or [""]


def is_question(text: str) -> bool:
    return "?" in text[-3:] or "？" in text[-3:]


def _clauses(sentence: str) -> list[str]:
    """The sentence, or the ends of the clauses of one that runs on."""
    if _size(sentence) <= _SHORT_QUERY:
        return [sentence]
    clauses = _CLAUSE_BREAK.split(sentence)
    return [end for clause in clauses for end in dict.fromkeys([clause[:_CLAUSE], clause[-_CLAUSE:]])]


def split_query(text: str) -> list[str]:
    """Where a long query may say what it wants: its first and last question, its opening and its close."""
    if _size(text) <= _SHORT_QUERY:
        return []
    pieces = (piece.strip() for sentence in _SENTENCE.findall(text) for piece in _clauses(sentence))
    parts = [piece for piece in pieces if extract_keywords(piece)]
    questions = [part for part in parts if is_question(part)]
    # Two at each end, since one is often a greeting or thanks.
    return list(dict.fromkeys([*questions[-1:], *questions[:1], *parts[-2:], *parts[:2]]))


def window_texts(text: str, count: int) -> list[str]:
    """One for each of `count` vectors, even if the text was cut otherwise when it was embedded."""
    if count == 1:
        return [text]
    parts = split_windows(text)
    return [" ".join(parts[i * len(parts) // count : (i + 1) * len(parts) // count]) for i in range(count)]
