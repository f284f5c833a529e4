"""A spill's blocks as they are found, sound or not. Only a salvage reads them so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import xxhash

from spill.errors import CorruptionError
from spill.files.prefetch import Range
from spill.files.storage import Files
from spill.store.blocks import SegmentFile
from spill.store.manifest import BLOCK_SIZE

# What a damaged frame gives in the step that fails is lost, so the steps are small.
_DECOMPRESSION_STEP = 4096


class FoundBlock(NamedTuple):
    """With `damage`, nothing proves `data`, and it may be shorter than `size`.

    `offset` counts the plain bytes before the block in its file, and `place` those in all files.
    """

    file: SegmentFile
    offset: int
    place: int
    size: int
    data: memoryview
    damage: CorruptionError | None


class DamagedFiles:
    """`flaws` has the damage that costs no byte. A file that cannot be read may be sound, and raises `OSError`."""

    def __init__(self, files: Sequence[SegmentFile], storage: Files) -> None:
        self.flaws: list[CorruptionError] = []
        self._files = files
        self._storage = storage
        self._sizes: dict[str, int] = {}
        for file in files:
            with suppress(FileNotFoundError):
                self._sizes[file.path] = storage.size(file.path)
        # Where the bytes of a file are, if they are under the name of another.
        self._moved = self._find_moved()
        for file in files:
            if path := self._moved.get(file.path):
                self.flaws.append(CorruptionError(path, 0, f"this file has the bytes of {file.path}"))
            elif (size := self._sizes.get(file.path, 0)) > file.stored_size and file.path not in self._moved.values():
                cause = f"the file has {size} bytes, but should have {file.stored_size}"
                self.flaws.append(CorruptionError(file.path, file.stored_size, cause))

    def _find_moved(self) -> dict[str, str]:
        """Swapped files are known by their size and their first block."""
        # By the file's size, the block's size, and the block's checksum.
        sought: defaultdict[int, defaultdict[int, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
        suspects = []
        for file in self._files:
            assert file.blocks
            size, checksum = file.blocks.stored_ends[1], file.blocks.checksums[0]
            if self._checksum_of_start(file.path, size) != checksum:
                sought[file.stored_size][size][checksum] = file.path
                suspects.append(file.path)
        moved = {}
        for path in suspects:
            for size, owners in sought[self._sizes.get(path, 0)].items():
                if owner := owners.get(self._checksum_of_start(path, size)):
                    moved[owner] = path
        return moved

    def _checksum_of_start(self, path: str, size: int) -> int:
        return xxhash.xxh3_64_intdigest(self._read(path, 0, size))

    def _read(self, path: str, at: int, size: int) -> bytes:
        size = min(size, self._sizes.get(path, 0) - at)
        return self._storage.read(path, at, size) if size > 0 else b""

    def blocks(self) -> Iterator[FoundBlock]:
        place = 0
        for file in self._files:
            assert file.blocks
            path = self._moved.get(file.path, file.path)
            spans = list(pairwise(file.blocks.stored_ends))
            present = self._sizes.get(path, 0)
            self._storage.expect([Range(path, 0, at, end - at) for at, end in spans if end <= present])
            for number, (at, end) in enumerate(spans):
                offset, plain_end = file.blocks.plain_ends[number : number + 2]
                size, data, damage = plain_end - offset, self._read(path, at, end - at), None
                if len(data) < end - at:
                    damage = self._absence(path, file)
                elif xxhash.xxh3_64_intdigest(data) != file.blocks.checksums[number]:
                    damage = CorruptionError(
                        path, at, f"the block of {end - at} bytes here does not match its checksum"
                    )
                if file.compressed:
                    data = _decompress_some(data, size)
                if len(data) < size and not damage:
                    damage = CorruptionError(path, at, f"the block here is no zstd frame of {size} bytes")
                yield FoundBlock(file, offset, place + offset, size, memoryview(data), damage)
            place += file.size

    def _absence(self, path: str, file: SegmentFile) -> CorruptionError:
        if path not in self._sizes:
            return CorruptionError(path, 0, "this file of the spill is missing")
        size = self._sizes[path]
        return CorruptionError(path, size, f"the file has {size} bytes, but should have {file.stored_size}")


def _decompress_some(frame: bytes, size: int) -> bytes:
    """As much as the frame gives, up to `size`. Whatever it declares, little more than that is allocated."""
    import zstandard

    parts = []
    reader = zstandard.ZstdDecompressor(max_window_size=8 * BLOCK_SIZE).stream_reader(frame)
    with suppress(zstandard.ZstdError):
        while size and (part := reader.read(min(size, _DECOMPRESSION_STEP))):
            parts.append(part)
            size -= len(part)
    return b"".join(parts)
