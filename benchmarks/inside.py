"""What a benchmark cannot ask of a server over HTTP. Run it in that server's environment."""

import os
import sys
from uuid import UUID

import django


def recount(base_id: str) -> None:
    from memorybase.memories import changes

    changes.recount(UUID(base_id))


def password(username: str, new: str) -> None:
    from memorybase.accounts.models import Account

    account = Account.objects.get(username=username)
    account.set_password(new)
    account.save()


def queries(username: str, *paths: str) -> None:
    """Prints how many queries each page makes, the second time that it is asked for."""
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from memorybase.accounts.models import Account

    client = Client(headers={"Host": "127.0.0.1"})
    client.force_login(Account.objects.get(username=username))
    for path in paths:
        client.get(path)
        with CaptureQueriesContext(connection) as made:
            status = client.get(path).status_code
        if status != 200:
            sys.exit(f"{path} answered {status}.")
        print(len(made))


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "memorybase.site.settings"
    django.setup()
    globals()[sys.argv[1]](*sys.argv[2:])
