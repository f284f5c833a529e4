"""The two ends of an edge, in terms that suit every source."""

from collections.abc import Mapping
from typing import NamedTuple

from spill.records.keys import key_groups_of
from spill.scan.owned import Groups


class Receiver(NamedTuple):
    """The operator whose input is stored. Whatever a spill's writer did not know is None."""

    label: str | None = None
    id: str | None = None
    name: str | None = None
    parallelism: int | None = None
    max_parallelism: int | None = None
    # The name that `rescale.json` passes on from one rescale to the next. It is empty if the checkpoint had none.
    summary_name: str | None = None
    # Whether it is not known which subtask held the records.
    ownerless: bool = False
    # Under a table of owners, the key groups of each subtask that the source holds.
    key_groups: Mapping[int, frozenset[int]] | None = None

    def groups_of(self, subtask: int) -> Groups:
        """Those that the subtask's records may be in, as far as is known."""
        if self.key_groups is not None:
            return self.key_groups[subtask]
        groups = self.max_parallelism or 0
        if self.ownerless or not self.parallelism:
            return range(groups)
        return key_groups_of(subtask, self.parallelism, groups)

    def odds_against_owning(self) -> float:
        """One in how many key groups is of the same subtask, at worst."""
        if self.key_groups is None:
            return 1 if self.ownerless else self.parallelism or 1
        return (self.max_parallelism or 1) / max(1, *map(len, self.key_groups.values()))

    def known_owners(self) -> list[int | None] | None:
        """The table, with None for the key groups of subtasks that the source does not hold."""
        if self.key_groups is None:
            return None
        owners = {group: subtask for subtask, groups in self.key_groups.items() for group in groups}
        return list(map(owners.get, range(self.max_parallelism or 0)))

    def table(self) -> tuple[int, ...] | None:
        """For routing. One subtask's spill has no record of the others' key groups, so any other may stand in."""
        if (owners := self.known_owners()) is None or not self.key_groups:
            return None
        other = 1 if 0 in self.key_groups else 0
        return tuple(other if owner is None else owner for owner in owners)

    def gate_title(self, number: int) -> str:
        """One of its gates, as a message names it."""
        return f"gate {number} of {self.label}" if self.label else f"gate {number}"


class Sender(NamedTuple):
    """The operator, and its partition, that feeds a gate. `title` names it in messages."""

    label: str
    title: str
    partition: int
    max_parallelism: int
    id: str | None = None
