"""Starts our programs as forks of a process that has imported their libraries, which saves seconds each.

The fork reads its own settings, and runs the program's real entry point. Nothing that is imported
beforehand may read the environment, so mem0 and the hub's client are not among the libraries.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

ENTRY_POINTS = {"memorybase": "memorybase.site.cli", "celery": "celery.__main__"}

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "tests.support.preload"])


def _become(command, env, folder, output, errors):
    # The fork server passes over an ImportError, which would only make every test slower.
    assert "tests.support.preload" in sys.modules, "An import in tests/support/preload.py fails."
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, output), (2, errors)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = command
    gc.enable()
    try:
        import_module(ENTRY_POINTS[command[0]]).main()
    finally:
        atexit._run_exitfuncs()


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, command, env, folder, output, errors):
        self._command = list(map(str, command))
        self._process = _forks.Process(target=_become, args=[self._command, env, folder, output, errors])
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=None):
        self._process.join(seconds)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._command, seconds)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
