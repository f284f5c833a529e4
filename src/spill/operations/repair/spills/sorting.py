"""The second pass of a salvage: a spill's bytes go either to the new spill or to `dropped.jsonl`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from spill.operations.repair.dropped_log import DroppedLog
from spill.operations.repair.spills.survey import Cut
from spill.operations.repair.updates import row_kind_of
from spill.records._elements import Splitter
from spill.records.elements import is_record
from spill.sources.inputs import AnyInput
from spill.sources.source import source_changed
from spill.store.channel import ChannelInfo
from spill.store.remains import Gap, Part, Remains


class _LastRecord:
    """Of the bytes that a channel keeps."""

    def __init__(self) -> None:
        self.element: bytes | None = None
        self._found: list[tuple[int, bytes]] = []
        self._splitter = Splitter(self._found)

    def feed(self, data: memoryview) -> None:
        self._splitter.feed(data)
        self.element = next((element for _, element in reversed(self._found) if is_record(element)), self.element)
        self._found.clear()


class Sorter:
    """For one spill, which `path` names."""

    def __init__(
        self, path: str, operator_input: AnyInput, subtask: int, cuts: Mapping[ChannelInfo, Cut], log: DroppedLog
    ) -> None:
        self._path = path
        self._input = operator_input
        self._subtask = subtask
        self._cuts = cuts
        self._log = log
        # The bytes before each channel's first gap, and the channels that have had one.
        self._offsets = Counter[ChannelInfo]()
        self._broken: set[ChannelInfo] = set()
        self._last = {channel: _LastRecord() for channel, cut in cuts.items() if cut.holds_elements}

    def kept_parts(self, remains: Remains, advance: Callable[[int], None]) -> Iterator[tuple[ChannelInfo, memoryview]]:
        """Every byte is verified again, so a disk that answers otherwise now can leave no gap."""
        for channel, cut in self._cuts.items():
            if cut.uncertain:  # it may have no other line
                self._write(channel, offset=cut.kept, bytes="", damage=str(cut.error))
        for found in remains.walk(advance):
            if isinstance(found, Gap):
                self._take_gap(found)
            elif found.channel not in self._cuts:
                yield found.channel, found.data
            elif kept := self._take_part(found):
                yield found.channel, kept
        self._look_for_half_updates()

    def _take_part(self, part: Part) -> memoryview:
        """Return what is kept of it."""
        channel, cut, offset = part.channel, self._cuts[part.channel], None
        size = 0
        if channel not in self._broken:
            size = max(0, cut.kept - self._offsets[channel])
            offset = self._offsets[channel] + size
            self._offsets[channel] += len(part.data)
        if size < len(part.data):
            self._write(channel, offset=offset, bytes=part.data[size:].hex(), damage=str(cut.error))
        if size and channel in self._last:
            self._last[channel].feed(part.data[:size])
        return part.data[:size]

    def _take_gap(self, gap: Gap) -> None:
        for channel in gap.channels - self._broken:
            if channel not in self._cuts or self._offsets[channel] < self._cuts[channel].kept:
                raise source_changed(self._path)
            self._broken.add(channel)
        only = next(iter(gap.channels)) if len(gap.channels) == 1 else None
        self._write(only, file=gap.path, file_offset=gap.offset, stored=gap.found.hex(), damage=str(gap.damage))

    def _look_for_half_updates(self) -> None:
        for channel, last in self._last.items():
            if last.element:
                kind = row_kind_of(self._input.gates[channel.gate].typed_spec, last.element)
                self._log.updates.given_up_after(kind, f"the last record kept of subtask {self._subtask}, {channel}")

    def _write(self, channel: ChannelInfo | None, **fields: object) -> None:
        gate, number = channel or (None, None)
        place = {
            "operator": self._input.receiver.label or "",
            "subtask": self._subtask,
            "gate": gate,
            "channel": number,
        }
        self._log.write_line(json.dumps(place | fields).encode() + b"\n")
