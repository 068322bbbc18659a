from tests.strategies.helpers import kept, reasons, run

SUPPORT = [
    ("system", "You are helpful. Memories:\n- Has a dog named Rex"),
    "Hi! Order 4417 arrived broken. The glass lid was shattered and the box was soaked.",
    ("assistant", "I'm so sorry to hear that! Order 4417 arrived broken, then. Which would you prefer?"),
    "A replacement. I prefer email over phone calls.",
    ("assistant", "A replacement will ship from Leipzig on Monday. Your dog is named Rex. Anything else?"),
    "No, that's all. Thanks so much!",
    ("assistant", "You're welcome! As you mentioned, mornings suit best. Feel free to write again any time."),
]


def test_a_summary_holds_what_was_informative_and_says_who_spoke():
    [passage] = run("summarization", *SUPPORT).kept

    assert passage.text.startswith("User: Order 4417 arrived broken.")
    assert passage.text.endswith("\nAssistant: A replacement will ship from Leipzig on Monday.")
    assert passage.text.count("4417") == 1
    assert (passage.messages[0], passage.messages[-1]) == (1, 4)


def test_a_summary_leaves_out_what_was_taken_and_the_assistants_echoes():
    taken = run("facts", *SUPPORT).kept
    why = reasons("summarization", *SUPPORT, taken=taken)

    assert kept("summarization", *SUPPORT, taken=taken) == [
        "Assistant: A replacement will ship from Leipzig on Monday."
    ]
    assert why["Order 4417 arrived broken."] == "Another strategy kept it."
    assert why["Your dog is named Rex."] == "The assistant is repeating what is already known."


def test_a_short_exchange_is_not_summarised():
    found = run("summarization", "I moved to Lisbon.", ("assistant", "Lisbon has seven hills."))

    assert found.kept == []
    assert {item.reason for item in found.skipped} == {"The exchange is too short to summarise."}


def test_a_long_exchange_of_small_talk_is_not_summarised():
    chat = [
        "Hello there, how are you?",
        ("assistant", "I'm doing well, thanks for asking!"),
        "Glad to hear it.",
    ]

    assert kept("summarization", *chat * 5) == []


def test_a_correction_is_no_repeat():
    padding = ["Thanks so much, that is really great to hear!"] * 20
    [passage] = kept("summarization", "The audit starts on Tuesday.", *padding, "The audit starts on Friday.")

    assert passage == "User: The audit starts on Tuesday. The audit starts on Friday."


def test_a_long_conversation_is_covered_to_its_end_in_short_passages():
    said = [
        ("user", f"I sent crate {number} to depot {number + 1000}. That is really great to hear!", name)
        for number, name in enumerate(["Ada", "Bo"] * 150)
    ]
    passages = run("summarization", *said).kept

    assert sum(len(passage.text) for passage in passages) <= 0.3 * sum(len(text) for _, text, _ in said)
    assert all(passage.text.startswith(("Ada: ", "Bo: ")) and len(passage.text) < 600 for passage in passages)
    assert passages[0].messages[0] < 150 < passages[-1].messages[-1]


def test_chinese_is_summarised():
    said = [
        "你好！我想在杭州订一家餐厅，你能推荐吗？",
        ("assistant", "好的。西湖边的绿茶餐厅人均八十元左右。还有什么可以帮你的吗？"),
        "那就订周六晚上六点，四个人。谢谢！",
    ]

    assert kept("summarization", *said) == [
        "User: 我想在杭州订一家餐厅，你能推荐吗？那就订周六晚上六点，四个人。"
    ]


def test_an_assistants_long_answer_earns_little_room():
    answer = " ".join(
        f"Depot {number} in Leipzig ships crate {number + 1000} by rail." for number in range(80)
    )

    assert 0 < sum(map(len, kept("summarization", "List the depots.", ("assistant", answer)))) <= 300
