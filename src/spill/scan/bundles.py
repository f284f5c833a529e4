"""Runs stored channels through kernels, and puts a file and a place on what the kernels report."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from spill.errors import ElementError, MismatchError, SpillError
from spill.records._elements import ElementStream

Channel = tuple[int, int]
Stream = TypeVar("Stream", bound=ElementStream)


class Bundle(Protocol):
    """Whole channels of one subtask that are read together: one of a checkpoint, or all of a spill."""

    @property
    def subtask(self) -> int: ...

    @property
    def size(self) -> int:
        """About how many bytes `pieces` gives."""

    @property
    def complete(self) -> bool:
        """False where the end of a channel may lie with a sender that is not known."""

    def pieces(self) -> Iterator[tuple[Channel, bytes | memoryview]]:
        """Each is valid until the next is asked for."""

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        """The file, and the offset in it, of one of a channel's bytes."""

    def describe(self, channel: Channel) -> str: ...


def locate_error(part: Bundle, channel: Channel, report: ElementError) -> SpillError:
    error = report.located(part.describe(channel), *part.locate(channel, report.offset))
    if isinstance(error, MismatchError) and report.kind == ElementError.KEY:
        error._wrong_key_of = channel[0]
    return error


def feed_bundle(
    part: Bundle,
    open_stream: Callable[[Channel], Stream | None],
    on_error: Callable[[Channel, SpillError], None] | None = None,
    copy_to: Callable[[Channel, bytes | memoryview], None] | None = None,
) -> Iterator[int]:
    """Feed each channel to its stream, yielding the size of each piece. A channel without a stream is skipped.

    With `on_error`, a bad element ends only its own channel.
    """
    streams: dict[Channel, Stream | None] = {}

    def fail(channel: Channel, report: ElementError) -> None:
        error = locate_error(part, channel, report)
        if on_error is None:
            raise error from None
        streams[channel] = None
        on_error(channel, error)

    for channel, data in part.pieces():
        if channel not in streams:
            streams[channel] = open_stream(channel)
        if (stream := streams[channel]) is not None:
            try:
                stream.feed(data)
            except ElementError as report:
                fail(channel, report)
        if copy_to:
            copy_to(channel, data)
        yield len(data)
    for channel, stream in streams.items():
        if stream is not None and part.complete:
            try:
                stream.end()
            except ElementError as report:
                fail(channel, report)
