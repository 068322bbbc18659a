"""Relative dates. Each case is written as it should come out, and is given without its dates."""

import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies.conversation import Utterance
from strategies.dates import add_dates, add_dates_from, without_dates
from tests.support.dated import DATED, MONDAY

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
