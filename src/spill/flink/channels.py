"""Each operator's channels in a checkpoint, joined from both sides of their edges."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from spill.errors import CorruptionError
from spill.flink.checkpoint import Checkpoint, Piece
from spill.flink.graph.ends import End, has_bytes, inputs_of, outputs_of, payload_size
from spill.flink.graph.evidence import Start
from spill.flink.metadata.model import Handle, Operator
from spill.scan.addresses import address_prefix, short_id
from spill.scan.bundles import Channel, ChannelSize
from spill.scan.table import ChannelFilter
from spill.store.channel import ChannelInfo


class ChannelBundle(NamedTuple):
    """One channel: first what its receiver had taken in, then what its sender had not yet sent.

    With a `start`, it is a channel of an output that is read alone. Then `operator` is the sender, and the gate of
    `channel` is the partition's number.
    """

    checkpoint: Checkpoint
    operator: Operator
    subtask: int
    channel: ChannelInfo
    received: Handle | None
    unsent: Handle | None
    complete: bool
    start: Start | None = None

    @property
    def handles(self) -> list[Handle]:
        return [handle for handle in (self.received, self.unsent) if handle]

    @property
    def size(self) -> int:
        return sum(map(payload_size, self.handles)) + self.shift

    @property
    def shift(self) -> int:
        """The offset in the channel at which its stored bytes start."""
        return len(self.start.head) - self.start.skip if self.start else 0

    def declared_sizes(self) -> dict[Channel, ChannelSize]:
        return {self.channel: ChannelSize(self.size, payload_size(self.unsent) if self.unsent else 0)}

    def located_pieces(self) -> Iterator[Piece]:
        head, skip = self.start or Start()
        if head:
            yield Piece(head, self.checkpoint.path, self.handles[0].at)
        try:
            for handle in self.handles:
                for piece in self.checkpoint.pieces(handle):
                    yield Piece(piece.data[skip:], piece.file, piece.offset + skip) if skip else piece
                    skip = max(0, skip - len(piece.data))
        except CorruptionError as error:
            raise CorruptionError(error.file, error.offset, f"{self.describe(self.channel)}: {error.cause}") from None

    def pieces(self) -> Iterator[tuple[Channel, bytes]]:
        return ((self.channel, piece.data) for piece in self.located_pieces())

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        for piece in self.located_pieces():
            if offset < len(piece.data):
                return piece.file, piece.offset + offset
            offset -= len(piece.data)
        return self.checkpoint.path, self.handles[-1].at

    def address_prefix(self) -> str:
        """What the addresses of its records start with."""
        operator = short_id_in(self.checkpoint, self.operator.id)
        return address_prefix(operator, self.subtask, *self.channel, is_output=self.start is not None)

    def describe(self, channel: Channel) -> str:
        if self.start is not None:
            partition, sender = self.channel
            return f"operator {self.operator}, subtask {sender}, partition {partition}, to subtask {self.subtask}"
        return f"operator {self.operator}, subtask {self.subtask}, {self.channel}"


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
        fed = [gate for gate, partition in self.partitions.items() if has_bytes(partition)]
        return sorted(gate for gate in {*self.operator.inputs, *fed} if self.gate in (None, gate))

    def select(self, wanted: ChannelFilter | None = None) -> list[ChannelBundle]:
        """As `bundles`, but nothing is fetched ahead."""
        found = []
        for gate in self.gates_in_flight():
            received, unsent = inputs_of(End(self.operator, gate)), outputs_of(self.partitions.get(gate))
            complete = gate not in self.cut_gates
            for subtask, sender in received.keys() | unsent.keys():
                channel = ChannelInfo(gate, sender)
                if wanted is None or wanted(subtask, channel):
                    sides = received.get((subtask, sender)), unsent.get((subtask, sender))
                    found.append(ChannelBundle(self.checkpoint, self.operator, subtask, channel, *sides, complete))
        found.sort(key=lambda bundle: (bundle.subtask, bundle.channel))
        return found

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        return _fetched_ahead(self.checkpoint, self.select(wanted))

    def size(self) -> int:
        gates = self.gates_in_flight()
        sides = [inputs_of(End(self.operator, gate)) for gate in gates]
        sides += [outputs_of(self.partitions.get(gate)) for gate in gates]
        return sum(payload_size(handle) for handles in sides for handle in handles.values())


class OutputTable(NamedTuple):
    """The `ChannelTable` of an output that is read alone. Its one gate has the partition's number."""

    checkpoint: Checkpoint
    partition: End
    # By channel, for those that start inside an element.
    starts: Mapping[tuple[int, int], Start]

    def gates_in_flight(self) -> list[int]:
        return [self.partition.number]

    def select(self, wanted: ChannelFilter | None = None) -> list[ChannelBundle]:
        """As `bundles`, but nothing is fetched ahead."""
        operator, number = self.partition
        found = []
        for (subtask, sender), handle in sorted(outputs_of(self.partition).items()):
            channel, start = ChannelInfo(number, sender), self.starts.get((subtask, sender), Start())
            if wanted is None or wanted(subtask, channel):
                found.append(ChannelBundle(self.checkpoint, operator, subtask, channel, None, handle, True, start))
        return found

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        return _fetched_ahead(self.checkpoint, self.select(wanted))

    def size(self) -> int:
        return sum(bundle.size for bundle in self.select())


def _fetched_ahead(checkpoint: Checkpoint, bundles: list[ChannelBundle]) -> Iterator[ChannelBundle]:
    checkpoint.expect(handle for bundle in bundles for handle in bundle.handles)
    return iter(bundles)


def short_id_in(checkpoint: Checkpoint, operator_id: str) -> str:
    """What the addresses of an operator's records start with."""
    return short_id(operator_id, (operator.id for operator in checkpoint.operators))
