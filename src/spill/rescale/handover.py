"""Which new subtasks take over from which old ones in a rescale, on an edge of each partitioner."""

from bisect import bisect_left
from collections.abc import Sequence

from spill.errors import UsageError
from spill.records.owners import Owners, Ownership
from spill.records.spec import GateSpec
from spill.rescale.ownership import Rescale
from spill.runtime.caching import cached_property
from spill.scan.job_streams import picks_subtask

# A job's own partitioner may send any record anywhere, so every new subtask takes over from every old one.
_CUSTOM = "custom"


def spreading(gate: GateSpec) -> str:
    """The gate's partitioner, as a `Handover` takes it."""
    return _CUSTOM if picks_subtask(gate) else gate.partitioner


class Handover:
    """Each sequence of subtasks that it gives is in rising order."""

    def __init__(self, rescale: Rescale) -> None:
        self.groups = rescale.max_parallelism
        self.old = Ownership(rescale.old, self.groups, _table(rescale.old_owners))
        self.new = Ownership(rescale.new, self.groups, _table(rescale.new_owners))
        self.resizes = rescale.old != rescale.new
        self.moves_keys = self.old != self.new

    @property
    def had_one_owner(self) -> bool:
        """Whether one old subtask owned all key groups, so that the records lie as any key would have them."""
        return len(self.old.groups_of(self.old.owner_of(0))) == self.groups

    def moves(self, partitioner: str) -> bool:
        """Whether such an edge's records may change subtask. A new table alone moves only those that have a key."""
        return self.moves_keys if partitioner == "hash" else self.resizes

    def require_clear(self, number: int, gate: GateSpec) -> None:
        """For a gate with data in flight. Raises where nothing says which new subtask should get it."""
        if gate.partitioner not in ("forward", "broadcast"):
            return
        edge = f"gate {number} is a {gate.partitioner} edge with data in flight"
        resized = f"its parallelism cannot change from {self.old.parallelism} to {self.new.parallelism}"
        if gate.partitioner == "broadcast":
            if self.resizes:
                raise UsageError(
                    f"{edge}, so {resized}: each subtask has processed its own share of the same records. "
                    "Restore as it is, and rescale from a checkpoint with nothing in flight there"
                )
            return
        remedy = (
            'If its records lie by a key, state that; if any subtask may take them, `partitioner="rebalance"`. '
            f"Among several gates, state it for gate {number} alone, as `job=` can"
        )
        if self.resizes:
            raise UsageError(f"{edge}, so {resized}. {remedy}")
        if self.moves_keys:
            raise UsageError(f"{edge}, which would stay behind while key groups move to other subtasks. {remedy}")
        if gate.senders and gate.senders[0] != gate.senders[1]:
            raise UsageError(
                f"{edge}, so each subtask has one sender, and their number cannot change "
                f"from {gate.senders[0]} to {gate.senders[1]}"
            )

    def heirs(self, partitioner: str, old_subtask: int) -> Sequence[int]:
        """The new subtasks that take over part of an old one. One that owned no key group has none on a hash edge."""
        if not self.moves(partitioner):
            return (old_subtask,)
        if partitioner == "hash":
            return self._heirs_by_key[old_subtask] if self._has_table else _overlapping(old_subtask, self.old, self.new)
        if partitioner == _CUSTOM:
            return range(self.new.parallelism)
        return (0,) if partitioner == "global" else (old_subtask % self.new.parallelism,)

    def ancestors(self, partitioner: str, subtask: int) -> Sequence[int]:
        """The old subtasks that a new one takes over part of."""
        if not self.moves(partitioner):
            return (subtask,)
        if partitioner == "hash":
            return self._ancestors_by_key[subtask] if self._has_table else _overlapping(subtask, self.new, self.old)
        if partitioner == _CUSTOM:
            return range(self.old.parallelism)
        if partitioner == "global":
            return range(self.old.parallelism if subtask == 0 else 0)
        return range(subtask, self.old.parallelism, self.new.parallelism)

    def heirs_among(self, partitioner: str, old_subtask: int, subtasks: range) -> Sequence[int]:
        heirs = self.heirs(partitioner, old_subtask)
        return heirs[bisect_left(heirs, subtasks.start) : bisect_left(heirs, subtasks.stop)]

    def first_reader(self, partitioner: str, old_subtask: int) -> int:
        """An old subtask without heirs is read all the same, or a record that strayed there would vanish unseen."""
        heirs = self.heirs(partitioner, old_subtask)
        return heirs[0] if heirs else old_subtask % self.new.parallelism

    def is_read_for(self, partitioner: str, old_subtask: int, subtasks: range) -> bool:
        """Whether writing `subtasks` takes the old subtask's channels."""
        return self.first_reader(partitioner, old_subtask) in subtasks or bool(
            self.heirs_among(partitioner, old_subtask, subtasks)
        )

    @property
    def _has_table(self) -> bool:
        return self.old.table is not None or self.new.table is not None

    @cached_property
    def _heirs_by_key(self) -> list[list[int]]:
        return _all_overlapping(self.old, self.new)

    @cached_property
    def _ancestors_by_key(self) -> list[list[int]]:
        return _all_overlapping(self.new, self.old)


def _table(owners: Owners | None) -> tuple[int, ...] | None:
    assert owners is None or isinstance(owners, tuple)  # a `Rescale` keeps it so
    return owners


def _overlapping(subtask: int, own: Ownership, other: Ownership) -> range:
    groups = own.groups_of(subtask)
    return range(other.owner_of(groups[0]), other.owner_of(groups[-1]) + 1)


def _all_overlapping(own: Ownership, other: Ownership) -> list[list[int]]:
    return [sorted(set(map(other.owner_of, own.groups_of(subtask)))) for subtask in range(own.parallelism)]
