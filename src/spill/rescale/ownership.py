from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from spill.records.keys import MAX_PARALLELISM, check_parallelism
from spill.records.owners import Owners, Ownership


@dataclass(frozen=True, slots=True)
class Rescale:
    """A change in the subtasks of the operator that receives the data: in their number, or in what each owns.

    A table of owners is a list with the subtask of each key group, or a dict from key group to subtask. It is kept
    as a tuple, or as None if it gives each subtask Flink's range.

    Attributes:
        old: How many subtasks it had.
        new: How many subtasks it gets. That may be the same number.
        max_parallelism: Its count of key groups, which cannot change. It caps a parallelism that has no table.
        old_owners: The table of the old subtasks. The default is Flink's ranges.
        new_owners: The table of the new subtasks. The default is Flink's ranges, whatever the old ones had.
    """

    old: int
    new: int
    max_parallelism: int = 128
    _: KW_ONLY
    old_owners: Owners | None = None
    new_owners: Owners | None = None

    def __post_init__(self) -> None:
        groups = check_parallelism("the max parallelism", self.max_parallelism)
        object.__setattr__(self, "max_parallelism", groups)
        for side, count, owners in (("old", self.old, self.old_owners), ("new", self.new, self.new_owners)):
            if owners is None:
                count = check_parallelism(
                    f"the {side} parallelism, which the max parallelism caps unless a table gives the owners,",
                    count,
                    groups,
                )
            else:
                count = check_parallelism(f"the {side} parallelism", count, MAX_PARALLELISM)
            object.__setattr__(self, side, count)
            object.__setattr__(self, f"{side}_owners", Ownership.of(count, groups, owners, f"{side}_owners").table)

    def __setstate__(self, state: list[Any]) -> None:
        """A pickle of an earlier release ends before the tables."""
        for field, value in zip(fields(self), [*state, None, None], strict=False):
            object.__setattr__(self, field.name, value)
