"""Measures search through the HTTP API of a real server, beside mem0 on PostgreSQL with pgvector."""

from pathlib import Path

from benchmarks import search_quality, search_speed
from benchmarks.client import Api
from benchmarks.locomo import data_option, read_conversations
from tools.datasets import SETS
from tools.server import Server

_ENVIRONMENT = {"MEMORYBASE_RATE_LIMIT": "1000000/min"}


def main() -> None:
    parser = data_option(__doc__)
    parser.add_argument(
        "--only", choices=["quality", "speed", "large"], help="`large` runs only when it is named"
    )
    parser.add_argument(
        "--largest",
        type=int,
        choices=[10_000, 100_000],
        default=100_000,
        help="the largest base to time",
    )
    parser.add_argument("--keep", type=Path, help="a data folder that keeps the timed bases for the next run")
    parser.add_argument(
        "--stores", type=Path, default=SETS / "search_stores.txt", help="small stores, with near misses"
    )
    options = parser.parse_args()
    conversations = read_conversations(options.data)
    if options.only in (None, "quality"):
        with Server(env=_ENVIRONMENT) as server:
            search_quality.run(Api(server), conversations, options.stores)
    if options.only in (None, "speed"):
        with Server(env=_ENVIRONMENT, data_dir=options.keep) as server:
            search_speed.run(Api(server), server, conversations, largest=options.largest)
    if options.only == "large":
        with Server(env=_ENVIRONMENT, data_dir=options.keep) as server:
            search_speed.run_large(Api(server), server, conversations)


if __name__ == "__main__":
    main()
