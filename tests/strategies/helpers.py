from datetime import UTC, datetime
from functools import cache

from memorybase.capture.readers import new_reader
from memorybase.search.embeddings import profiles
from strategies.conversation import Brief, Utterance
from strategies.extractors import extract, statements

AT = datetime(2025, 3, 1, tzinfo=UTC)
READER = new_reader()
TYPES = ("custom-prompt", "user-preferences", "facts", "summarization")


@cache
def embed(text):
    return profiles.FAST.encoder.passage(text)


def run(strategy, *messages, prompt=None, taken=()):
    """A message is the user's text, or (role, text) or (role, text, name)."""
    parts = [("user", message) if isinstance(message, str) else message for message in messages]
    said = [Utterance(role, text, AT, *name) for role, text, *name in parts]
    return extract(strategy, Brief(said, READER, embed, prompt, taken))


def kept(strategy, *messages, **options):
    return [memory.text for memory in run(strategy, *messages, **options).kept]


def reasons(strategy, *messages, **options):
    return {item.text: item.reason for item in run(strategy, *messages, **options).skipped}


def leftovers(*texts):
    said = [Utterance("user", text, AT) for text in texts]
    return [memory.text for memory in statements.leftovers(Brief(said, READER, embed))]
