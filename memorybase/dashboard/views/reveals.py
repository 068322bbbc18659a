from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django_htmx.middleware import HtmxDetails

from memorybase.access.caller import Caller
from memorybase.dashboard import reveals
from memorybase.dashboard.door import action

# With the button's id, htmx moves the focus from the button to the text.
_REVEALED = '<div class="revealed" id="{}" tabindex="-1">{}</div>'


@action
def reveal(request: HttpRequest, caller: Caller) -> HttpResponse:
    # A template escaped it before it was sealed, and the seal shows that nobody has changed it since.
    html = SafeString(reveals.redeem(caller, request.POST.get("token", "")))
    return HttpResponse(format_html(_REVEALED, HtmxDetails(request).trigger or "revealed", html))
