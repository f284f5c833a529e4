"""Joins the ranges that will be read into few requests, and fetches them ahead in bounded memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from concurrent.futures import Future

# The most that one read asks for. A longer range is planned in the same steps, so no read straddles two windows.
STEP = 1 << 20
_WINDOW = 4 << 20
_MOST_RANGES = 20_000
# Bytes between ranges are fetched too where that saves a request, up to this much in a window.
_MOST_SPARE = 4 << 20
_LONGEST_REQUEST = 2 << 20


class Range(NamedTuple):
    """`region` names the stretch of the file that holds it. What lies between two regions is never fetched."""

    path: str
    region: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


Fetch = Callable[[str, int, int], "Future[bytes]"]


def join_ranges(ranges: Iterable[Range]) -> list[Range]:
    ordered = sorted(set(ranges))
    bridged = _bridged(ordered)
    joined: list[Range] = []
    for number, each in enumerate(ordered):
        if number in bridged and each.end - joined[-1].offset <= _LONGEST_REQUEST:
            joined[-1] = joined[-1]._replace(size=max(joined[-1].size, each.end - joined[-1].offset))
        else:
            joined.append(each)
    return joined


def _bridged(ordered: list[Range]) -> set[int]:
    """The numbers of the ranges that may be fetched with the one before. The smallest gaps are taken first."""
    gaps = []
    for number, (before, after) in enumerate(pairwise(ordered), 1):
        if before.path == after.path and before.region == after.region:
            gaps.append((after.offset - before.end, number))
    bridged = set()
    spare = _MOST_SPARE
    for gap, number in sorted(gaps):
        spare -= max(gap, 0)
        if spare < 0:
            break
        bridged.add(number)
    return bridged


class _Window:
    def __init__(self, ranges: Iterator[Range], fetch: Fetch) -> None:
        taken, total = [], 0
        for each in islice(ranges, _MOST_RANGES):
            taken.append(each)
            total += each.size
            if total >= _WINDOW:
                break
        self._requests = sorted(join_ranges(taken), key=lambda request: (request.path, request.offset))
        self._starts = [(request.path, request.offset) for request in self._requests]
        self.answers = [fetch(request.path, request.offset, request.size) for request in self._requests]

    def find(self, path: str, offset: int, size: int) -> "list[tuple[Future[bytes], slice]] | None":
        """The answers that together hold these bytes, and the slice of each."""
        found, end = [], offset + size
        while offset < end:
            index = bisect_right(self._starts, (path, offset)) - 1
            if index < 0:
                return None
            request = self._requests[index]
            if request.path != path or offset >= request.end:
                return None
            found.append((self.answers[index], slice(offset - request.offset, end - request.offset)))
            offset = request.end
        return found


class Prefetch:
    """Holds two windows of the ranges: the one that is being read, and the next."""

    def __init__(self, ranges: Iterable[Range], fetch: Fetch) -> None:
        self._fetch = fetch
        self._ranges = (
            each._replace(offset=offset, size=min(STEP, each.end - offset))
            for each in ranges
            for offset in range(each.offset, each.end, STEP)
        )
        self._windows: list[_Window] = []

    def read(self, path: str, offset: int, size: int) -> bytes | None:
        """None if these bytes were not foreseen. Nothing is fetched before the first call."""
        while len(self._windows) < 2:
            self._windows.append(_Window(self._ranges, self._fetch))
        for window in self._windows:
            if found := window.find(path, offset, size):
                if window is not self._windows[0]:
                    self._move_on()
                return b"".join(answer.result()[wanted] for answer, wanted in found)
        return None

    def _move_on(self) -> None:
        following = _Window(self._ranges, self._fetch)
        if following.answers:
            self._windows = [self._windows[1], following]

    def cancel(self) -> None:
        for window in self._windows:
            for answer in window.answers:
                answer.cancel()
