"""The `memorybase` command. It runs Django's management commands, with our own help and exit statuses.

It is imported before the settings are read. Celery's processes start with its two context managers too.
"""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured

from memorybase import __version__
from memorybase.core.errors import Problem

# The exit statuses that a shell gives for SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_HELP = """\
usage: memorybase COMMAND [OPTIONS]

A self-hosted manager of long-term memory for AI agents.

Commands:
{commands}

`memorybase COMMAND --help` gives a command's options, and `memorybase --version` the version.
Django's commands work too, such as changepassword. `memorybase help --commands` lists them all."""


@contextmanager
def exit_on_operator_error() -> Iterator[None]:
    """Ends the process with one line and no traceback, on an error that the operator can put right."""
    try:
        yield
    except (ImproperlyConfigured, Problem) as error:
        sys.exit(str(error))


@contextmanager
def freeze_loaded_objects() -> Iterator[None]:
    """Hides all that exists by the end of the block from the garbage collector.

    It is for modules and models, which are kept for good. Otherwise each full collection would walk them
    all, and hold up every request meanwhile.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _help() -> str:
    """Returns the help text, which lists our commands, `serve` first, each with its first sentence."""
    from django.core.management import get_commands, load_command_class

    ours = [(name, app) for name, app in get_commands().items() if app.startswith("memorybase.")]
    ours.sort(key=lambda command: (command[0] != "serve", command[0]))
    lines = []
    for name, app in ours:
        summary = load_command_class(app, name).help.split(". ")[0].rstrip(".")
        lines.append(f"  {name:<15}{summary}")
    return _HELP.format(commands="\n".join(lines))


def _run(arguments: list[str]) -> None:
    if arguments[:1] == ["mcp"]:
        # It is a client of a server, and must not read the settings or make a data folder.
        from memorybase.mcp import bridge

        bridge.main(arguments[1:])
        return
    with freeze_loaded_objects():
        import django
        from django.core.management import execute_from_command_line

        # Django would hide an error in the settings behind "Unknown command".
        __import__(os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings"))
        django.setup()
    if arguments in ([], ["help"], ["--help"], ["-h"]):
        print(_help())
    else:
        execute_from_command_line(["memorybase", *arguments])


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["version"], ["--version"]):
        print(f"memorybase {__version__}")
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with exit_on_operator_error():
            _run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_PIPE_CLOSED)
    except KeyboardInterrupt:
        # Stopping is how a server is meant to end.
        sys.exit(0 if arguments[:1] in (["serve"], ["mcp"]) else _INTERRUPTED)
