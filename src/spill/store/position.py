"""A point in a spill, and the form in which callers store it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from spill.errors import UnsupportedError, UsageError
from spill.store.channel import ChannelInfo
from spill.store.manifest import checksum_of

VERSION = 1
Position = dict[str, Any]
# The channels that a reader follows. None stands for all.
ChannelSet = frozenset[ChannelInfo] | None


class SpillOffset(NamedTuple):
    """`consumed` bytes into the body of the segment whose header is at plain byte `header` of a file."""

    file: int = 0
    header: int = 0
    consumed: int = 0


def channel_set(channels: Iterable[tuple[int, int]] | None) -> ChannelSet:
    if channels is None:
        return None
    try:
        return frozenset(ChannelInfo(*map(_whole_number, channel)) for channel in channels)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"channels must be a collection of ChannelInfo, not {channels!r:.200}") from None


def _whole_number(number: Any) -> int:
    """A "1" would match no channel, and yet be stored in a position as 1."""
    if int(number) != number:
        raise ValueError(number)
    return int(number)


def to_position(identity: str, offset: SpillOffset, channels: ChannelSet) -> Position:
    position: Position = {
        "version": VERSION,
        "spill": identity,
        "file": offset.file,
        "offset": offset.header,
        "consumed": offset.consumed,
    }
    if channels is not None:
        position["channels"] = [[int(gate), int(channel)] for gate, channel in sorted(channels)]
    # An offset that was changed in storage would be read as a header, and yield plausible nonsense.
    return {**position, "checksum": checksum_of(position)}


def from_position(identity: str, position: Mapping[str, Any]) -> tuple[SpillOffset, ChannelSet]:
    try:
        fields = dict(position)
        if fields["version"] != VERSION:
            raise UnsupportedError(f"the position has version {fields['version']!r:.20}; this release reads {VERSION}")
        checksum = fields.pop("checksum")
        intact = checksum == checksum_of(fields)
        spill = fields["spill"]
        offset = SpillOffset(fields["file"], fields["offset"], fields["consumed"])
    except (KeyError, TypeError, ValueError, RecursionError):
        raise UsageError(f"{position!r:.200} is no position") from None
    if spill != identity:
        raise UsageError(f"the position is from another spill: {spill!r:.40}, not {identity!r}")
    if not intact or not all(type(number) is int and number >= 0 for number in offset):
        raise UsageError("the position was changed after it was taken: it does not match its checksum")
    return offset, channel_set(fields.get("channels"))
