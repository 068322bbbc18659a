from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memorybase.search.intent import parse_intent, parse_periods
from memorybase.search.languages import is_english
from memorybase.search.text import extract_keywords, extract_terms, fold_text
from memorybase.search.windows import split_windows
from tests.search.helpers import NOW


def _days(query):
    """The latest span of each period, as its first day and the day after its last."""
    spans = [period.spans[-1] for period in parse_periods(fold_text(query), NOW)]
    return [" ".join(f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}" for at in span) for span in spans]


# NOW is a Wednesday, 18 June 2025.
@pytest.mark.parametrize(
    ("days", "queries"),
    [
        (
            "2023-05-07 2023-05-08",
            ["on 7 May, 2023", "May 7th 2023", "2023-05-07", "2023年5月7日", "7th of May 2023"],
        ),
        ("2023-12-25 2023-12-26", ["25/12/2023", "12/25/2023", "Dec. 25, 2023"]),
        ("2023-05-01 2023-06-01", ["in May 2023", "2023年五月", "2023-05"]),
        ("2025-05-01 2025-06-01", ["in May", "last month", "last May", "上个月", "a month ago", "5月"]),
        ("2024-03-01 2024-04-01", ["in March last year", "去年三月"]),
        ("2024-01-01 2025-01-01", ["in 2024", "last year", "去年", "2024年"]),
        ("2024-06-01 2024-09-01", ["summer of 2024", "last summer"]),
        ("2025-06-17 2025-06-18", ["Yesterday", "last night", "我昨天吃了什么", "on Tuesday"]),
        ("2025-06-16 2025-06-17", ["the day before yesterday", "前天", "last Monday"]),
        ("2025-06-15 2025-06-16", ["3 days ago", "three days ago", "三天前", "３天前"]),
        ("2025-06-09 2025-06-16", ["last week", "a week ago", "上周", "上个星期"]),
        ("2025-06-14 2025-06-16", ["last weekend", "上周末"]),
        ("2025-06-11 2025-06-18", ["in the past week", "over the last 7 days", "最近七天"]),
        ("2025-06-06 2025-06-07", ["十二天前", "twelve days ago"]),
        ("2025-03-01 2025-04-01", ["三个月前", "3 months ago"]),
    ],
)
def test_dates_are_read(days, queries):
    assert {query: _days(query) for query in queries} == {query: [days] for query in queries}


@pytest.mark.parametrize(
    "query",
    [
        "May I have the menu?",
        "What may happen if they march?",
        "Which of these 2 may be wrong?",
        "This may take a while",
        "Ask April about June's report",
        "order 2023",
        "ORD-2023-05",
        "on 31 February 2023",
        "31/2/2023",
        "2023-13-45",
        "her last name",
        "the last day of school",
    ],
)
def test_what_only_looks_like_a_date_is_not_one(query):
    assert _days(query) == []


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "999",
                "0",
                "31",
                "1900",
                "2099",
                "last",
                "past",
                "years",
                "ago",
                "may",
                "feb",
                "十",
                "几",
                "月",
                "日",
                "年",
                "前",
                " ",
                "-",
                "/",
            ]
        )
        | st.text(max_size=3)
    )
)
def test_any_query_can_be_read(parts):
    for query in ("".join(parts), " ".join(parts)):
        intent = parse_intent(query, NOW)

        assert all(start < end for period in intent.periods for start, end in period.spans)
        assert all(keyword.weight > 0 for keyword in intent.keywords)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Café ZOË", "cafe zoe"),
        ("Straße Łódź", "STRASSE lodz"),
        ("bought", "buying"),
        ("allergic", "allergies"),
        ("ＡＢＣ", "abc"),
    ],
)
def test_forms_of_a_word_are_one_term(one, other):
    assert extract_terms(one) == extract_terms(other)


def test_words_with_vowel_signs_stay_whole():
    assert extract_terms("मुझे किताब पसंद") == ["मुझ", "किताब", "पसंद"]


@pytest.mark.parametrize(
    "text", ["10mg at 3pm", "in 2023", "a 10-year-old", "a 20 minute drive", "5000 steps", "e.g. 3.5"]
)
def test_quantities_are_not_codes(text):
    assert not any(keyword.is_code for keyword in extract_keywords(text))


@pytest.mark.parametrize(
    "text",
    [
        *(
            "ZX9",
            "42",
            "tea",
            "Maria de la Cruz",
            "Los Angeles",
            "José Müller likes crème brûlée",
            "Loves it 🙂",
        ),
        *(
            "Ludwig Mies van der Rohe",
            "Her favourite song is Non, je ne regrette rien",
            "The user's name is 王伟",
        ),
    ],
)
def test_english_names_and_codes_are_read(text):
    assert is_english(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "我喜欢喝绿茶",
            "Я живу в Москве",
            "🙂",
            "Me gusta el té verde",
            "Ich trinke gern Tee",
            "¿Dónde vive el usuario?",
        ),
        *("Je suis allergique aux arachides", "Eu moro em Lisboa", "Tôi thích uống trà", "Mi piace il caffè"),
    ],
)
def test_other_languages_are_not(text):
    assert not is_english(text)


@pytest.mark.parametrize("piece", ["A short sentence. ", "word ", "x", "绿茶", "\n", "!", "𠮷"])
def test_windows_are_short_and_lose_nothing(piece):
    parts = split_windows(f"first {piece * (30_000 // len(piece))} last")

    assert parts[0].startswith("first")
    assert parts[-1].endswith("last")
    assert max(len(part.encode()) for part in parts) <= 800
    assert "".join(parts).count(piece.strip()[:1] or "first") >= (
        30_000 // len(piece) if piece.strip() else 1
    )
