"""What `_metadata` says, as far as this package needs it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal, NamedTuple

import mmh3

from spill.flink.metadata._handles import ChannelStreams, HandleTable

_FIRST_VERSION_OF_FLINK_2 = 5


def id_of_uid(uid: str) -> str:
    return mmh3.hash_bytes(uid.encode(errors="surrogatepass")).hex()


class StreamKind(IntEnum):
    """The tags of the stream handles that hold or name bytes."""

    INLINE = 1
    ABSOLUTE = 2
    RELATIVE = 6
    SEGMENT = 15


class StreamHandle(NamedTuple):
    """`size` bytes from `start` of the file `path`, or of `_metadata` itself if inline.

    `path_at` is where the path's own length field lies in `_metadata`.
    """

    kind: StreamKind
    path: str
    start: int
    size: int
    path_at: int

    @property
    def identity(self) -> tuple[StreamKind, str, int, int]:
        """Equal for all handles of the same bytes."""
        return self.kind, self.path, self.start, self.size


class Handle(NamedTuple):
    """One side of one channel. `at` is its place in `_metadata`."""

    stream: StreamHandle
    offsets: Sequence[int]
    size: int
    at: int
    # Without the chunks' length fields.
    payload_size: int


class Handles(Mapping[tuple[int, int], Handle]):
    """One gate's or one partition's, by (receiving subtask, sending subtask) on both sides of an edge.

    Each `Handle` is made when it is asked for. Whatever concerns all of them is for the `table` to answer.
    """

    __slots__ = ("table",)
    # Each is a thing of its own, as an `Operator` is.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, table: HandleTable) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return self.table.channels()

    def __getitem__(self, channel: tuple[int, int]) -> Handle:
        if (row := self.table.find(*channel)) is None:
            raise KeyError(channel)
        stream, offsets, size, at, payload_size = row
        if not isinstance(stream, StreamHandle):
            stream = StreamHandle(StreamKind.INLINE, "", *stream)
        return Handle(stream, offsets, size, at, payload_size)


NO_HANDLES = Handles(HandleTable(ChannelStreams(b"", False)))


# What stored bytes count as. "shared" is a part of "keyed", and "inlined" a part of the first three.
Share = Literal["keyed", "operator", "coordinator", "shared", "inlined"]


class OperatorStateHandle(NamedTuple):
    """`states` gives, by name, the offsets of each list's items in the stream."""

    subtask: int
    states: dict[str, Sequence[int]]
    stream: StreamHandle


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """Only the parser fills its tables."""

    id: str
    name: str
    uid: str
    parallelism: int
    max_parallelism: int
    finished: bool = False
    has_keyed_state: bool = False
    inputs: dict[int, Handles] = field(default_factory=dict)
    outputs: dict[int, Handles] = field(default_factory=dict)
    # By subtask, where its lists of input and output handles start and end in `_metadata`.
    channel_spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    managed_state: list[OperatorStateHandle] = field(default_factory=list)
    # The size of all its state but channel state.
    state_bytes: Counter[Share] = field(default_factory=Counter)
    # Whether it has a handle of any such state, even an empty one.
    has_other_state: bool = False
    finished_subtasks: set[int] = field(default_factory=set)
    # Where its count of subtasks lies in `_metadata`.
    subtasks_at: int = 0

    @property
    def label(self) -> str:
        """What names this operator alone: names need not be unique."""
        return self.uid or self.id

    @property
    def is_source(self) -> bool:
        """As far as that shows: before Flink 2 operators have no names."""
        return self.name.startswith("Source: ") and not self.inputs

    def __str__(self) -> str:
        """For messages: one line, however the job named it."""
        text = self.uid or (f"{self.id[:8]} ({self.name:.80})" if self.name else self.id)
        return text if text.isprintable() else repr(text)[1:-1]


@dataclass(slots=True)
class Metadata:
    data: bytes
    version: int
    checkpoint_id: int
    channel_streams: ChannelStreams
    operators: list[Operator] = field(default_factory=list)
    # The files of all state but channel state, and the folders of file merging with the place of each path.
    state_files: list[StreamHandle] = field(default_factory=list)
    state_folders: list[tuple[str, int]] = field(default_factory=list)
    uses_changelog: bool = False
    # Where the count of operators lies, and where the last one ends. From version 4 on, the properties follow.
    operators_at: int = 0
    properties_at: int = 0

    @property
    def is_of_flink_2(self) -> bool:
        return self.version >= _FIRST_VERSION_OF_FLINK_2

    @property
    def channel_files(self) -> list[StreamHandle]:
        """The streams of channel state that are not inlined, each once."""
        return self.channel_streams.files

    def handle_tables(self) -> list[HandleTable]:
        sides = (side for operator in self.operators for side in (operator.inputs, operator.outputs))
        return [handles.table for side in sides for handles in side.values()]

    def with_uids(self, names: Iterable[str]) -> "Metadata":
        """A copy in which each operator whose id is the hash of one of `names` has that name as its uid."""
        uids = {id_of_uid(name): name for name in names}
        operators = [replace(operator, uid=uids.get(operator.id, operator.uid)) for operator in self.operators]
        return replace(self, operators=operators)
