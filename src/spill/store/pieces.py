"""Reads some channels of a spill without the bytes of the others."""

import struct
from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from spill.errors import CorruptionError
from spill.store._indexer import PIECE_BODY
from spill.store.blocks import BlockReader, SegmentFile
from spill.store.index import PieceFinder

# Of a segment: gate, channel and length.
HEADER = struct.Struct(">iii")
HEADER_SIZE = HEADER.size
# A longer piece is a whole block, and has no checksum of its own.
MAX_PIECE = HEADER_SIZE + PIECE_BODY
# Neighbouring pieces up to this size are read many at a time: each read lets another thread take the GIL.
_SMALL_PIECE, _WINDOW = 4 << 10, 64 << 10
_NO_WINDOW: tuple[SegmentFile | None, int, memoryview] = None, 0, memoryview(b"")


class PieceReader(BlockReader):
    """With a `finder`, it reads and verifies a piece in place of its block, unless that is compressed.

    `spare_blocks` is for a caller that reads many channels in turns. It keeps that many whole blocks, and reads ahead
    of small pieces.
    """

    def __init__(self, files: Sequence[SegmentFile], *, spare_blocks: int = 0) -> None:
        super().__init__(files)
        self.finder: PieceFinder | None = None
        self._spare_blocks = spare_blocks
        # The file, start and bytes of each, the latest last.
        self._kept: list[tuple[SegmentFile, int, memoryview]] = []
        # The file, start and bytes of what was read ahead, and where the last small piece ended.
        self._window = _NO_WINDOW
        self._last_end = -1

    def _fetch(self, number: int, offset: int) -> tuple[int, memoryview]:
        file = self._files[number]
        if self.finder and not file.compressed:
            file_start = self.finder.file_starts[number]
            end, size, checksum = self.finder.piece_from(file_start + offset) or (0, 0, 0)
            start = end - size - file_start
            if 0 <= start <= offset < start + size and size <= MAX_PIECE:
                piece = self._unverified(file, start, size)
                if xxh3_64_intdigest(piece) != checksum:
                    raise CorruptionError(file.path, start, f"the {size} bytes here do not match their checksum")
                return start, piece
        if not self._spare_blocks:
            return super()._fetch(number, offset)
        return self._kept_block(number, offset)

    def _unverified(self, file: SegmentFile, start: int, size: int) -> memoryview:
        if size > _SMALL_PIECE or not self._spare_blocks:
            return self._read_stored(file, start, size)
        is_next, self._last_end = start == self._last_end, start + size
        its_file, at, window = self._window
        if its_file is file and 0 <= start - at <= len(window) - size:
            return window[start - at : start - at + size]
        if not is_next:
            return self._read_stored(file, start, size)
        window = memoryview(self._read_stored(file, start, max(size, min(_WINDOW, file.size - start))).tobytes())
        self._window = file, start, window
        return window[:size]

    def _kept_block(self, number: int, offset: int) -> tuple[int, memoryview]:
        file = self._files[number]
        for place, (its_file, start, block) in enumerate(self._kept):
            if its_file is file and 0 <= offset - start < len(block):
                del self._kept[place]
                break
        else:
            start, block = super()._fetch(number, offset)
            if not file.compressed:
                self._buffer = memoryview(b"")  # the block lies in it, so the next read needs another
        self._kept = [*self._kept, (file, start, block)][-self._spare_blocks :]
        return start, block

    def close(self) -> None:
        super().close()
        self._kept, self._window = [], _NO_WINDOW
