"""One subtask's file: the header, its chunks, its state, its markers, its table, a footer, and the footer's size.

The size is a big-endian uint32. The table and the footer are for the process that completes the checkpoint.
"""

from dataclasses import dataclass
from typing import NamedTuple

from spill.checkpoint_files.chunks import LARGEST_CHUNK, PART_HEADER, ROW, ChunkFile, Extent, Stage, extent_of
from spill.checkpoint_files.documents import Document
from spill.checkpoints.values import Values
from spill.errors import CorruptionError
from spill.files import disk
from spill.files.storage import Storage

# So many bytes are gathered before a write, so that small buffers of many channels still make large chunks.
GATHERED = 4 << 20
_SIZE_FIELD = 4

# The receiving operator and subtask, the gate and the channel.
Address = tuple[int, int, int, int]


class Author(NamedTuple):
    run: str
    checkpoint_id: int
    operator: int
    subtask: int


class Cut(NamedTuple):
    """A channel that the receiver holds only up to `size` bytes into an element."""

    gate: int
    channel: int
    size: int


@dataclass(frozen=True)
class Footer(Document):
    KIND = "part"

    author: Author
    state: Extent
    state_is_json: bool
    markers: Extent
    table: Extent
    cuts: tuple[Cut, ...]


class PartWriter:
    """Chunks are written as they come. Their stages put them in order when they are read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = len(PART_HEADER)
        self.table = bytearray()
        self._gathered: dict[tuple[Address, Stage], bytearray] = {}
        self._gathered_size = 0

    def create(self) -> None:
        disk.append(self.path, PART_HEADER, create=True)

    def add(self, address: Address, stage: Stage, data: memoryview) -> None:
        while data:
            gathered = self._gathered.setdefault((address, stage), bytearray())
            piece = data[: LARGEST_CHUNK - len(gathered)]
            data = data[len(piece) :]
            gathered += piece
            self._gathered_size += len(piece)
            if len(gathered) == LARGEST_CHUNK:
                self._write_chunks([(address, stage)])
            elif self._gathered_size >= GATHERED:
                self.flush()

    def flush(self) -> None:
        if self._gathered:
            self._write_chunks(list(self._gathered))

    def _write_chunks(self, keys: list[tuple[Address, Stage]]) -> None:
        chunks = [self._gathered.pop(key) for key in keys]
        for (address, stage), chunk in zip(keys, chunks, strict=True):
            self.table += ROW.pack(*address, stage, *self._place(chunk))
            self._gathered_size -= len(chunk)
        disk.append(self.path, memoryview(chunks[0]) if len(chunks) == 1 else b"".join(chunks), create=False)

    def _place(self, data: bytes | bytearray) -> Extent:
        extent = extent_of(data, self.size)
        self.size += len(data)
        return extent

    def seal(self, author: Author, values: Values, cuts: list[Cut]) -> None:
        """After `flush`. The file is then whole, and synced."""
        state, markers, table = map(self._place, (values.state, values.markers, bytes(self.table)))
        footer = Footer(author, state, values.state_is_json, markers, table, tuple(cuts)).seal()
        end = [values.state, values.markers, bytes(self.table), footer, len(footer).to_bytes(_SIZE_FIELD)]
        disk.append(self.path, b"".join(end), create=False)
        disk.sync(self.path)


class FinishedPart(NamedTuple):
    """`tail` covers all from the table on."""

    file: ChunkFile
    size: int
    footer: Footer
    tail: Extent


def read_part(storage: Storage, path: str, author: Author) -> tuple[FinishedPart, bytes]:
    """The part, and its table."""
    files = storage.of(path)
    size = files.size(path)
    end = max(0, size - _SIZE_FIELD)
    size_field = files.read(path, end, _SIZE_FIELD)
    start = end - int.from_bytes(size_field)
    if start < len(PART_HEADER):
        raise CorruptionError(path, end, f"a file of {size} bytes cannot have a footer of {end - start}")
    text = files.read(path, start, end - start)
    footer = Footer.parse(text, path, start)
    if footer.author != author:
        raise CorruptionError(path, start, f"the part was written by {footer.author}, not by {author}")
    file = ChunkFile(storage, path, PART_HEADER, size)
    table = file.read_table(footer.table, "the part's table")
    return FinishedPart(file, size, footer, extent_of(table + text + size_field, footer.table.offset)), table
