"""Relative dates. Each case is written as it should come out, and is given without its dates."""

import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies.conversation import Utterance
from strategies.dates import add_dates, add_dates_from, without_dates

MONDAY = datetime(2026, 3, 2, 12, tzinfo=UTC)

DATED = """
I saw the GP yesterday (2026-03-01).
Yesterday (2026-03-01) Tom called, and I call back tomorrow morning (2026-03-03).
dentist tmrw (2026-03-03) at 3, gym yday (2026-03-01), pub tonight (2026-03-02)
It is due TODAY (2026-03-02)!
We fly the day after tomorrow (2026-03-04).
I slept badly last night (2026-03-01).
Yesterday’s (2026-03-01) meeting ran late.
My exam is next Friday (2026-03-06).
party next fri (2026-03-06), and another next sat (2026-03-07) at 8
I quit last Thursday (2026-02-26).
It's on Friday next week (2026-03-13).
We met last week on Tuesday (2026-02-24).
I start this coming Monday (2026-03-09).
I saw her last week (week of 2026-02-23).
It's next week (week of 2026-03-09).
I'm off the week after next (week of 2026-03-16).
I moved last month (2026-02), and I marry next year (2027).
We met last June (2025-06).
I ran a race last weekend (weekend of 2026-02-28).
I stopped smoking two years ago (2024).
broke my arm 2 wks ago (week of 2026-02-16)
I joined 3 months ago (2025-12).
My lease ends in 3 days (2026-03-05).
I'm getting married in two months (2026-05).
Ask again a week from today (week of 2026-03-09).
I have run every day since last Friday (2026-02-27).
Assistant: I booked your table for tomorrow (2026-03-03).
我昨天 (2026-03-01)去看了医生。
我下周五 (2026-03-13)去上海，后天 (2026-03-04)先去北京。
我们下周 (week of 2026-03-09)一起吃饭。
我上个月 (2026-02)搬家了，三年前 (2023)结的婚。
我三天后 (2026-03-05)要出差。
这周末 (weekend of 2026-03-07)我要搬家。
我前年 (2024)毕业。
昨日 (2026-03-01)病院に行きました。
来週の金曜日 (2026-03-13)に引っ越します。
来週 (week of 2026-03-09)一緒に行きます。
3日前 (2026-02-27)に猫を飼い始めた。
一昨年 (2024)結婚して、来年 (2027)家を買います。
2週間後 (week of 2026-03-16)に試験があります。
Ayer (2026-03-01) fui al médico.
Mañana (2026-03-03) por la mañana tengo cita.
Me caí esta mañana (2026-03-02) y me operan pasado mañana (2026-03-04).
Me mudé hace dos años (2024).
Empiezo el próximo viernes (2026-03-06).
Lo compré la semana pasada (week of 2026-02-23).
Ich war gestern (2026-03-01) beim Arzt.
Heute Morgen (2026-03-02) war ich laufen.
Morgen (2026-03-03) fliege ich nach Rom.
Ich bin vor zwei Jahren (2024) umgezogen.
Ich habe in drei Tagen (2026-03-05) eine Prüfung.
Nächsten Freitag (2026-03-06) ziehe ich um.
Ich war letzte Woche (week of 2026-02-23) krank.
J'ai vu le médecin hier (2026-03-01).
Je pars après-demain (2026-03-04), ou vendredi prochain (2026-03-06).
J’ai déménagé l’année dernière (2025).
Je me suis marié il y a trois ans (2023).
Je commence dans 2 semaines (week of 2026-03-16).
""".strip().splitlines()

UNDATED = """
I swim every Monday.
I saw him on Thursday.
We go away in the last week of June.
It is on the last Friday of the month.
The next day I felt fine, and the next week I was back.
That was my last year at school.
It was our last night in Rome.
I read USA Today and Psychology Today.
i read usa today
Tomorrow Never Dies is my favourite film.
I like The Day After Tomorrow.
I watch Last Week Tonight.
My favourite song is "Yesterday".
She wrote 'see you tomorrow' on the card.
Call date.today() or pass --today, or run `report yesterday`.
The page is https://example.com/news?day=today&x=tomorrow
today = now()
Every morning, send me yesterday's sales.
I spend like there's no tomorrow.
I wrote it in 3 days.
I haven't slept in 3 days.
It is my first holiday in two years.
I can read a book in two days.
It was 2-3 weeks ago, or 1.5 years ago, or twenty two years ago.
I moved a few years ago, more than 5 years ago.
It is a week from tomorrow.
We met a year ago today.
It is the week after next Friday.
When I last sat down, this sun was hot and this may hurt.
I saw the GP yesterday (1 March).
The party is tomorrow, March 3.
It is next Friday the 6th.
我最近很忙。
我目前年薪三十万，以前天天加班。
我每周五游泳。
请在15日前付款，3月前完成。
那是两三天前的事。
手术三天后他出院了。
去年的今天我在北京。
我喜欢《明天会更好》。
我常看今日头条。
売上は前年より増えた。
出発の3日前までに払います。
将来年収を上げたい。
Corro por la mañana.
Trabajo en el turno de mañana.
Hoy en día trabajo desde casa.
Lo hice hace dos años y medio.
Guten Morgen, ich wohne hier.
Ich laufe jeden Morgen, und am Morgen trinke ich Tee.
Ich habe es in drei Tagen geschafft.
Das war die letzte Woche im Juni.
Il y a 7 jours dans une semaine.
C'est la dernière semaine de juin.
Cette année-là, j'ai déménagé.
""".strip().splitlines()


@pytest.mark.parametrize("expected", DATED)
def test_an_expression_gets_its_date_once(expected):
    plain = re.sub(r" \(.*?\)", "", expected)
    assert add_dates(plain, MONDAY) == expected
    assert add_dates(expected, MONDAY + timedelta(40)) == expected
    assert without_dates(expected) == plain


@pytest.mark.parametrize("text", [*UNDATED, "Use this:\n```\nprint( today )\n```"])
def test_what_is_in_doubt_is_left_alone(text):
    assert add_dates(text, MONDAY) == text


@pytest.mark.parametrize(
    ("days_on", "expected"),
    [
        (3, "next Friday (2026-03-06 or 2026-03-13)"),
        (4, "next Friday (2026-03-13)"),
        (4, "this Friday (2026-03-06)"),
        (4, "last Friday (2026-02-27)"),
        (5, "last Friday (2026-02-27 or 2026-03-06)"),
        (5, "this Monday (2026-03-02 or 2026-03-09)"),
        (0, "this weekend (weekend of 2026-02-28 or 2026-03-07)"),
        (2, "this weekend (weekend of 2026-03-07)"),
        (6, "this weekend (weekend of 2026-03-07)"),
        (2, "next weekend (weekend of 2026-03-07 or 2026-03-14)"),
        (6, "this week (week of 2026-03-02 or 2026-03-09)"),
        (0, "next June (2026-06 or 2027-06)"),
    ],
)
def test_both_dates_are_named_where_people_mean_either(days_on, expected):
    assert add_dates(without_dates(expected), MONDAY + timedelta(days_on)) == expected


def test_the_day_is_the_speakers():
    evening = datetime(2026, 12, 31, 22, tzinfo=timezone(timedelta(hours=-8)))
    assert add_dates("today, not next year", evening) == "today (2026-12-31), not next year (2027)"


def test_a_date_outside_the_calendar_is_left_out():
    text = "yesterday, last month, 5 years ago"
    assert add_dates(text, datetime(1, 1, 1, tzinfo=UTC)) == text


def test_each_sentence_counts_from_its_own_message():
    sources = [
        Utterance("user", "Hello. I fell  yesterday", MONDAY),
        Utterance("assistant", "Can you come tomorrow?", MONDAY + timedelta(1)),
        Utterance("user", "Yes, and I got a cast yesterday.", MONDAY + timedelta(7)),
    ]
    for expected in (
        "User: I fell yesterday (2026-03-01). Yes, and I got a cast yesterday (2026-03-08).",
        "Yes, and I got a cast yesterday (2026-03-08). (In reply to: Can you come tomorrow (2026-03-04)?)",
        "Nobody said today.",
    ):
        assert add_dates_from(without_dates(expected), sources) == expected


WORDS = sorted(
    {word for line in (*DATED, *UNDATED) for word in without_dates(line).split()} | {"İ", "\n", "```"}
)


@given(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join))
def test_any_text_keeps_its_words_and_is_dated_once(text):
    dated = add_dates(text, MONDAY)
    assert without_dates(dated) == text
    assert add_dates(dated, MONDAY) == dated
