"""Counts the records whose values could not be read, for a warning at the end."""

import logging
from collections import Counter

from spill.records._plan import Plan
from spill.scan._tally import Tally
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
_LONGEST_CAUSE = 200


class UnreadRecords:
    """`what` follows their count in the warning, and `advice` ends it."""

    def __init__(self, what: str, advice: str) -> None:
        self._what = what
        self._advice = advice
        # Both by the gate's title.
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, str] = {}

    @property
    def total(self) -> int:
        return self._counts.total()

    def add(self, gate: ResolvedGate, address: str | None, cause: str) -> None:
        self._counts[gate.title] += 1
        shown = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]}..."
        self._firsts.setdefault(gate.title, f"{f' at {address}' if address else ''} with {shown!r}")

    def warn(self) -> None:
        for title, count in self._counts.items():
            counted = f"{count:,} record{'' if count == 1 else 's'}"
            log.warning("%s: %s %s, first%s. %s", title, self._what, counted, self._firsts[title], self._advice)


def is_unreadable(plan: Plan, misfit: bytes) -> bool:
    """Whether a record that does not fit its type is only of a kind that the type does not describe."""
    tally = Tally(plan)
    tally.feed(misfit)
    return bool(tally.unreadable)
