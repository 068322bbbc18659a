"""Measures search and the dashboard at scale, through real servers on a real PostgreSQL."""

from argparse import Namespace
from typing import Any

from benchmarks import scale_crowd, scale_recall
from benchmarks.locomo import data_option, read_conversations
from benchmarks.scale_crowd import EACH_USER, installation
from benchmarks.search_speed import corpus
from tools.services import Postgres

_POSTGRES = ("shared_buffers=1GB", "max_wal_size=4GB", "wal_level=minimal", "max_wal_senders=0")
_TEXTS = 10_000


def _options() -> Namespace:
    parser = data_option(__doc__)
    parser.add_argument("--only", choices=["search", "pages", "recall"])
    parser.add_argument("--memories", type=int, default=1_000_000, help=f"of {EACH_USER} for each user")
    parser.add_argument("--searches", type=int, default=1_000_000, help="logged in the large base")
    parser.add_argument("--small", type=int, default=10_000, help="the small base's memories and searches")
    parser.add_argument(
        "--scope", type=int, default=10_000, help="for recall: LoCoMo's turns, padded to this"
    )
    parser.add_argument("--embedding", default="english", choices=["english", "fast", "multilingual"])
    parser.add_argument("--every", type=int, default=1, help="for recall: ask only every Nth question")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be 1 or more.")
    if any(
        size < options.small or size <= 0 or size % EACH_USER for size in (options.memories, options.small)
    ):
        parser.error(f"--memories and --small must be multiples of {EACH_USER}, and --small the lesser.")
    return options


def _crowd(postgres: Postgres, conversations: list[dict[str, Any]], options: Namespace) -> None:
    texts = [memory["content"] for memory in corpus(conversations, _TEXTS)]
    few, many = (0, 0) if options.only == "search" else (options.small, options.searches)
    with (
        installation(postgres, "small", texts, memories=options.small, searches=few) as small,
        installation(postgres, "large", texts, memories=options.memories, searches=many) as large,
    ):
        if options.only != "search":
            scale_crowd.pages(small, large)
        if options.only != "pages":
            queries = [row["question"] for talk in conversations for row in talk["questions"]]
            scale_crowd.searches(small, large, queries)


def main() -> None:
    options = _options()
    conversations = read_conversations(options.data)
    with Postgres(_POSTGRES) as postgres:
        if options.only != "recall":
            _crowd(postgres, conversations, options)
        if options.only in (None, "recall"):
            size, profile = options.scope, options.embedding
            scale_recall.run(postgres, conversations, size=size, profile=profile, every=options.every)


if __name__ == "__main__":
    main()
