"""The parser of `_metadata`, versions 3 to 6: operators, their subtasks, and the handles of their channels."""

import re
from collections.abc import Callable
from dataclasses import replace

from spill.errors import SpillError, UnsupportedError
from spill.flink.cursor import I32, I64, U8
from spill.flink.metadata import tags
from spill.flink.metadata._handle_lists import HandleLists
from spill.flink.metadata._handles import ChannelStreams
from spill.flink.metadata.model import Handles, Metadata, Operator
from spill.flink.metadata.state_handles import StateHandleParser
from spill.records.keys import MAX_PARALLELISM

# The fewest bytes that an entry of each list takes.
_LEAST_MASTER_STATE = len(tags.MASTER_STATE_MAGIC_NUMBER) + I32.size  # magic number, length
_LEAST_OPERATOR = tags.OPERATOR.size + U8.size + I32.size  # head, coordinator's stream, count of subtasks

# How a plain channel handle starts: its subtask, gate and peer, and a count of offsets above zero.
_HANDLE_START = re.compile(rb"(?=(?:\0\0..){3}(?!\0{4})\0)", re.DOTALL)


def parse_metadata(data: bytes, file: str) -> Metadata:
    return _Parser(data, file).parse()


class _Parser(StateHandleParser):
    __slots__ = ()

    def parse(self) -> Metadata:
        version = self.header()
        self.start(version, self.number(I64, "the checkpoint id"))
        for _ in range(self.count(_LEAST_MASTER_STATE, "master states")):
            self.magic(tags.MASTER_STATE_MAGIC_NUMBER, "a master state", "a master state lacks its magic number")
            self.blob("a master state")
        self.metadata.operators_at = self.at
        operators = [self.operator() for _ in range(self.count(_LEAST_OPERATOR, "operators"))]
        if len({operator.id for operator in operators}) < len(operators):
            raise self.damage("two of the operators before this place have one id")
        self.metadata.operators = operators
        self.metadata.properties_at = self.at
        if version >= tags.PROPERTIES_VERSION:
            cause = "the properties do not follow the last operator"
            self.magic(tags.JAVA_STREAM_HEADER, "the start of the properties", cause)
        elif self.at < self.end:  # Flink ignores what follows, and some distributions keep names there
            self.refuse_hidden_state()
        return self.metadata

    def start(self, version: int, checkpoint_id: int) -> None:
        streams = ChannelStreams(self.data, version >= tags.CHANNEL_TAGS_VERSION)
        self.metadata = Metadata(self.data, version, checkpoint_id, streams)

    def header(self) -> int:
        """Return the version."""
        magic = tags.HEADER_MAGIC_NUMBER
        found = self.take(len(magic), "the magic number")
        if found != magic:
            raise self.damage(f"this is no Flink _metadata: it starts with {found.hex()}, not {magic.hex()}", 0)
        version = self.number(I32, "the version")
        if version not in tags.VERSIONS:
            raise UnsupportedError(
                f"{self.file}, byte {len(magic)}: metadata version {version} is not supported; "
                f"this release reads {tags.VERSIONS[0]} to {tags.VERSIONS[-1]} (Flink 1.15 to 2.3)"
            )
        return version

    def magic(self, expected: bytes, what: str, cause: str) -> None:
        start = self.at
        if self.take(len(expected), what) != expected:
            raise self.damage(cause, start)

    def operator(self) -> Operator:
        name = uid = ""
        if self.metadata.version >= tags.OPERATOR_NAMES_VERSION:
            name = self.utf("an operator's name")
            uid = self.utf("a uid")
        identity, parallelism, max_parallelism = self.unpack(tags.OPERATOR, "an operator")
        if not 1 <= parallelism <= max_parallelism <= MAX_PARALLELISM:
            cause = f"no operator has parallelism {parallelism} and max parallelism {max_parallelism}"
            raise self.damage(cause, self.at - 2 * I32.size)
        self.start_counting()
        has_other_state = self.state_stream("coordinator") is not None
        subtasks_at = self.at
        count = self.number(I32, "the count of subtasks")
        if not tags.FULLY_FINISHED <= count <= parallelism:
            raise self.damage(f"{count} subtasks are declared at parallelism {parallelism}", self.at - I32.size)
        operator = Operator(identity.hex(), name, uid, parallelism, max_parallelism, count == tags.FULLY_FINISHED)
        inputs, outputs = (HandleLists(self, self.metadata.channel_streams, is_input) for is_input in (True, False))
        has_keyed_state = False
        for _ in range(count):
            index = self.number(I32, "a subtask's index")
            if not -parallelism <= index < parallelism or index in operator.channel_spans:
                cause = f"subtask {index} comes twice, or not at parallelism {parallelism}"
                raise self.damage(cause, self.at - I32.size)
            if index < 0:  # a finished subtask has nothing more
                operator.finished_subtasks.add(-1 - index)
                continue
            has_other_state |= not self.data.startswith(tags.NO_OTHER_STATE, self.at)
            has_keyed_state |= self.subtask(operator, index, inputs, outputs)
        for by_index, lists in ((operator.inputs, inputs), (operator.outputs, outputs)):
            by_index.update((number, Handles(table)) for number, table in lists.finish().items())
        return replace(
            operator,
            has_keyed_state=has_keyed_state,
            has_other_state=has_other_state,
            state_bytes=self.state_bytes,
            subtasks_at=subtasks_at,
        )

    def subtask(self, operator: Operator, index: int, inputs: HandleLists, outputs: HandleLists) -> bool:
        """Return whether it has keyed state."""
        managed = self.operator_state(index)
        if managed:
            operator.managed_state.append(managed)
        self.operator_state(index)  # the raw state
        has_managed_keyed, has_raw_keyed = self.keyed_state(), self.keyed_state()
        start = self.at
        inputs.read(index)
        outputs.read(index)
        operator.channel_spans[index] = start, self.at
        return has_managed_keyed or has_raw_keyed

    def refuse_hidden_state(self) -> None:
        """Damage to any count ends the parse early, and leaves state in the bytes that remain."""
        if self.end_of(_Parser.operator, self.at):
            raise self.damage(f"more operators follow the {len(self.metadata.operators)} that are declared")
        # The parse may have ended inside a handle, so the search starts before its end.
        for found in _HANDLE_START.finditer(self.data, self.metadata.operators_at):
            if self.end_of(_Parser.skip_channel_handle, found.start()) > self.at:
                raise self.damage("the handle of a channel follows all that are declared, so a count is damaged")

    def end_of(self, read: Callable[["_Parser"], object], at: int) -> int:
        """Where `read` ends if it starts at `at`, or 0 if it finds nothing there."""
        ahead = _Parser(self.data, self.file, at)
        ahead.start(self.metadata.version, self.metadata.checkpoint_id)
        try:
            found = read(ahead)
        except SpillError:
            return 0
        return ahead.at if found else 0

    def skip_channel_handle(self) -> bool:
        """Return whether it has a stream that could hold its bytes."""
        self.skip(tags.PLAIN_HANDLE.size, "a channel handle")
        self.skip_longs("chunk offsets")
        size = self.number(I64, "a channel's size")
        stream = self.stream()
        return stream is not None and 0 < size <= stream.size
