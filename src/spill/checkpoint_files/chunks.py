"""The binary files: a header, and then stretches of bytes whose checksums are kept by whatever points to them.

A header is 8 bytes that name the kind of file, and the version as a uint32. A table is a run of 37-byte rows, one for
each chunk: uint32 operator, subtask, gate and channel, uint8 stage, uint64 offset, uint32 size, uint64 XXH3-64. All
are big-endian. The first four name the receiving end of the channel, whoever wrote the chunk.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import xxhash

from spill.checkpoint_files.documents import VERSION
from spill.errors import CorruptionError
from spill.files.storage import Storage

PART_HEADER = b"SPILLPRT" + VERSION.to_bytes(4)
INDEX_HEADER = b"SPILLIDX" + VERSION.to_bytes(4)
ROW = struct.Struct(">IIIIBQIQ")
LARGEST_CHUNK = 1 << 20


class Stage(IntEnum):
    """Where a channel's bytes were at the checkpoint. The oldest come first."""

    HELD = 0
    REPLAY = 1
    LIVE = 2
    UNSENT = 3


class Extent(NamedTuple):
    offset: int
    size: int
    checksum: int


class Chunk(NamedTuple):
    """Sorted, the chunks of each channel are together and in their order."""

    operator: int
    subtask: int
    gate: int
    channel: int
    stage: int
    offset: int
    size: int
    checksum: int


def extent_of(data: bytes | bytearray | memoryview, offset: int) -> Extent:
    return Extent(offset, len(data), xxhash.xxh3_64_intdigest(data))


def chunks_in(table: bytes | bytearray) -> Iterator[Chunk]:
    return map(Chunk._make, ROW.iter_unpack(table))


class ChunkFile:
    """A binary file that must have `size` bytes. It hands out no byte that it has not verified."""

    def __init__(self, storage: Storage, path: str, header: bytes, size: int) -> None:
        self.path = path
        self._files = storage.of(path)
        self._header = header
        self._size = size
        self._checked = False

    def check(self) -> None:
        """That the file is there, with its size and its header."""
        if self._checked:
            return
        try:
            size = self._files.size(self.path)
        except FileNotFoundError:
            raise self._missing() from None
        if size != self._size:
            cause = f"the file has {size} bytes, but was written with {self._size}"
            raise CorruptionError(self.path, min(size, self._size), cause)
        if (header := self._read(0, len(self._header))) != self._header:
            raise CorruptionError(self.path, 0, f"the file starts with {header!r}, not with {self._header!r}")
        self._checked = True

    def read(self, extent: tuple[int, int, int], what: object) -> bytes:
        """`what` is turned into text only for an error."""
        self.check()
        offset, size, checksum = extent
        if not 0 <= offset <= offset + size <= self._size:
            raise CorruptionError(
                self.path, self._size, f"the file ends before {what}: {size} bytes from byte {offset}"
            )
        data = self._read(offset, size)
        if len(data) != size or xxhash.xxh3_64_intdigest(data) != checksum:
            raise CorruptionError(self.path, offset, f"the {size} bytes of {what} do not match their checksum")
        return data

    def read_table(self, extent: Extent, what: str) -> bytes:
        table = self.read(extent, what)
        if len(table) % ROW.size:
            raise CorruptionError(self.path, extent.offset, f"{what} ends inside a row")
        return table

    def _read(self, offset: int, size: int) -> bytes:
        try:
            return self._files.read(self.path, offset, size) if size else b""
        except FileNotFoundError:
            raise self._missing() from None

    def _missing(self) -> CorruptionError:
        return CorruptionError(self.path, 0, "this file of the checkpoint is missing")
