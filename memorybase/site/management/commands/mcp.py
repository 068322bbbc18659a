"""Lists `memorybase mcp` among the commands. `cli.py` itself runs the bridge, without setting Django up."""

from argparse import ArgumentParser
from typing import Any

from memorybase.mcp import bridge
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = bridge.HELP

    def add_arguments(self, parser: ArgumentParser) -> None:
        bridge.add_arguments(parser)

    def handle(self, **options: Any) -> None:
        bridge.run(options["url"], options["key"], options["wait"])
