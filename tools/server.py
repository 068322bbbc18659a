"""The real `memorybase serve` as a process of its own, on a free loopback port and a scratch data folder."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_SETTINGS = ("MEMORYBASE_", "MEM0_", "OPENAI_", "OPENROUTER_", "DJANGO_", "DATABASE_URL", "REDIS_URL")


class Process:
    """A program whose standard output and error both go to the file `log`."""

    def __init__(self, popen: "subprocess.Popen[bytes]", log: Path) -> None:
        self.popen, self._log = popen, log

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern: str, *, seconds: float = 600) -> re.Match[str]:
        """Waits until the process has printed `pattern`, and returns the match."""
        deadline = time.monotonic() + seconds
        while True:
            over = self.popen.poll() is not None or time.monotonic() > deadline
            if found := re.search(pattern, self.output):
                return found
            if over:
                self.stop(signal.SIGKILL)
                raise RuntimeError(f"The process never printed {pattern!r}. It printed:\n{self.output}")
            time.sleep(0.05)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Sends a signal, waits for the process to end, and returns its exit status."""
        self.popen.send_signal(how)
        try:
            return self.popen.wait(60)
        finally:
            self.popen.kill()


class Server:
    """`with Server("--demo", env={...}) as server:` starts it, and afterwards removes its scratch folder.

    It hears none of the caller's own settings but MEMORYBASE_MODEL_DIR. `programs` is the folder that holds
    the `memorybase` to run.
    """

    process: Process

    def __init__(
        self,
        *flags: str,
        env: Mapping[str, str] | None = None,
        data_dir: Path | None = None,
        programs: Path = Path(sys.executable).parent,
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="memorybase-server-")
        self._programs = programs
        self._processes: list[Process] = []
        self.folder = Path(self._scratch.name)
        self.data_dir = (data_dir or self.folder / "data").absolute()
        self.flags = list(flags)
        self.port = 0
        self.url = ""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "MEMORYBASE_MODEL_DIR" or not name.startswith(_SETTINGS)
        }
        self.env = {**inherited, "MEMORYBASE_DATA_DIR": str(self.data_dir), **(env or {})}

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def output(self) -> str:
        """All that the server has printed since it last started."""
        return self.process.output

    @property
    def logs(self) -> str:
        """All that it, and every program that was spawned beside it, has ever printed."""
        return "".join(process.output for process in self._processes)

    @property
    def setup_link(self) -> str | None:
        found = re.search(r"http://\S+/setup/\S+", self.output)
        return found[0] if found else None

    def start(self) -> Self:
        """Starts the server, and returns once it is serving. Later starts use the same port."""
        self.process = self.spawn("memorybase", "serve", "--port", str(self.port), *self.flags)
        found = self.process.wait_for(r"is running at (http://\S+:(\d+)) ")
        self.url, self.port = found[1], int(found[2])
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        return self.process.stop(how)

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def close(self) -> None:
        for process in reversed(self._processes):
            process.stop()
        self._scratch.cleanup()

    def spawn(self, program: str, *arguments: str) -> Process:
        """Starts a program such as `celery` with the server's settings. `close` stops it."""
        log = self.folder / f"{len(self._processes)}.log"
        log.touch()
        self._processes.append(Process(self._launch(program, arguments, log, log), log))
        return self._processes[-1]

    def _launch(
        self, program: str, arguments: Sequence[str | Path], output: Path, errors: Path
    ) -> "subprocess.Popen[bytes]":
        command = [self._programs / program, *arguments]
        with output.open("ab") as out, errors.open("ab") as err:
            return subprocess.Popen(
                command, env=self.env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    def run(
        self, *arguments: str | Path, check: bool = True, seconds: float | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs a `memorybase` command on the same data folder, whether or not the server is up."""
        with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as errors:
            process = self._launch("memorybase", arguments, Path(output.name), Path(errors.name))
            try:
                status = process.wait(seconds)
            finally:
                process.kill()
            done = subprocess.CompletedProcess(arguments, status, output.read(), errors.read())
        if check and done.returncode:
            raise RuntimeError(f"memorybase {arguments[0]} failed:\n{done.stderr}")
        return done

    def create_key(self, username: str = "agent") -> str:
        return self.run("createkey", username, "--create-user").stdout.strip()
