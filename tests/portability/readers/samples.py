CLEAN = 'Memory,User ID,Tags,Created At\n"Café, then ""work""\nat nine",007,"a, b",2026-01-31\nNaps,zoë,,\n'


ID = "0b1c5d0e-6a52-4c0f-9a51-3f1f0c7e2a11"
MEM0 = {
    "id": ID,
    "memory": " Cycles to work in Malmö 🚲 ",
    "hash": "9d2f",
    "metadata": {"tags": ["travel"], "hash": "theirs"},
    "created_at": "2025-06-30T22:15:00.000250-07:00",
    "updated_at": None,
    "user_id": "linnea",
    "run_id": "r1",
}


ENTITY = {"type": "entity", "name": "Bo_Li", "entityType": "person", "observations": ["会拉琴", "Naps"]}
RELATION = {"type": "relation", "from": "Bo_Li", "to": "Trio", "relationType": "plays_in"}


BLOCKS = [
    {"id": "block-0", "label": "human", "value": "\nIs Ané.\nRows 🚣\n"},
    {"label": "empty", "value": ""},
]


def chat(*messages):
    nodes = {f"n{number}": {"message": message} for number, message in enumerate([None, *messages])}
    return {"title": "Chat", "create_time": 1.0, "mapping": nodes}


def said(text, recipient="bio", at=1767225600.5):
    return {"recipient": recipient, "create_time": at, "content": {"content_type": "text", "parts": [text]}}


SHOWN = {"content": {"model_set_context": "1. [2025-12-01]. Knits\n\n2. [2026-01-01]. Owns a kayak"}}
CHATS = [chat(said("Hello", "all"), SHOWN), chat(said("Owns a kayak"), said("Forget the canoe"), SHOWN)]


CLAUDE = {
    "conversations_memory": "**Work**\nBakes.\nOpens at five.\n\n*Recent months*\n\nHired two people.",
    "project_memories": {"p1": "The menu changes weekly."},
    "memory_files": [
        {"path": "/a.md", "content": "---\nname: a\n---\n- Rye\n- Spelt", "updated_at": "2026-02-02"}
    ],
    "account_uuid": ID,
}


AT = "2026-03-01T08:00:00Z"
DUMP = {
    "userId": "uma",
    "context": [
        {"timestamp": AT, "content": "User: Any trains?"},
        {"content": "Agent looked at the timetable", "mood": "calm"},
        {"role": "oracle", "content": "Odd"},
    ],
    "knowledge": {
        "userPreferences": {"seat": "window", "lines": ["red", "blue"]},
        "pastInteractions": [{"date": "2026-02-20", "summary": "Booked a sleeper"}],
        "home": "Graz",
    },
    "working": {
        "currentTask": "Find a train",
        "planSteps": [{"step": 1, "action": "Search", "status": "completed"}, "Book"],
        "partialResults": {"search": [1]},
        "attempt": 2,
    },
    "history": [{"timestamp": AT, "action": {"tool": "search", "params": {"to": "Linz"}}, "result": "Two"}],
    "storage": {"last": None},
}
