"""One operator's stored channels, wherever they are stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from spill.scan._packs import Pack
from spill.scan.bundles import Bundle, Channel

# Says whether a subtask's channel is wanted.
ChannelFilter = Callable[[int, Channel], bool]


@dataclass(frozen=True, slots=True)
class GateFilter:
    """A `ChannelFilter` that goes by the subtask and the gate alone, so that a table need not ask for each channel."""

    is_wanted: Callable[[int, int], bool]

    def __call__(self, subtask: int, channel: Channel) -> bool:
        return self.is_wanted(subtask, channel[0])


class ChannelTable(Protocol):
    """It is only read, and knows nothing of types and keys."""

    def gates_in_flight(self) -> list[int]:
        """The gates that have data, sorted."""

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[Bundle]:
        """In the order of their subtasks."""

    def size(self) -> int:
        """About how many bytes all bundles hold."""

    def of_gate(self, gate: int) -> "ChannelTable":
        """The channels of one gate. Whoever goes through the gates in turn would otherwise pass all for each."""


class OneGate(NamedTuple):
    """`of_gate`, for a table that has no quicker way to a gate's channels than to pass the others by."""

    whole: ChannelTable
    gate: int

    def gates_in_flight(self) -> list[int]:
        return [gate for gate in self.whole.gates_in_flight() if gate == self.gate]

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[Bundle]:
        return self.whole.bundles(
            lambda subtask, channel: channel[0] == self.gate and (wanted is None or wanted(subtask, channel))
        )

    def size(self) -> int:
        return sum(bundle.size for bundle in self.bundles())

    def of_gate(self, gate: int) -> ChannelTable:
        return self if gate == self.gate else OneGate(self, gate)


class PackedBundles(NamedTuple):
    """`bundle_at(first + index)` is the pack's channel of that index, as a bundle."""

    pack: Pack
    first: int
    bundle_at: Callable[[int], Bundle]


@runtime_checkable
class PackingTable(Protocol):
    """A `ChannelTable` in which each bundle is one channel, and which can give many at once."""

    def channel_count(self) -> int:
        """About how many there are."""

    def packs(self, wanted: ChannelFilter | None = None) -> Iterator[PackedBundles]:
        """The same channels as `bundles` gives, in the same order."""
