"""An open checkpoint: its operators, and the chunks of its channels."""

import difflib
import os
import posixpath
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from spill.errors import CorruptionError, SpillError, UsageError
from spill.files.locations import absolute
from spill.files.prefetch import STEP, Range
from spill.files.storage import Storage
from spill.flink.cursor import I32
from spill.flink.metadata._handles import chunk_starts
from spill.flink.metadata.model import Handle, Metadata, Operator, StreamHandle, StreamKind, id_of_uid
from spill.flink.metadata.parser import parse_metadata
from spill.flink.metadata.tags import HEADER_MAGIC_NUMBER, STREAM_HEADER
from spill.flink.paths import Locator, PathMap, find_metadata
from spill.runtime.caching import cached_property
from spill.runtime.closing import Closing
from spill.scan.addresses import short_id

# Channel state up to this size is fetched once and whole, however often and in whatever order it is read.
_SMALL = 4 << 20
# Each chunk starts with its length, in so many bytes.
CHUNK_HEAD = 4


class Piece(NamedTuple):
    data: bytes
    file: str
    offset: int


def _first_read(handle: Handle) -> int:
    """The most to read at a chunk's offset before its length is known."""
    return min(max(CHUNK_HEAD, handle.size), STEP)


def _read_metadata(storage: Storage, path: str, older_paths: list[str]) -> Metadata:
    files = storage.of(path)
    size = files.size(path)
    # A foreign file may be huge, so its start is looked at before it is read whole.
    data = files.read(path, 0, min(size, STEP))
    if size > len(data) and data.startswith(HEADER_MAGIC_NUMBER):
        data = files.read(path, 0, size)
    try:
        return parse_metadata(data, path)
    except CorruptionError as error:
        if not older_paths:
            raise
        cause = f"{error.cause}. The checkpoint before it is {posixpath.dirname(older_paths[0])}"
        raise CorruptionError(error.file, error.offset, cause) from None


class Checkpoint(Closing):
    """Only ever reads. It takes `storage` over, and closes it.

    Before Flink 2 a checkpoint holds only the hash of each uid, so it learns them from the `names` that a user gave.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        path_map: PathMap | None = None,
        storage: Storage | None = None,
        names: Iterable[str] = (),
    ) -> None:
        self.storage = storage or Storage()
        try:
            self.path, *older = find_metadata(self.storage, location)
            self.metadata = _read_metadata(self.storage, self.path, older).with_uids(names)
            self.locator = Locator(self.storage, self.path, self.metadata.checkpoint_id, path_map)
        except BaseException:
            self.storage.close()
            raise
        self.operators = self.metadata.operators
        # Nothing may be written there: it is what was named, or Flink clears it out.
        self.own_folders = [absolute(location), *self.locator.own_folders()]
        self._short_ids: dict[str, str] = {}
        self._all_expected = False
        self._checked: set[tuple[str, int]] = set()

    def close(self) -> None:
        self.storage.close()

    def operator(self, text: str) -> Operator:
        """By uid, name, id, or the start of an id."""
        if len(found := self.operators_called(text)) != 1:
            raise self.naming_error(text)
        return found[0]

    def operators_called(self, text: str, *, by_id: bool = True) -> list[Operator]:
        hashed = id_of_uid(text)
        for operator in self.operators:
            if text and (operator.uid == text or operator.id == hashed):
                return [operator]
        found = [operator for operator in self.operators if text and operator.name in (text, f"Source: {text}")]
        if not found and by_id and re.fullmatch(r"[0-9a-fA-F]+", text):
            found = [operator for operator in self.operators if operator.id.startswith(text.lower())]
        return found

    def naming_error(self, text: str) -> UsageError:
        """For a text that names no operator, or several."""
        if found := self.operators_called(text):
            return UsageError(f"{text!r} names several operators; give one of the ids {', '.join(o.id for o in found)}")
        known = [word for operator in self.operators for word in (operator.uid, operator.name) if word]
        same_but_for_case = [word for word in known if word.lower() == text.lower()]
        close = same_but_for_case or difflib.get_close_matches(text, known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(map(str, self.operators[:20]))}"
        if not close and not any(operator.name for operator in self.operators):
            hint += ". It stores no names, so a name needs the job's `plan=` or `jar=`"
        return UsageError(f"{self.path} has no operator {text!r}; {hint}")

    def short_id(self, operator_id: str) -> str:
        """What the addresses of an operator's records start with."""
        if operator_id not in self._short_ids:
            self._short_ids[operator_id] = short_id(operator_id, (operator.id for operator in self.operators))
        return self._short_ids[operator_id]

    def file_of(self, stream: StreamHandle) -> str:
        return self.path if stream.kind == StreamKind.INLINE else self.locator.find(stream)

    def read(self, stream: StreamHandle, offset: int, size: int) -> bytes:
        """Exactly `size` bytes, from `offset` of the stream."""
        return self._read(stream, self.file_of(stream), offset, size, size)

    def _read(self, stream: StreamHandle, file: str, offset: int, size: int, least: int) -> bytes:
        """Down to `least` bytes will do, so that all before the cut in a file can still be had."""
        at = stream.start + offset
        if not 0 <= offset <= offset + size <= stream.size:
            raise CorruptionError(file, at, f"{size} bytes from here lie outside a stream of {stream.size}")
        if stream.kind == StreamKind.INLINE:
            return self.metadata.data[at : at + size]
        data = self.storage.of(file).read(file, at, size)
        if len(data) < least:
            end = self.storage.of(file).size(file)
            raise CorruptionError(file, end, f"the file ends here, but should have {stream.start + stream.size} bytes")
        return data

    def read_chunks(self, stream: StreamHandle, offset: int, size: int) -> bytes:
        """As `read`, from a stream of channel state. Fewer bytes come where its file is cut."""
        file = self.file_of(stream)
        self._check_header(stream, file)
        return self._read(stream, file, offset, size, 0)

    def pieces(self, handle: Handle) -> Iterator[Piece]:
        """The payload of one side of a channel. No byte of a chunk comes before its length is known to be right."""
        stream = handle.stream
        file = self.file_of(stream)
        self._check_header(stream, file)
        # An inlined channel's size counts the stream's header too.
        sizes = [handle.size]
        if stream.kind == StreamKind.INLINE:
            sizes.append(handle.size - len(STREAM_HEADER))
        total, most, adds_up = 0, _first_read(handle), False
        for offset, room in self._extents(handle):
            data = self._read(stream, file, offset, min(room, most), CHUNK_HEAD)
            (length,) = I32.unpack_from(data)
            if length != room - CHUNK_HEAD:
                # Room to spare is sound only if it is another channel's, which is so if this one's sizes add up.
                adds_up = 0 <= length < room - CHUNK_HEAD and (adds_up or self._declared_size(handle) in sizes)
                if not adds_up:
                    cause = f"a chunk declares {length} bytes, where there is room for {room - CHUNK_HEAD}"
                    raise CorruptionError(file, stream.start + offset, cause)
            yield Piece(data[CHUNK_HEAD : CHUNK_HEAD + length], file, stream.start + offset + CHUNK_HEAD)
            at, end = offset + len(data), offset + CHUNK_HEAD + length
            while at < end:
                data = self._read(stream, file, at, min(STEP, end - at), 1)
                yield Piece(data, file, stream.start + at)
                at += len(data)
            total += CHUNK_HEAD + length
        if total not in sizes:
            raise CorruptionError(self.path, handle.at, f"the channel's chunks have {total} bytes, not {handle.size}")

    def stored_chunks(self, handle: Handle) -> Iterator[Piece]:
        """Whatever lies at each of a damaged channel's offsets, length field and all, as far as the file goes."""
        stream, file = handle.stream, self.file_of(handle.stream)
        for offset in handle.offsets:
            with suppress(CorruptionError):
                ((_, room),) = self._extents(handle._replace(offsets=[offset]))
                for at in range(offset, offset + room, STEP):
                    data = self._read(stream, file, at, min(STEP, offset + room - at), 1)
                    yield Piece(data, file, stream.start + at)

    def first_stray_chunk(self, stream: StreamHandle) -> int | None:
        """The place in the file of the first whole chunk that no offset points at, as after damage to an offset."""
        if stream.kind == StreamKind.INLINE:
            starts = sorted(
                offset for handle in self._handles() if handle.stream == stream for offset in handle.offsets
            )
        else:
            starts = list(self._chunk_starts[stream.path, stream.start])
        known = {*starts, stream.size}
        for at in chain([len(STREAM_HEADER)], map(partial(self._chunk_end, stream), starts)):
            if at is not None and at not in known and self._chunk_end(stream, at) is not None:
                return stream.start + at
        return None

    def _chunk_end(self, stream: StreamHandle, offset: int) -> int | None:
        with suppress(CorruptionError):
            (length,) = I32.unpack(self.read(stream, offset, CHUNK_HEAD))
            if 0 < length <= stream.size - offset - CHUNK_HEAD:
                return int(offset + CHUNK_HEAD + length)
        return None

    def expect(self, handles: Iterable[Handle]) -> None:
        """A hint that these will be read next, in this order."""
        self.expect_ranges(self.ranges_of(handles))

    def expect_ranges(self, ranges: Iterable[Range]) -> None:
        if not self._is_small:
            self.storage.expect(ranges)
        elif not self._all_expected:
            self._all_expected = True
            self.storage.expect(self._whole_streams(self.metadata.channel_files))

    @cached_property
    def _is_small(self) -> bool:
        return sum(stream.size for stream in self.metadata.channel_files) <= _SMALL

    # A hint must not fail: a missing file or damage is for the read to report.

    def _whole_streams(self, streams: list[StreamHandle]) -> Iterator[Range]:
        for stream in streams:
            with suppress(SpillError, OSError):
                yield Range(self.file_of(stream), stream.start, stream.start, stream.size)

    def ranges_of(self, handles: Iterable[Handle]) -> Iterator[Range]:
        for handle in handles:
            if handle.stream.kind != StreamKind.INLINE:
                most = max(CHUNK_HEAD, handle.size)
                yield from self.ranges_in(handle.stream, ((at, min(room, most)) for at, room in self._extents(handle)))

    def ranges_in(self, stream: StreamHandle, extents: Iterable[tuple[int, int]]) -> Iterator[Range]:
        """What reading each (offset, size) of a file's stream takes."""
        with suppress(SpillError, OSError):
            file = self.file_of(stream)
            if (file, stream.start) not in self._checked:
                yield Range(file, stream.start, stream.start, len(STREAM_HEADER))
            for offset, size in extents:
                yield Range(file, stream.start, stream.start + offset, size)

    def _check_header(self, stream: StreamHandle, file: str) -> None:
        if (file, stream.start) not in self._checked:
            if (header := self.read(stream, 0, len(STREAM_HEADER))) != STREAM_HEADER:
                cause = f"channel state starts with its format version, 0, not {I32.unpack(header)[0]}"
                raise CorruptionError(file, stream.start, cause)
            if stream.kind != StreamKind.INLINE:
                self._checked.add((file, stream.start))

    def _declared_size(self, handle: Handle) -> int:
        heads = (self.read(handle.stream, offset, CHUNK_HEAD) for offset in handle.offsets)
        return sum(CHUNK_HEAD + I32.unpack(head)[0] for head in heads)

    def _extents(self, handle: Handle) -> Iterator[tuple[int, int]]:
        """Each chunk's offset, and the room from there to the next chunk of any channel."""
        stream = handle.stream
        starts = handle.offsets if stream.kind == StreamKind.INLINE else self._chunk_starts[stream.path, stream.start]
        for offset in handle.offsets:
            after = bisect_right(starts, offset)
            next_start = starts[after] if after < len(starts) else stream.size
            room = min(next_start, stream.size) - offset
            is_shared = after > 1 and starts[after - 2] == offset
            if offset < len(STREAM_HEADER) or room < CHUNK_HEAD or is_shared:
                cause = f"the chunk offset {offset} lies outside its stream of {stream.size} bytes, or on another chunk"
                raise CorruptionError(self.path, handle.at, cause)
            yield offset, room

    @cached_property
    def _chunk_starts(self) -> dict[tuple[str, int], "array[int]"]:
        return chunk_starts(self.metadata.channel_streams, self.metadata.handle_tables())

    @cached_property
    def starts_by_file(self) -> list["array[int]"]:
        """For each of the metadata's `channel_files`, the rising offsets of all chunks there."""
        return [self._chunk_starts[stream.path, stream.start] for stream in self.metadata.channel_files]

    def _handles(self) -> Iterator[Handle]:
        for operator in self.operators:
            for handles in (*operator.inputs.values(), *operator.outputs.values()):
                yield from handles.values()
