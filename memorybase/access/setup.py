"""The one-time link that makes the first account."""

from django.utils.crypto import constant_time_compare, salted_hmac

from memorybase.access.models import Account


def is_open() -> bool:
    """True until someone can sign in. An account from `createkey` has no password, and does not count."""
    return not Account.objects.exclude(password__startswith="!").exists()


def token() -> str:
    """Derived from the secret key, so that every process knows it and nothing need store it."""
    return salted_hmac("memorybase.setup", "first account", algorithm="sha256").hexdigest()[:32]


def accepts(candidate: str) -> bool:
    return constant_time_compare(candidate, token()) and is_open()
