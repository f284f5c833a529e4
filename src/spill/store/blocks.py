"""Random access to a spill's plain bytes. Nothing leaves here before its block is verified."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import xxhash

from spill.errors import CorruptionError
from spill.runtime._lifetime import Descriptor
from spill.store.manifest import BLOCK_SIZE, BlockTable


class RemoteReader(Protocol):
    """Reads files that are not on this machine."""

    def size(self, path: str) -> int: ...

    def read(self, path: str, offset: int, size: int) -> bytes: ...

    def expect_blocks(self, path: str, ends: Sequence[int]) -> None:
        """A hint that the file will be read from the first of these offsets on, up to each of the others in turn."""


@dataclass(frozen=True, slots=True)
class SegmentFile:
    """`blocks` is None for a bare file, which has no checksums."""

    path: str
    size: int
    blocks: BlockTable | None = None
    compressed: bool = False
    remote: RemoteReader | None = None

    @property
    def stored_size(self) -> int:
        return self.blocks.stored_size if self.blocks else self.size

    def present_size(self) -> int:
        try:
            return self.remote.size(self.path) if self.remote else os.stat(self.path).st_size
        except FileNotFoundError:
            raise CorruptionError(self.path, 0, "this file of the spill is missing") from None

    def check_size(self) -> None:
        if (found := self.present_size()) != self.stored_size:
            cause = f"the file has {found} bytes, but should have {self.stored_size}"
            raise CorruptionError(self.path, min(found, self.stored_size), cause)


class BlockReader:
    """Holds one descriptor and one block. It reads by offset, so a forked child cannot move its place."""

    def __init__(self, files: Sequence[SegmentFile], *, check_sizes: bool = True) -> None:
        self._files = files
        self._check_sizes = check_sizes
        self._number = -1
        self._descriptor: Descriptor | None = None
        self._buffer = memoryview(b"")
        self._block = memoryview(b"")
        self._start = 0

    def view(self, number: int, offset: int, most: int) -> memoryview:
        """From 1 to `most` plain bytes at `offset` of a file. They are valid until the next call."""
        if number != self._number:
            self._open(number)
        block = self._block
        if not 0 <= offset - self._start < len(block):
            block = self._load(number, offset)
        at = offset - self._start
        return block[at : at + most]

    def copy(self, number: int, offset: int, target: memoryview) -> None:
        done = 0
        while done < len(target):
            piece = self.view(number, offset + done, len(target) - done)
            target[done : done + len(piece)] = piece
            done += len(piece)

    def read(self, number: int, offset: int, size: int) -> bytes:
        pieces = []
        while size:
            piece = self.view(number, offset, size).tobytes()
            pieces.append(piece)
            offset += len(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _open(self, number: int) -> None:
        self._close_file()
        file = self._files[number]
        if self._check_sizes:
            file.check_size()
        if not file.remote:
            self._descriptor = Descriptor(file.path, os.O_RDONLY)
        elif file.blocks:
            file.remote.expect_blocks(file.path, file.blocks.stored_ends)
        self._number = number

    def _load(self, number: int, offset: int) -> memoryview:
        # The block is set last, so that an interrupt never leaves one with another's start.
        self._block = memoryview(b"")
        self._start, block = self._fetch(number, offset)
        self._block = block
        return block

    def _fetch(self, number: int, offset: int) -> tuple[int, memoryview]:
        """Verified bytes of the open file, among them the one at `offset`, and where they start."""
        file = self._files[number]
        table = file.blocks
        if table is None:
            return offset, self._read_stored(file, offset, min(BLOCK_SIZE, file.size - offset))
        index = bisect_right(table.plain_ends, offset) - 1
        at, end = table.stored_ends[index : index + 2]
        block = self._read_stored(file, at, end - at)
        if xxhash.xxh3_64_intdigest(block) != table.checksums[index]:
            raise CorruptionError(file.path, at, f"the block of {end - at} bytes here does not match its checksum")
        if file.compressed:
            block = _decompress(block, table.plain_ends[index + 1] - table.plain_ends[index], file.path, at)
        return table.plain_ends[index], block

    def _read_stored(self, file: SegmentFile, at: int, size: int) -> memoryview:
        if file.remote:
            return memoryview(file.remote.read(file.path, at, size))  # if it is short, its checksum says so
        buffer = self._buffer  # another thread's close() replaces it
        if len(buffer) < size:
            buffer = self._buffer = memoryview(bytearray(size))
        assert self._descriptor
        done = 0
        while done < size:
            try:
                count = os.preadv(self._descriptor.number, [buffer[done:size]], at + done)
            except OSError as error:
                error.filename = file.path
                raise
            if not count:
                raise CorruptionError(file.path, at + done, f"the file ends early; it had {file.stored_size} bytes")
            done += count
        return buffer[:size]

    def _close_file(self) -> None:
        self._number = -1
        self._block = memoryview(b"")
        if self._descriptor:
            self._descriptor.close()

    def close(self) -> None:
        self._close_file()
        self._buffer = memoryview(b"")


def _decompress(frame: memoryview, size: int, path: str, at: int) -> memoryview:
    import zstandard

    try:
        # The library allocates whatever size a frame declares, so that is checked first.
        if zstandard.frame_content_size(frame) == size:
            plain = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
            if len(plain) == size:
                return memoryview(plain)
    except zstandard.ZstdError as error:
        raise CorruptionError(path, at, f"the block here is no zstd frame: {error}") from None
    raise CorruptionError(path, at, f"the zstd frame here does not hold the {size} bytes that the manifest gives it")
