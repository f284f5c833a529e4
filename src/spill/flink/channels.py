"""Each operator's channels in a checkpoint, joined from both sides of their edges."""

from collections.abc import Collection, Iterator, Mapping
from itertools import repeat
from typing import NamedTuple

from spill.errors import CorruptionError
from spill.flink.checkpoint import Checkpoint, Piece
from spill.flink.graph.ends import End, has_bytes, inputs_of, outputs_of
from spill.flink.graph.evidence import Start
from spill.flink.metadata.model import NO_HANDLES, Handle, Operator
from spill.flink.packs import PackReader, Sides
from spill.scan.addresses import address_prefix
from spill.scan.bundles import Channel, ChannelSize
from spill.scan.table import ChannelFilter, ChannelTable, OneGate, PackedBundles
from spill.store.channel import ChannelInfo

_ON_A_BOUNDARY = Start()


class ChannelBundle(NamedTuple):
    """One channel: first what its receiver had taken in, then what its sender had not yet sent.

    With a `start`, it is a channel of an output that is read alone. Then `operator` is the sender, and the gate of
    `channel` is the partition's number.
    """

    reader: PackReader
    position: int
    operator: Operator
    subtask: int
    channel: ChannelInfo
    start: Start | None

    @property
    def checkpoint(self) -> Checkpoint:
        return self.reader.checkpoint

    @property
    def complete(self) -> bool:
        return self.reader.gates[self.channel.gate].complete

    @property
    def received(self) -> Handle | None:
        return self.reader.gates[self.channel.gate].received.get((self.subtask, self.channel.channel))

    @property
    def handles(self) -> list[Handle]:
        return self.reader.handles_at(self.position)

    @property
    def size(self) -> int:
        return sum(self.reader.listed.sizes(self.position)) + self.shift

    @property
    def shift(self) -> int:
        """The offset in the channel at which its stored bytes start."""
        return len(self.start.head) - self.start.skip if self.start else 0

    def declared_sizes(self) -> dict[Channel, ChannelSize]:
        _, unsent = self.reader.listed.sizes(self.position)
        return {self.channel: ChannelSize(self.size, unsent)}

    def located_pieces(self) -> Iterator[Piece]:
        head, skip = self.start or _ON_A_BOUNDARY
        if head:
            yield Piece(head, self.checkpoint.path, self.handles[0].at)
        try:
            for handle in self.handles:
                for piece in self.checkpoint.pieces(handle):
                    yield Piece(piece.data[skip:], piece.file, piece.offset + skip) if skip else piece
                    skip = max(0, skip - len(piece.data))
        except CorruptionError as error:
            raise CorruptionError(error.file, error.offset, f"{self.describe(self.channel)}: {error.cause}") from None

    def payloads(self) -> Iterator[bytes]:
        """The same bytes, and sooner."""
        if (data := self.reader.packed_bytes(self.position)) is None:
            return (piece.data for piece in self.located_pieces())
        return iter((self.start.head + data[self.start.skip :] if self.start else data,))

    def pieces(self) -> Iterator[tuple[Channel, bytes]]:
        return zip(repeat(self.channel), self.payloads())

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        for piece in self.located_pieces():
            if offset < len(piece.data):
                return piece.file, piece.offset + offset
            offset -= len(piece.data)
        return self.checkpoint.path, self.handles[-1].at

    def address_prefix(self) -> str:
        """What the addresses of its records start with."""
        operator = self.checkpoint.short_id(self.operator.id)
        return address_prefix(operator, self.subtask, *self.channel, is_output=self.start is not None)

    def describe(self, channel: Channel) -> str:
        if self.start is not None:
            partition, sender = self.channel
            return f"operator {self.operator}, subtask {sender}, partition {partition}, to subtask {self.subtask}"
        return f"operator {self.operator}, subtask {self.subtask}, {self.channel}"


class _Selection(NamedTuple):
    """Some of a table's channels, by subtask, gate and sender. Each bundle is made when it is asked for."""

    reader: PackReader
    operator: Operator
    # Only for an output that is read alone.
    starts: Mapping[tuple[int, int], Start] | None = None

    def bundle_at(self, position: int) -> ChannelBundle:
        subtask, gate, sender = self.reader.listed.place(position)
        start = None if self.starts is None else self.starts.get((subtask, sender), _ON_A_BOUNDARY)
        return ChannelBundle(self.reader, position, self.operator, subtask, ChannelInfo(gate, sender), start)

    def bundles(self) -> Iterator[ChannelBundle]:
        return map(self.bundle_at, range(len(self.reader.listed)))

    def fetched_ahead(self) -> "_Selection":
        self.reader.expect_all()
        return self


class CheckpointTable(NamedTuple):
    """The `ChannelTable` of one operator in a checkpoint."""

    checkpoint: Checkpoint
    operator: Operator
    # By gate, the partition that feeds it, where that is known.
    partitions: Mapping[int, End]
    # The gates whose channels may go on in an output that is not paired.
    cut_gates: Collection[int] = ()
    # The only one that is wanted, if any.
    gate: int | None = None

    def gates_in_flight(self) -> list[int]:
        gates = {*self.operator.inputs, *self.partitions} if self.gate is None else {self.gate}
        return sorted(gate for gate in gates if gate in self.operator.inputs or has_bytes(self.partitions.get(gate)))

    def select(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        """As `bundles`, for a caller that reads only some of them."""
        return self._selection(wanted).bundles()

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        return self._selection(wanted).fetched_ahead().bundles()

    def channel_count(self) -> int:
        return sum(max(len(each.received), len(each.unsent)) for each in self._sides().values())

    def packs(self, wanted: ChannelFilter | None = None) -> Iterator[PackedBundles]:
        selection = self._selection(wanted).fetched_ahead()
        return (PackedBundles(pack, pack.first, selection.bundle_at) for pack in selection.reader.packs())

    def size(self) -> int:
        return sum(each.received.table.payload_size + each.unsent.table.payload_size for each in self._sides().values())

    def of_gate(self, gate: int) -> ChannelTable:
        return self._replace(gate=gate) if self.gate in (None, gate) else OneGate(self, gate)

    def _selection(self, wanted: ChannelFilter | None) -> _Selection:
        return _Selection(PackReader(self.checkpoint, self._sides(), wanted), self.operator)

    def _sides(self) -> dict[int, Sides]:
        sides = {}
        for gate in self.gates_in_flight():
            received, unsent = inputs_of(End(self.operator, gate)), outputs_of(self.partitions.get(gate))
            sides[gate] = Sides(received, unsent, complete=gate not in self.cut_gates)
        return sides


class OutputTable(NamedTuple):
    """The `ChannelTable` of an output that is read alone. Its one gate has the partition's number."""

    checkpoint: Checkpoint
    partition: End
    # By channel, for those that start inside an element.
    starts: Mapping[tuple[int, int], Start]

    def gates_in_flight(self) -> list[int]:
        return [self.partition.number]

    def select(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        """As `bundles`, for a caller that reads only some of them."""
        return self._selection(wanted).bundles()

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        return self._selection(wanted).fetched_ahead().bundles()

    def size(self) -> int:
        shifts = sum(len(start.head) - start.skip for start in self.starts.values())
        return outputs_of(self.partition).table.payload_size + shifts

    def of_gate(self, gate: int) -> ChannelTable:
        return self if gate == self.partition.number else OneGate(self, gate)

    def _selection(self, wanted: ChannelFilter | None) -> _Selection:
        operator, number = self.partition
        reader = PackReader(self.checkpoint, {number: Sides(NO_HANDLES, outputs_of(self.partition))}, wanted)
        return _Selection(reader, operator, self.starts)
