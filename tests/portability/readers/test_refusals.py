import gzip
import json
import random
import sys
import tracemalloc
from contextlib import suppress

import pytest

from memorybase.portability.readers import source
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.readers.formats import open_file
from tests.portability.readers.helpers import as_bytes, briefly, lines, zipped
from tests.portability.readers.samples import BLOCKS, CHATS, CLAUDE, CLEAN, DUMP, ENTITY, MEM0, RELATION

NOISE = random.Random(1).randbytes(4000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (NOISE, "binary"),
        (bytes(4000), "binary"),
        (b"%PDF-1.7\nText", "PDF"),
        (b"\x89PNG\r\n", "image"),
        (b"\xd0\xcf\x11\xe0", "Save it as CSV"),
        ("<!DOCTYPE html>\n<p>Likes tea</p>", "HTML"),
        ("#!/bin/sh\necho hello", "script"),
        ('"""Adds."""\nimport os\n\ndef add(a, b):\n    return a + b\n', "source code"),
        ("const a = 1;\nfunction f() {\n  go(a);\n}\n", "source code"),
        (".a{color:red}.b{margin:0}", "source code"),
        ("/* Adds two numbers\n * quickly\n */", "source code"),
        ("[server]\nport = 80\n", "settings"),
        ("services:\n  web:\n    image: nginx\n", "settings"),
        ("2026-01-01 10:00:00 INFO started\n", "not memories"),
        ({"name": "app", "version": "1.0.0", "main": "index.js"}, "settings"),
        ({"host": "localhost", "port": 80}, "settings"),
        ({"window": {"width": 3}}, "no memories were recognised"),
        ({"detail": "Invalid token"}, "Invalid token"),
        ("sku,price,description\n1,2,Red chair\n2,3,Blue chair\n", "sku, price"),
        ("user,type,tags\nada,fact,x\nbob,fact,y\n", "none of its columns"),
        ('[{"content": "Fine"},\n{"content": "cut', "line 2"),
        ('{"results": [{"content": "Fine"}]', "cut off"),
        ('[{"content": "Fine"}] []', "more text follows"),
        ('["a",\n]', f"a comma comes before ']' on line {2 if sys.version_info < (3, 13) else 1}"),
        ('[\n"a", ]', "a comma comes before ']' on line 2"),
        ('[\n{"text": "a",}]', "a comma comes before '}' on line 2"),
        ("{'results': []}", "quoted with '"),
        ('// mine\n["a"]', "comment"),
        (lines({"text": "Fine"}) + '{"text": "cu', "cut off: line 2"),
        ('text,user\nFine,a\n"cut', "cut off: a quote in row 3"),
        ("Sure:\n```\n[2026-01-01] - Likes te", "cut off"),
        ("她住在杭州".encode()[:-1], "cut off"),
        ("[" * 100_000, "nested too deeply"),
        ('{"a":' * 100_000, "nested too deeply"),
        (zipped({"a.txt": "Likes tea"})[:-30], "cut off"),
        (gzip.compress(b"Likes tea\n" * 100)[:-10], "cut off"),
        (zipped({"a.txt": "x", "b.txt": "y"}), "a.txt, b.txt"),
        (zipped({"a.zip": zipped({"a.txt": "x"})}), "Unpack it"),
        (zipped({"word/document.xml": "<w/>"}), "Word"),
        (zipped({"xl/workbook.xml": "<w/>"}), "workbook is damaged"),
    ],
    ids=briefly,
)
def test_a_file_that_is_no_whole_file_of_memories_fails_with_the_cause(refusal, data, cause):
    assert cause in refusal(data).detail


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"a.txt": data})])
def test_an_archive_that_unpacks_past_the_limit_is_refused(refusal, monkeypatch, pack):
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 100_000)

    assert refusal(pack(b"Likes tea\n" * 10_001)).code == "too_large"


def test_a_gzip_bomb_is_refused_long_before_the_limit(refusal):
    # Its end is damaged, which would be the cause if it were read that far.
    member = gzip.compress(b" " * 2**24)
    # From Python 3.12 gzip reads 128 KiB ahead, so only a larger bomb shows its rate this early.
    damaged = 290 if sys.version_info < (3, 12) else 990

    assert refusal(member * 10 + member[:-8] * damaged).code == "too_large"


@pytest.mark.parametrize(
    ("start", "row", "end"),
    [
        ('{"results": [', '{"memory": "%s"},', '"Last"], "count": 1}'),
        ("{", '"name": "%s",', '"a": "Last"}'),
        ("text,user\n", "%s,ada\n", ""),
        ("", "- %s\n", ""),
    ],
)
def test_a_long_file_is_never_held_whole(tmp_path, start, row, end):
    path = tmp_path / "long"
    path.write_text(start + row % ("word " * 2000) * 3000 + end)

    tracemalloc.start()
    try:
        count = sum(1 for row in open_file(path).rows() if row.fields)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert count >= 3000 and peak < path.stat().st_size / 3


def _damaged(value, chance):
    if chance.random() < 0.08:
        return chance.choice([None, 7, 1e999, True, "", "x", [], {}, [None], [[1]], {"a": {}}, [{"a": []}]])
    if isinstance(value, dict):
        return {name: _damaged(part, chance) for name, part in value.items() if chance.random() > 0.03}
    return [_damaged(part, chance) for part in value] if isinstance(value, list) else value


def test_a_damaged_file_gives_rows_or_a_cause_and_never_a_crash(tmp_path):
    chance, path = random.Random(6), tmp_path / "damaged"
    samples = [{"results": [MEM0], "count": 2}, [ENTITY, RELATION], CHATS, [CLAUDE], DUMP]
    samples += [{"agents": [{"name": "a", "block_ids": ["block-0"]}], "blocks": BLOCKS}]
    files = [json.dumps(_damaged(chance.choice(samples), chance)).encode() for _ in range(600)]
    for sample in [*samples, CLEAN, zipped({"a.json": CHATS})] * 50:
        data = bytearray(as_bytes(sample))
        data[chance.randrange(len(data))] = chance.randrange(256)
        files.append(bytes(data))

    for data in files:
        path.write_bytes(data)
        with suppress(UnreadableFile):
            assert all((row.fields is None) != (row.error is None) for row in open_file(path).rows())
