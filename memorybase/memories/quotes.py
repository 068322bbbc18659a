"""Keeps the quotes in a memory's `source` to the memory's own words, and removes copies of deleted memories.

A captured memory quotes the messages that it was made from. The rest of such a message may belong to another
memory, or to a session, and must be gone when that is deleted, expires or is out of a key's reach. So a quote
holds only the clauses that its own memory was made from.

Most other places refer to a memory by its id, and need nothing when it is deleted. Two hold its words: the
quotes of another memory that was made from the same sentence, and the result of a dry run, whose memories
were never stored. `remove_copies` cleans both, and sends `memories_deleting` for the copies in sessions.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

from django.db.models import Q, QuerySet
from django.dispatch import Signal

from memorybase.core.iterables import batches
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryBase, MemoryType, MemoryVersion
from memorybase.privacy.redaction import safe_cut_position
from memorybase.search.text import extract_terms
from strategies.dates import without_dates

# Sent under the base's lock, before the memories go. Its arguments are `base`; `users`, a condition for the
# rows of the memories' users; `matchers`; and `asked`, as in `Writer.delete`.
memories_deleting = Signal()

# For each user, a function that returns the matcher of their deleted memories.
Matchers = Mapping[str | None, Callable[[], "SentenceMatcher"]]
Span = tuple[int, int]

_SENTENCE_END = r"(?<=[.!?])\s+|(?<=[。！？])|\s*[\n…→]\s*"
_SENTENCES = re.compile(_SENTENCE_END)
_CLAUSES = re.compile(rf"{_SENTENCE_END}|(?<=[;,])\s+|(?<=[；，])|\s(?=(?:and|but) )")
_ELLIPSIS = "…"
_PLEASANTRIES = frozenset(extract_terms("hi hello hey thanks ok yes well oh 你好 谢谢"))
# A text repeats a sentence if it has this share of the sentence's words.
_REPEAT_SHARE = 0.6
# A text is a piece of a sentence if this share of its own words are in the sentence.
_PIECE_SHARE = 0.8
# Older dry runs are deleted unread, so that a delete takes no longer for there being many.
_DRY_RUNS_READ = 50
# A summary has the time of its last message, which may be this much later than a message that it quotes.
_CONVERSATION_LENGTH = timedelta(days=1)


def quote_around(text: str, content: str, length: int) -> str:
    """Cuts a long message to about `length` characters around the place where `content` starts."""
    if len(text) <= length:
        return text
    opening = without_dates(content, [text]).split(": ", 1)[-1][:30]
    start = max(text.find(opening) - length // 4, 0)
    start = safe_cut_position(text, min(start, len(text) - length))
    end = safe_cut_position(text, start + length)
    before = _ELLIPSIS if start > 0 else ""
    after = _ELLIPSIS if end < len(text) else ""
    return before + text[start:end] + after


def narrow_source(source: Mapping[str, Any], content: str) -> dict[str, Any]:
    """Returns the source with its quotes cut to the clauses that `content` was made from."""
    if not (messages := _quoted_messages(source)):
        return dict(source)
    spans = _source_spans(content, [message["content"] for message in messages])
    narrowed = [
        {**message, "content": _excerpt(message["content"], own)}
        for message, own in zip(messages, spans, strict=True)
    ]
    return {**source, "messages": narrowed}


def restrict_source(memory: Memory) -> dict[str, Any]:
    """Returns the source that a memory may keep once it has new words or new readers."""
    if memory.shared:
        # Its conversation is nobody else's to read.
        return {**memory.source, "messages": None}
    return narrow_source(memory.source, memory.content)


def _quoted_messages(source: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the source's messages that have text. An imported source may hold anything."""
    return [message for message in source.get("messages") or [] if isinstance(message.get("content"), str)]


def _clause_spans(text: str) -> list[Span]:
    edges = [0, *(edge for gap in _CLAUSES.finditer(text) for edge in gap.span()), len(text)]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def _source_spans(content: str, texts: Sequence[str]) -> list[list[Span]]:
    """Returns, for each of the texts, the parts that the content was made from."""
    content = without_dates(content, texts)
    wanted = content.lower()
    if len(texts) == 1:
        lower = texts[0].lower()
        # Positions carry over only if lowering kept the length.
        if len(lower) == len(texts[0]) and wanted in lower:
            start = lower.index(wanted)
            return [[(start, start + len(content))]]
    clauses = [
        (position, (start, end), text[start:end])
        for position, text in enumerate(texts)
        for start, end in _clause_spans(text)
    ]
    own = set(extract_terms(content))
    words = {clause: set(extract_terms(clause)) for _, _, clause in clauses}
    # An LLM rewords, so the clauses that have most of the memory's words are taken until none adds any.
    clauses.sort(key=lambda each: (-len(words[each[2]] & own), len(words[each[2]])))
    unexplained = set(own)
    chosen: list[list[Span]] = [[] for _ in texts]
    for position, span, clause in clauses:
        is_mostly_kept = unexplained == own or 2 * len(words[clause] & own) >= len(words[clause])
        is_kept_whole = clause.lower().rstrip(".!?;,。！？；，") in wanted
        if (words[clause] & unexplained and is_mostly_kept) or is_kept_whole or len(clauses) == 1:
            chosen[position].append(span)
            unexplained -= words[clause]
    return chosen


def _excerpt(text: str, spans: Sequence[Span]) -> str:
    """Joins the spans in order. An ellipsis replaces the text between them, unless it is a greeting."""
    pieces, done = [], 0
    for start, end in [*sorted(spans), (len(text), len(text))]:
        between = text[done:start]
        says_nothing = _ELLIPSIS not in between and _PLEASANTRIES.issuperset(extract_terms(between))
        pieces += [between if says_nothing else _ELLIPSIS, text[start:end]]
        done = end
    return "".join(pieces)


class SentenceMatcher:
    """Finds what some memories said, in any version, in a copy that may be reworded or cut short."""

    def __init__(self, memories: Sequence[Memory]) -> None:
        edited = [memory for memory in memories if memory.version > 1]
        texts: set[str] = set()
        for version in [*memories, *MemoryVersion.objects.filter(memory__in=edited)]:
            quoted = [message["content"] for message in _quoted_messages(version.source)]
            texts.add(without_dates(version.content))
            texts.update(map(_excerpt, quoted, _source_spans(version.content, quoted)))
        # The sentences are numbered. These give the number of words in each, and those that hold a word.
        self._sizes: list[int] = []
        self._by_word: defaultdict[str, list[int]] = defaultdict(list)
        for sentence in {sentence for text in texts for sentence in _SENTENCES.split(text)}:
            words = set(extract_terms(sentence))
            for word in words:
                self._by_word[word].append(len(self._sizes))
            self._sizes.append(len(words))

    def matching_sentences(self, text: str) -> set[int]:
        """Returns the positions of the text's sentences that repeat the memories, for `remove_sentences`."""
        sentences = enumerate(_SENTENCES.split(text))
        return {position for position, sentence in sentences if self._matches(sentence, shortest_piece=2)}

    def cut_from(self, source: Mapping[str, Any], content: str) -> dict[str, Any]:
        """Returns another memory's source without what these said, but for clauses that its `content` has."""
        quoted = _quoted_messages(source)
        if all(message["content"].strip(_ELLIPSIS) in content for message in quoted):
            return dict(source)
        own = set(extract_terms(content))
        messages = []
        for message in quoted:
            text, spans = message["content"], []
            for start, end in _clause_spans(text):
                clause = text[start:end]
                if own.issuperset(extract_terms(clause)) or not self._matches(clause, shortest_piece=1):
                    spans.append((start, end))
            messages.append({**message, "content": _excerpt(text, spans)})
        return dict(source) if messages == quoted else {**source, "messages": messages}

    def _matches(self, text: str, *, shortest_piece: int) -> bool:
        """Says whether the text repeats one of the sentences, or is a piece of one with enough words."""
        # Two sentences of one day would otherwise have its date's words in common.
        words = set(extract_terms(without_dates(text)))
        in_common = Counter(number for word in words for number in self._by_word.get(word, ()))
        as_piece = max(_PIECE_SHARE * len(words), shortest_piece)
        return any(
            count >= _REPEAT_SHARE * self._sizes[number] or count >= as_piece
            for number, count in in_common.items()
        )


def remove_sentences(text: str, positions: Collection[int]) -> str:
    if not positions:
        return text
    return "\n".join(part for at, part in enumerate(_SENTENCES.split(text)) if at not in positions)


def remove_copies(base: MemoryBase, memories: Sequence[Memory], *, asked: bool) -> None:
    """Takes the words of memories that are about to be deleted out of the places that hold a copy.

    Call it under the base's lock, while the memories are still there.
    """
    by_user: defaultdict[str | None, list[Memory]] = defaultdict(list)
    for memory in memories:
        by_user[memory.user_id].append(memory)
    # Most deletes meet no copy, so a matcher is built only when it is first needed.
    matchers = {user_id: cache(partial(SentenceMatcher, own)) for user_id, own in by_user.items()}
    for user_id, own in by_user.items():
        _cut_from_sources(base, own, matchers[user_id])

    dry_runs = base.jobs.filter(kind="capture", dry_run=True, state=Job.State.SUCCEEDED)
    for user_id in set(dry_runs.values_list("user_id", flat=True).distinct()):
        if user_id is None:
            # A trial in the dashboard names no user, and may have been given anyone's conversation.
            _delete_dry_runs(dry_runs.filter(user_id=None), SentenceMatcher(memories))
        elif user_id in matchers:
            _delete_dry_runs(dry_runs.filter(user_id=user_id), matchers[user_id]())

    users = Q(user_id__in=matchers.keys() - {None})
    if None in matchers:
        users |= Q(user_id=None)
    memories_deleting.send(Memory, base=base, users=users, matchers=matchers, asked=asked)


def _cut_from_sources(
    base: MemoryBase, deleted: Sequence[Memory], matcher: Callable[[], SentenceMatcher]
) -> None:
    """Cuts what one user's deleted memories said from the quotes of that user's other memories.

    A captured memory has the time of its message, so the others from that message are found by their time.
    """
    moments = set()
    for memory in deleted:
        messages = memory.source.get("messages") or []
        if messages:
            moments.add(memory.created_at)
        if memory.confirmations and memory.confirmed_at:
            moments.add(memory.confirmed_at)
        for message in messages:
            with suppress(KeyError, TypeError, ValueError):
                if (moment := datetime.fromisoformat(message["created_at"])).tzinfo:
                    moments.add(moment)

    others = base.memories.filter(user_id=deleted[0].user_id).exclude(row__in=[each.row for each in deleted])
    for times in batches(moments):
        span = (min(times), max(times) + _CONVERSATION_LENGTH)
        summaries = Q(type=MemoryType.SUMMARY, created_at__range=span)
        for other in others.filter(Q(created_at__in=times) | summaries):
            for version in [other, *(other.versions.all() if other.version > 1 else [])]:
                if not version.source.get("messages"):
                    continue
                source = matcher().cut_from(version.source, version.content)
                if source != version.source:
                    version.keep_secrets()
                    version.source = source
                    version.save()


def _delete_dry_runs(jobs: QuerySet[Job], matcher: SentenceMatcher) -> None:
    """Deletes the dry runs whose results may repeat the deleted memories."""
    harmless = []
    for job in jobs.order_by("-created_at")[:_DRY_RUNS_READ]:
        text = "\n".join(item["content"] for item in [*job.result["memories"], *job.result["skipped"]])
        if not matcher.matching_sentences(text):
            harmless.append(job.id)
    jobs.exclude(id__in=harmless).only("id").delete()
