"""The first records of some of a gate's channels, for questions that need no full pass."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from spill.errors import SpillError
from spill.records._elements import Splitter
from spill.records.elements import is_record, value_bytes
from spill.scan.bundles import Bundle, Channel, feed_bundle
from spill.scan.table import ChannelTable

_MOST_SUBTASKS = 8
_CHANNELS_PER_SUBTASK = 8
_BYTES_PER_BUNDLE = 1 << 16
# Once so much is held, a record that is larger than a bundle's share is left where it is stored.
_ENOUGH_HELD = 8 << 20


class SampledRecord(NamedTuple):
    """The record at `place` among the first ones of `bundle`. One that is not `held` is read anew for each use."""

    subtask: int
    size: int
    held: bytes | None
    bundle: Bundle
    place: int

    def element(self) -> bytes:
        if element := self.held or next(islice(_first_records(self.bundle), self.place, None), None):
            return element
        raise SpillError(f"a record of subtask {self.subtask} is gone: the files changed while they were being read")

    def value(self) -> bytes:
        return value_bytes(self.element())


Sample = list[SampledRecord]


def sample_records(channels: ChannelTable, gate: int) -> Sample:
    chosen: dict[int, set[Channel]] = {}

    def wanted(subtask: int, channel: Channel) -> bool:
        if subtask not in chosen and len(chosen) == _MOST_SUBTASKS:
            return False
        of_subtask = chosen.setdefault(subtask, set())
        if len(of_subtask) < _CHANNELS_PER_SUBTASK:
            of_subtask.add(channel)
        return channel in of_subtask

    sample, total = [], 0
    for bundle in islice(channels.of_gate(gate).bundles(wanted), _MOST_SUBTASKS * _CHANNELS_PER_SUBTASK):
        for place, element in enumerate(_first_records(bundle)):
            is_held = len(element) <= _BYTES_PER_BUNDLE or total < _ENOUGH_HELD
            sample.append(SampledRecord(bundle.subtask, len(element), element if is_held else None, bundle, place))
            total += len(element)
    return sample


def thinned(sample: Sample, most: int) -> Sample:
    """At most so many records, evenly spread."""
    return sample[:: len(sample) // most + 1]


def _first_records(bundle: Bundle) -> Iterator[bytes]:
    found: list[tuple[int, bytes]] = []
    bytes_read = 0
    with suppress(SpillError):  # damage is for the real pass to report
        for size in feed_bundle(bundle, lambda _: Splitter(found)):
            bytes_read += size
            if found and bytes_read >= _BYTES_PER_BUNDLE:
                break
    return (element for _, element in found if is_record(element))
