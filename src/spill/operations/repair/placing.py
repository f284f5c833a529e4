"""Where a record goes in another subtask's channel from the same sender.

A sender gives each watermark to all its channels. So the record goes behind those that it is known to have followed,
and is never later for a window than it was. Nothing shows its order among the records between two watermarks.
"""

from spill.errors import ElementError
from spill.flink.channels import ChannelBundle
from spill.operations.repair.dropping import elements_of
from spill.operations.repair.removals import Removals
from spill.records.elements import watermark_time
from spill.scan.bundles import locate_error


def offset_for(old: ChannelBundle, offset: int, new: ChannelBundle, removals: Removals) -> int:
    """For the record at `offset` of `old`. Directly behind a watermark a channel is never idle, nor at its start."""
    own = _watermarks(old, removals)
    ahead_of = [time for end, time in own if end > offset]
    behind = [time for end, time in own if end <= offset]
    if not own:
        return 0
    latest = min(ahead_of) - 1 if ahead_of else max(behind)
    place = 0
    for end, time in _watermarks(new, removals):
        if time > latest:
            break
        place = end
    return place


def _watermarks(bundle: ChannelBundle, removals: Removals) -> list[tuple[int, int]]:
    """Where each ends, and its time."""
    found = []
    try:
        for offset, element in elements_of(bundle, removals.end_of(bundle)):
            if (time := watermark_time(element)) is not None:
                found.append((offset + len(element), time))
    except ElementError as report:
        raise locate_error(bundle, bundle.channel, report) from None
    return found
