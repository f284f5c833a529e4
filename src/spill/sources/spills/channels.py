"""Spills as the kernels' input."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from spill.runtime.caching import cached_property
from spill.scan.bundles import Channel, ChannelSize
from spill.scan.table import ChannelFilter, ChannelTable, OneGate
from spill.store.channel import ChannelInfo
from spill.store.channel_bytes import channel_pieces, locate_byte
from spill.store.manifest import Manifest
from spill.store.state import FetchedChannelState, files_of


class SpillBundle(NamedTuple):
    """All channels of a spill, or only `channels`."""

    state: FetchedChannelState
    subtask: int = 0
    channels: list[ChannelInfo] | None = None

    @property
    def size(self) -> int:
        return sum(file.size for file in files_of(self.state).files)

    @property
    def complete(self) -> bool:
        return True

    def declared_sizes(self) -> dict[Channel, ChannelSize]:
        return {}

    def pieces(self) -> Iterator[tuple[Channel, memoryview]]:
        return channel_pieces(self.state, self.channels)

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        return locate_byte(self.state, channel, offset)

    def address_prefix(self) -> None:
        return None

    def describe(self, channel: Channel) -> str:
        return str(ChannelInfo(*channel))


@dataclass(frozen=True)
class SpillTable:
    """The `ChannelTable` of one operator's spills."""

    # By subtask.
    states: Mapping[int, FetchedChannelState]
    # Whether these are Flink's own files, which have no manifest.
    bare: bool = False

    def manifests(self) -> list[Manifest]:
        return [files_of(state).manifest for state in self.states.values()]

    def key_groups(self) -> dict[int, frozenset[int]] | None:
        """By subtask, if a table of owners gave them out."""
        origins = {subtask: files_of(state).manifest.origin for subtask, state in self.states.items()}
        return {subtask: frozenset(each.key_groups or ()) for subtask, each in origins.items() if each.owners} or None

    def gates_in_flight(self) -> list[int]:
        return sorted({gate for manifest in self.manifests() for gate, _ in manifest.channels})

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[SpillBundle]:
        # In bare files damage may hide even the first channel, and must still be met.
        must_be_read = self.bare and not self.gates_in_flight()
        for subtask, state in self.states.items():
            channels = [channel for channel in state.channels if wanted is None or wanted(subtask, channel)]
            if channels or must_be_read:
                yield SpillBundle(state, subtask, channels)

    def size(self) -> int:
        return sum(SpillBundle(state).size for state in self.states.values())

    def of_gate(self, gate: int) -> ChannelTable:
        return _SpillGate(gate, self._bundles_by_gate[gate]) if gate in self._bundles_by_gate else OneGate(self, gate)

    @cached_property
    def _bundles_by_gate(self) -> Mapping[int, list[SpillBundle]]:
        found = defaultdict(list)
        for subtask, state in self.states.items():
            by_gate = defaultdict(list)
            for channel in state.channels:
                by_gate[channel.gate].append(channel)
            for gate, channels in by_gate.items():
                found[gate].append(SpillBundle(state, subtask, channels))
        return found


class _SpillGate(NamedTuple):
    """The `ChannelTable` of one gate that has data."""

    gate: int
    whole_bundles: list[SpillBundle]

    def gates_in_flight(self) -> list[int]:
        return [self.gate]

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[SpillBundle]:
        for state, subtask, all_channels in self.whole_bundles:
            if channels := [channel for channel in all_channels or () if wanted is None or wanted(subtask, channel)]:
                yield SpillBundle(state, subtask, channels)

    def size(self) -> int:
        return sum(bundle.size for bundle in self.whole_bundles)

    def of_gate(self, gate: int) -> ChannelTable:
        return self if gate == self.gate else OneGate(self, gate)
