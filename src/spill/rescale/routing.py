"""Sets up the filter kernel: one lane for each old channel of each old subtask."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from spill._segment import SegmentEncoder
from spill.arguments import as_integer
from spill.errors import UsageError
from spill.records.gate import Gates, gates_by_number
from spill.records.keys import key_groups_of, owner_of
from spill.records.spec import GateSpec
from spill.rescale._filter import KeyedLane, Lane, Router, WatermarkValve
from spill.rescale.ownership import Rescale, new_subtasks_among, new_subtasks_of, old_subtasks_of
from spill.store.channel import ChannelInfo


class FilterSpec(NamedTuple):
    gates: dict[int, GateSpec]
    rescale: Rescale
    subtask: int


class ChannelStateFilteringHandler:
    """Tells a `SpillingWithFilteringHandler` which records to keep: those that one subtask owns after a rescale.

    It never changes, so one can serve several handlers.

    Args:
        gates: The type and key of each of the operator's inputs, as a list or as a dict by gate number.
        rescale: The operator's old and new parallelism.
        subtask: The new subtask whose records are kept.
    """

    def __init__(self, gates: Gates, rescale: Rescale, subtask: int) -> None:
        self._spec = FilterSpec(routable(gates, rescale), rescale, check_subtask("subtask", subtask, rescale.new))


def filter_spec_of(filter: object) -> FilterSpec:
    """The one door by which the handlers get behind the public class."""
    if not isinstance(filter, ChannelStateFilteringHandler):
        raise UsageError(f"expected a ChannelStateFilteringHandler, not {filter!r:.80}")
    return filter._spec  # noqa: SLF001


def routable(gates: Gates, rescale: Rescale) -> dict[int, GateSpec]:
    if not isinstance(rescale, Rescale):
        raise UsageError(f"expected a Rescale, not {rescale!r:.80}")
    numbered = gates_by_number(gates)
    for number, gate in numbered.items():
        if gate.partitioner == "hash" and not gate.is_keyed and rescale.old != rescale.new:
            raise UsageError(f'gate {number} needs a key to be rescaled, or else the partitioner "rebalance"')
    return numbered


def check_subtask(name: str, subtask: object, parallelism: int) -> int:
    number = as_integer(subtask, allow_bool=True)
    if number is None or not 0 <= number < parallelism:
        raise UsageError(f"{name} must be from 0 to {parallelism - 1}, not {subtask!r:.40}")
    return number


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
        self.gates = gates
        self.rescale = rescale
        self.subtasks = subtasks
        groups = rescale.max_parallelism
        outputs = [self._output(owner_of(group, rescale.new, groups)) for group in range(groups)]
        self._router = Router(list(encoders), outputs, max_bytes)
        # By gate and new subtask, and then by new channel.
        self._valves: defaultdict[tuple[int, int], dict[int, WatermarkValve]] = defaultdict(dict)

    def _output(self, subtask: int) -> int:
        return subtask - self.subtasks.start if subtask in self.subtasks else -1

    def lane(self, channel: ChannelInfo, old_subtask: int) -> Lane:
        rescale = self.rescale
        gate = self.gates.get(channel.gate)
        check_subtask("old_subtask", old_subtask, rescale.old)
        if gate is None:
            if rescale.old != rescale.new:
                raise UsageError(f"gate {channel.gate} has data, but no Gate describes it")
            return Lane(self._router, None, channel, self._output(old_subtask), None)

        new_channel = channel
        rescaled = rescale.old != rescale.new
        if gate.senders:
            old_senders, new_senders = gate.senders
            check_subtask(f"the channel of gate {channel.gate}, by its senders,", channel.channel, old_senders)
            new_channel = ChannelInfo(channel.gate, channel.channel % new_senders)
            rescaled = rescaled or old_senders != new_senders
        valves = partial(self._valves_of, gate, channel, old_subtask) if rescaled else None
        output = self._output(new_subtasks_of(rescale, gate.partitioner, old_subtask)[0])
        if not gate.is_keyed:
            return Lane(self._router, gate.plan, new_channel, output, valves)
        groups = key_groups_of(old_subtask, rescale.old, rescale.max_parallelism)
        by_function = gate.group_of_bytes(rescale.max_parallelism)
        return KeyedLane(self._router, gate.plan, new_channel, output, valves, groups.start, groups.stop, by_function)

    def _valves_of(
        self, gate: GateSpec, channel: ChannelInfo, old_subtask: int
    ) -> list[tuple[int, WatermarkValve, int]]:
        """A valve has one input for each old channel of each old subtask that goes into its new channel."""
        old_channels = _merged_channels(gate, channel.channel)
        new_channel = old_channels.start
        found = []
        for subtask in new_subtasks_among(self.rescale, gate.partitioner, old_subtask, self.subtasks):
            old_subtasks = old_subtasks_of(self.rescale, gate.partitioner, subtask)
            valves = self._valves[channel.gate, subtask]
            if new_channel not in valves:
                valves[new_channel] = WatermarkValve(len(old_subtasks) * len(old_channels))
            number = old_subtasks.index(old_subtask) * len(old_channels) + old_channels.index(channel.channel)
            found.append((self._output(subtask), valves[new_channel], number))
        return found

    def records(self) -> list[int]:
        """How many records each subtask has had."""
        return self._router.records()

    def retire(self, old_subtask: int) -> None:
        """Forget the watermarks that only old subtasks before this one could still change."""
        for gate, subtask in list(self._valves):
            if old_subtasks_of(self.rescale, self.gates[gate].partitioner, subtask)[-1] < old_subtask:
                del self._valves[gate, subtask]


def _merged_channels(gate: GateSpec, channel: int) -> range:
    """The old channels that become the same new channel as this one. The first has the new one's number."""
    if not gate.senders:
        return range(channel, channel + 1)
    old_senders, new_senders = gate.senders
    return range(channel % new_senders, old_senders, new_senders)
