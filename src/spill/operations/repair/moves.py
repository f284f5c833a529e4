"""Where each side of each edge goes in the new checkpoint, and how its bytes get there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from spill.errors import MismatchError
from spill.flink.graph.ends import End
from spill.flink.metadata.model import Operator
from spill.flink.metadata.splicing import NewChannelState, Side
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.reading import Channel, Element, Read
from spill.operations.preflight.records import Owners, Records
from spill.records.elements import is_record
from spill.records.job_code import Thrown

_MOST_BUFFERED = 8 << 20
_LARGEST_CHUNK = 1 << 20

# A gate or a partition, and whether it is a gate.
StoredSide = tuple[End, bool]
_Channels = Iterator[tuple[Channel, Iterable[bytes]]]


class Copy(NamedTuple):
    """The bytes of these, one after the other in each channel."""

    target: Side
    sources: Sequence[StoredSide]


class Rerouting(NamedTuple):
    """Each record of these flows goes to the gate of its owner. Senders past the last are folded onto the others."""

    target: Side
    flows: Sequence[Flow]
    records: Records
    owners: Owners
    senders: int

    @property
    def keeps_watermarks(self) -> bool:
        """In a channel that joins several, one sender's watermark could make another's records late."""
        flow, *others = self.flows
        return not others and flow.least_senders <= self.senders and flow.least_receivers <= self.owners.parallelism


@dataclass(slots=True)
class Moves:
    """What is in none of `copies` and `reroutings` must hold no records, and is left out."""

    copies: list[Copy] = field(default_factory=list)
    reroutings: list[Rerouting] = field(default_factory=list)
    # Flink rescales an edge at random if an earlier one between the same tasks has no handle. These gates get one.
    idle_twins: list[Side] = field(default_factory=list)
    added: Sequence[Operator] = ()
    # A sentence for each edge that moves.
    report: list[str] = field(default_factory=list)

    def write(self, channel_state: NewChannelState, read: Read, stored: Iterable[StoredSide]) -> int:
        """Return how many bytes of watermarks and the like were left out."""
        for target, sources in self.copies:
            write = channel_state.write if len(sources) == 1 else channel_state.write_scattered
            write(target, chain.from_iterable(read(end, is_input=is_input) for end, is_input in sources))
        left_out = [0]
        for rerouting in self.reroutings:
            channel_state.write_scattered(rerouting.target, _chunks(_rerouted(rerouting, left_out)))
        for gate in self.idle_twins:
            channel_state.write_empty(gate)
        taken = {source for copy in self.copies for source in copy.sources}
        taken |= {side for rerouting in self.reroutings for flow in rerouting.flows for side in flow.sides}
        rest = (read(end, is_input=is_input) for end, is_input in stored if (end, is_input) not in taken)
        return left_out[0] + sum(len(chunk) for channels in rest for _, chunks in channels for chunk in chunks)


def in_place(sides: Iterable[StoredSide]) -> list[Copy]:
    return [Copy(Side(end.operator.id, end.number, is_input), [(end, is_input)]) for end, is_input in sides]


def _rerouted(rerouting: Rerouting, left_out: list[int]) -> Iterator[tuple[Channel, bytes]]:
    """Watermarks come last, since a record from another channel may belong before any of them."""
    _, flows, records, owners, senders = rerouting
    control_bytes = 0
    for flow in flows:
        for batch in records.reader.batches(flow):
            moving = [each for each in batch if is_record(each.data)]
            control_bytes += sum(len(each.data) for each in batch if not is_record(each.data))
            for record, owner in zip(moving, records.owners_of(owners, moving), strict=True):
                if isinstance(owner, Thrown):
                    raise MismatchError(
                        f"{flow}: the new job's code fails on a record that it took before: {owner.cause}"
                    )
                yield (owner, record.channel[1] % senders), record.data
    if control_bytes and rerouting.keeps_watermarks:
        elements: Iterable[Element] = chain.from_iterable(records.reader.batches(flows[0]))
        yield from ((each.channel, each.data) for each in elements if not is_record(each.data))
    else:
        left_out[0] += control_bytes


def _chunks(elements: Iterable[tuple[Channel, bytes]]) -> _Channels:
    buffers: defaultdict[Channel, bytearray] = defaultdict(bytearray)

    def flush() -> _Channels:
        for channel, data in sorted(buffers.items()):
            yield channel, [bytes(data[at : at + _LARGEST_CHUNK]) for at in range(0, len(data), _LARGEST_CHUNK)]
        buffers.clear()

    size = 0
    for channel, element in elements:
        buffers[channel] += element
        if (size := size + len(element)) >= _MOST_BUFFERED:
            yield from flush()
            size = 0
    yield from flush()
