"""Has the judge say which of a search's best results answer its question, or are needed for its task.

The judge is a small cross-encoder that `training/relevance.py` fine-tuned. It reads a query and one memory
together, which takes about as long as embedding both, so it reads only a few, and only where the first score
leaves a doubt. Afterwards a score above a half is the chance that the memory answers. Every other memory
keeps its order under a half.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from memorybase.search import weights
from memorybase.search.embeddings.profiles import RELEVANCE_JUDGE, load_model
from memorybase.search.intent import stated_terms
from memorybase.search.languages import is_english
from memorybase.search.ranking import Ranking, View
from memorybase.search.score import IN_PERIOD
from memorybase.search.text import fold_text
from memorybase.search.windows import window_texts

# Given rows, returns each one's text. A row that was deleted meanwhile is left out.
ReadTexts = Callable[[Sequence[int]], dict[int, str]]

_ANSWERS_ABOVE = 0.5
# The most memories that are read for an ordinary search, and for any.
_MAX_READ, _MAX_RERANKED = 10, 50
# An ordinary search reads no further memory after so many tokens, or so many once it has an answer.
_MAX_TOKENS, _MAX_TOKENS_WITH_ANSWER = 160, 60
_MAX_QUERY_TOKENS, _MAX_TEXT_TOKENS = 64, 192
# Once there is an answer, reading stops at a memory with less than this share of the best first score.
_FAR_BEHIND = 0.6
# The largest size of scope that the chance of an answer is fitted on.
_LARGE_SCOPE = 700
# First scores up to the bend stay as they are, and the higher ones are pressed in under the ceiling.
_BEND, _CEILING = 0.25, 0.49
_LIFT_STEEPNESS = 2
_SURELY_NOT = -6.0
# A date as capture adds it after a word such as "yesterday".
_ADDED_DAY = re.compile(r"\((\d{4})-(\d\d)-(\d\d)\)")


def read_pair(query: str, text: str) -> tuple[float, int]:
    """Returns the judge's log odds that the text answers the query, and the number of tokens that it read."""
    model = load_model(RELEVANCE_JUDGE)
    asked = model.tokenize_start(query, _MAX_QUERY_TOKENS, special=False)
    told = model.tokenize_start(text, _MAX_TEXT_TOKENS, special=False)
    asked.truncate(_MAX_QUERY_TOKENS)
    told.truncate(_MAX_TEXT_TOKENS)
    pair = model.tokenizer.post_process(asked, told)
    return float(model.run(pair.ids, pair.type_ids).item()), len(pair)


def answer_features(ranking: Ranking, position: int, verdict: float, best_verdict: float) -> list[float]:
    """Returns the inputs of the chance that a memory answers, in the order of `weights.ANSWER`.

    The judge sees one memory alone. The best verdict and the first score add how it compares with the others,
    and the scope's size how many had the chance to fool the judge. What a task needs is seldom like it, so a
    question needs a higher first score than a task.
    """
    found, score = ranking.places[position][0].found, ranking.scores[position]
    size = math.log(min(found.searched, _LARGE_SCOPE))
    return [verdict, verdict - best_verdict, score, size, found.intent.is_question, 1]


def _chance(ranking: Ranking, position: int, verdict: float, best_verdict: float) -> float:
    features = answer_features(ranking, position, verdict, best_verdict)
    log_odds = sum(weight * value for weight, value in zip(weights.ANSWER, features, strict=True))
    return 1 / (1 + math.exp(-log_odds))


def _is_settled(view: View, at: int) -> bool:
    """Whether a memory's first score stands, since nothing is asked, or it is about another code."""
    intent, evidence = view.found.intent, view.evidence
    is_keyword_match = intent.is_bare and evidence.complete[at]
    return bool(intent.asks_anything or is_keyword_match or evidence.mistaken[at])


def _is_of_another_time(view: View, at: int, text: str) -> bool:
    """Whether the query asks about a time such as yesterday, and the memory tells of another.

    The judge cannot know. That is a memory from another time, or one that tells only of earlier days.
    """
    intent = view.found.intent
    if not (intent.only_date or (intent.is_question and any(each.is_over for each in intent.periods))):
        return False
    first_day = min((day for period in intent.periods for day in stated_terms(period)), default="")
    days = ["".join(day) for day in _ADDED_DAY.findall(text)]
    if days and max(days) < first_day:
        return True
    return not (intent.only_date or view.found.dated[at])


def _question(view: View, at: int) -> str:
    """Returns the query as the judge reads it. It cannot see a memory's time, so a date that fits goes."""
    question = fold_text(view.found.probe.text)
    if view.found.dated[at] > IN_PERIOD:
        for period in view.found.intent.periods:
            question = question.replace(period.phrase, "")
    return question


def _related_score(score: float) -> float:
    return min(score, _BEND + (score - _BEND) * (_CEILING - _BEND) / (1 - _BEND))


def reading_depth(*, rerank: bool, threshold: float, limit: int) -> int:
    """Returns how many of the best results the judge must read. With 0, it reads as few as will do."""
    if rerank:
        return _MAX_RERANKED
    # Only a memory that the judge has read can pass such a threshold.
    return min(max(limit, _MAX_READ), _MAX_RERANKED) if threshold >= _CEILING else 0


def read_best(ranking: Ranking, read: ReadTexts, depth: int = 0) -> dict[int, float | None]:
    """Returns the judge's log odds by position, or None where a memory keeps its first score.

    That is one in another language, and any if the query is only a date.
    """
    best = range(min(depth or _MAX_READ, len(ranking.rows)))
    unsure = [at for at in best if not _is_settled(*ranking.places[at])]
    texts = read([ranking.rows[at] for at in unsure]) if unsure else {}
    verdicts: dict[int, float | None] = {}
    tokens, has_answer = 0, False
    for at in unsure:
        is_close = ranking.scores[at] >= _FAR_BEHIND * ranking.scores[0]
        budget = _MAX_TOKENS_WITH_ANSWER * is_close if has_answer else _MAX_TOKENS
        if not depth and tokens >= budget:
            break
        (view, place), (count, matched) = ranking.places[at], ranking.windows(at)
        windows = window_texts(texts.get(ranking.rows[at], ""), count)
        windows = [windows[number] for number in matched or {0}]
        if _is_of_another_time(view, place, " ".join(windows)):
            verdicts[at] = _SURELY_NOT
            continue
        readable = [] if view.found.intent.only_date else filter(is_english, windows)
        pairs = [read_pair(_question(view, place), window) for window in readable]
        verdicts[at] = verdict = max((log_odds for log_odds, _ in pairs), default=None)
        tokens += sum(size for _, size in pairs)
        has_answer |= verdict is not None and _chance(ranking, at, verdict, verdict) > _ANSWERS_ABOVE
    return verdicts


def apply_verdicts(ranking: Ranking, verdicts: dict[int, float | None]) -> Ranking:
    scores, judged = list(ranking.scores), {}
    best = max((verdict for verdict in verdicts.values() if verdict is not None), default=0)
    for at, score in enumerate(ranking.scores):
        if (verdict := verdicts.get(at)) is not None:
            chance, related = _chance(ranking, at, verdict, best), _related_score(score)
            # Only a fair chance lifts a memory, or unrelated ones would pass the default threshold.
            lift = (_CEILING - related) * (chance / _ANSWERS_ABOVE) ** _LIFT_STEEPNESS
            scores[at] = chance if chance > _ANSWERS_ABOVE else related + lift
            judged[ranking.rows[at]] = 1 - related / scores[at]
        elif score > _BEND and at not in verdicts and not _is_settled(*ranking.places[at]):
            scores[at] = _related_score(score)
    return replace(ranking, judged=judged).rescored(scores)


def judge_ranking(ranking: Ranking, query: str, read: ReadTexts, depth: int = 0) -> Ranking:
    """Scores a ranking anew by what the judge says. A query in another language keeps its first scores."""
    if not is_english(query):
        return ranking
    return apply_verdicts(ranking, read_best(ranking, read, depth))
