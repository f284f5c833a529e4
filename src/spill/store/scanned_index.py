"""A temporary index for a spill that has none, which takes one pass to make."""

from collections.abc import Callable
from contextlib import ExitStack

from spill.errors import CorruptionError
from spill.store._indexer import PIECE_BODY, Indexer
from spill.store.cursor import SpillCursor
from spill.store.index import SpillIndex, describe_chunk, file_starts
from spill.store.manifest import MAX_CHUNK_ENTRIES, Chunk
from spill.store.pieces import HEADER
from spill.store.position import SpillOffset

# A larger index goes to a temporary file.
_MOST_IN_MEMORY = 4 << 20


def scan_index(
    cursor: SpillCursor, resources: ExitStack, is_stopped: Callable[[], bool]
) -> tuple[SpillIndex, Exception | None] | None:
    """The index of the cursor's channels from its start on, and the error that ended it early. None if stopped.

    The index can be read until `resources` are closed.
    """
    from tempfile import SpooledTemporaryFile

    stored = resources.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY))  # noqa: SIM115
    chunks: list[Chunk] = []

    def write(chunk: bytes, entries: int, end: int) -> None:
        stored.write(chunk)
        chunks.append(describe_chunk(chunk, entries, end))

    def read(at: int, size: int) -> bytes:
        stored.seek(at)
        return stored.read(size)

    indexer = Indexer(write, MAX_CHUNK_ENTRIES)
    damage = None
    # Without a manifest, only the segments before the start show the channels that have ended there.
    start = cursor.committed._replace(consumed=0) if cursor.spill.manifest.channels else SpillOffset()
    with cursor.copy_at(start) as scan:
        try:
            if not _add_pieces(scan, indexer, is_stopped):
                return None
        except (CorruptionError, OSError) as error:
            if isinstance(error, OSError) and not error.filename:  # of the temporary file, and not of the spill
                raise
            damage = error
    channels = indexer.finish()
    return SpillIndex("the temporary index", chunks, channels, cursor.spill.files, read), damage


def _add_pieces(scan: SpillCursor, indexer: Indexer, is_stopped: Callable[[], bool]) -> bool:
    starts = file_starts(scan.spill.files)
    while body := scan.next_body():
        header = HEADER.pack(*body.channel, body.length)
        while body.remaining:
            if is_stopped():
                return False
            start = starts[body.file] + body.at - len(header)
            indexer.add_piece(body.channel, start, header + scan.read(body, PIECE_BODY))
            header = b""
    return True
