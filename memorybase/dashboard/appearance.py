"""The language and the theme that a browser is shown. Each choice is a cookie, so it holds before sign-in."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import get_language_from_request
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from memorybase.dashboard.durations import UNIT_SECONDS

THEME_COOKIE = "memorybase_theme"
THEMES = {"system": _("System theme"), "light": _("Light theme"), "dark": _("Dark theme")}
_SHORT_NAMES = {"en": "EN", "zh-hans": "中文"}

# What the scripts say. They read it from the page, since none may be inline.
_SCRIPT_TEXTS = {
    "copied": _("Copied."),
    "notCopied": _("The browser would not copy it. It is selected, so press Ctrl+C."),
    "oneFile": _("Drop one file at a time."),
    "serverError": _("The server answered with error {status}. Try again."),
    "unreachable": _("The server cannot be reached, so this page may be out of date."),
    "justNow": _("just now"),
    "rate": _("{rate}: {found} of {total} searches"),
    "found": _("Found"),
    "missed": _("Missed"),
}


def context_processor(request: HttpRequest) -> dict[str, Any]:
    theme = request.COOKIES.get(THEME_COOKIE)
    return {
        "language": get_language_from_request(request),
        "languages": [(code, name, _SHORT_NAMES[code]) for code, name in settings.LANGUAGES],
        "theme": theme if theme in THEMES else "system",
        "themes": THEMES,
        "script_texts": _SCRIPT_TEXTS,
    }


@require_POST
def set_appearance(request: HttpRequest) -> HttpResponse:
    page = request.POST.get("return_to", "")
    is_ours = page.startswith("/") and url_has_allowed_host_and_scheme(page, None)
    response = redirect(page if is_ours else "dashboard:home")
    for field, cookie, offered in (
        ("language", settings.LANGUAGE_COOKIE_NAME, _SHORT_NAMES),
        ("theme", THEME_COOKIE, THEMES),
    ):
        if (chosen := request.POST.get(field, "")) in offered:
            response.set_cookie(
                cookie, chosen, UNIT_SECONDS["year"], secure=True, httponly=True, samesite="Lax"
            )
    return response
