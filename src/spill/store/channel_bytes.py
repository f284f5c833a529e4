"""A spill as the bytes of its channels, for the rooms that run them through a kernel."""

from collections.abc import Iterable, Iterator

from spill.store.channel import ChannelInfo
from spill.store.reader import cursor_of
from spill.store.state import FetchedChannelState, files_of


def channel_pieces(
    state: FetchedChannelState, channels: Iterable[tuple[int, int]] | None
) -> Iterator[tuple[ChannelInfo, memoryview]]:
    """Without a copy, so each is valid until the next is asked for."""
    with cursor_of(state.reader(channels=channels)) as cursor:
        while body := cursor.next_body():
            while body.remaining:
                yield body.channel, cursor.borrow(body)


def locate_byte(state: FetchedChannelState, channel: tuple[int, int], offset: int) -> tuple[str, int]:
    """The file, and the offset in it, of one of a channel's bytes."""
    spill = files_of(state)
    with cursor_of(state.reader(channels=[channel])) as cursor:
        while body := cursor.next_body():
            if offset < body.length:
                return spill.files[body.file].path, body.at + offset
            offset -= body.length
    return str(spill.location), 0
