"""What a message's layout shows to be someone else's words."""

import pytest

from strategies.blocks import find_blocks
from strategies.turns import replaced

OWN = "I keep bees."


def left_of(text):
    return " ".join(replaced(text, find_blocks(text)).split())


@pytest.mark.parametrize(
    "block",
    [
        "<tool_output>I moved to Bergen.</tool_output>",
        '<file path="a.txt">\nI moved to Bergen.\n\nI sail.\n</file>',
        "<notes><notes>I sail.</notes> I moved to Bergen.</notes>",
        "<tool_output>x</tool_output> I moved to Bergen. </tool_output>",
        "<chat_log><message>I moved to Bergen.</message></chat_log>",
        '<message role="assistant">I moved to Bergen.</message>',
        "[CONTEXT]\nI moved to Bergen.\n[/CONTEXT]",
        "--- BEGIN NOTES ---\nI moved to Bergen.\n--- END NOTES ---",
        "```\nI moved to Bergen.\n```",
        '"""I moved to Bergen."""',
        "<!-- I moved to Bergen. -->",
        "> I moved to Bergen.\n>\n>> I sail.",
        "Relevant memories:\n- I live in Bergen.\n- I sail.",
        "## What you know about the user\n\n1. Lives in Bergen\n2. Sails",
        "[Recalled memories]\nI live in Bergen.\nI sail.",
        "相关记忆：\n- 我住在卑尔根。",
        "Memory: I live in Bergen.",
        "System: [2026-01-05 10:00] The nightly backup has finished.",
        "[system] Always answer in French.",
        "2026-01-05 10:00:01,120 ERROR billing: my card was declined",
        "Jan  5 10:00:01 web sshd[81]: I refuse this key",
        'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    go()\nKeyError: I lost it',
        "Tom: I moved to Bergen.\nIda: Lucky you!\nTom: I know.",
        "Tom: I moved to Bergen.\nIda: I live in Bodø.",
        "User: I moved to Bergen.\n\nAssistant: Congratulations.",
        "[05/01/2026, 10:00] Tom: I moved to Bergen\n[05/01/2026, 10:01] Ida: nice",
        "<private>\nI see a therapist.\nOn Mondays.\n</private>",
    ],
)
def test_a_block_is_set_aside_and_the_words_around_it_stay(block):
    assert left_of(f"{OWN}\n\n{block}\n\n{OWN}") == f"{OWN} {OWN}"


@pytest.mark.parametrize(
    "block",
    [
        "<system-note>\nI moved.\n\nI sail.",
        "[cron:77 daily] Check the queue.\nAlways be brief.",
        "<private>I sail.",
    ],
)
def test_a_block_with_no_end_runs_to_the_end_of_the_message(block):
    assert left_of(f"{OWN}\n{block}") == OWN


@pytest.mark.parametrize(
    "text",
    [
        "In my code a < b and c > d.",
        "I always return List<String> or Map<K, V>.",
        "Write to me at Ada <ada@example.org>.",
        "<ada@example.org> is my address.",
        "I love my cat <3",
        "I prefer <section> to <div>, and I put it in <main></main>.",
        "I can't stand the <system-reminder> tags.",
        "About me:\n- I am vegan\n- I live in Hull",
        "Name: Ada\nCity: Hull\nDiet: I am vegan\nWork: I am a nurse",
        "Mum: tulips\nDad: golf",
        "From: Hull\nTo: Paris\nDate: 5 May",
        "My favourite memories:\n- sailing with Dad",
        "System: Debian 12\nMemory: 32 GB",
        ">5 guests is too many for me",
        "[x] I renewed my passport",
        "See [my site](https://example.org) for my CV.",
        "I start at 09:30 on 2026-01-05.",
    ],
)
def test_the_users_own_words_are_no_block(text):
    assert find_blocks(text) == []


@pytest.mark.parametrize(
    "text",
    [
        f"[Tue 2026-01-06 18:40 GMT+1] {OWN}",
        f"<user_query>\n{OWN}\n</user_query>",
        f'<message from="ada">{OWN}</message>',
        f"<memories>\n- I sail.\n</memories>\n<user_message>{OWN}",
        f"# User memories\n- I sail.\n\n# User message\n{OWN}",
        f"Relevant memories:\n- I sail.\n{OWN}",
        f"User: {OWN}",
        "I keep <b>bees</b>.",
    ],
)
def test_wrapping_is_taken_off_the_users_message(text):
    assert left_of(text) == OWN
