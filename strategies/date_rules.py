"""The shapes of relative dates in six languages, each with the surroundings in which it is no date.

A pattern's groups say what it means, and `strategies.dates` works the date out from them:

| Groups | Example |
| --- | --- |
| `name` | yesterday, next month |
| `name`, with `weekday` or `weekend` | Friday next week |
| `last`, `this`, `next`, `past` or `coming`, with `weekday`, `weekend` or `month` | next Friday |
| `count` and `unit`, with `ago` or without | two years ago, in three days |
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from strategies import date_words as words

# How many characters on each side of an expression bear on it.
_BEFORE, _AFTER = 60, 40
_CLAUSE_END = re.compile(r"[.!?;,:\n。！？；，、]")
_SENTENCE_END = re.compile(r"[.!?] |[\n。！？]")


@dataclass(frozen=True)
class Rule:
    """A pattern for text in lower case.

    It is no date if the text before it ends in `not_after`, or the text after it starts with `not_before`.
    Its clause must hold `needs`, and must not hold `unless`.
    """

    pattern: str
    not_after: str = ""
    not_before: str = ""
    needs: str = ""
    unless: str = ""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def admits(self, match: re.Match[str]) -> bool:
        before = match.string[max(0, match.start() - _BEFORE) : match.start()]
        after = match.string[match.end() : match.end() + _AFTER]
        clause = f"{_CLAUSE_END.split(before)[-1]}|{_CLAUSE_END.split(after)[0]}"
        return not (
            (self.not_after and re.search(rf"(?:{self.not_after})\Z", before))
            or (self.not_before and re.match(self.not_before, after))
            or (self.needs and not re.search(self.needs, clause))
            or (self.unless and re.search(self.unless, clause))
            or (_HABIT.search(_SENTENCE_END.split(before)[-1]) and not _STARTING.search(before))
        )


def _any(names: Iterable[str]) -> str:
    return "|".join(sorted(names, key=len, reverse=True))


def _span(numbers: Iterable[str], units: Iterable[str]) -> str:
    return rf"(?P<count>\d\d?(?= ?[^\W\d])|(?:{_any(numbers)})(?= )) ?(?P<unit>{_any(units)})"


# In "Every morning, send me yesterday's sales", no one day is meant. In "every day since yesterday", one is.
_HABIT = re.compile(
    r"\b(?:every|each|always|whenever|daily|cada|siempre|jede[nrs]?|immer|chaque|toujours)\b|[每毎]|总是|いつも"
)
_STARTING = re.compile(r"(?:\b(?:since|starting|from|until|till|desde|hasta|seit|ab|bis|depuis|dès) |从)\Z")
# Part of a greater number or a range, as in "2-3 days ago".
_IN_A_NUMBER = r"[\d½][-–.,/~ ]{0,3}"

_WEEKDAY = f"(?P<weekday>{_any([*words.ENGLISH_WEEKDAYS, *words.SHORT_WEEKDAYS])})"
_WEEKEND = "(?P<weekend>weekend|wknd)"
_WEEK = "(?P<name>(?:last|this|next) (?:week|wk))"
_WHICH = "(?:(?P<past>this past)|(?P<coming>this coming)|(?P<last>last)|(?P<this>this)|(?P<next>next|nxt))"
_PART = "(?: (?:morning|afternoon|evening|night))?(?:'s)?"
_SPAN = _span(words.ENGLISH_NUMBERS, words.ENGLISH_UNITS)
_MONTH = _any(words.MONTHS)
_DAYS = {name for name, (unit, _) in words.ENGLISH_NAMES.items() if unit == "day"}
# "A week from tomorrow", and "two years and three months ago".
_COUNTED_FROM = (
    r"\b(?:(?:days?|weeks?|wks?|months?|years?|yrs?|night|fortnight) (?:from|before|after|and)"
    r"|(?:a|one|two|three|\d+) (?:weeks?|wks?|months?|years?|yrs?|fortnight),?) "
)
# "The next day", "my last year at school". "Her" may also be an object, as in "I saw her last week".
_DETERMINED = (
    r"\b(?:the|a|my|your|his|its|our|their|whose|every|each|very|(?:in|on|of|for|is|was|during) (?:her|that)"
    r"|second|second to) |(?:^|[.,!?] )(?:her|that) |\w(?<!\bit)(?<!\bthat)(?:'s|s') "
)
_OF_SOMETHING = rf" (?:of\b|in (?:{_MONTH})\b)"
_NOT_A_COUNT = (
    rf"{_IN_A_NUMBER}|{_COUNTED_FROM}|(?:\d|\b(?:{_any(words.ENGLISH_NUMBERS)})) (?:or|to) "
    r"|\b(?:half|many|than|over|under|least|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred)[ -]"
)
_ENGLISH = [
    Rule(
        rf"(?:the (?=day ))?(?P<name>{_any(_DAYS)}){_PART}",
        not_after=rf"{_COUNTED_FROM}|\b(?:usa|the|no|a|better|brighter|my|your|our|his|their) ",
        not_before=r" (?:show|week|of)\b",
    ),
    Rule(
        rf"(?!week )(?P<name>{_any(words.ENGLISH_NAMES.keys() - _DAYS)})(?:'s)?",
        not_after=f"{_COUNTED_FROM}|{_DETERMINED}",
        not_before=_OF_SOMETHING,
    ),
    Rule("(?P<name>week before last|week after next)", not_before=r" (?!(?:i|we|and|but|so|at|in|for)\b)\w"),
    Rule(rf"{_WEEKDAY}{_PART},? (?:of )?{_WEEK}", not_after=rf"{_COUNTED_FROM}|\b(?:to|and|or) |[-–/]"),
    Rule(rf"{_WEEK} (?:on )?(?P<weekday>{_any(words.ENGLISH_WEEKDAYS)}){_PART}", not_after=_DETERMINED),
    Rule(
        rf"{_WHICH} (?:{_WEEKDAY}|{_WEEKEND}|(?P<month>(?:{_MONTH})(?<!this may)))"
        # "When I last sat down", "this sun is hot".
        rf"(?:(?<!sat|sun|wed)|(?! (?!at |and |so |for |with |morning|afternoon|evening|night)[a-z])){_PART}",
        not_after=rf"{_COUNTED_FROM}|{_DETERMINED}",
        not_before=rf"{_OF_SOMETHING}| week\b",
    ),
    Rule(rf"{_SPAN} (?P<ago>ago)", not_after=_NOT_A_COUNT),
    Rule(rf"{_SPAN} from (?:now|today)", not_after=_NOT_A_COUNT),
    Rule(rf"in {_SPAN}(?:'s?)? time"),
    # "I wrote it in three days" is a duration. It is a date only where something is to happen.
    Rule(
        rf"in {_SPAN}",
        not_before=r" (?:of|and|or|after|before|from|a|per|flat)\b",
        needs=r"'(?:ll|m|re|s)\b|\b(?:will|gonna|going|im|am|is|are|due|back|have (?:an?|my)|see you|remind"
        r"|(?:start|begin|leave|move|expire|end|arrive|return|renew|turn|retire|graduate|open|close|come)s?"
        r"|fly|flies|exams?|flight|appointment|deadline|interview|wedding|surgery)\b",
        unless=r"n't\b|\b(?:not|never|no|first|most|best|worst|\w{3,}est|times?|once|twice|can|could|was|were"
        r"|had|did|been|done|usually|(?:second|third|\d+(?:st|nd|rd|th))|(?!married|scheduled)\w{2,}[^e]ed)\b",
    ),
]

_DIA = f"(?:(?P<weekday>{_any(words.SPANISH_WEEKDAYS)})|(?P<weekend>fin de semana|finde))"
_PLAZO = _span(words.SPANISH_NUMBERS, words.SPANISH_UNITS)
_SPANISH = [
    Rule(
        f"(?P<name>{_any(words.SPANISH_NAMES)})",
        not_before=r" (?:en d[ií]a|d[ií]a|por hoy|hace|en (?:ocho|quince|una))\b",
    ),
    # Without an article it is tomorrow, and with one the morning.
    Rule(
        "(?P<name>mañana|manana)",
        not_after=r"\b(?:la|una|cada|esa|aquella|media|buena|misma|otra|primera|el|del|un|de|mi|tu|su) ",
        not_before=r",? (?:y |o )?(?:tarde|noche)\b",
    ),
    Rule(f"(?:(?P<next>pr[óo]ximo)|(?P<this>este)|el (?P<last>pasado)) {_DIA}"),
    Rule(f"{_DIA} (?:(?P<last>pasado)(?! mañana)|(?P<next>que viene|pr[óo]ximo))"),
    Rule(f"{_DIA} de la (?P<name>semana pasada|semana que viene|próxima semana)"),
    Rule(f"(?:(?P<ago>hace)|dentro de) {_PLAZO}", not_before=r" (?:y|o|de)\b"),
]

_TAG = f"(?:(?P<weekday>{_any(words.GERMAN_WEEKDAYS)})|(?P<weekend>wochenende))"
_TAGESZEIT = "(?: (?:früh|morgen|vormittag|mittag|nachmittag|abend|nacht))?"
_FRIST = _span(words.GERMAN_NUMBERS, words.GERMAN_UNITS)
_ARTIKEL = r"\b(?:d(?:er|ie|as|en|em)|[ai]m|zum|vom|(?:[dms]?ein|ihr|unser|jed)(?:e[nmrs]?)?) "
_VON_ETWAS = r" (?:des|der|meine[rs]|im (?:jan|feb|mär|apr|mai|ju[nl]i|aug|sep|okt|nov|dez)\w*)\b"
_GERMAN = [
    Rule(
        f"(?P<name>{_any(name for name in words.GERMAN_NAMES if ' ' not in name)}){_TAGESZEIT}",
        not_before=r" (?:(?:vor|in) \w+ (?:tag|woche|monat|jahr)|show|journal)",
    ),
    Rule(
        f"(?P<name>{_any(name for name in words.GERMAN_NAMES if ' ' in name)})(?: (?:am )?{_TAG})?",
        not_after=_ARTIKEL,
        not_before=_VON_ETWAS,
    ),
    # As a noun, it is the morning.
    Rule(
        f"(?P<name>morgen){_TAGESZEIT}",
        not_after=rf"{_ARTIKEL}|\b(?:gute[nr]|diese[nmr]|nächste[nr]|frühe[nr]|schöne[nr]|\w+tag|mittwoch) ",
        not_before=r" (?:zusammen|allerseits|leute|(?:vor|in) \w+ (?:tag|woche|monat|jahr))",
        needs=r"\b(?:ich|wir|ist|sind|habe?|hat|kommt|geht|beginnt|wird|um|ab|bis|für|zum|nach|[dm]?eine?n?)\b",
    ),
    Rule(
        f"(?:(?P<last>letzte|vorige)|(?P<past>vergangene)|(?P<this>diese)|(?P<next>nächste|naechste)"
        f"|(?P<coming>kommende))[ns] {_TAG}",
        not_after=r"\b(?:de[nm]|das|jede[ns]|[dms]?eine?[nm]?) ",
        not_before=rf"{_VON_ETWAS}| im monat",
    ),
    Rule(f"(?P<ago>vor) {_FRIST}", not_after=r"\b(?:heute|gestern|morgen) ", not_before=r" und (?:\d|ein)"),
    Rule(
        f"in {_FRIST}",
        not_after=r"\b(?:heute|morgen) ",
        needs=r"\b(?:werden?|wird|ist|sind|habe|haben|(?:beginn|flieg|fahr|zieh|komm|heirat|start|end)(?:e|t|en|et))\b",
        unless=r"\b(?:nicht|nie|mal|kann|war|wurde|hatte|(?!geburtstag)\w{0,5}ge\w{2,}(?:t|en)"
        r"|(?!beginn)(?:ver|er|be)\w{3,}(?:t|en)|\w+iert)\b",
    ),
]

_JOUR = f"(?:(?P<weekday>{_any(words.FRENCH_WEEKDAYS)})|(?P<weekend>week-?end))"
_FRENCH = [
    Rule(
        f"(?P<name>{_any(words.FRENCH_NAMES)})(?: (?:matin|soir|après-midi))?",
        not_before=r" (?:en (?:huit|quinze))\b",
    ),
    # In German and Dutch, it means "here".
    Rule(
        "(?P<name>hier)",
        needs=r"\b(?:[jldc]'|(?:suis|avons|sommes|ont|est|était|mon|ma|mes|nous|une|depuis|avec|chez|à)\b)",
        unless=r"\b(?:ich|wir|ist|sind|bin|und|der|die|das|nicht|mein|ik|het|een)\b",
    ),
    Rule(f"{_JOUR} (?:(?P<last>dernier)|(?P<next>prochain))"),
    Rule(f"(?P<this>ce) {_JOUR}"),
    Rule(f"{_JOUR} de la (?P<name>semaine dernière|semaine prochaine)"),
    # "Il y a" is also "there are".
    Rule(
        f"(?:(?P<ago>il y a)|dans) {_span(words.FRENCH_NUMBERS, words.FRENCH_UNITS)}",
        not_before=r" (?:d'|(?:de|dans|par|entre|et demie?|ou|où|fériés?|ouvrés?)\b)",
    ),
]

# "Today" in "date.today()", "--today" or "/today" is code.
SPACED = [
    replace(rule, pattern=rf"(?<![\w./\\@#$=-])(?:{rule.pattern})(?![\w(=/-]|[.']\w)")
    for rule in (*_ENGLISH, *_SPANISH, *_GERMAN, *_FRENCH)
]

_HAN_COUNT = r"(?P<count>\d\d?|[二三四五六七八九]?十[一二三四五六七八九]?|[一二两兩三四五六七八九])"
_HAN_NUMBER = rf"{_IN_A_NUMBER}|[一二两兩三四五六七八九十百千万几幾数數零〇第到至或年月~〜]"
# A bare 月 names a month, as in "before March".
_HAN_SPAN = rf"{_HAN_COUNT} ?(?:[个個ヶヵかカケ]|(?!月))(?P<unit>{_any(words.HAN_UNITS)})"
_KANA = "[\u3041-\u30ff]"
_HAN_WEEK = _any(name for name, (unit, _) in words.HAN_NAMES.items() if unit == "week")
# These scripts have no spaces, so the first character may belong to the word before: 目前年薪, 晚上周末.
_STARTS_INSIDE_A_WORD = {
    "前": "以之目提从從当當眼空先此生面婚税稅",
    "后後": "以之最然今此随隨往落背先午前婚税稅",
    "明": "说說证證聪聰表发發文透声聲光分黎清查注",
    "今": "如至当當现現古迄",
    "去": "过過失除减減",
    "上": "早晚马馬加以线線网網身路会會赶趕",
    "下": "一以线線剩留写寫记記定",
    "本": "日基成根版资資文样樣课課",
    "来": "未将以本従出元原带帶",
    "先": "優",
}
_WHOLE_WORD = "".join(f"(?!(?<=[{before}])[{first}])" for first, before in _STARTS_INSIDE_A_WORD.items())
_HAN_START = f"(?=[{''.join(sorted({name[0] for name in words.HAN_NAMES}))}]){_WHOLE_WORD}"
# "Three days before the exam", and "by three days before".
_OF_AN_EVENT, _DEADLINE = f"{_HAN_NUMBER}|[の的]|出[发發発]|予約|締切|試験|考试|至少", "[后後]|まで"
UNSPACED = [
    # In Japanese these count from some other year.
    Rule(f"{_HAN_START}(?P<name>前年|後年)", unless=_KANA),
    # In Chinese this one does, and 15日前 is "before the 15th".
    Rule(f"{_HAN_START}(?P<name>来年)", not_before="度", needs=_KANA),
    Rule(f"{_HAN_COUNT}(?P<unit>日)(?P<ago>前)", _OF_AN_EVENT, _DEADLINE, needs=_KANA),
    Rule(rf"{_HAN_START}(?P<name>{_HAN_WEEK})(?:(?P<weekend>末)|の?(?P<weekday>[月火水木金土日]曜)日?)"),
    # 下周一起 is "together next week".
    Rule(
        rf"{_HAN_START}(?![先今来再])(?P<name>{_HAN_WEEK})"
        r"(?:的?(?:周|週|星期|礼拜|禮拜))?(?P<weekday>[一二三四五六日天])"
        r"(?![个個次位家节節场場十周週天]"
        r"|(?<=一)[起直定共样樣些般整切]|(?<=[日天])[本程期语語气氣津])",
    ),
    Rule(
        rf"{_HAN_START}(?P<name>{_any(words.HAN_NAMES)})(?:早上|上午|中午|下午|晚上|[底初末](?!め))?",
        not_before="度|性|头条|頭條|方舟|香|[围圍边邊]|(?<=[周週])期",
    ),
    Rule(rf"{_HAN_SPAN}(?<!日)[以之]?(?P<ago>前)", _OF_AN_EVENT, _DEADLINE),
    Rule(
        rf"{_HAN_SPAN}[以之]?[后後]",
        not_after=rf"{_HAN_NUMBER}|[^\W我们們他她在是于约約概はがもにを]",
        needs="[要会會将將]|打算|准备|计划|ます|です|予定",
        unless="了|た",
    ),
]
