"""Our own zip. It has a manifest, and for each base a folder with its settings and a file for each part.

A new part or column needs no new `VERSION`: that is for a change that an older reader would get wrong.
"""

FORMAT = "memorybase-archive"
VERSION = 1
MANIFEST = "manifest.json"
SETTINGS = "base.json"


def folder_of(number: int) -> str:
    return f"base-{number}/"
