"""Sets up the filter kernel: one lane for each old channel of each old subtask."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from operator import index

from spill._segment import SegmentEncoder
from spill.errors import UsageError
from spill.records.gate import Gates, gates_by_number
from spill.records.keys import key_groups_of, owner_of
from spill.records.spec import GateSpec
from spill.rescale._filter import KeyedLane, Lane, Merge, Router
from spill.rescale.ownership import Rescale, new_subtasks_among, new_subtasks_of, old_subtasks_of
from spill.store.channel import ChannelInfo


class ChannelStateFilteringHandler:
    """Says which records to keep: those that `subtask` owns after the rescale.

    It holds no state, so one can serve several `SpillingWithFilteringHandler`s.
    """

    def __init__(self, gates: Gates, rescale: Rescale, subtask: int) -> None:
        self._gates = routable(gates, rescale)
        self._rescale = rescale
        self._subtask = check_subtask("subtask", subtask, rescale.new)


def routable(gates: Gates | Mapping[int, GateSpec], rescale: Rescale) -> dict[int, GateSpec]:
    if not isinstance(rescale, Rescale):
        raise UsageError(f"expected a Rescale, not {rescale!r:.80}")
    numbered = gates_by_number(gates)
    for number, gate in numbered.items():
        if gate.partitioner == "hash" and not gate.is_keyed and rescale.old != rescale.new:
            raise UsageError(f'gate {number} needs a key to be rescaled, or else the partitioner "rebalance"')
    return numbered


def check_subtask(name: str, subtask: object, parallelism: int) -> int:
    if not hasattr(subtask, "__index__") or not 0 <= index(subtask) < parallelism:
        raise UsageError(f"{name} must be from 0 to {parallelism - 1}, not {subtask!r:.40}")
    return index(subtask)


class Routing:
    """Routes into `encoders`, one for each of `subtasks`. With none, its lanes only check types and keys."""

    def __init__(
        self,
        gates: dict[int, GateSpec],
        rescale: Rescale,
        subtasks: range = range(0),
        encoders: Sequence[SegmentEncoder] = (),
        max_bytes: int = 0,
    ) -> None:
        self._gates = gates
        self._rescale = rescale
        self._subtasks = subtasks
        groups = rescale.max_parallelism
        outputs = [self._output(owner_of(group, rescale.new, groups)) for group in range(groups)]
        self._router = Router(list(encoders), outputs, max_bytes)
        self._merges: defaultdict[tuple[int, int], dict[int, Merge]] = defaultdict(dict)

    def _output(self, subtask: int) -> int:
        return subtask - self._subtasks.start if subtask in self._subtasks else -1

    def lane(self, channel: ChannelInfo, old_subtask: int) -> Lane:
        rescale, gate = self._rescale, self._gates.get(channel.gate)
        check_subtask("old_subtask", old_subtask, rescale.old)
        if gate is None:
            if rescale.old != rescale.new:
                raise UsageError(f"gate {channel.gate} has data, but no Gate describes it")
            return Lane(self._router, None, channel, self._output(old_subtask), None)

        new_channel, changed = channel, rescale.old != rescale.new
        if gate.senders:
            check_subtask(f"the channel of gate {channel.gate}, by its senders,", channel.channel, gate.senders[0])
            new_channel = ChannelInfo(channel.gate, channel.channel % gate.senders[1])
            changed |= gate.senders[0] != gate.senders[1]
        merges = partial(self._merges_of, gate, channel, old_subtask) if changed else None
        output = self._output(new_subtasks_of(rescale, gate.partitioner, old_subtask)[0])
        if not gate.is_keyed:
            return Lane(self._router, gate.plan, new_channel, output, merges)
        groups = key_groups_of(old_subtask, rescale.old, rescale.max_parallelism)
        by_function = gate.group_of_bytes(rescale.max_parallelism)
        return KeyedLane(self._router, gate.plan, new_channel, output, merges, groups.start, groups.stop, by_function)

    def _merges_of(self, gate: GateSpec, channel: ChannelInfo, old_subtask: int) -> list[tuple[int, Merge, int]]:
        number = channel.channel
        siblings = range(number % gate.senders[1], *gate.senders) if gate.senders else range(number, number + 1)
        found = []
        for subtask in new_subtasks_among(self._rescale, gate.partitioner, old_subtask, self._subtasks):
            old_subtasks = old_subtasks_of(self._rescale, gate.partitioner, subtask)
            merges = self._merges[channel.gate, subtask]
            if siblings.start not in merges:
                merges[siblings.start] = Merge(len(old_subtasks) * len(siblings))
            member = old_subtasks.index(old_subtask) * len(siblings) + siblings.index(number)
            found.append((self._output(subtask), merges[siblings.start], member))
        return found

    def records(self) -> list[int]:
        """How many records each subtask has had."""
        return self._router.records()

    def retire(self, old_subtask: int) -> None:
        """Forget the watermarks that only old subtasks before this one could still change."""
        for gate, subtask in list(self._merges):
            if old_subtasks_of(self._rescale, self._gates[gate].partitioner, subtask)[-1] < old_subtask:
                del self._merges[gate, subtask]
