"""Buffers back into records, for a consumer that gets them cut anywhere."""

from collections.abc import Iterable
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from spill.arguments import check_integer, plain_integer
from spill.errors import ElementError, SpillError, UsageError
from spill.records._elements import ElementStream
from spill.records.elements import LENGTH_SIZE
from spill.records.forms._objects import ControlMaker, ValueStream
from spill.records.forms.arrow._gathering import ArrowStream
from spill.records.forms.arrow.tables import BATCH_SIZE, SUBTASK, ArrowBatch, TableLayout, parse_own_columns
from spill.records.gate import Gates, gates_by_number
from spill.records.open_layouts import warn_if_open
from spill.records.spec import GateSpec
from spill.runtime._exclusion import ResourceGuard

if TYPE_CHECKING:
    from typing_extensions import Buffer

# With so many of an element's bytes, the kernel has checked all that it can before the element is whole.
_CHECKED_SIZE = 9


class Record(NamedTuple):
    """One decoded record.

    Attributes:
        gate: The number of its gate.
        channel: The number of its channel, which is that of the sending subtask.
        timestamp: Its time in milliseconds, or None if it has none.
        value: Its value, as `docs/types.md` gives it for the gate's type.
        row_kind: `"insert"`, or for a row also `"update_before"`, `"update_after"` or `"delete"`.
    """

    gate: int
    channel: int
    timestamp: int | None
    value: Any
    row_kind: str = "insert"


class Watermark(NamedTuple):
    """A sender's word that its channel's event time has reached `timestamp`.

    Attributes:
        gate: The number of its gate.
        channel: The number of its channel.
        timestamp: The time in milliseconds.
    """

    gate: int
    channel: int
    timestamp: int


class WatermarkStatus(NamedTuple):
    """A sender's word that its channel has gone idle, or is active again.

    Attributes:
        gate: The number of its gate.
        channel: The number of its channel.
        idle: Whether the receiver is to stop waiting for this channel's watermarks.
    """

    gate: int
    channel: int
    idle: bool


def controls_of(channel: tuple[int, int], wanted: bool) -> ControlMaker | None:
    return ControlMaker(*channel, Watermark, WatermarkStatus) if wanted else None


class _Joiner:
    """One channel. All its progress is in `head`, so that putting back an earlier one undoes a feed."""

    def __init__(self, gate: GateSpec, channel: tuple[int, int], watermarks: bool, table: TableLayout | None) -> None:
        self._plan = gate.keyless_plan
        self._channel = channel
        self._controls = controls_of(channel, watermarks)
        self._table = table
        self._name = f"gate {channel[0]}, channel {channel[1]}"
        self.turn = ResourceGuard(f"{self._name} is fed by one thread at a time")
        # The unfinished element: its offset in the channel, bytes that start with it, and how many of them count.
        self.head = 0, bytearray(), 0
        self.interrupted: bytes | None = None
        self.failure: SpillError | None = None

    def copy_of(self, data: "Buffer") -> bytes:
        try:
            return memoryview(data).tobytes()
        except (TypeError, ValueError, BufferError) as error:  # what followed would come after a gap
            self.failure = self.failure or UsageError(f"{self._name} was fed something that is no buffer: {error}")
            raise

    def take(self, data: bytes, found: list[Any]) -> list[Any]:
        if self.failure:
            raise UsageError(f"{self._name} has failed, and takes no more: {self.failure}")
        if self.interrupted is not None and self.interrupted != data:
            raise UsageError(f"{self._name} would have a gap: the buffer whose feed() was interrupted must come first")
        self.interrupted = None
        offset, joined, size = self.head
        if size:
            joined[size:] = data
            if size >= _CHECKED_SIZE and len(joined) < LENGTH_SIZE + int.from_bytes(joined[:LENGTH_SIZE]):
                self.head = offset, joined, len(joined)
                return found
        try:
            stream = self._decode(joined if size else data, found)
        except ElementError as error:
            raise self._located(error, offset) from None
        rest = bytearray(stream.held)
        self.head = offset + stream.offset, rest, len(rest)
        return found

    def _decode(self, data: bytes | bytearray, found: list[Any]) -> ElementStream:
        gate, number = self._channel
        stream: ElementStream
        if (table := self._table) is None:
            stream = ValueStream(self._plan, found, gate, number, Record, self._controls)
            stream.feed(data)
            return stream
        gatherer = table.gatherer(
            self._plan, BATCH_SIZE, lambda array: found.append(ArrowBatch(gate, table.type, array))
        )
        stream = ArrowStream(gatherer, 0, number, self._controls, found)
        try:
            stream.feed(data)
        except ElementError:
            gatherer.flush()  # the records before the bad one
            raise
        gatherer.flush()
        return stream

    def held(self) -> bytes:
        if self.failure:
            raise copy(self.failure)
        if self.interrupted is not None:
            raise UsageError(f"{self._name} lacks the buffer whose feed() was interrupted: feed it again")
        _, joined, size = self.head
        return bytes(joined[:size])

    def end(self) -> None:
        stream = ElementStream()
        try:
            stream.feed(self.held())
            stream.end()
        except ElementError as error:
            raise self._located(error, self.head[0]) from None

    def _located(self, error: ElementError, offset: int) -> SpillError:
        return ElementError(error.kind, offset + error.offset, error.cause).located(self._name)


class Decoder:
    """Turns buffers back into records, and joins those that are cut across buffers.

    Threads may share it, if each channel is fed by one at a time.

    Args:
        gates: The gates, as a list or by number.
        watermarks: Also give each `Watermark` and `WatermarkStatus`, in its place among the records.
        arrow: Give the records as `ArrowBatch`es, with the columns that `read_arrow` gives. A batch ends with its
            buffer, and before each watermark or status that is given.
        include: With `arrow`, any of `"channel"`, `"timestamp"` and `"row_kind"`: see `read_arrow`.
    """

    def __init__(
        self, gates: Gates, *, watermarks: bool = False, arrow: bool = False, include: Iterable[str] = ()
    ) -> None:
        own = parse_own_columns(include)
        if SUBTASK in own or (own and not arrow):
            raise UsageError('`include=` needs `arrow=True`, and a decoder does not know its "subtask"')
        self._gates = gates_by_number(gates)
        for number, gate in self._gates.items():
            warn_if_open(number, gate)
        self._watermarks = watermarks
        self._tables = {number: TableLayout(gate.value_type, own) for number, gate in self._gates.items() if arrow}
        self._joiners: dict[tuple[int, int], _Joiner] = {}

    def feed(self, channel: tuple[int, int], data: "Buffer") -> list[Any]:
        """The records that `data` completes.

        A `SpillError` ends the channel, and has the sound records before it in `records`. A feed that is
        interrupted takes nothing: repeat it.

        Args:
            channel: The (gate, channel) that the buffer came from.
            data: The channel's next bytes. The decoder keeps no reference to a buffer that could change.
        """
        joiner = self._joiner(channel)
        buffer = data if type(data) is bytes else joiner.copy_of(data)
        before = joiner.head
        found: list[Any] = []
        try:
            return joiner.turn.run(joiner.take, buffer, found)
        except SpillError as error:
            joiner.failure = joiner.failure or copy(error)
            error.records = found
            raise
        except BaseException:
            joiner.head, joiner.interrupted = before, buffer
            raise

    def _joiner(self, channel: tuple[int, int]) -> _Joiner:
        gate, number = channel
        if joiner := self._joiners.get((gate, number)):
            return joiner
        gate, number = plain_integer(gate), plain_integer(number)
        if gate not in self._gates:
            raise UsageError(f"the type of gate {gate} is not known: give it in `gates`")
        if self._tables:
            number = check_integer("a channel's number", number, most=2**31 - 1)
        joiner = _Joiner(self._gates[gate], (gate, number), self._watermarks, self._tables.get(gate))
        return self._joiners.setdefault((gate, number), joiner)

    @property
    def held(self) -> dict[tuple[int, int], bytes]:
        """By channel, the head of a record that has not arrived in full: what `Replay.checkpoint` takes.

        It raises if a channel has failed or lacks a buffer, since that checkpoint would have a gap.
        """
        return {channel: head for channel, joiner in self._joiners.copy().items() if (head := joiner.held())}

    def finish(self) -> None:
        """Raise if a channel has failed, lacks a buffer, or has stopped inside a record."""
        for joiner in self._joiners.copy().values():
            joiner.end()
