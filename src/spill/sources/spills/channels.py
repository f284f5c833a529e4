"""Spills as the kernels' input."""

from collections.abc import Iterator
from dataclasses import dataclass

from spill.scan.bundles import Channel
from spill.store.channel import ChannelInfo
from spill.store.channel_bytes import channel_pieces, locate_byte
from spill.store.state import FetchedChannelState, files_of


@dataclass(frozen=True, slots=True)
class SpillBundle:
    state: FetchedChannelState
    subtask: int = 0
    channels: list[ChannelInfo] | None = None
    complete = True

    @property
    def size(self) -> int:
        return sum(file.size for file in files_of(self.state).files)

    def pieces(self) -> Iterator[tuple[Channel, memoryview]]:
        return channel_pieces(self.state, self.channels)

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        return locate_byte(self.state, channel, offset)

    def describe(self, channel: Channel) -> str:
        return str(ChannelInfo(*channel))
