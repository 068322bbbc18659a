"""Packs vectors into an archive, and reuses them at an import, which saves embedding the text again.

A `.vectors` file has a frame for each row of its part: the length of the vectors in bytes, a checksum of
their text, and the vectors. Any vector that is in doubt is made again.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np

from memorybase.core import limits
from memorybase.engine import embedding_profiles
from memorybase.memories.models import MemoryBase
from memorybase.memories.writer import TextVectors, embed_texts
from memorybase.search.embeddings import encoders
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.windows import split_windows

_NUMBER = struct.Struct("<I")
_MAX_FRAME_BYTES = 4 * limits.MIB
# The same model differs a little from one processor to another.
_SAME_MODEL_SIMILARITY = 0.97


def _checksum(text: str) -> bytes:
    return _NUMBER.pack(zlib.crc32(text.encode()))


def pack_frame(text: str, packed: bytes) -> bytes:
    return _NUMBER.pack(len(packed)) + _checksum(text) + packed


def read_frames(file: IO[bytes]) -> Iterator[bytes]:
    """Yields each frame without its length. It stops at a length that no frame can have."""
    while len(head := file.read(_NUMBER.size)) == _NUMBER.size:
        (length,) = _NUMBER.unpack(head)
        if length > _MAX_FRAME_BYTES:
            return
        yield file.read(_NUMBER.size + length)


def _unpack_frame(text: str, frame: bytes) -> Floats | None:
    """Returns a frame's vectors, or None if they cannot be those of this text."""
    packed, count = frame[_NUMBER.size :], len(split_windows(text))
    if not packed or not frame.startswith(_checksum(text)) or len(packed) % (2 * count):
        return None
    vectors = encoders.unpack_vectors(packed, count).astype(np.float32)
    # Each must have a length of about 1. NaN and infinity fail this too.
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return vectors if all(0.96 < square < 1.04 for square in squares) else None


def _reusable_vectors(base: MemoryBase, profile: str, frames: Mapping[str, bytes]) -> dict[str, Floats]:
    """Returns the archived vectors that this server's profile would have made too.

    One text is embedded all the same and compared, since a profile's name does not prove its model.
    """
    found = {text: rows for text, frame in frames.items() if (rows := _unpack_frame(text, frame)) is not None}
    if not found:
        return {}
    sample = min(found, key=len)
    ours, theirs = embed_texts(base, profile, [sample]).vectors[sample], found[sample]
    if ours.shape != theirs.shape or (ours * theirs).sum(axis=1).min() < _SAME_MODEL_SIMILARITY:
        return {}
    return {text: rows for text, rows in found.items() if rows.shape[1] == ours.shape[1]}


def reuse_or_embed(base: MemoryBase, frames: Mapping[str, bytes], made_by: str | None) -> TextVectors:
    """Returns the vectors of all the texts, and embeds those whose frames cannot be used.

    `frames` maps each text to its frame, which may be empty. `made_by` is the profile that made the frames.
    """
    name = base.active_embedding
    kept = _reusable_vectors(base, name, frames) if made_by == name else {}
    fresh = embed_texts(base, name, [text for text in frames if text not in kept])
    profile = embedding_profiles.get_profile(name)
    unreadable = {text for text in kept if not profile.can_read(text)}
    return TextVectors(name, kept | fresh.vectors, unreadable | fresh.unreadable)
