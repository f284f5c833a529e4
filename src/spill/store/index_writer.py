"""One spill's index on its way to the disk."""

from pathlib import Path

from spill.files import disk
from spill.store._indexer import Indexer
from spill.store.index import describe_chunk
from spill.store.manifest import BLOCK_SIZE, INDEX, MAX_CHUNK_ENTRIES, IndexEntry

# A smaller index goes into the manifest: creating and syncing one more file would be much of a small spill's cost.
_LEAST_FILE_SIZE = 4096


class IndexWriter:
    """`files` has the index's file, once there is one."""

    def __init__(self, directory: Path, block_size: int) -> None:
        self.files: list[str] = []
        self._entry = IndexEntry()
        # The spills of a fan-out share their memory for chunks as they share that for blocks.
        chunk_entries = max(1, MAX_CHUNK_ENTRIES * block_size // BLOCK_SIZE)
        chunks: list[tuple[bytes, int, int]] = []
        self._chunks = chunks
        self._indexer = Indexer(lambda *chunk: chunks.append(chunk), chunk_entries)
        self._path = f"{directory}/{INDEX}"

    def add_block(self, block: memoryview) -> None:
        self._indexer.add_block(block)
        if self._chunks:
            self._write_chunks()

    def finish(self) -> tuple[list[tuple[int, int]], IndexEntry | None]:
        """Return the channels that have data, and what the manifest says of the index."""
        channels = self._indexer.finish()
        if not self.files and self._chunks and len(self._chunks[0][0]) < _LEAST_FILE_SIZE:
            (chunk,) = self._chunks
            return channels, IndexEntry([describe_chunk(*chunk)], content=chunk[0])
        self._write_chunks()
        return channels, self._entry if channels else None

    def _write_chunks(self) -> None:
        for chunk, entries, end in self._chunks:
            disk.append(self._path, chunk, create=not self.files)
            self.files = [self._path]
            self._entry.chunks.append(describe_chunk(chunk, entries, end))
        self._chunks.clear()
