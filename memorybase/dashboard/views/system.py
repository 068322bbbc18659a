"""An administrator's view of the server's health."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from memorybase import __version__
from memorybase.access.accounts import require_administrator
from memorybase.access.caller import Caller
from memorybase.dashboard.door import dialog
from memorybase.operations.checks.examining import examine
from memorybase.operations.checks.findings import Level


@dialog
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    """A POST runs the slow checks too. They may spend a few tokens, which no link should be able to."""
    require_administrator(caller.account_id, "see the system's state")
    thorough = request.method == "POST"
    findings = dict(examine(thorough=thorough))
    faults = sum(finding.level == Level.FAULT for finding in findings.values())
    context = {"findings": findings, "faults": faults, "thorough": thorough, "version": __version__}
    return render(request, "system/page.html", context)
