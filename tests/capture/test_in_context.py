"""What a sentence means only beside its neighbours, or does not mean because of them."""

import pytest

from tests.support.conversations import said, texts


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


@pytest.fixture
def reply(capture, base):
    return lambda question, answer: capture(base, said(question, role="assistant"), answer)


@pytest.mark.parametrize(
    ("question", "answer", "memory"),
    [
        (
            "Do you have any allergies?",
            "Yes, latex.",
            "Yes, latex. (In reply to: Do you have any allergies?)",
        ),
        ("Do you smoke?", "No", "No (In reply to: Do you smoke?)"),
        (
            "What's your order number? I'll check.",
            "A-4471",
            "A-4471 (In reply to: What's your order number?)",
        ),
        ("您有什么过敏吗？", "有，青霉素。", "有，青霉素。 (回应：您有什么过敏吗？)"),
        ("Do you have any other questions?", "No", None),
        ("How are you today?", "Fine", None),
        ("What's your name?", "Never mind", None),
    ],
)
def test_a_bare_answer_about_the_user_is_kept_with_its_question(reply, question, answer, memory):
    assert texts(reply(question, answer)["memories"]) == ([memory] if memory else [])


def test_one_answer_to_two_questions_is_two_whole_memories(reply):
    reply("Where were you born?", "Oslo.")
    result = reply("Where do you live?", "Oslo.")

    assert texts(result["memories"]) == ["Oslo. (In reply to: Where do you live?)"]
    assert result["confirmed"] == []


def test_an_answer_is_confirmed_and_superseded_like_a_statement(reply):
    reply("Where do you live?", "Oslo.")

    assert len(reply("Where do you live?", "oslo")["confirmed"]) == 1
    assert len(reply("Where do you live?", "Lisbon.")["superseded"]) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I live in Austin.", "Proofread this letter:\n\nDear Sir,\nMy name is Carl. I live in Paris."),
        ("I live in Austin.", "Please translate the following into French. I live in Paris."),
        ("I live in Austin.", 'My friend wrote: "Great news. I moved to Paris. I love it."'),
        ("I live in Austin.", "Let's role-play. I live in Paris."),
        ("I live in Austin.", "I moved to Denver. Just kidding!"),
        ("I live in Austin.", "I'm based in Denver this week."),
        ("I work at Stripe.", "I'm working at Starbucks today."),
        ("I work at Stripe.", "I started working with Tom Baker."),
        ("My manager is Priya.", "I work at Stripe."),
        ("My address is 4 Elm Road.", "My address is bob@example.org."),
        ("My phone number is 555-0101.", "My phone number is 10 digits long."),
        ("I like apples.", "I don't like pears."),
        ("I like playing football.", "I hate watching football."),
        ("我住在杭州。", "帮我翻译成英文：你好。我住在北京。"),
        ("我住在杭州。", "我这周住在北京。"),
        ("我的电话是13800001111。", "我妈妈的电话是13900002222。"),
    ],
)
def test_borrowed_passing_or_describing_words_supersede_nothing(capture, base, old, new):
    assert texts(capture(base, old)["memories"]) == [old]
    assert capture(base, new)["superseded"] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I live in Berlin, by the way.", "I live in Potsdam now."),
        ("I live in Berlin.", "Sorry, that was wrong. I live in Potsdam."),
        ("I live in Berlin.", "I moved to Potsdam yesterday."),
        ("I don't like running.", "I love running now."),
    ],
)
def test_a_correction_or_a_change_supersedes(capture, base, old, new):
    capture(base, old)

    assert texts(capture(base, new)["superseded"]) == [old]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Order 12 arrived. It was damaged.", "Order 13 arrived. It was damaged."),
        ("I bought a laptop. It has a cracked screen.", "I bought a phone. It has a cracked screen."),
        ("I love my dog. His name is Max.", "I love my nephew. His name is Max."),
    ],
)
def test_a_sentence_stays_with_the_one_that_says_what_it_is_about(capture, base, first, second):
    capture(base, first)
    result = capture(base, second)

    assert second in texts(result["memories"])
    assert result["confirmed"] == []


@pytest.mark.parametrize(
    ("old", "new", "still_true"),
    [
        ("I take ramipril 5mg and metformin 500mg.", "dr upped my ramipril to 10mg", "metformin"),
        ("hi im Lucy, i live in Valencia", "I moved to Madrid.", "Lucy"),
        ("I take warfarin and sertraline.", "Please forget that I take sertraline.", "warfarin"),
    ],
)
def test_a_change_to_half_a_sentence_loses_nothing_of_the_other_half(
    api, capture, base, old, new, still_true
):
    capture(base, old)
    result = capture(base, new)

    assert result["review"] or result["superseded"] or result["forgotten"]
    assert still_true in " ".join(api.listed(base))
    assert "sertraline" not in " ".join(api.listed(base))


def test_another_persons_allergy_stays_with_that_person(api, capture, base):
    result = capture(base, "my husband derek is on warfarin. hes allergic to codeine", user_id="ada")

    assert texts(result["memories"]) == ["my husband derek is on warfarin. hes allergic to codeine"]
    assert "codeine" not in str(api.get(f"bases/{base.id}/user-profile/?user_id=ada").json())


def test_a_labelled_note_is_compared_with_what_follows(capture, base):
    capture(base, "Delivery address: 2 Kirk St, Ilkley")
    result = capture(base, "Delivery address changed to 90 Bank Rd, Skipton")

    assert texts(result["superseded"]) == ["Delivery address: 2 Kirk St, Ilkley"]
