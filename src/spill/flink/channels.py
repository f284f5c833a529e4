"""Each operator's channels in a checkpoint, joined from both sides of their edges."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from spill.errors import CorruptionError
from spill.flink.checkpoint import CHUNK_HEAD, Checkpoint, Piece
from spill.flink.graph.ends import End, inputs_of, outputs_of
from spill.flink.metadata.model import Handle, Operator
from spill.flink.metadata.tags import STREAM_HEADER
from spill.scan.addresses import short_id
from spill.scan.bundles import Channel, ChannelSize
from spill.scan.table import ChannelFilter
from spill.store.channel import ChannelInfo


class ChannelBundle(NamedTuple):
    """One channel: first what its receiver had taken in, then what its sender had not yet sent."""

    checkpoint: Checkpoint
    operator: Operator
    subtask: int
    channel: ChannelInfo
    received: Handle | None
    unsent: Handle | None
    complete: bool

    @property
    def handles(self) -> list[Handle]:
        return [handle for handle in (self.received, self.unsent) if handle]

    @property
    def size(self) -> int:
        return sum(map(payload_size, self.handles))

    def declared_sizes(self) -> dict[Channel, ChannelSize]:
        return {self.channel: ChannelSize(self.size, payload_size(self.unsent) if self.unsent else 0)}

    def located_pieces(self) -> Iterator[Piece]:
        try:
            for handle in self.handles:
                yield from self.checkpoint.pieces(handle)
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

    def describe(self, channel: Channel) -> str:
        return f"operator {self.operator}, subtask {self.subtask}, {self.channel}"


class CheckpointTable(NamedTuple):
    """The `ChannelTable` of one operator in a checkpoint."""

    checkpoint: Checkpoint
    operator: Operator
    # By gate, the partition that feeds it, where that is known.
    partitions: Mapping[int, End]
    # False if some output that might be this operator's could not be paired.
    all_paired: bool = True

    def gates_in_flight(self) -> list[int]:
        fed = [gate for gate, partition in self.partitions.items() if outputs_of(partition)]
        return sorted({*self.operator.inputs, *fed})

    def select(self, wanted: ChannelFilter | None = None) -> list[ChannelBundle]:
        """As `bundles`, but nothing is fetched ahead."""
        found = []
        for gate in self.gates_in_flight():
            received, unsent = inputs_of(End(self.operator, gate)), outputs_of(self.partitions.get(gate))
            complete = self.all_paired or gate in self.partitions
            for subtask, sender in received.keys() | unsent.keys():
                channel = ChannelInfo(gate, sender)
                if wanted is None or wanted(subtask, channel):
                    sides = received.get((subtask, sender)), unsent.get((subtask, sender))
                    found.append(ChannelBundle(self.checkpoint, self.operator, subtask, channel, *sides, complete))
        found.sort(key=lambda bundle: (bundle.subtask, bundle.channel))
        return found

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        bundles = self.select(wanted)
        self.checkpoint.expect(handle for bundle in bundles for handle in bundle.handles)
        return iter(bundles)

    def size(self) -> int:
        sides = [*self.operator.inputs.values(), *map(outputs_of, self.partitions.values())]
        return sum(payload_size(handle) for handles in sides for handle in handles.values())


def payload_size(handle: Handle) -> int:
    """Without the chunks' length fields. An inlined channel's size may count its stream's header too."""
    stored = min(handle.size, handle.stream.size - len(STREAM_HEADER))
    return max(0, stored - CHUNK_HEAD * len(handle.offsets))


def short_id_in(checkpoint: Checkpoint, operator_id: str) -> str:
    """What the addresses of an operator's records start with."""
    return short_id(operator_id, (operator.id for operator in checkpoint.operators))
