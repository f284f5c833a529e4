"""A spill as the bytes of its channels, for the rooms that run them through a kernel."""

from collections.abc import Iterable, Iterator

from spill.store.channel import ChannelInfo
from spill.store.state import FetchedChannelState, files_of


def channel_pieces(
    state: FetchedChannelState, channels: Iterable[tuple[int, int]] | None
) -> Iterator[tuple[ChannelInfo, memoryview]]:
    """Without a copy, so each is valid until the next is asked for."""
    with state.reader(channels=channels) as reader:
        for segment in reader:
            while segment.remaining:
                yield segment.channel, segment._borrow()


def locate_byte(state: FetchedChannelState, channel: tuple[int, int], offset: int) -> tuple[str, int]:
    """The file, and the offset in it, of one of a channel's bytes."""
    with state.reader(channels=[channel]) as reader:
        for segment in reader:
            if offset < segment.length:
                return files_of(state).files[segment._file].path, segment._at + offset
            offset -= segment.length
    return str(files_of(state).location), 0
