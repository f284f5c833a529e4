"""Which subtask owns each key group: Flink's ranges, or an engine's own table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Literal, Self

from spill.arguments import as_integer
from spill.errors import UsageError
from spill.records.keys import MAX_PARALLELISM, check_parallelism, key_groups_of, owner_of
from spill.runtime.caching import cached_property

RANGES: Final = "ranges"

Owners = Sequence[int] | Mapping[int, int]
# Where leaving the table out would be a guess: a table, or Flink's ranges by name.
NewOwners = Owners | Literal["ranges"]


@dataclass(frozen=True)
class Ownership:
    """`table` has the subtask of each key group, and is None where that would be Flink's ranges."""

    parallelism: int
    max_parallelism: int
    table: tuple[int, ...] | None = None

    @classmethod
    def of(cls, parallelism: int, max_parallelism: int, owners: Owners | None = None, name: str = "owners") -> Self:
        """From a user's arguments. Under a table a subtask may own nothing, so there may be more than key groups."""
        groups = check_parallelism("max_parallelism", max_parallelism)
        parallelism = check_parallelism("parallelism", parallelism, groups if owners is None else MAX_PARALLELISM)
        if owners is None:
            return cls(parallelism, groups)
        table = _checked_table(name, owners, parallelism, groups)
        is_ranges = parallelism <= groups and all(
            owner == owner_of(group, parallelism, groups) for group, owner in enumerate(table)
        )
        return cls(parallelism, groups, None if is_ranges else table)

    def owner_of(self, group: int) -> int:
        return owner_of(group, self.parallelism, self.max_parallelism) if self.table is None else self.table[group]

    def groups_of(self, subtask: int) -> Sequence[int]:
        """In rising order."""
        if self.table is None:
            return key_groups_of(subtask, self.parallelism, self.max_parallelism)
        return self._groups_by_subtask[subtask]

    @cached_property
    def _groups_by_subtask(self) -> list[tuple[int, ...]]:
        groups: list[list[int]] = [[] for _ in range(self.parallelism)]
        for group, owner in enumerate(self.table or ()):
            groups[owner].append(group)
        return list(map(tuple, groups))


def table_in(owners: NewOwners | None) -> Owners | None:
    return None if isinstance(owners, str) and owners == RANGES else owners


def _checked_table(name: str, owners: Owners, parallelism: int, groups: int) -> tuple[int, ...]:
    if isinstance(owners, str | set | frozenset) or not hasattr(owners, "__len__"):
        raise UsageError(f"`{name}=` is a list with the subtask of each key group, not {owners!r:.80}")
    if len(owners) != groups:
        raise UsageError(f"`{name}=` has {len(owners)} key groups, but the max parallelism is {groups}")
    if (
        isinstance(owners, list | tuple)
        and set(map(type, owners)) == {int}
        and 0 <= min(owners) <= max(owners) < parallelism
    ):
        return tuple(owners)  # with no loop in Python, since each batch brings the table along
    if isinstance(owners, Mapping) and (odd := [group for group in owners if as_integer(group) is None]):
        raise UsageError(f"`{name}=` has {odd[0]!r:.40} as a key group, which is no integer")
    listed: Iterable[object] = map(owners.get, range(groups)) if isinstance(owners, Mapping) else owners
    table = []
    for group, given in enumerate(listed):
        owner = as_integer(given)
        if owner is None or not 0 <= owner < parallelism:
            raise UsageError(
                f"`{name}=` gives key group {group} to {given!r:.40}, not to a subtask from 0 to {parallelism - 1}"
            )
        table.append(owner)
    return tuple(table)
