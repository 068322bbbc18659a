"""A small file system that can really be filled."""

import errno
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.services import Missing


@contextmanager
def small_disk() -> Iterator[Path]:
    if sys.platform != "linux":
        raise Missing("The full disk is a tmpfs, which needs Linux.")
    with tempfile.TemporaryDirectory(prefix="memorybase-disk-") as folder:
        command = ["mount", "-t", "tmpfs", "-o", "size=300m,mode=1777", "tmpfs", folder]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise Missing(f"The full disk is a tmpfs, and mounting one needs root: {done.stderr.strip()}")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(ballast: Path) -> None:
    with ballast.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
