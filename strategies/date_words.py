"""The words for days, weeks and numbers that both a memory's dates and a query's are read with."""

# A unit of the calendar, and how many of them from the present one.
Step = tuple[str, int]


def _numbered(names: str, start: int) -> dict[str, int]:
    """Numbers the names in order. Slashes join the spellings of one."""
    return {name: number for number, group in enumerate(names.split(), start) for name in group.split("/")}


def _steps(unit: str, names: dict[int, str]) -> dict[str, Step]:
    return {name: (unit, offset) for offset, group in names.items() for name in group.split("/")}


MONTHS = _numbered("january february march april may june july august september october november december", 1)
ENGLISH_WEEKDAYS = _numbered("monday tuesday wednesday thursday friday saturday sunday", 0)
SHORT_WEEKDAYS = _numbered("mon tue/tues wed/weds thu/thur/thurs fri sat sun", 0)
SPANISH_WEEKDAYS = _numbered("lunes martes miércoles/miercoles jueves viernes sábado/sabado domingo", 0)
GERMAN_WEEKDAYS = _numbered("montag dienstag mittwoch donnerstag freitag samstag/sonnabend sonntag", 0)
FRENCH_WEEKDAYS = _numbered("lundi mardi mercredi jeudi vendredi samedi dimanche", 0)
WEEKDAYS = {
    **ENGLISH_WEEKDAYS,
    **SHORT_WEEKDAYS,
    **SPANISH_WEEKDAYS,
    **GERMAN_WEEKDAYS,
    **FRENCH_WEEKDAYS,
    **_numbered("一/月曜 二/火曜 三/水曜 四/木曜 五/金曜 六/土曜 日/天/日曜", 0),
}

ENGLISH_NUMBERS = _numbered("one/a/an two three four five six seven eight nine ten eleven twelve", 1)
SPANISH_NUMBERS = _numbered("un/una dos tres cuatro cinco seis siete ocho nueve diez once doce", 1)
GERMAN_NUMBERS = _numbered("einem/einer zwei drei vier fünf sechs sieben acht neun zehn elf zwölf", 1)
FRENCH_NUMBERS = _numbered("un/une deux trois quatre cinq six sept huit neuf dix onze douze", 1)
_NUMBERS = ENGLISH_NUMBERS | SPANISH_NUMBERS | GERMAN_NUMBERS | FRENCH_NUMBERS
_NUMBERS |= _numbered("一 二/两/兩 三 四 五 六 七 八 九", 1)


def parse_number(word: str) -> int | None:
    """Reads a small number, in digits or in words."""
    if word.isdecimal():
        return int(word)
    tens, ten, ones = word.partition("十")
    return 10 * _NUMBERS.get(tens, 1) + _NUMBERS.get(ones, 0) if ten else _NUMBERS.get(word)


def _units(*groups: str) -> dict[str, str]:
    named = zip(("day", "week", "month", "year"), groups, strict=True)
    return {name: unit for unit, group in named for name in group.split()}


ENGLISH_UNITS = _units("day days", "week weeks wk wks", "month months mo mos mth mths", "year years yr yrs")
SPANISH_UNITS = _units("día días dia dias", "semana semanas", "mes meses", "año años")
GERMAN_UNITS = _units("tag tagen", "woche wochen", "monat monaten", "jahr jahren")
FRENCH_UNITS = _units("jour jours", "semaine semaines", "mois", "an ans")
HAN_UNITS = _units("天 日", "周 週 星期 礼拜 禮拜 週間", "月", "年")
UNITS = ENGLISH_UNITS | SPANISH_UNITS | GERMAN_UNITS | FRENCH_UNITS | HAN_UNITS

ENGLISH_NAMES = {
    **_steps(
        "day",
        {
            -2: "day before yesterday",
            -1: "yesterday/yday/y'day/ystrdy/last night/last nite",
            0: "today/2day/tonight/tonite/this morning/this afternoon/this evening",
            1: "tomorrow/tommorow/tommorrow/tomorow/tmrw/tmr/tmw/tomoz/2moro/2morrow",
            2: "day after tomorrow/day after tmrw",
        },
    ),
    **_steps("week", {-2: "week before last", -1: "last week/last wk", 0: "this week/this wk"}),
    **_steps("week", {1: "next week/next wk/nxt week/nxt wk", 2: "week after next"}),
    **_steps("month", {-1: "last month", 0: "this month", 1: "next month"}),
    **_steps("year", {-1: "last year/last yr", 0: "this year/this yr", 1: "next year/next yr"}),
}
SPANISH_NAMES = {
    **_steps("day", {-2: "anteayer/antier/antes de ayer/anteanoche", -1: "ayer/anoche"}),
    **_steps("day", {0: "hoy/esta mañana/esta tarde/esta noche", 2: "pasado mañana"}),
    **_steps("week", {-1: "semana pasada/la pasada semana", 0: "esta semana"}),
    **_steps("week", {1: "próxima semana/proxima semana/semana que viene/semana próxima"}),
    **_steps("month", {-1: "mes pasado/el pasado mes", 0: "este mes"}),
    **_steps("month", {1: "próximo mes/proximo mes/mes que viene/mes próximo"}),
    **_steps("year", {-1: "año pasado/el pasado año", 0: "este año"}),
    **_steps("year", {1: "próximo año/proximo año/año que viene/año próximo"}),
}
GERMAN_NAMES = {
    **_steps("day", {-2: "vorgestern", -1: "gestern", 0: "heute", 2: "übermorgen/uebermorgen"}),
    **_steps("week", {-2: "vorletzte woche", -1: "letzte woche/vorige woche/vergangene woche"}),
    **_steps("week", {0: "diese woche", 1: "nächste woche/naechste woche/kommende woche"}),
    **_steps("week", {2: "übernächste woche"}),
    **_steps("month", {-1: "letzten monat/vorigen monat/vergangenen monat", 0: "diesen monat"}),
    **_steps("month", {1: "nächsten monat/naechsten monat/kommenden monat"}),
    **_steps("year", {-2: "vorletztes jahr", -1: "letztes jahr/voriges jahr/vergangenes jahr"}),
    **_steps("year", {0: "dieses jahr", 1: "nächstes jahr/naechstes jahr/kommendes jahr"}),
}
FRENCH_NAMES = {
    **_steps("day", {-2: "avant-hier/avant hier", -1: "hier soir/hier matin/hier après-midi"}),
    **_steps("day", {0: "aujourd'hui/aujourdhui/ce matin/cet après-midi/ce soir"}),
    **_steps("day", {1: "demain", 2: "après-demain/apres-demain/après demain/apres demain"}),
    **_steps("week", {-1: "semaine dernière/semaine derniere/semaine passée", 0: "cette semaine"}),
    **_steps("week", {1: "semaine prochaine"}),
    **_steps("month", {-1: "mois dernier", 0: "ce mois-ci", 1: "mois prochain"}),
    **_steps("year", {-1: "l'an dernier/l'année dernière/l'annee derniere/l'année passée", 0: "cette année"}),
    **_steps("year", {1: "l'an prochain/l'année prochaine/l'annee prochaine"}),
}
# Chinese and Japanese share some of their words.
HAN_NAMES = {
    **_steps("day", {-3: "大前天", -2: "前天/一昨日/おととい", -1: "昨天/昨日/昨晚/昨晩/昨夜/きのう"}),
    **_steps("day", {0: "今天/今日/今晚/今晩/今夜/今早/今朝", 1: "明天/明日/明晚/明早/あした"}),
    **_steps("day", {2: "后天/後天/明後日/あさって", 3: "大后天/大後天/明々後日/しあさって"}),
    **{
        f"{which}{week}": ("week", offset)
        for which, offset in {"上上": -2, "上": -1, "这": 0, "這": 0, "本": 0, "下": 1, "下下": 2}.items()
        for week in ("周", "週", "星期", "个星期", "個星期", "礼拜", "禮拜", "个礼拜", "個禮拜")
    },
    **_steps("week", {-2: "先々週", -1: "先週", 0: "今週", 1: "来週", 2: "再来週"}),
    **_steps("month", {-2: "上上个月/上上個月/先々月", -1: "上个月/上個月/上月/先月"}),
    **_steps("month", {0: "这个月/這個月/本月/今月", 1: "下个月/下個月/下月/来月"}),
    **_steps("month", {2: "下下个月/下下個月/再来月"}),
    **_steps("year", {-3: "大前年", -2: "前年/一昨年", -1: "去年/昨年", 0: "今年"}),
    **_steps("year", {1: "明年/来年", 2: "后年/後年/再来年"}),
}
NAMES = ENGLISH_NAMES | SPANISH_NAMES | GERMAN_NAMES | FRENCH_NAMES | HAN_NAMES
# These have other meanings too, so each has a rule of its own.
NAMES |= _steps("day", {-1: "hier", 1: "mañana/manana/morgen"})
