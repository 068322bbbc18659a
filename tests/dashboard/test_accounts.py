from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.utils import timezone

from memorybase.accounts import accounts
from memorybase.accounts.models import Account
from memorybase.core.errors import Conflict
from memorybase.memories.bases import BaseRequest, create_base
from tests.support.agent import PASSWORD
from tests.support.visitor import Visitor, errors, url

NEW = {"password": "another long passphrase", "repeated": "another long passphrase"}


def set_up(username, token=None, **typed):
    return Client().post(
        url("setup", token or accounts.create_setup_token()), {"username": username, **NEW, **typed}
    )


def sign_in(username, password):
    return Client().post(url("login"), {"username": username, "password": password}).status_code


def test_the_set_up_link_works_once(db, client):
    assert "link printed in the terminal" in client.get(url("login")).text
    assert set_up("ada", token="wrong").status_code == 404
    assert list(errors(set_up("ada", password="1234", repeated="1234"))) == ["password"]
    assert list(errors(set_up("no spaces"))) == ["username"]

    token = accounts.create_setup_token()
    assert set_up("ada", token).client.get(url("accounts")).status_code == 200
    assert set_up("ben", token).status_code == 404
    Account.objects.all().delete()
    assert set_up("ben", token).status_code == 404


def test_the_set_up_link_expires_is_replaced_by_a_new_one_and_names_no_account(db, client):
    Account.objects.create_user("billing-agent")
    old, new = url("setup", accounts.create_setup_token()), url("setup", accounts.create_setup_token())

    assert client.get(old).status_code == 404
    page = client.get(new)
    assert "To claim an account" in page.text and "billing-agent" not in page.text
    with time_machine.travel(timezone.now() + timedelta(minutes=61)):
        assert "memorybase setuplink" in client.get(new).text
        assert client.post(new, {"username": "billing-agent", **NEW}).status_code == 404


def test_a_command_prints_a_new_link_until_someone_can_sign_in(transactional_db, capsys):
    Account.objects.create_user("agent")

    call_command("setuplink", "--url", "https://memory.example.org/")

    link, note = capsys.readouterr()
    assert link.startswith("https://memory.example.org/setup/") and "agent" in note
    assert set_up("agent", link.split("/")[-2]).status_code == 302
    with pytest.raises(Conflict, match="changepassword"):
        call_command("setuplink")


def test_simultaneous_set_ups_make_one_account(transactional_db):
    token = accounts.create_setup_token()

    def post(username):
        try:
            return set_up(username, token).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(post, ["ada", "ben", "chen", "dana"])).count(302) == 1
    assert Account.objects.count() == 1


def test_set_up_claims_a_commands_account_and_inherits_the_sample_base(db):
    for username in ("agent", accounts.DEMO_OWNER):
        create_base(Account.objects.create_user(username).id, BaseRequest(name=username))

    set_up("agent")

    account = Account.objects.get()
    assert (account.username, account.is_superuser, account.bases.count()) == ("agent", True, 2)


def test_wrong_passwords_pause_sign_in_for_five_minutes_only(owner):
    assert [sign_in("owner", "wrong") for _ in range(5)] == [200, 200, 200, 200, 429]
    assert sign_in("owner", PASSWORD) == 429
    with time_machine.travel(timezone.now() + timedelta(minutes=6)):
        assert sign_in("owner", PASSWORD) == 302


def test_signing_out_ends_the_session(visitor):
    visitor.post(url("logout"))
    assert visitor.get(url("home"))["HX-Redirect"] == url("login")


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions(owner, visitor):
    elsewhere = Visitor(owner)
    assert list(errors(visitor.submit("password", current="wrong", **NEW))) == ["current"]
    assert visitor.submit("password", current=PASSWORD, **NEW).status_code == 204

    assert "HX-Redirect" in elsewhere.get(url("home"))
    assert "HX-Redirect" not in visitor.get(url("home"))


def test_an_administrator_manages_accounts_but_cannot_disable_their_own(owner, visitor, make_agent):
    visitor.submit("add-account", username="ben", **NEW)
    assert "exists already" in errors(visitor.submit("add-account", username="ben", **NEW))["username"]
    ben = Account.objects.get(username="ben", is_superuser=False)
    agent = make_agent(account=ben)

    visitor.post(url("disable-account", ben.id))
    assert (sign_in("ben", NEW["password"]), agent.get("bases/").status_code) == (200, 401)
    visitor.post(url("enable-account", ben.id))
    visitor.submit("set-password", ben.id, password=PASSWORD, repeated=PASSWORD)
    assert (sign_in("ben", PASSWORD), agent.get("bases/").status_code) == (302, 200)
    assert visitor.post(url("disable-account", owner.id)).status_code == 409


def test_sessions_stay_ended_when_an_account_is_enabled_or_gets_its_old_password_back(visitor, outsider):
    before = Visitor(outsider)
    visitor.post(url("enable-account", outsider.id))
    assert "HX-Redirect" not in before.get(url("home"))

    visitor.post(url("disable-account", outsider.id))
    visitor.post(url("enable-account", outsider.id))
    assert "HX-Redirect" in before.get(url("home"))

    again = Visitor(outsider)
    visitor.submit("set-password", outsider.id, password=PASSWORD, repeated=PASSWORD)
    assert "HX-Redirect" in again.get(url("home")) and "HX-Redirect" not in visitor.get(url("home"))


def test_enabling_an_account_that_was_disabled_with_its_sessions_left_ends_them(visitor, outsider):
    before = Visitor(outsider)
    Account.objects.filter(id=outsider.id).update(is_active=False)

    visitor.post(url("enable-account", outsider.id))

    assert "HX-Redirect" in before.get(url("home"))
