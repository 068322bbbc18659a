"""`memorybase createkey` prints a new API key, and can create its account."""

import shlex
from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from memorybase.accounts import accounts
from memorybase.accounts.caller import Caller
from memorybase.accounts.keys import KeyRequest, create_key
from memorybase.accounts.models import Account, Permission
from memorybase.core import transactions
from memorybase.core.errors import Forbidden, Invalid, NotFound
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Print a new API key for an account. It has the manage permission, and is shown only once."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username", metavar="USERNAME")
        parser.add_argument(
            "--create-user", action="store_true", help="make the account if it is missing, with no password"
        )

    def handle(self, **options: Any) -> None:
        username = Account.normalize_username(options["username"])
        try:
            Account._meta.get_field("username").clean(username, None)
        except ValidationError as error:
            raise Invalid({"USERNAME": error.messages}) from None
        startup.migrate_database()
        with transaction.atomic():
            transactions.lock_until_commit("accounts")
            account = Account.objects.filter(username=username).first()
            if account is None and not options["create_user"]:
                raise NotFound(f"There is no account named {username}. Add --create-user to make it.")
            account = account or self._create_account(username)
            if not account.is_active:
                raise Forbidden(f"The account {username} is disabled. Enable it in the dashboard first.")
            request = KeyRequest(name="Command line", permission=Permission.MANAGE)
            _, secret = create_key(Caller(account.id), request)
        self.say(secret)

    def _create_account(self, username: str) -> Account:
        account = Account.objects.create_user(username)
        # A password would close the set-up link, and leave the server with no administrator.
        first = ""
        if accounts.needs_setup():
            first = " open the set-up link that `memorybase setuplink` prints, then"
        self.note(
            f"Made the account {username}, with no password. To sign in to the dashboard with it,{first} "
            f"run `memorybase changepassword {shlex.quote(username)}`."
        )
        return account
