"""All the tests of some gates. Those that ask for a value are looked up, since a user may list thousands of values."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal

from spill.operations.conditions.syntax import Test
from spill.records.decoder import Record

# Whatever is equal to one of these hashes as it does.
_SCALARS = (str, int, float, bytes, Decimal, date, time, timedelta, type(None))
_UNSORTED = object()

_Getter = Callable[[Record], object]
# The request, as a message names it, and its test.
_Search = tuple[str, Test]


@dataclass(frozen=True, slots=True)
class Equality:
    """A `test` that holds only where the fields of these `names` have these `values`."""

    test: Test
    names: tuple[str, ...]
    getters: Sequence[_Getter]
    values: Sequence[object]

    def __call__(self, record: Record) -> bool:
        return self.test(record)


class Searches:
    def __init__(self) -> None:
        self._tried_on_all: list[_Search] = []
        # By the fields' names.
        self._tables: dict[tuple[str, ...], tuple[Sequence[_Getter], defaultdict[Hashable, list[_Search]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._tried_on_all or self._tables)

    def add(self, request: str, test: Test) -> None:
        if isinstance(test, Equality) and all(map(_is_plain, test.values)):
            _, table = self._tables.setdefault(test.names, (test.getters, defaultdict(list)))
            table[tuple(map(_table_key, test.values))].append((request, test.test))
        else:
            self._tried_on_all.append((request, test))

    def matched_by(self, record: Record) -> list[str]:
        """Each test is tried that may hold, since one on the job's values learns from every record what it has."""
        searches = self._tried_on_all
        for getters, table in self._tables.values():
            if found := table.get(tuple([_table_key(get(record)) for get in getters])):
                searches = searches + found
        return [request for request, test in searches if test(record)]


def _is_plain(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.values()))
    return all(map(_is_plain, value)) if type(value) is list else isinstance(value, _SCALARS)


def _table_key(value: object) -> Hashable:
    """It is the same for values that a condition takes for equal: a dict, in any order, and the list of its pairs."""
    if isinstance(value, dict):
        return frozenset(map(_table_key, value.items()))
    if isinstance(value, list | tuple):
        return frozenset(map(_table_key, value))
    # A NaN would not be found, since it differs from itself.
    return value if isinstance(value, _SCALARS) and value == value else _UNSORTED
