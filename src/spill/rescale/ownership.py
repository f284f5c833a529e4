from dataclasses import dataclass

from spill.records.keys import check_parallelism, key_groups_of, owner_of


@dataclass(frozen=True, slots=True)
class Rescale:
    """The receiving operator goes from `old` subtasks to `new`. Its count of key groups cannot change."""

    old: int
    new: int
    max_parallelism: int = 128

    def __post_init__(self) -> None:
        check_parallelism("the max parallelism", self.max_parallelism)
        check_parallelism("the old parallelism, which the max parallelism caps,", self.old, self.max_parallelism)
        check_parallelism("the new parallelism, which the max parallelism caps,", self.new, self.max_parallelism)


def new_subtasks_of(rescale: Rescale, partitioner: str, old_subtask: int) -> range:
    """The new subtasks that take over part of an old one."""
    if rescale.old == rescale.new:
        return range(old_subtask, old_subtask + 1)
    if partitioner == "hash":
        return _overlapping(old_subtask, rescale.old, rescale.new, rescale.max_parallelism)
    heir = old_subtask % rescale.new if partitioner == "rebalance" else 0
    return range(heir, heir + 1)


def old_subtasks_of(rescale: Rescale, partitioner: str, subtask: int) -> range:
    """The old subtasks that a new one takes over part of."""
    if rescale.old == rescale.new:
        return range(subtask, subtask + 1)
    if partitioner == "hash":
        return _overlapping(subtask, rescale.new, rescale.old, rescale.max_parallelism)
    if partitioner == "rebalance":
        return range(subtask, rescale.old, rescale.new)
    return range(rescale.old if subtask == 0 else 0)


def new_subtasks_among(rescale: Rescale, partitioner: str, old_subtask: int, subtasks: range) -> range:
    """The heirs of an old subtask among `subtasks`."""
    every = new_subtasks_of(rescale, partitioner, old_subtask)
    return range(max(every.start, subtasks.start), min(every.stop, subtasks.stop))


def _overlapping(subtask: int, parallelism: int, other_parallelism: int, max_parallelism: int) -> range:
    groups = key_groups_of(subtask, parallelism, max_parallelism)
    first, last = (owner_of(group, other_parallelism, max_parallelism) for group in (groups[0], groups[-1]))
    return range(first, last + 1)
