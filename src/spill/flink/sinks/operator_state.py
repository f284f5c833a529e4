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
from spill.flink.cursor import I32, U8, Cursor
from spill.flink.metadata.model import OperatorStateHandle, StreamHandle

Result = TypeVar("Result")

_NEWEST_VERSION = 6
_COMPRESSION_VERSION = 6
_HEADER_SIZE = I32.size + U8.size
_SNAPPY_STREAM_IDENTIFIER = b"\xff\x06\x00\x00sNaPpY"


def read_items(
    checkpoint: Checkpoint, handle: OperatorStateHandle, name: str, parse: Callable[[Cursor], Result]
) -> Iterator[Result | CorruptionError | UnsupportedError]:
    """An item that cannot be read gives its error, so that it does not hide the others."""
    stream, offsets = handle.stream, handle.states[name]
    if not offsets:
        return
    file = checkpoint.file_of(stream)
    boundaries = sorted({*chain(*handle.states.values()), stream.size})
    ends = dict(pairwise(boundaries))
    first, last = min(offsets), max(offsets)
    if first < 0 or last >= stream.size:
        raise CorruptionError(file, stream.start, f"an item's offset lies outside its stream of {stream.size} bytes")
    compressed = _is_compressed(checkpoint, stream)
    data = checkpoint.read(stream, first, ends[last] - first)
    for offset in offsets:
        item = Cursor(data[offset - first : ends[offset] - first], None)
        try:
            yield parse(Cursor(_decompress(item.data), None) if compressed else item)
        except CorruptionError as error:
            yield CorruptionError(file, stream.start + offset + (0 if compressed else error.offset), error.cause)
        except UnsupportedError as error:
            yield UnsupportedError(f"{file}, byte {stream.start + offset}: {error}")


def _is_compressed(checkpoint: Checkpoint, stream: StreamHandle) -> bool:
    file = checkpoint.file_of(stream)
    header = Cursor(checkpoint.read(stream, 0, _HEADER_SIZE), None)
    version = header.number(I32, "the version")
    if not 1 <= version <= _NEWEST_VERSION:
        raise UnsupportedError(
            f"{file}: operator state of version {version}; this release reads up to {_NEWEST_VERSION}"
        )
    try:
        return version >= _COMPRESSION_VERSION and header.flag("the mark of compression")
    except CorruptionError as error:
        raise CorruptionError(file, stream.start + error.offset, error.cause) from None


def _decompress(frames: bytes) -> bytes:
    """An item starts in the middle of a Snappy stream, so it lacks the frame that opens one."""
    import cramjam

    try:
        return bytes(cramjam.snappy.decompress(_SNAPPY_STREAM_IDENTIFIER + frames))
    except cramjam.DecompressionError as error:
        raise CorruptionError(None, 0, f"the compressed item here is damaged: {error}") from None
