"""The words of a conversation that a memory's `source` quotes.

A quotation holds only the words that its own memory was made from. The rest of a message may belong to
another memory, or to a session, and must be gone when that is deleted, expires or is out of a key's reach.

Takes the words of memories that are being deleted out of the places that hold a copy of them.

Most places hold a reference, and need nothing. These cannot: a dry run's memories were never stored, and two
memories may have been made from one sentence. Other packages listen to `forgetting` for copies of their own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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

Span = tuple[int, int]

_SENTENCE_END = r"(?<=[.!?])\s+|(?<=[。！？])|\s*[\n…→]\s*"
_SENTENCES = re.compile(_SENTENCE_END)
_CLAUSES = re.compile(rf"{_SENTENCE_END}|(?<=[;,])\s+|(?<=[；，])|\s(?=(?:and|but) )")
_CUT = "…"
_PLEASANTRIES = frozenset(extract_terms("hi hello hey thanks ok yes well oh 你好 谢谢"))
# A text repeats a sentence if it has this share of its words, and is a piece of it at the second share.
_REPEATS, _PIECE = 0.6, 0.8


def _clauses(text: str) -> list[Span]:
    edges = [0, *(edge for gap in _CLAUSES.finditer(text) for edge in gap.span()), len(text)]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def _excerpt(text: str, spans: Sequence[Span]) -> str:
    """The spans in order, with an ellipsis in place of whatever else has a keyword, greetings aside."""
    pieces, done = [], 0
    for start, end in [*sorted(spans), (len(text), len(text))]:
        between = text[done:start]
        says_nothing = _CUT not in between and _PLEASANTRIES.issuperset(extract_terms(between))
        pieces += [between if says_nothing else _CUT, text[start:end]]
        done = end
    return "".join(pieces)


def _source_spans(content: str, texts: Sequence[str]) -> list[list[Span]]:
    """For each of the texts, the parts that the content was made from."""
    wanted = content.lower()
    if len(texts) == 1 and len(lower := texts[0].lower()) == len(texts[0]) and wanted in lower:
        return [[(start := lower.index(wanted), start + len(content))]]
    clauses = [
        (position, span, text[span[0] : span[1]])
        for position, text in enumerate(texts)
        for span in _clauses(text)
    ]
    own = set(extract_terms(content))
    words = {clause: set(extract_terms(clause)) for _, _, clause in clauses}
    unexplained, chosen = set(own), [list[Span]() for _ in texts]
    # An LLM rewords, so the clauses that have most of the memory's words are taken until none adds any.
    for position, span, clause in sorted(
        clauses, key=lambda each: (-len(words[each[2]] & own), len(words[each[2]]))
    ):
        is_mostly_kept = unexplained == own or 2 * len(words[clause] & own) >= len(words[clause])
        is_kept_whole = clause.lower().rstrip(".!?;,。！？；，") in wanted
        if (words[clause] & unexplained and is_mostly_kept) or is_kept_whole or len(clauses) == 1:
            chosen[position].append(span)
            unexplained -= words[clause]
    return chosen


def quote_around(text: str, content: str, length: int) -> str:
    """Of a long message, the part around what was kept."""
    if len(text) <= length:
        return text
    opening = content.split(": ", 1)[-1][:30]
    start = safe_cut_position(text, min(max(text.find(opening) - length // 4, 0), len(text) - length))
    end = safe_cut_position(text, start + length)
    return _CUT * (start > 0) + text[start:end] + _CUT * (end < len(text))


def remove_sentences(text: str, places: Collection[int]) -> str:
    if not places:
        return text
    return "\n".join(part for place, part in enumerate(_SENTENCES.split(text)) if place not in places)


def _quoted_messages(source: Mapping[str, Any]) -> list[dict[str, Any]]:
    """An imported source may hold anything."""
    return [message for message in source.get("messages") or [] if isinstance(message.get("content"), str)]


def narrow_source(source: Mapping[str, Any], content: str) -> dict[str, Any]:
    """The source, quoting only what `content` was made from."""
    if not (messages := _quoted_messages(source)):
        return dict(source)
    spans = _source_spans(content, [message["content"] for message in messages])
    kept = [
        {**message, "content": _excerpt(message["content"], own)}
        for message, own in zip(messages, spans, strict=True)
    ]
    return {**source, "messages": kept}


class SentenceMatcher:
    """What some memories said, for finding it again in a copy that may be reworded or cut short."""

    def __init__(self, versions: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Takes the content and the source of each."""
        self._sizes: list[int] = []
        self._by_word: defaultdict[str, list[int]] = defaultdict(list)
        texts: set[str] = set()
        for content, source in versions:
            said = [message["content"] for message in _quoted_messages(source)]
            texts.update([content], map(_excerpt, said, _source_spans(content, said)))
        for sentence in {sentence for text in texts for sentence in _SENTENCES.split(text)}:
            for word in (words := set(extract_terms(sentence))):
                self._by_word[word].append(len(self._sizes))
            self._sizes.append(len(words))

    def _match(self, text: str, *, shortest_piece: int) -> bool:
        words = set(extract_terms(text))
        common = Counter(number for word in words for number in self._by_word.get(word, ()))
        return any(
            count >= _REPEATS * self._sizes[number] or count >= max(_PIECE * len(words), shortest_piece)
            for number, count in common.items()
        )

    def occurs_in(self, text: str) -> bool:
        return bool(self.matching_sentences(text))

    def matching_sentences(self, text: str) -> set[int]:
        """The places of the text's sentences that repeat one of them, for `without_sentences`."""
        sentences = enumerate(_SENTENCES.split(text))
        return {place for place, sentence in sentences if self._match(sentence, shortest_piece=2)}

    def cut_from(self, source: Mapping[str, Any], content: str) -> dict[str, Any]:
        """Another memory's source without them, but for the words that its own `content` has."""
        if all(message["content"].strip(_CUT) in content for message in _quoted_messages(source)):
            return dict(source)
        own = set(extract_terms(content))

        def rest(text: str) -> str:
            spans = [
                (start, end)
                for start, end in _clauses(text)
                if own.issuperset(extract_terms(text[start:end]))
                or not self._match(text[start:end], shortest_piece=1)
            ]
            return _excerpt(text, spans)

        messages = [{**message, "content": rest(message["content"])} for message in _quoted_messages(source)]
        return dict(source) if messages == _quoted_messages(source) else {**source, "messages": messages}


# Sent under the base's lock, with `base`, `asked`, `users` and `statements`. `users` is a filter for the rows
# of the memories' users, and `statements` has a function for each of them.
memories_deleting = Signal()

# Older ones are deleted unread, so that a delete takes no longer for there being many.
_DRY_RUNS_READ = 50
# A summary has the time of its last message.
_A_CONVERSATION = timedelta(days=1)


def _matcher_for(memories: Sequence[Memory]) -> SentenceMatcher:
    versions = MemoryVersion.objects.filter(memory__in=[memory for memory in memories if memory.version > 1])
    return SentenceMatcher((each.content, each.source) for each in [*memories, *versions])


def _times_said(memory: Memory) -> Iterator[datetime]:
    """A captured memory has the time of its message, and so have the others from that message."""
    messages = memory.source.get("messages") or []
    yield from [memory.created_at] if messages else []
    yield from [memory.confirmed_at] if memory.confirmations and memory.confirmed_at else []
    for message in messages:
        with suppress(KeyError, TypeError, ValueError):
            if (moment := datetime.fromisoformat(message["created_at"])).tzinfo:
                yield moment


def _cut_from_sources(
    base: MemoryBase, gone: Sequence[Memory], statements: Callable[[], SentenceMatcher]
) -> None:
    others = base.memories.filter(user_id=gone[0].user_id).exclude(row__in=[memory.row for memory in gone])
    for times in batches({moment for memory in gone for moment in _times_said(memory)}):
        summaries = Q(type=MemoryType.SUMMARY, created_at__range=(min(times), max(times) + _A_CONVERSATION))
        for memory in others.filter(Q(created_at__in=times) | summaries):
            for row in [memory, *(memory.versions.all() if memory.version > 1 else [])]:
                if (
                    row.source.get("messages")
                    and (source := statements().cut_from(row.source, row.content)) != row.source
                ):
                    row.keep_secrets()
                    row.source = source
                    row.save()


def _drop_dry_runs(jobs: QuerySet[Job], statements: SentenceMatcher) -> None:
    def text_of(job: Job) -> str:
        return "\n".join(item["content"] for item in [*job.result["memories"], *job.result["skipped"]])

    newest = jobs.order_by("-created_at")[:_DRY_RUNS_READ]
    jobs.exclude(id__in=[job.id for job in newest if not statements.occurs_in(text_of(job))]).only(
        "id"
    ).delete()


def remove_copies(base: MemoryBase, memories: Sequence[Memory], *, asked: bool) -> None:
    """Call it under the base's lock, while the memories are still there."""
    by_user: defaultdict[str | None, list[Memory]] = defaultdict(list)
    for memory in memories:
        by_user[memory.user_id].append(memory)
    statements = {user_id: cache(partial(_matcher_for, own)) for user_id, own in by_user.items()}
    for user_id, own in by_user.items():
        _cut_from_sources(base, own, statements[user_id])
    dry_runs = base.jobs.filter(kind="capture", dry_run=True, state=Job.State.SUCCEEDED)
    for user_id in set(dry_runs.values_list("user_id", flat=True).distinct()):
        if user_id is None:
            # A trial in the dashboard names no user, and may have been given anyone's conversation.
            _drop_dry_runs(dry_runs.filter(user_id=None), _matcher_for(memories))
        elif user_id in statements:
            _drop_dry_runs(dry_runs.filter(user_id=user_id), statements[user_id]())
    users = Q(user_id__in=statements.keys() - {None}) | (Q(user_id=None) if None in statements else Q())
    memories_deleting.send(Memory, base=base, users=users, statements=statements, asked=asked)
