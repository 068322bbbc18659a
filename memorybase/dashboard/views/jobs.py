from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from memorybase.access.caller import Caller
from memorybase.dashboard.door import action, done, page
from memorybase.jobs import queue
from memorybase.memories import retrying


@page
def detail(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    return render(request, "dialogs/job.html", {"job": caller.job(job_id)})


@action
def retry(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    retrying.retry(caller.job(job_id))
    return done(request, "Trying again.", reverse("dashboard:job", args=[job_id]))


@action
def cancel(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    queue.cancel(caller.job(job_id))
    return done(request, "Stopped. What was stored so far stays.", reverse("dashboard:job", args=[job_id]))
