"""The choice of language and theme. Each is kept in a cookie, so that it holds before sign-in too."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import get_language_from_request
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

THEME_COOKIE = "memorybase_theme"
THEMES = {"system": _("System theme"), "light": _("Light theme"), "dark": _("Dark theme")}
_SHORT_NAMES = {"en": "EN", "zh-hans": "中文"}

# The text that the scripts show. They read it from the page as JSON, since no script may be inline.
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
    """Gives every template the language, the theme, the choices of both, and the text for scripts."""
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
    """Stores the language or the theme that was chosen, and returns to the page."""
    page = request.POST.get("return_to", "")
    is_ours = page.startswith("/") and url_has_allowed_host_and_scheme(page, None)
    response = redirect(page if is_ours else "dashboard:home")
    for field, cookie, offered in (
        ("language", settings.LANGUAGE_COOKIE_NAME, _SHORT_NAMES),
        ("theme", THEME_COOKIE, THEMES),
    ):
        if (chosen := request.POST.get(field, "")) in offered:
            response.set_cookie(
                cookie, chosen, timedelta(days=365), secure=True, httponly=True, samesite="Lax"
            )
    return response
