"""The first records of some of a gate's channels, for questions that need no full pass."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from spill.errors import SpillError
from spill.records._elements import Splitter
from spill.records.elements import is_record
from spill.scan.bundles import Bundle, Channel, feed_bundle
from spill.scan.table import ChannelTable

_MOST_SUBTASKS = 8
_CHANNELS_PER_SUBTASK = 8
_BYTES_PER_BUNDLE = 1 << 16

# Each record's element, with the subtask that held it.
Sample = list[tuple[int, bytes]]


def sample_records(channels: ChannelTable, gate: int) -> Sample:
    chosen: dict[int, set[Channel]] = {}

    def wanted(subtask: int, channel: Channel) -> bool:
        if channel[0] != gate or (subtask not in chosen and len(chosen) == _MOST_SUBTASKS):
            return False
        of_subtask = chosen.setdefault(subtask, set())
        if len(of_subtask) < _CHANNELS_PER_SUBTASK:
            of_subtask.add(channel)
        return channel in of_subtask

    bundles = islice(channels.bundles(wanted), _MOST_SUBTASKS * _CHANNELS_PER_SUBTASK)
    return [(bundle.subtask, record) for bundle in bundles for record in _first_records(bundle)]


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
