"""Measures search through the HTTP API of a real server, beside stock mem0."""

from pathlib import Path

from benchmarks import search_quality, search_speed
from benchmarks.client import Api
from benchmarks.locomo import data_option, read_conversations
from tools.server import Server

_ENVIRONMENT = {"MEMORYBASE_RATE_LIMIT": "1000000/min"}


def main() -> None:
    parser = data_option(__doc__)
    parser.add_argument("--only", choices=["quality", "speed"])
    parser.add_argument(
        "--largest",
        type=int,
        choices=[500, 10_000, 100_000],
        default=100_000,
        help="the largest base to time",
    )
    parser.add_argument("--keep", type=Path, help="a data folder that keeps the timed bases for the next run")
    options = parser.parse_args()
    conversations = read_conversations(options.data)
    if options.only != "speed":
        with Server(env=_ENVIRONMENT) as server:
            search_quality.run(Api(server), conversations)
    if options.only != "quality":
        with Server(env=_ENVIRONMENT, data_dir=options.keep) as server:
            search_speed.run(Api(server), server, conversations, largest=options.largest)


if __name__ == "__main__":
    main()
