"""The account that a command acts for, where no base says which."""

from argparse import ArgumentParser

from memorybase.access.models import Account
from memorybase.errors import Conflict, NotFound


def add_account_option(parser: ArgumentParser, goes_with: str) -> None:
    parser.add_argument(
        "--account", metavar="USERNAME", help=f"for {goes_with}, if there are several accounts"
    )


def find_account(username: str | None) -> Account:
    named = {"username": username.encode(errors="replace").decode()} if username else {}
    accounts = list(Account.objects.filter(**named)[:2])
    if len(accounts) > 1:
        raise Conflict("There are several accounts. Name one with --account.")
    if not accounts:
        raise NotFound(
            "There is no such account. Make one with `memorybase createkey USERNAME --create-user`."
        )
    return accounts[0]
