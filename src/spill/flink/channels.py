"""Each operator's channels in a checkpoint, joined from both sides of their edges."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from spill.errors import CorruptionError
from spill.flink.checkpoint import Checkpoint, Piece
from spill.flink.graph.pairing import End, inputs_of, outputs_of
from spill.flink.metadata.model import Handle, Operator
from spill.scan.bundles import Channel
from spill.scan.inputs import Input, Wanted
from spill.store.channel import ChannelInfo


class StoredChannel(NamedTuple):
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


def payload_size(handle: Handle) -> int:
    """Without the chunks' length fields. An inlined channel's size may count its stream's header too."""
    return max(0, min(handle.size, handle.stream.size - 4) - 4 * len(handle.offsets))


@dataclass(eq=False)
class OperatorInput(Input):
    checkpoint: Checkpoint = field(kw_only=True)
    operator: Operator = field(kw_only=True)
    # By gate, the partition that feeds it, where that is known.
    partitions: dict[int, End] = field(kw_only=True)
    # Whether some output that might be this operator's could not be paired.
    unsettled: bool = field(kw_only=True)

    def why_keyed(self, gate: int) -> str | None:
        return f"{self.operator} has keyed state" if self.operator.has_keyed_state else None

    def gates_in_flight(self) -> list[int]:
        return sorted({*self.operator.inputs, *(gate for gate, end in self.partitions.items() if outputs_of(end))})

    def channels(self, wanted: Wanted | None = None) -> list[StoredChannel]:
        found = []
        for gate in self.gates_in_flight():
            received, unsent = inputs_of(End(self.operator, gate)), outputs_of(self.partitions.get(gate))
            complete = gate in self.partitions or not self.unsettled
            for key in received.keys() | unsent.keys():
                subtask, channel = key[0], ChannelInfo(gate, key[1])
                if wanted is None or wanted(subtask, channel):
                    sides = received.get(key), unsent.get(key)
                    found.append(StoredChannel(self.checkpoint, self.operator, subtask, channel, *sides, complete))
        found.sort(key=lambda stored: stored[2:4])
        return found

    def bundles(self, wanted: Wanted | None = None) -> Iterator[StoredChannel]:
        channels = self.channels(wanted)
        self.checkpoint.expect(handle for stored in channels for handle in stored.handles)
        return iter(channels)

    def size(self) -> int:
        sides = [*self.operator.inputs.values(), *map(outputs_of, self.partitions.values())]
        return sum(payload_size(handle) for handles in sides for handle in handles.values())
