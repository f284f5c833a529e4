"""Follows one channel's verified bytes, to find where its last good element ends."""

from typing import NamedTuple

from spill.errors import ElementError, SpillError
from spill.records._elements import ElementStream
from spill.records._plan import Plan
from spill.records.elements import LENGTH_SIZE
from spill.scan._tally import Tally
from spill.store.remains import Part

# Of bytes that may be no element, no more than about this many are held.
_MOST_HELD = 1 << 12


class BadElement(NamedTuple):
    offset: int
    error: SpillError


class ElementCheck:
    """For a channel whose bytes must be elements. `bad` has each that is not sound, in order."""

    def __init__(self, title: str, plan: Plan | None) -> None:
        self.tally = Tally(plan)
        self.bad: list[BadElement] = []
        self._title = title
        self._has_failed = False
        self._size = 0
        # The file and the offset in it where the element starts that is not yet whole.
        self._unfinished_at = "", 0

    @property
    def whole_bytes(self) -> int:
        return self.tally.offset

    def feed(self, part: Part) -> None:
        if self._has_failed:
            return
        fatal = []
        try:
            self.tally.feed(part.data)
        except ElementError as report:
            self._has_failed = True
            fatal.append(report)
        for each in self.tally.reports[len(self.bad) :] + fatal:
            self._add(each, self._locate(each.offset, part))
        self._unfinished_at = self._locate(self.tally.offset, part)
        self._size += len(part.data)

    def end(self) -> None:
        """For a channel that has no gap."""
        try:
            if not self._has_failed:
                self.tally.end()
        except ElementError as report:
            self._add(report, self._unfinished_at)

    def _locate(self, offset: int, part: Part) -> tuple[str, int]:
        return self._unfinished_at if offset < self._size else (part.path, part.offset + offset - self._size)

    def _add(self, report: ElementError, place: tuple[str, int]) -> None:
        self.bad.append(BadElement(report.offset, report.located(self._title, *place)))


class AnyBytesCheck:
    """For a channel that may hold any bytes. `whole_bytes` is None once they have proved to be no elements."""

    def __init__(self) -> None:
        self.whole_bytes: int | None = 0
        self._size = 0
        # It takes the channel's bytes from this offset on.
        self._stream, self._start = ElementStream(), 0

    def feed(self, part: Part) -> None:
        if self.whole_bytes is None:
            return
        data = part.data[max(0, self._start - self._size) :]
        self._size += len(part.data)
        if self._size < self._start:
            return
        try:
            self._stream.feed(data)
        except ElementError:
            self.whole_bytes, self._stream = None, ElementStream()
            return
        self.whole_bytes = self._start + self._stream.offset
        if self._size - self.whole_bytes > _MOST_HELD:  # other bytes can look like the start of a huge element
            length = int.from_bytes(self._stream.held[:LENGTH_SIZE])
            self._stream, self._start = ElementStream(), self.whole_bytes + LENGTH_SIZE + length
