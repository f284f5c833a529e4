"""The items of an operator's list state.

    stream    i32 version, bool compressed (version 6 on), the states' serializers, the items

`_metadata` has each item's offset. Flink ends a Snappy frame before each, so an item reaches from its offset to
the next one of any state, compressed or not.
"""

from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import TypeVar

from spill.errors import CorruptionError, UnsupportedError
from spill.flink.checkpoint import Checkpoint
from spill.flink.cursor import I32, Cursor
from spill.flink.metadata.model import OperatorStateHandle
from spill.flink.sinks.upload_state import read_flag

Result = TypeVar("Result")

_NEWEST = 6
_SNAPPY_START = b"\xff\x06\x00\x00sNaPpY"


def read_items(
    checkpoint: Checkpoint, handle: OperatorStateHandle, name: str, parse: Callable[[Cursor], Result]
) -> Iterator[Result | CorruptionError | UnsupportedError]:
    """An item that cannot be read gives its error, so that it does not hide the others."""
    stream, offsets = handle.stream, handle.states[name]
    if not offsets:
        return
    file = checkpoint.file_of(stream)
    ends = dict(pairwise(sorted({*chain(*handle.states.values()), stream.size})))
    first, last = min(offsets), max(offsets)
    if first < 0 or last >= stream.size:
        raise CorruptionError(file, stream.start, f"an item's offset lies outside its stream of {stream.size} bytes")
    header = Cursor(checkpoint.read(stream, 0, 5), None)
    if not 1 <= (version := header.number(I32, "the version")) <= _NEWEST:
        raise UnsupportedError(f"{file}: operator state of version {version}; this release reads up to {_NEWEST}")
    try:
        compressed = version == _NEWEST and read_flag(header, "the mark of compression")
    except CorruptionError as error:
        raise CorruptionError(file, stream.start + error.offset, error.cause) from None

    data = checkpoint.read(stream, first, ends[last] - first)
    for offset in offsets:
        item = Cursor(data[offset - first : ends[offset] - first], None)
        try:
            yield parse(Cursor(_decompress(item.data), None) if compressed else item)
        except CorruptionError as error:
            yield CorruptionError(file, stream.start + offset + (0 if compressed else error.offset), error.cause)
        except UnsupportedError as error:
            yield UnsupportedError(f"{file}, byte {stream.start + offset}: {error}")


def _decompress(frames: bytes) -> bytes:
    """An item starts in the middle of a Snappy stream, so it lacks the frame that opens one."""
    import cramjam

    try:
        return bytes(cramjam.snappy.decompress(_SNAPPY_START + frames))
    except cramjam.DecompressionError as error:
        raise CorruptionError(None, 0, f"the compressed item here is damaged: {error}") from None
