"""The parser of `_metadata`, versions 3 to 6. `docs/flink-format.md` has the layout.

Handles carry no length, so every kind must be walked to reach the channel state behind it.
"""

import re
import struct
from array import array
from collections.abc import Callable, Sequence

from spill.errors import SpillError, UnsupportedError
from spill.files.locations import without_credentials
from spill.flink._offsets import sort_offsets
from spill.flink.cursor import I32, I64, U8, Cursor
from spill.flink.metadata.model import (
    Handle,
    Handles,
    Metadata,
    Operator,
    OperatorStateHandle,
    StreamHandle,
    StreamKind,
)
from spill.records.keys import MAX_PARALLELISM

MAGIC = bytes.fromhex("4960672d")
VERSIONS = range(3, 7)
PLAIN_INPUT, PLAIN_OUTPUT, MERGED_INPUT, MERGED_OUTPUT = 1, 2, 3, 4

_MASTER_MAGIC = bytes.fromhex("c96b1696")
_JAVA_MAGIC = bytes.fromhex("aced0005")
_MAX_DEPTH = 16
_OPERATOR = struct.Struct(">16sii")
_PLAIN = struct.Struct(">iii")
_MERGED = struct.Struct(">iq")
_ROW = struct.Struct(">iiq")
_SEGMENT = struct.Struct(">qqi")
# How a plain channel handle starts: its subtask, gate and peer, and a count of offsets above zero.
_HANDLE_START = re.compile(rb"(?=(?:\0\0..){3}(?!\0{4})\0)", re.DOTALL)


def parse_metadata(data: bytes, file: str) -> Metadata:
    return _Parser(data, file).parse()


class _Parser(Cursor):
    __slots__ = ("metadata",)

    def unknown(self, what: str, tag: int) -> UnsupportedError:
        return UnsupportedError(f"{self.file}, byte {self.at - 1}: {what} has the unknown tag {tag}")

    def parse(self) -> Metadata:
        if self.take(4, "the magic number") != MAGIC:
            raise self.damage(f"this is no Flink _metadata: it starts with {self.data[:4].hex()}, not {MAGIC.hex()}", 0)
        version = self.number(I32, "the version")
        if version not in VERSIONS:
            raise UnsupportedError(
                f"{self.file}, byte 4: metadata version {version} is not supported; "
                f"this release reads {VERSIONS[0]} to {VERSIONS[-1]} (Flink 1.15 to 2.3)"
            )
        self.metadata = Metadata(self.data, version, self.number(I64, "the checkpoint id"))
        for _ in range(self.count(8, "master states")):
            if self.take(4, "a master state") != _MASTER_MAGIC:
                raise self.damage("a master state lacks its magic number", self.at - 4)
            self.blob("a master state")
        operators_at = self.at
        operators = self.metadata.operators = [self.operator() for _ in range(self.count(29, "operators"))]
        if len({operator.id for operator in operators}) < len(operators):
            raise self.damage("two of the operators before this place have one id")
        self.metadata.properties_at = self.at
        # Flink ignores what follows, and some distributions keep names there.
        if version == 3 and self.at < self.end:
            self.refuse_hidden_state(operators_at)
        if version > 3 and self.take(4, "the start of the properties") != _JAVA_MAGIC:
            raise self.damage("the properties do not follow the last operator", self.at - 4)
        return self.metadata

    def refuse_hidden_state(self, operators_at: int) -> None:
        """Damage to any count ends the parse early, and leaves state in the bytes that remain."""
        if self.end_of(_Parser.operator, self.at):
            raise self.damage(f"more operators follow the {len(self.metadata.operators)} that are declared")
        # The parse may have ended inside a handle, so the search starts before its end.
        for found in _HANDLE_START.finditer(self.data, operators_at):
            if self.end_of(_Parser.skip_channel_handle, found.start()) > self.at:
                raise self.damage("the handle of a channel follows all that are declared, so a count is damaged")

    def end_of(self, read: Callable[["_Parser"], object], at: int) -> int:
        """Where `read` ends if it starts at `at`, or 0 if it finds nothing there."""
        ahead = _Parser(self.data, self.file, at)
        ahead.metadata = Metadata(self.data, self.metadata.version, self.metadata.checkpoint_id)
        try:
            return ahead.at if read(ahead) else 0
        except SpillError:
            return 0

    def skip_channel_handle(self) -> bool:
        """Return whether it has a stream that could hold its bytes."""
        self.skip(_PLAIN.size, "a channel handle")
        self.skip(8 * self.count(8, "chunk offsets"), "chunk offsets")
        size, stream = self.number(I64, "a channel's size"), self.stream()
        return stream is not None and 0 < size <= stream.size

    def operator(self) -> Operator:
        name, uid = (self.utf("an operator's name"), self.utf("a uid")) if self.metadata.version >= 5 else ("", "")
        identity, parallelism, most = self.unpack(_OPERATOR, "an operator")
        if not 1 <= parallelism <= most <= MAX_PARALLELISM:
            raise self.damage(f"no operator has parallelism {parallelism} and max parallelism {most}", self.at - 8)
        operator = Operator(identity.hex(), name, uid, parallelism, most)
        self.state_stream()
        count = self.number(I32, "the count of subtasks")
        if not -1 <= count <= parallelism:
            raise self.damage(f"{count} subtasks are declared at parallelism {parallelism}", self.at - 4)
        operator.finished = count == -1
        for _ in range(count):
            index = self.number(I32, "a subtask's index")
            if not -parallelism <= index < parallelism or index in operator.channel_spans:
                raise self.damage(f"subtask {index} comes twice, or not at parallelism {parallelism}", self.at - 4)
            if index >= 0:  # a finished subtask has nothing but its mark
                self.subtask(operator, index)
        return operator

    def subtask(self, operator: Operator, index: int) -> None:
        for managed in (True, False):
            if self.number(I32, "the mark of operator state") and (handle := self.operator_handle(index)) and managed:
                operator.managed_state.append(handle)
        for _ in ("managed", "raw"):
            operator.has_keyed_state |= self.keyed_handle()
        start = self.at
        self.channel_handles(operator.inputs, index, is_input=True)
        self.channel_handles(operator.outputs, index, is_input=False)
        operator.channel_spans[index] = start, self.at

    def stream(self, depth: int = 0) -> StreamHandle | None:
        tag = self.number(U8, "a stream handle")
        path_at, start = self.at, 0
        if tag in (0, 16):
            return None
        if tag == 3:
            self.key_group_offsets(depth)
            return self.stream(depth + 1)
        if tag == StreamKind.INLINE:
            self.utf("the name of inline state")
            path, start = "", self.blob("inline state")
            size = self.at - start
        elif tag == StreamKind.RELATIVE:
            path, size = self.utf("a path"), self.number(I64, "a file's size")
        elif tag == StreamKind.ABSOLUTE:
            size, path_at, path = self.number(I64, "a file's size"), self.at, self.utf("a path")
        elif tag == StreamKind.SEGMENT:
            start, size, _ = self.unpack(_SEGMENT, "a file segment")
            path_at, path = self.at, self.utf("a path")
            self.utf("a segment's id")
        else:
            raise self.unknown("a stream handle", tag)
        if start < 0 or size < 0 or (start + size) >> 62:
            raise self.damage(f"no file has {size} bytes from offset {start}", path_at)
        return StreamHandle(StreamKind(tag), without_credentials(path) if "@" in path else path, start, size, path_at)

    def state_stream(self) -> StreamHandle | None:
        stream = self.stream()
        if stream and stream.kind != StreamKind.INLINE:
            self.metadata.state_files.append(stream)
        return stream

    def key_group_offsets(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise self.damage(f"handles nest deeper than {_MAX_DEPTH}")
        self.skip(4, "the first key group")
        self.skip(8 * self.count(8, "key group offsets"), "key group offsets")

    def operator_handle(self, subtask: int) -> OperatorStateHandle | None:
        tag = self.number(U8, "an operator handle")
        if tag == 0:
            return None
        if tag not in (4, 17):
            raise self.unknown("an operator handle", tag)
        states: dict[str, Sequence[int]] = {}
        for _ in range(self.count(7, "operator states")):
            name = self.utf("a state's name")
            self.skip(1, "a state's mode")
            states[name] = self.longs("state offsets")
        if tag == 17:
            for _ in range(2):
                at = self.at
                self.metadata.state_folders.append((self.utf("a folder of merged files"), at))
            self.skip(1, "the mark of an empty handle")
        stream = self.state_stream()
        return OperatorStateHandle(subtask, states, stream) if stream else None

    def keyed_handle(self, depth: int = 0) -> bool:
        """Return whether there is one."""
        if depth > _MAX_DEPTH:
            raise self.damage(f"handles nest deeper than {_MAX_DEPTH}")
        tag = self.number(U8, "a keyed handle")
        if tag in (3, 7, 12):
            self.key_group_offsets(depth)
            self.state_stream()
        elif tag in (5, 11):
            self.incremental_handle(sized=tag == 11)
        elif tag in (8, 14):
            self.metadata.uses_changelog = True
            self.skip(16, "a changelog handle")
            for _ in range(2):
                for _ in range(self.count(1, "keyed handles")):
                    self.keyed_handle(depth + 1)
            self.skip(16 if tag == 14 else 8, "a changelog handle")
        elif tag == 9:
            self.skip(24, "inline changes")
            for _ in range(self.count(8, "changes")):
                self.skip(4, "a change's key group")
                self.blob("a change")
        elif tag in (10, 13):
            self.skip(8, "a key group range")
            for _ in range(self.count(9, "files of changes")):
                self.skip(8, "an offset")
                self.state_stream()
            self.skip(16, "the sizes of changes")
        elif tag:
            raise self.unknown("a keyed handle", tag)
        if tag >= 8:
            self.utf("a handle's id")
        if tag == 13:
            self.utf("a storage name")
        return tag != 0

    def incremental_handle(self, *, sized: bool) -> None:
        self.skip(8, "a checkpoint id")
        self.utf("a backend's id")
        self.skip(16 if sized else 8, "a key group range")
        self.state_stream()
        for _ in range(2):
            for _ in range(self.count(3, "state files")):
                self.utf("a state file's name")
                self.state_stream()

    def channel_handles(self, by_index: dict[int, Handles], subtask: int, *, is_input: bool) -> None:
        plain, merged = (PLAIN_INPUT, MERGED_INPUT) if is_input else (PLAIN_OUTPUT, MERGED_OUTPUT)
        for _ in range(self.count(18, "channel handles")):
            start = self.at
            tag = self.number(U8, "a channel handle") if self.metadata.version >= 6 else plain
            if tag == plain:
                owner, index, peer = self.unpack(_PLAIN, "a channel handle")
                offsets, size = self.longs("chunk offsets"), self.number(I64, "a channel's size")
                stream, rows = self.stream(), [(index, peer, offsets, size, start)]
            elif tag == merged:
                owner, total = self.unpack(_MERGED, "a merged channel handle")
                stream, rows = self.stream(), self.merged_rows(total)
            else:
                raise self.unknown(f"an {'input' if is_input else 'output'} channel handle", tag)
            if owner != subtask:
                raise self.damage(f"a channel handle of subtask {owner} stands under subtask {subtask}", start)
            for index, peer, offsets, size, at in rows:
                if not offsets and not size:
                    continue
                if stream is None or index < 0 or not 0 <= peer < MAX_PARALLELISM or not offsets or size < 0:
                    raise self.damage(
                        f"the handle of channel ({index}, {peer}) has no stream, chunks or sound numbers", at
                    )
                handles = by_index.setdefault(index, {})
                key = (subtask, peer) if is_input else (peer, subtask)
                if key in handles:
                    raise self.damage(f"channel ({index}, {peer}) of subtask {subtask} comes twice", at)
                if len(offsets) > 1:
                    sort_offsets(offsets)
                handles[key] = Handle(stream, offsets, size, at)

    def merged_rows(self, total: int) -> list[tuple[int, int, "array[int]", int, int]]:
        start = self.blob("a table of channels")
        table = Cursor(self.data, self.file, start, self.at)
        rows = []
        for _ in range(table.count(20, "channels")):
            at = table.at
            index, peer, size = table.unpack(_ROW, "a channel")
            rows.append((index, peer, table.longs("chunk offsets"), size, at))
        if table.at < table.end or sum(row[3] for row in rows) != total:
            raise self.damage(f"the table of channels does not add up to its length, or to {total} bytes", start)
        return rows
