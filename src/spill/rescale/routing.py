"""Sets up the filter kernel: one lane for each old channel of each old subtask."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any, NamedTuple

from spill._segment import SegmentEncoder
from spill.arguments import as_integer
from spill.errors import UsageError
from spill.records.gate import Gates, gates_by_number
from spill.records.spec import GateSpec
from spill.rescale._filter import KeyedLane, Lane, Router, WatermarkValve
from spill.rescale.handover import Handover, spreading
from spill.rescale.ownership import Rescale
from spill.scan.job_streams import Answer, Lookahead, groups_by, job_key_of, picks_subtask


class FilterSpec(NamedTuple):
    gates: dict[int, GateSpec]
    rescale: Rescale
    subtask: int


class ChannelStateFilteringHandler:
    """Tells a `SpillingWithFilteringHandler` which records to keep: those that one subtask owns after a rescale.

    It never changes, so one can serve several handlers.

    Args:
        gates: The type and key of each of the operator's inputs, as a list or as a dict by gate number.
        rescale: The operator's old and new subtasks.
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
    moves_keys = Handover(rescale).moves_keys
    for number, gate in numbered.items():
        if gate.partitioner == "hash" and not gate.is_keyed and moves_keys:
            raise UsageError(f'gate {number} needs a key to be rescaled, or else the partitioner "rebalance"')
    return numbered


def check_subtask(name: str, subtask: object, parallelism: int) -> int:
    number = as_integer(subtask, allow_bool=True)
    if number is None or not 0 <= number < parallelism:
        raise UsageError(f"{name} must be from 0 to {parallelism - 1}, not {subtask!r:.40}")
    return number


class _JobLane(KeyedLane):
    """The job's own code gives the key groups."""

    def __init__(self, answer: Answer, *lane: Any) -> None:
        super().__init__(*lane, self._group_of)  # type: ignore[call-arg]
        self._lookahead = Lookahead(answer)

    def _group_of(self, value: bytes) -> int:
        return self._lookahead.at(self.offset, value)

    def feed(self, buffer: Any) -> None:
        self._lookahead.see(buffer)
        super().feed(buffer)


class _Way(NamedTuple):
    """What the lanes of one gate of one old subtask have in common."""

    gate: int
    old_subtask: int
    is_rescaled: bool
    # Takes the new channel, and what finds its valves.
    open_lane: Callable[[tuple[int, int], Any], Lane]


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
        self.handover = handover = Handover(rescale)
        self.subtasks = subtasks
        outputs = [self._output(handover.new.owner_of(group)) for group in range(handover.groups)]
        self._router = Router(list(encoders), outputs, max_bytes, handover.old.table)
        # By gate and new subtask, and then by new channel.
        self._valves: dict[tuple[int, int], dict[int, WatermarkValve]] = {}
        # A heap of the keys of `_valves`, each behind the last old subtask that feeds it.
        self._retirements: list[tuple[int, tuple[int, int]]] = []
        # That of the latest lane. A stored input has its channels in the order in which this is mostly the next one's.
        self._way: _Way | None = None

    def _output(self, subtask: int) -> int:
        return subtask - self.subtasks.start if subtask in self.subtasks else -1

    def lane(self, channel: tuple[int, int], old_subtask: int) -> Lane:
        number, sender = channel
        way = self._way
        if way is None or way.gate != number or way.old_subtask != old_subtask:
            way = self._way = self._way_of(number, old_subtask)
        gate, new_channel = self.gates.get(number), channel
        if gate and gate.senders:
            old_senders, new_senders = gate.senders
            if not 0 <= sender < old_senders:
                check_subtask(f"the channel of gate {number}, by its senders,", sender, old_senders)
            new_channel = number, sender % new_senders
        valves = partial(self._valves_of, gate, channel, old_subtask) if gate and way.is_rescaled else None
        return way.open_lane(new_channel, valves)

    def _way_of(self, number: int, old_subtask: int) -> _Way:
        handover, router = self.handover, self._router
        gate = self.gates.get(number)
        check_subtask("old_subtask", old_subtask, handover.old.parallelism)
        if gate is None:
            if handover.moves_keys:
                raise UsageError(f"gate {number} has data, but no Gate describes it")
            output = self._output(old_subtask)
            return _Way(number, old_subtask, False, lambda channel, _: Lane(router, None, channel, output, None))

        handover.require_clear(number, gate)
        is_rescaled = handover.moves(spreading(gate)) or bool(gate.senders and gate.senders[0] != gate.senders[1])
        return _Way(number, old_subtask, is_rescaled, self._lane_opener(gate, old_subtask))

    def _lane_opener(self, gate: GateSpec, old_subtask: int) -> Callable[[tuple[int, int], Any], Lane]:
        handover, router, plan = self.handover, self._router, gate.plan
        output = self._output(handover.first_reader(spreading(gate), old_subtask))
        if not gate.is_keyed:
            return lambda channel, valves: Lane(router, plan, channel, output, valves)
        first, stop = 0, handover.groups  # under a table, the router knows who held each
        if handover.old.table is None and not picks_subtask(gate):
            owned = handover.old.groups_of(old_subtask)
            first, stop = owned[0], owned[-1] + 1
        if key := job_key_of(gate):
            answer = groups_by(key, old_subtask, handover.old.parallelism, handover.new)
            return lambda channel, valves: _JobLane(
                answer, router, plan, channel, output, valves, first, stop, old_subtask
            )
        by_function = gate.group_of_bytes(handover.groups)
        return lambda channel, valves: KeyedLane(
            router, plan, channel, output, valves, first, stop, old_subtask, by_function
        )

    def _valves_of(
        self, gate: GateSpec, channel: tuple[int, int], old_subtask: int
    ) -> list[tuple[int, WatermarkValve, int]]:
        """A valve has one input for each old channel of each old subtask that goes into its new channel."""
        gate_number, sender = channel
        old_channels = _merged_channels(gate, sender)
        new_channel = old_channels.start
        found = []
        for subtask in self.handover.heirs_among(spreading(gate), old_subtask, self.subtasks):
            ancestors = self.handover.ancestors(spreading(gate), subtask)
            if (gate_number, subtask) not in self._valves:
                heappush(self._retirements, (ancestors[-1], (gate_number, subtask)))
            valves = self._valves.setdefault((gate_number, subtask), {})
            if new_channel not in valves:
                valves[new_channel] = WatermarkValve(len(ancestors) * len(old_channels))
            number = bisect_left(ancestors, old_subtask) * len(old_channels) + old_channels.index(sender)
            found.append((self._output(subtask), valves[new_channel], number))
        return found

    def records(self) -> list[int]:
        """How many records each subtask has had."""
        return self._router.records()

    def retire(self, old_subtask: int) -> None:
        """Forget the watermarks that only old subtasks before this one could still change."""
        while self._retirements and self._retirements[0][0] < old_subtask:
            del self._valves[heappop(self._retirements)[1]]


def _merged_channels(gate: GateSpec, channel: int) -> range:
    """The old channels that become the same new channel as this one. The first has the new one's number."""
    if not gate.senders:
        return range(channel, channel + 1)
    old_senders, new_senders = gate.senders
    return range(channel % new_senders, old_senders, new_senders)
