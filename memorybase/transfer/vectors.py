"""Vectors that travel in an archive. One that is in any doubt is made again.

A file of them has a frame for each row: the length of the vectors, a checksum of their text, and the vectors.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np

from memorybase import limits
from memorybase.bases.models import MemoryBase
from memorybase.engine import catalogue
from memorybase.memories.writer import Embedded, embed
from memorybase.retrieval import stored
from memorybase.retrieval.transformer import Floats
from memorybase.retrieval.windows import windows

_NUMBER = struct.Struct("<I")
_LONGEST = 4 * limits.MIB
# The same model differs a little from one processor to another.
_SAME_MODEL = 0.97


def _checksum(text: str) -> bytes:
    return _NUMBER.pack(zlib.crc32(text.encode()))


def framed(text: str, packed: bytes) -> bytes:
    return _NUMBER.pack(len(packed)) + _checksum(text) + packed


def frames(file: IO[bytes]) -> Iterator[bytes]:
    """Each without its length."""
    while len(head := file.read(_NUMBER.size)) == _NUMBER.size:
        (length,) = _NUMBER.unpack(head)
        if length > _LONGEST:
            return
        yield file.read(_NUMBER.size + length)


def _unframed(text: str, frame: bytes) -> Floats | None:
    packed, count = frame[_NUMBER.size :], len(windows(text))
    if not packed or not frame.startswith(_checksum(text)) or len(packed) % (2 * count):
        return None
    vectors = stored.unpack(packed, count).astype(np.float32)
    # NaN and infinity fail this too.
    return (
        vectors if all(0.96 < square < 1.04 for square in np.einsum("ij,ij->i", vectors, vectors)) else None
    )


def _usable(base: MemoryBase, profile: str, carried: Mapping[str, bytes]) -> dict[str, Floats]:
    """One text is embedded all the same: a profile's name does not prove its model."""
    found = {text: rows for text, frame in carried.items() if (rows := _unframed(text, frame)) is not None}
    if not found:
        return {}
    sample = min(found, key=len)
    ours, theirs = embed(base, profile, [sample]).vectors[sample], found[sample]
    if ours.shape != theirs.shape or (ours * theirs).sum(axis=1).min() < _SAME_MODEL:
        return {}
    return {text: rows for text, rows in found.items() if rows.shape[1] == ours.shape[1]}


def embed_the_rest(base: MemoryBase, carried: Mapping[str, bytes], made_by: str | None) -> Embedded:
    """The vectors of all the texts. `carried` has each one's frame, which the profile `made_by` made."""
    name = base.active_embedding
    kept = _usable(base, name, carried) if made_by == name else {}
    fresh = embed(base, name, [text for text in carried if text not in kept])
    profile = catalogue.profile(name)
    unreadable = {text for text in kept if not profile.reads(text)}
    return Embedded(name, kept | fresh.vectors, unreadable | fresh.unreadable)
