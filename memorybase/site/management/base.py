"""What the commands share: their base class, finding a base or an account, and writing an output file."""

import os
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from uuid import UUID

from django.core.management.base import BaseCommand

from memorybase import __version__
from memorybase.accounts import audit
from memorybase.accounts.models import Account, Interface
from memorybase.core import keyfiles
from memorybase.core.errors import Conflict, NotFound
from memorybase.memories.models import MemoryBase

BASE_HELP = "the base's UUID, or its name if no other base has it"
_MAX_LISTED = 10


class MemorybaseCommand(BaseCommand):
    """The base class of our commands. The audit log names the command as the actor of whatever it does.

    It hides Django's own options from the help, and skips Django's checks, which would import every page.
    """

    requires_system_checks = []
    suppressed_base_arguments = {
        "--force-color",
        "--no-color",
        "--pythonpath",
        "--settings",
        "--traceback",
        "--verbosity",
        "--version",
    }

    def execute(self, *arguments: Any, **options: Any) -> str | None:
        name = type(self).__module__.rpartition(".")[2]
        context = audit.RequestContext(Interface.COMMAND, actor=f"memorybase {name}")
        with audit.use_request_context(context):
            return super().execute(*arguments, **options)

    def get_version(self) -> str:
        return __version__

    def say(self, line: str) -> None:
        """Writes a line to standard output at once, also into a pipe."""
        self.stdout.write(line)
        self.stdout.flush()

    def note(self, line: str) -> None:
        """Writes a line to standard error, for the person, where standard output is for a program."""
        self.stderr.write(line, style_func=str)


def find_base(reference: str) -> MemoryBase:
    """Returns the base with that UUID, or the only base with that name."""
    bases = MemoryBase.objects.select_related("account").order_by("created_at")
    with suppress(ValueError, MemoryBase.DoesNotExist):
        return bases.get(id=UUID(reference))
    # The shell can pass bytes that are not text, which no name holds.
    named = list(bases.filter(name=reference.encode(errors="replace").decode())[:_MAX_LISTED])
    if len(named) > 1:
        choices = ", ".join(f"{base.id} ({base.account.username})" for base in named)
        raise Conflict(f"Several bases are named {reference!r}. Give the UUID of one: {choices}.")
    if not named:
        raise NotFound(
            f"No base has the name or UUID {reference!r}. Look it up in the dashboard, or create it there."
        )
    return named[0]


def add_account_option(parser: ArgumentParser, goes_with: str) -> None:
    parser.add_argument(
        "--account", metavar="USERNAME", help=f"for {goes_with}, if there are several accounts"
    )


def find_account(username: str | None) -> Account:
    """Returns the account with that username, or with no username the only account."""
    named = {"username": username.encode(errors="replace").decode()} if username else {}
    accounts = list(Account.objects.filter(**named)[:2])
    if len(accounts) > 1:
        raise Conflict("There are several accounts. Name one with --account.")
    if not accounts:
        raise NotFound(
            "There is no such account. Make one with `memorybase createkey USERNAME --create-user`."
        )
    return accounts[0]


@contextmanager
def open_output(target: str) -> Iterator[IO[bytes]]:
    """Opens a command's output file, or standard output for `-`.

    A file keeps its old content until all of the new is on disk, and only its owner can read it.
    """
    path = Path(target)
    if target == "-":
        with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as stream:
            yield stream
    elif path.exists() and not path.is_file():
        # A pipe or a device is written to, never replaced.
        with path.open("wb") as stream:
            yield stream
    else:
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".memorybase-") as folder:
            draft = Path(folder) / "draft"
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            keyfiles.move(draft, path)
