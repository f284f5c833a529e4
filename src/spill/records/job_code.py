"""What stands in for a type or a key that only the job's own code can work out."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Thrown(NamedTuple):
    """The job's code failed on a record. `cause` is the exception's class and message."""

    cause: str


class JobCode(Protocol):
    """One gate's serializer. Each call takes the bytes of many values, and answers for each in their order."""

    def texts(self, values: Sequence[bytes]) -> list[bytes | Thrown]:
        """As JSON in UTF-8, the way that `spill cat` prints a value."""

    def objects(self, values: Sequence[bytes]) -> list[object]:
        """As Python values, or `Thrown`.

        Whatever has named fields is a dict, with its class under "@class" if that is not the declared one. A Java
        tuple is a tuple, a collection is a list, and a map is a `MapPairs`. The rest are None, bool, int, float, str,
        bytes, Decimal, date, time, timedelta and datetime, which is in UTC for an instant. A time that Python's class
        cannot hold is its text.
        """


class MapPairs(list[tuple[object, object]]):
    """A map's keys with their values."""
