from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext as _

from memorybase.access.caller import Caller, one
from memorybase.access.keys import create_key, keys_of, revoke_key
from memorybase.dashboard.door import dialog, done, page, posted
from memorybase.dashboard.forms.keys import KeyForm
from memorybase.dashboard.snippets import examples


@page
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    keys = keys_of(caller).select_related("base").order_by("-created_at")
    return render(request, "keys/page.html", {"keys": keys})


@dialog
def create(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    """With no base, the key reaches all of the account's."""
    base = caller.base(base_id) if base_id else None
    form = KeyForm(posted(request))
    if form.is_valid():
        with form.showing_problems():
            key, secret = create_key(caller, form.request(base))
            usable = examples(request, base, key, secret) if base else []
            return render(request, "dialogs/key_made.html", {"secret": secret, "examples": usable})
    return render(request, "dialogs/key.html", {"form": form, "base": base})


@dialog
def revoke(request: HttpRequest, caller: Caller, key_id: UUID) -> HttpResponse:
    key = one(keys_of(caller), "key", id=key_id)
    if request.method == "POST":
        revoke_key(key)
        return done(request, _("Revoked “{name}”.").format(name=key.name), reverse("dashboard:keys"))
    return render(request, "dialogs/revoke_key.html", {"key": key})
