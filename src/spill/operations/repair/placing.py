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


class Placer:
    def __init__(self, removals: Removals) -> None:
        self._removals = removals
        # By the place of a channel's first handle: where each of its watermarks ends, and its time.
        self._watermarks: dict[int, list[tuple[int, int]]] = {}

    def offset_for(self, old: ChannelBundle, offset: int, new: ChannelBundle) -> int:
        """For the record at `offset` of `old`. A channel is never idle at its start, or just behind a watermark."""
        if not (own := self._watermarks_of(old)):
            return 0
        ahead_of = [time for end, time in own if end > offset]
        latest = min(ahead_of) - 1 if ahead_of else max(time for _, time in own)
        place = 0
        for end, time in self._watermarks_of(new):
            if time > latest:
                break
            place = end
        return place

    def _watermarks_of(self, bundle: ChannelBundle) -> list[tuple[int, int]]:
        if (known := self._watermarks.get(bundle.handles[0].at)) is not None:
            return known
        found = self._watermarks[bundle.handles[0].at] = []
        try:
            for offset, element in elements_of(bundle, self._removals.end_of(bundle)):
                if (time := watermark_time(element)) is not None:
                    found.append((offset + len(element), time))
        except ElementError as report:
            raise locate_error(bundle, bundle.channel, report) from None
        return found
