"""Runs stored channels through kernels, and puts a file and a place on what the kernels report."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from spill.errors import ElementError, MismatchError, SpillError
from spill.records._elements import ElementStream
from spill.scan.addresses import record_address
from spill.scan.job_streams import ThrownError

# A gate's number, and the channel's number in that gate.
Channel = tuple[int, int]


class ChannelSize(NamedTuple):
    """`unsent` is the share of `total` that the sender still held."""

    total: int
    unsent: int = 0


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

    def declared_sizes(self) -> Mapping[Channel, ChannelSize]:
        """Of those channels whose size is known without reading them."""

    def pieces(self) -> Iterator[tuple[Channel, bytes | memoryview]]:
        """Each is valid until the next is asked for."""

    def locate(self, channel: Channel, offset: int) -> tuple[str, int]:
        """The file, and the offset in it, of one of a channel's bytes."""

    def address_prefix(self) -> str | None:
        """What the addresses of its records start with, if they have any."""

    def describe(self, channel: Channel) -> str:
        """The channel as a message names it."""


class WrongKeyError(MismatchError):
    """A record lies with a subtask that does not own its key. A user gets this as a plain `MismatchError`."""

    def __init__(self, message: str, gate: int) -> None:
        super().__init__(message)
        self.gate = gate

    def __reduce__(self) -> tuple[type["WrongKeyError"], tuple[str, int]]:
        return WrongKeyError, (str(self), self.gate)


def locate_error(bundle: Bundle, channel: Channel, report: ElementError) -> SpillError:
    if isinstance(report, ThrownError) and report.element and (prefix := bundle.address_prefix()):
        address = record_address(prefix, report.offset, report.element)
        report = ElementError(report.kind, report.offset, f"{report.cause}. Its address is {address}")
    error = report.located(bundle.describe(channel), *bundle.locate(channel, report.offset))
    return WrongKeyError(str(error), channel[0]) if report.kind == ElementError.KEY else error


def feed_bundle(
    bundle: Bundle,
    open_stream: Callable[[Channel], ElementStream | None],
    on_error: Callable[[Channel, SpillError], None] | None = None,
    copy_to: Callable[[Channel, bytes | memoryview], None] | None = None,
) -> Iterator[int]:
    """Feed each channel to its stream, yielding the size of each piece. A channel without a stream is skipped.

    With `on_error`, a bad element ends only its own channel.
    """
    streams: dict[Channel, ElementStream | None] = {}

    def fail(channel: Channel, report: ElementError) -> None:
        error = locate_error(bundle, channel, report)
        if on_error is None:
            raise error from None
        streams[channel] = None
        on_error(channel, error)

    for channel, data in bundle.pieces():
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
        if stream is not None and bundle.complete:
            try:
                stream.end()
            except ElementError as report:
                fail(channel, report)
