"""Reads the dashboard's catalogues. Run as a module, which `make messages` does, it updates them."""

import ast
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
DASHBOARD = Path("memorybase/dashboard")
CHINESE = DASHBOARD / "locale/zh_Hans/LC_MESSAGES"

_MAKEMESSAGES = """
import sys
from django import setup
from django.conf import settings
from django.core.management import call_command

settings.configure(LOCALE_PATHS=[sys.argv[1]])
setup()
call_command("makemessages", locale=["zh_Hans"], no_location=True, no_obsolete=True, no_wrap=True)
"""


def extracted():
    """`django.po`, with the strings that are marked now. A copy keeps Django from reading other folders."""
    with tempfile.TemporaryDirectory() as scratch:
        for folder in (DASHBOARD, "templates"):
            shutil.copytree(ROOT / folder, Path(scratch, folder))
        subprocess.run([sys.executable, "-c", _MAKEMESSAGES, DASHBOARD / "locale"], cwd=scratch, check=True)
        text = Path(scratch, CHINESE, "django.po").read_text(encoding="utf-8")
    return re.sub(r'"POT-Creation-Date: .*\n', "", text)


def compiled(catalogue):
    return subprocess.run(
        ["msgfmt", "--check-format", "-o", "-", catalogue], stdout=subprocess.PIPE, check=True
    ).stdout


def entries(text):
    """Each entry but the header, as a dictionary of its keywords and marks."""
    for block in text.split("\n\n")[1:]:
        fields = re.findall(r'^(msg\w+)(?:\[0\])? ((?:".*"\n?)+)', block, re.MULTILINE)
        entry = {name: ast.literal_eval(f"({quoted})") for name, quoted in fields}
        if entry:
            yield entry | {"fuzzy": "#, fuzzy" in block, "assembled": "#. assembled" in block}


if __name__ == "__main__":
    (ROOT / CHINESE / "django.po").write_text(extracted(), encoding="utf-8")
    for source in (ROOT / CHINESE).glob("*.po"):
        source.with_suffix(".mo").write_bytes(compiled(source))
        for each in entries(source.read_text(encoding="utf-8")):
            if each["fuzzy"] or not each["msgstr"]:
                print(f"To translate in {source.name}: {each['msgid']}")
