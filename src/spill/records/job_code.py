"""What stands in for a type or a key that only the job's own code can work out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from spill.errors import MismatchError


class Thrown(NamedTuple):
    """The job's code failed on a record. `cause` is the exception's class and message."""

    cause: str


class JobCode(Protocol):
    """One gate's serializer. Each call takes the bytes of many values, and answers for each in their order."""

    def check(self, values: Sequence[bytes]) -> list[int | Thrown]:
        """0 for each that it can read."""

    def texts(self, values: Sequence[bytes], *, named: bool = False) -> list[bytes | Thrown]:
        """As JSON in UTF-8, the way that `spill cat` prints a value."""

    def objects(self, values: Sequence[bytes]) -> list[object]:
        """As Python values, or `Thrown`.

        Whatever has named fields is a dict, with its class under "@class" if that is not the declared one. A Java
        tuple is a tuple, a collection is a list, and a map is a `MapPairs`. The rest are None, bool, int, float, str,
        bytes, Decimal, date, time, timedelta and datetime, which is in UTC for an instant. A time that Python's class
        cannot hold is its text.
        """

    def edited(self, old: bytes, sample: bytes | None, text: str) -> bytes | Thrown:
        """The bytes of `old` with each field changed that differs from the JSON. Nothing is read back.

        Where `old` cannot be read, the value `sample` shows the classes.
        """

    def own_type(self) -> str | None:
        """The serializer's type in our language, if there is one, though some record does not fit it."""


class MapPairs(list[tuple[object, object]]):
    """A map's keys with their values."""


class JobRouting(Protocol):
    """One gate's key selector, and its partitioner if the job has its own."""

    def key_groups(self, values: Sequence[bytes], max_parallelism: int) -> list[int | Thrown]: ...

    def key_texts(self, values: Sequence[bytes]) -> list[bytes | Thrown]:
        """The keys as JSON."""

    def subtasks(self, values: Sequence[bytes], parallelism: int) -> list[int | Thrown]:
        """As the job's own partitioner chooses them."""


@dataclass(frozen=True)
class JobKey:
    """A `group_function` that takes a value's bytes. Whoever has many values asks `routing` for all at once.

    With `picks_subtask`, the job has its own partitioner, and the records lie by no key groups.
    """

    routing: JobRouting
    max_parallelism: int
    picks_subtask: bool = False

    def __call__(self, value: bytes) -> int:
        assert not self.picks_subtask
        (group,) = self.routing.key_groups([value], self.max_parallelism)
        if isinstance(group, Thrown):
            raise MismatchError(f"the job's code fails on a record: {group.cause}")
        return group
