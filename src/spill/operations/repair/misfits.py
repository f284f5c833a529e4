"""Tells a few damaged values from a wrong type."""

import logging
from collections import Counter
from collections.abc import Sequence

from spill.errors import MismatchError, SpillError
from spill.scan._tally import Tally

log = logging.getLogger("spill")
# More values than this that do not fit, in one channel or in a gate's otherwise sound ones, show a wrong type.
_MOST_MISFITS = 2


class Misfits:
    """Counts the values of one operator's channels that do not fit their gate's type."""

    def __init__(self) -> None:
        # All by gate. A misfit is unexplained if its channel has no other kind of damage.
        self._fitting, self._misfitting, self._unexplained = Counter[int](), Counter[int](), Counter[int]()

    def add_channel(self, gate: int, tally: Tally, errors: Sequence[SpillError]) -> None:
        """`errors` has all that was wrong in the channel. Raises if the type must be wrong."""
        misfits = misfits_among(errors)
        self._fitting[gate] += tally.records - tally.unreadable - len(misfits)
        self._misfitting[gate] += len(misfits)
        if len(misfits) == len(errors):
            self._unexplained[gate] += len(misfits)
        if max(len(misfits), self._unexplained[gate]) > _MOST_MISFITS:
            raise _wrong_type(misfits[0])

    def require_damage(self, gate: int, error: SpillError) -> None:
        """Once all channels are added, raise unless a channel may be cut short for this error."""
        if isinstance(error, MismatchError) and self._misfitting[gate] >= self._fitting[gate]:
            raise _wrong_type(error)


def misfits_among(errors: Sequence[SpillError]) -> list[MismatchError]:
    return [error for error in errors if isinstance(error, MismatchError)]


def warn_of_kept_misfit(error: MismatchError) -> None:
    """Under a layout that is not proved, a sound value may not fit."""
    log.warning(
        "%s. That may be damage, but is kept, since the layout is unproved: settle that, and salvage again", error
    )


def _wrong_type(error: SpillError) -> MismatchError:
    return MismatchError(f"{error}. Too many records fail so for that to be damage: check the type, or leave it out")
