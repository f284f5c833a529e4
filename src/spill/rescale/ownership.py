from dataclasses import dataclass

from spill.records.keys import check_parallelism, key_groups_of, owner_of


@dataclass(frozen=True, slots=True)
class Rescale:
    """A change in the parallelism of the operator that receives the data.

    Attributes:
        old: How many subtasks it had.
        new: How many subtasks it gets. That may be the same number.
        max_parallelism: Its count of key groups, which cannot change, and which caps both.
    """

    old: int
    new: int
    max_parallelism: int = 128

    def __post_init__(self) -> None:
        groups = check_parallelism("the max parallelism", self.max_parallelism)
        old = check_parallelism("the old parallelism, which the max parallelism caps,", self.old, groups)
        new = check_parallelism("the new parallelism, which the max parallelism caps,", self.new, groups)
        object.__setattr__(self, "max_parallelism", groups)
        object.__setattr__(self, "old", old)
        object.__setattr__(self, "new", new)


def new_subtasks_of(rescale: Rescale, partitioner: str, old_subtask: int) -> range:
    """The new subtasks that take over part of an old one."""
    if rescale.old == rescale.new:
        return range(old_subtask, old_subtask + 1)
    if partitioner == "hash":
        return _overlapping(old_subtask, rescale.old, rescale.new, rescale.max_parallelism)
    subtask = old_subtask % rescale.new if partitioner == "rebalance" else 0
    return range(subtask, subtask + 1)


def old_subtasks_of(rescale: Rescale, partitioner: str, subtask: int) -> range:
    """The old subtasks that a new one takes over part of."""
    if rescale.old == rescale.new:
        return range(subtask, subtask + 1)
    if partitioner == "hash":
        return _overlapping(subtask, rescale.new, rescale.old, rescale.max_parallelism)
    if partitioner == "rebalance":
        return range(subtask, rescale.old, rescale.new)
    return range(rescale.old) if subtask == 0 else range(0)


def new_subtasks_among(rescale: Rescale, partitioner: str, old_subtask: int, subtasks: range) -> range:
    """Those of `subtasks` that take over part of an old one."""
    every = new_subtasks_of(rescale, partitioner, old_subtask)
    return range(max(every.start, subtasks.start), min(every.stop, subtasks.stop))


def _overlapping(subtask: int, parallelism: int, other_parallelism: int, max_parallelism: int) -> range:
    groups = key_groups_of(subtask, parallelism, max_parallelism)
    first = owner_of(groups[0], other_parallelism, max_parallelism)
    last = owner_of(groups[-1], other_parallelism, max_parallelism)
    return range(first, last + 1)
