"""Reads and updates the catalogue of translations. `make messages` runs this module."""

import ast
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
LOCALE = Path("memorybase/dashboard/locale")
CHINESE = LOCALE / "zh_Hans/LC_MESSAGES"
SOURCES = ("memorybase", "strategies", "templates")

# Django's command, with `Message("...")` as one more way to mark a string. It runs in a process of its own,
# since it works on the current folder and needs settings other than ours.
_MAKEMESSAGES = """
import sys
from django import setup
from django.conf import settings
from django.core.management import call_command
from django.core.management.commands.makemessages import Command

class MakeMessages(Command):
    xgettext_options = [*Command.xgettext_options, "--keyword=Message"]

settings.configure(LOCALE_PATHS=[sys.argv[1]])
setup()
call_command(
    MakeMessages(),
    locale=["zh_Hans"],
    extensions=["html", "py"],
    no_location=True,
    no_obsolete=True,
    no_wrap=True,
    verbosity=0,
)
"""


def extracted() -> str:
    """Returns `django.po` as it should be: the strings that are marked now, with their translations so far.

    It works on a copy of the sources, which keeps Django from reading other folders.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for folder in SOURCES:
            shutil.copytree(
                ROOT / folder, Path(scratch, folder), ignore=shutil.ignore_patterns("__pycache__")
            )
        subprocess.run([sys.executable, "-c", _MAKEMESSAGES, LOCALE], cwd=scratch, check=True)
        text = Path(scratch, CHINESE, "django.po").read_text(encoding="utf-8")
    return re.sub(r'"POT-Creation-Date: .*\n', "", text)


def compiled(catalogue: Path) -> bytes:
    """Returns the content of the `.mo` file for a `.po` file."""
    command = ["msgfmt", "--check-format", "-o", "-", str(catalogue)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def entries(text: str) -> Iterator[dict[str, Any]]:
    """Yields each entry of a `.po` file but the header: its keywords, such as `msgid`, and `fuzzy`."""
    for block in text.split("\n\n")[1:]:
        fields = re.findall(r'^(msg\w+)(?:\[0\])? ((?:".*"\n?)+)', block, re.MULTILINE)
        entry = {name: ast.literal_eval(f"({quoted})") for name, quoted in fields}
        if entry:
            yield entry | {"fuzzy": "#, fuzzy" in block}


def main() -> None:
    """Updates and compiles the catalogue, and lists what is left to translate."""
    catalogue, text = ROOT / CHINESE / "django.po", extracted()
    catalogue.write_text(text, encoding="utf-8")
    catalogue.with_suffix(".mo").write_bytes(compiled(catalogue))
    for entry in entries(text):
        if entry["fuzzy"] or not entry["msgstr"]:
            print(f"To translate: {entry['msgid']}")


if __name__ == "__main__":
    main()
