"""The ways in which a message could bring users' text into the log."""

import logging
import threading

import pytest
from django.test import Client
from django.urls import include, path

from memorybase.site import logs
from memorybase.site.celery import app

SECRET = "".join(["Quill", "feather"])


def fail(*_, **__):
    try:
        raise ExceptionGroup(SECRET, [KeyError(SECRET)])
    except ExceptionGroup as error:
        raise ValueError(SECRET) from error


urlpatterns = [path("pages/<name>/", fail), path("", include("memorybase.site.urls"))]


def in_a_page():
    Client(raise_request_exception=False).get(f"/pages/{SECRET}/")


def in_a_task():
    app.task(name="tests.fail", shared=False)(fail).apply()


def in_a_thread():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", logs.log_thread_error)
        thread = threading.Thread(target=fail)
        thread.start()
        thread.join()


@pytest.mark.urls(__name__)
@pytest.mark.parametrize("run", [in_a_page, in_a_task, in_a_thread])
def test_an_unexpected_error_is_told_by_type_and_place(run, caplog):
    caplog.handler.setFormatter(logs.Formatter())
    run()
    assert all(word in caplog.text for word in ("KeyError", "ValueError", "in fail"))
    assert SECRET not in caplog.text


def test_nor_is_text_let_in_as_an_argument_or_by_another_library(caplog):
    caplog.handler.setFormatter(logs.Formatter())
    logging.getLogger("memorybase.somewhere").warning("It failed: %s", ValueError(SECRET))
    logging.getLogger("mcp.server").warning(f"Rejected {SECRET}")
    assert "It failed: ValueError" in caplog.text and "mcp.server" in caplog.text
    assert SECRET not in caplog.text
