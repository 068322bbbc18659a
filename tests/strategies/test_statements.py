"""What the built-in extractors keep as preferences, facts and statements on a subject."""

import pytest

from tests.strategies.helpers import kept, leftovers, reasons, run

PREFERENCES = "user-preferences"


@pytest.mark.parametrize(
    "text",
    [
        "I prefer trains to planes.",
        "I'm vegetarian and I live in Oslo",
        "Noisy cafés give me a headache.",
        "Please always reply in Italian.",
        "Can you always reply in German?",
        "I do yoga every evening.",
        "我不吃辣。",
        "以后请用中文回答。",
        "我喜歡爬山。",
        "Me gusta el café sin azúcar.",
    ],
)
def test_a_preference_is_kept_in_the_speakers_words_by_either_strategy(text):
    assert kept(PREFERENCES, text) == kept("facts", text) == [text]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Do you like jazz?", "It is a question or a one-off request."),
        ("Write a song about a man who loves trains.", "It is a question or a one-off request."),
        ("Thanks, I love it!", "It is small talk."),
        ("If I were taller, I'd love basketball.", "It is hypothetical."),
        ("My brother loves jazz.", "It states no preference."),
        ("I live in Bergen.", "It states no preference."),
        ("你喜欢猫吗", "It is a question or a one-off request."),
        ("我妈妈喜欢喝茶。", "It states no preference."),
        ("如果我中了彩票，我就搬去巴黎。", "It is hypothetical."),
        ("Я живу в Москве.", "It states no preference."),
    ],
)
def test_what_is_no_preference_is_skipped_with_its_reason(text, reason):
    found = run(PREFERENCES, text)

    assert (found.kept, [item.reason for item in found.skipped]) == ([], [reason])


@pytest.mark.parametrize("role", ["assistant", "system", "developer", "tool"])
@pytest.mark.parametrize("strategy", [PREFERENCES, "facts", "custom-prompt"])
def test_only_a_users_words_are_kept(strategy, role):
    found = run(strategy, (role, "I love green tea."), prompt="tea")

    assert (found.kept, [item.text for item in found.skipped]) == ([], ["I love green tea."])


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        ("I'm allergic to nuts, can you suggest a cake?", "I'm allergic to nuts"),
        ("Can you suggest a cake, since I'm allergic to nuts?", "I'm allergic to nuts"),
        ("Since I’m vegan, what should I cook?", "I’m vegan"),
        ("i hate flying can you find a train", "i hate flying"),
        ("Hi Sam, remember that I hate celery.", "I hate celery."),
        ("我对花生过敏，能推荐蛋糕吗？", "我对花生过敏"),
    ],
)
def test_a_statement_is_parted_from_the_question_or_greeting_beside_it(text, statement):
    assert kept(PREFERENCES, text) == [statement]


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("Can you note down that I hate celery?", ["I hate celery"]),
        ("Make a note: I live in Oslo.", ["I live in Oslo."]),
        ("Write this down: my flight is on Friday.", ["my flight is on Friday."]),
        ("Can you write down my options?", []),
        ("帮我记一下：我对花生过敏", ["我对花生过敏"]),
        ("请帮我记住我住在杭州。", ["我住在杭州。"]),
        ("能帮我记一下我的工号是8841吗？", ["我的工号是8841"]),
        ("麻烦记录一下：订单4417坏了", ["订单4417坏了"]),
        ("幫我記一下：我不吃牛肉", ["我不吃牛肉"]),
        ("能帮我记住我说的话吗？", []),
        ("帮我记一下：明天几点开会？", []),
        ("你还记得我住在哪里吗？", []),
        ("帮我记一下", []),
    ],
)
def test_a_request_to_remember_gives_the_statement_that_it_holds(text, statements):
    assert kept("facts", text) == statements


@pytest.mark.parametrize(
    "text",
    [
        "Order 4418 arrived broken",
        "I'm Ada.",
        "We decided to use SQLite.",
        "My sister loves opera.",
        "Email: ada@example.com",
        "我们决定下周上线。",
        "我有猫。",
        "Ich wohne in München.",
        "私は東京に住んでいます。",
    ],
)
def test_facts_and_decisions_are_kept(text):
    assert kept("facts", text) == [text]


@pytest.mark.parametrize(
    "text",
    ["Hey, how are you?", "Great, thanks a lot!", "what time is it", "好的，谢谢！", "Guten Morgen!", "👍"],
)
def test_small_talk_and_questions_are_no_facts(text):
    assert kept("facts", text) == []


def test_facts_leave_out_what_was_taken_but_only_from_the_same_speaker():
    said = [("user", "I love jazz, do you? I work at Acme.", "Ada"), ("user", "I love jazz.", "Bo")]
    taken = run(PREFERENCES, *said).kept[:1]

    assert kept("facts", *said, taken=taken) == ["Ada: I work at Acme.", "Bo: I love jazz."]
    assert reasons("facts", *said, taken=taken)["I love jazz"] == "Another strategy kept it."


def test_a_sentence_that_leans_on_the_one_before_is_kept_with_it():
    assert kept("facts", "I got a puppy! Her name is Coco.") == ["I got a puppy! Her name is Coco."]
    assert kept(PREFERENCES, "I tried natto last week. I hate it.") == ["I tried natto last week. I hate it."]


def test_a_restatement_is_one_memory_placed_where_it_was_last_said():
    found = run(PREFERENCES, "I like tea.", "I don't like tea.", "i like tea")

    assert [(memory.text, memory.messages) for memory in found.kept] == [
        ("I don't like tea.", (1,)),
        ("I like tea.", (0, 2)),
    ]


def test_statements_that_differ_in_a_number_or_a_code_are_both_kept():
    assert len(kept("facts", "My balance is -15 euros.", "My balance is 15 euros.")) == 2
    assert len(kept("facts", "My booking code is aB3x.", "My booking code is Ab3X.")) == 2


@pytest.mark.parametrize(
    ("asked", "reply", "memories"),
    [
        ("Where do you live?", "Oslo.", ["Oslo. (In reply to: Where do you live?)"]),
        ("Shall we use Redis?", "Yes, do it.", ["Yes, do it. (In reply to: Shall we use Redis?)"]),
        ("Any allergies?", "peanuts", ["peanuts (In reply to: Any allergies?)"]),
        ("Where do you live?", "Not telling.", []),
        ("Anything else?", "no thanks", []),
    ],
)
def test_a_bare_answer_or_an_agreement_is_kept_with_what_it_replies_to(asked, reply, memories):
    assert kept("facts", ("assistant", asked), reply) == memories


FOOD = ["I'm allergic to peanuts.", "我不吃海鲜。"]
TRAVEL = ["My flight to Rome leaves on Friday.", "我下周去上海出差。"]
TALK = " ".join([*FOOD, *TRAVEL, "Where should I eat?"])


@pytest.mark.parametrize(
    ("prompt", "memories"),
    [
        ("Extract the user's dietary restrictions.", FOOD),
        ("只记录饮食方面的信息", FOOD),
        ("Remember travel plans. Do not store anything about food.", TRAVEL),
        ("Keep everything except food.", TRAVEL),
        ("Remember anything important.", FOOD + TRAVEL),
        ("Chess openings", []),
    ],
)
def test_a_custom_prompt_keeps_its_subject_in_both_languages(prompt, memories):
    assert sorted(kept("custom-prompt", TALK, prompt=prompt)) == sorted(memories)


def test_a_custom_prompt_can_ask_for_questions_or_the_assistants_advice():
    said = ["Why was I billed twice?", ("assistant", "Ask your bank to reverse the second payment.")]

    assert kept("custom-prompt", *said, prompt="Questions about billing") == [said[0]]
    assert kept("custom-prompt", *said, prompt="Advice on payments") == [f"Assistant: {said[1][1]}"]


@pytest.mark.parametrize(
    "text",
    ["can i change the address on order 31877 to 4 Mill Lane York?", "Soy vegana.", "Я вегетарианец."],
)
def test_a_fact_inside_a_request_or_in_two_foreign_words_is_kept(text):
    assert kept("facts", text) == [text]


@pytest.mark.parametrize("text", ["Muchas gracias", "Kannst du mir ein Gedicht schreiben?", "ありがとう！"])
def test_thanks_and_requests_in_another_language_are_not_kept(text):
    assert kept("facts", text) == leftovers(text) == []


def test_what_the_assistant_did_is_kept_as_the_assistants_and_its_advice_is_not():
    answer = "Sorry about that! I have issued a refund of £42, reference RF-1203. Refunds can take five days."

    assert kept("facts", ("assistant", answer)) == [
        "Assistant: I have issued a refund of £42, reference RF-1203."
    ]


def test_a_fragment_is_kept_with_the_users_message_that_it_refers_to():
    said = ["I adopted a greyhound.", ("assistant", "How lovely!"), "her name is Biscuit"]

    assert kept("facts", *said) == ["I adopted a greyhound. her name is Biscuit"]


def test_only_an_informative_leftover_is_kept():
    rich = "Compare Postgres logical replication with Debezium for streaming invoices into Snowflake hourly."

    assert leftovers(rich, "Tell me a joke.", "Thanks so much!", "If I were rich I'd buy an island haha") == [
        rich
    ]
