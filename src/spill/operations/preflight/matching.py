"""Decides which of the new job's edges each old one has become, and leaves open whatever has two answers.

Shapes give each edge its options. Then one is ruled out if another edge must have it, if it lies at another task than
the edge's neighbours, or if its serializer cannot read the records. Of those that remain, one is taken only if the edge
is shown to have stayed there.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from spill.errors import UsageError
from spill.flink.graph.ends import End
from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.job_graph import shape_of
from spill.operations.preflight.counterparts import Counterparts
from spill.operations.preflight.crossings import Crossings
from spill.operations.preflight.doubts import doubtful
from spill.operations.preflight.flows import Flow, OldJob
from spill.operations.preflight.new_job import ALIGNED, NewJob
from spill.operations.preflight.options import Claim, OptionFinder, Options
from spill.operations.preflight.staying import MOST_TRIED, Samples, Staying

log = logging.getLogger("spill")

_Narrowing = Callable[[Flow, list[Connection]], list[Connection]]


class Fate(NamedTuple):
    """With none of `connection`, `chain` and `is_dropped`, it is open, and `choices` has what it may be."""

    flow: Flow
    connection: Connection | None = None
    chain: str | None = None
    is_dropped: bool = False
    choices: tuple[Connection, ...] = ()
    # Why it is left open, if an operator has moved across the first of its choices.
    crossing: str | None = None

    @property
    def is_open(self) -> bool:
        return not (self.connection or self.chain or self.is_dropped)


def match_edges(old: OldJob, new: NewJob, samples: Samples) -> list[Fate]:
    """For each flow that has data. Two halves that turn out to be one edge's come joined."""
    if old.is_adapted and old.graph and shape_of(old.graph) == shape_of(new.job_graph):
        own = {(each.receiver, each.gate): each for each in new.graph.connections}
        return [
            Fate(flow, flow.gate and own.get((flow.gate.operator.id, flow.gate.number)))
            for flow in old.flows
            if flow.has_data
        ]
    return _Matching(old, new, samples).run()


class _Matching:
    def __init__(self, old: OldJob, new: NewJob, samples: Samples) -> None:
        self._old, self._new, self._samples = old, new, samples
        self._counterparts = Counterparts(old, new)
        self._finder = OptionFinder(new, self._counterparts)
        self._staying = Staying(old, new, self._counterparts, samples)
        self._fates: dict[Flow, Fate] = {}
        self._options: dict[Flow, Options] = {}
        self._stated: set[Connection | None] = set()
        # By the head of an old task, the new tasks at which its settled edges end.
        self._seen_at: defaultdict[str | None, set[str]] = defaultdict(set)

    def run(self) -> list[Fate]:
        gates = {flow.gate: flow for flow in self._old.flows if flow.gate}
        self._settle({flow: self._finder.for_gate(flow) for flow in gates.values()})
        outputs = [flow for flow in self._old.flows if not flow.gate]
        self._settle({flow: self._output_options(flow, gates) for flow in outputs})
        for output in outputs:
            self._join(output, gates)
        self._review()
        return [fate for fate in self._fates.values() if fate.flow.has_data]

    def _review(self) -> None:
        """Opens the matches again that are unsafe, apart from the user's own."""
        new, is_unchanged = self._new, self._staying.is_unchanged
        matches = {
            flow: fate.connection
            for flow, fate in self._fates.items()
            if fate.connection and not (flow.stated and flow.stated.new_receiver)
        }
        crossings = Crossings(self._old, new, self._counterparts, has_same_shape=is_unchanged)
        in_doubt = doubtful(matches, new, self._counterparts, has_same_shape=is_unchanged)
        for flow, own in matches.items():
            if flow.has_data and ((crossing := crossings.find(flow, own)) or flow in in_doubt):
                near = (edges[end] for edges in (new.outputs, new.inputs) for end in (own.sender, own.receiver))
                choices = dict.fromkeys([own, *(each for edges in near for each in edges)])
                self._fates[flow] = Fate(flow, choices=tuple(choices), crossing=crossing)

    def _output_options(self, flow: Flow, gates: dict[End, Flow]) -> Options:
        """It can join only the gates that it fits."""
        fates = [self._fates[gates[gate]] for gate in flow.may_feed if gate]
        others = {self._fates[each].connection for gate, each in gates.items() if gate not in flow.may_feed}
        own = self._finder.for_partition(flow)
        if None in flow.may_feed or not fates:
            return own._replace(connections=[each for each in own.connections if each not in others])
        if all(fate.chain for fate in fates):
            return Options([], Claim.NONE, chain=fates[0].chain)
        found = [each for fate in fates for each in ([fate.connection] if fate.connection else fate.choices)]
        claim = Claim.BOTH_ENDS if all(fate.connection for fate in fates) else Claim.NONE
        return Options(list(dict.fromkeys(found)), claim)

    def _settle(self, options: dict[Flow, Options]) -> None:
        """Each of these flows gets a fate, and no two get one edge unless the user said so."""
        if self._staying.is_unchanged:  # then no edge has gone, and none is new
            options = {flow: each._replace(claim=min(each.claim, Claim.NAMES)) for flow, each in options.items()}
        self._options |= options
        for flow, each in options.items():
            if fate := self._stated_fate(flow) or (Fate(flow, chain=each.chain) if each.chain else None):
                self._fates[flow] = fate
        self._stated = {self._fates[flow].connection for flow in options if flow in self._fates}
        taken: set[Connection] = set()
        steps: list[_Narrowing] = [self._by_neighbours, self._by_serializer, self._staying.narrow]
        depth = 0
        while True:
            left = {flow: self._narrowed(flow, taken, steps[:depth]) for flow in options if flow not in self._fates}
            if settled := self._uncontested(left):
                for connection, flow in settled.items():
                    self._fates[flow] = Fate(flow, connection)
                    self._note_ends(flow, connection)
                taken |= settled.keys()
                depth = 0
            elif left and depth < len(steps):
                depth += 1
            else:
                break
        for flow, choices in left.items():
            shown = choices if len(choices) > 1 else options[flow].connections
            self._fates[flow] = Fate(flow, choices=tuple(shown))

    def _narrowed(self, flow: Flow, taken: set[Connection], steps: list[_Narrowing]) -> list[Connection]:
        options = self._options[flow]
        left = [each for each in options.connections if each not in taken]
        if len(options.connections) > 1 or options.claim > Claim.ONE_END:  # the user may send others to an edge's own
            left = [each for each in left if each not in self._stated]
        if options.detours and flow.has_data and not any(self._samples.reads(flow, each) for each in left):
            left = [each for each in options.detours if each not in taken and self._samples.reads(flow, each)] or left
        for step in steps:
            if len(left) > 1:
                left = step(flow, left) or left
        return left

    def _uncontested(self, left: dict[Flow, list[Connection]]) -> dict[Connection, Flow]:
        claimants = defaultdict(list)
        for flow, choices in left.items():
            if len(choices) == 1 and self._options[flow].claim != Claim.NONE:
                claimants[choices[0]].append(flow)
        settled = {}
        for connection, flows in claimants.items():
            best = min(self._options[flow].claim for flow in flows)
            if len(founded := [flow for flow in flows if self._options[flow].claim == best]) == 1:
                settled[connection] = founded[0]
        # An edge that is less well founded waits, since its option may yet go to a better one.
        first = min((self._options[flow].claim for flow in settled.values()), default=Claim.NONE)
        wanted = {each for flow, choices in left.items() if self._options[flow].claim < first for each in choices}
        return {
            connection: flow
            for connection, flow in settled.items()
            if self._options[flow].claim == first and connection not in wanted
        }

    def _note_ends(self, flow: Flow, connection: Connection) -> None:
        for task, end in ((flow.sender, connection.sender), (flow.receiver, connection.receiver)):
            if task and task.is_whole and self._counterparts.can_only_be(task, end):
                self._seen_at[task.head].add(end)

    def _stated_fate(self, flow: Flow) -> Fate | None:
        edge = flow.stated
        if edge is None or edge.new_receiver is None:
            return Fate(flow, is_dropped=True) if edge and edge.drop else None
        task = self._new.find_task(edge.new_receiver)
        inputs = self._new.inputs[task]
        if len(found := [each for each in inputs if edge.new_gate in (None, each.gate)]) != 1:
            known = "; ".join(map(self._new.describe, inputs)) or "it has none"
            raise UsageError(f"the edge {flow} needs a new_gate that {self._new.name_of(task)} has: {known}")
        options = self._options[flow]
        if not flow.has_data:
            log.warning("the mapping names the edge %s, which has nothing in flight", flow)
        elif options.claim == Claim.BOTH_ENDS and found[0] not in options.connections:
            expected = self._new.describe(options.connections[0])
            log.warning(
                "the mapping gives the records of %s to %s, though its two ends are those of %s",
                flow,
                self._new.describe(found[0]),
                expected,
            )
        return Fate(flow, found[0])

    def _by_neighbours(self, flow: Flow, choices: list[Connection]) -> list[Connection]:
        """For a task that only its edges can place."""
        senders, receivers = (
            self._seen_at.get(task.head) if task and task.is_whole and not self._counterparts.of(task).tasks else None
            for task in (flow.sender, flow.receiver)
        )
        return [
            each
            for each in choices
            if (not senders or each.sender in senders) and (not receivers or each.receiver in receivers)
        ]

    def _by_serializer(self, flow: Flow, choices: list[Connection]) -> list[Connection]:
        if flow.link and flow.link.partitioner in ALIGNED:
            return [each for each in choices if each.partitioner == flow.link.partitioner]
        if not flow.has_data or len(choices) > MOST_TRIED:
            return choices
        return [each for each in choices if self._samples.reads(flow, each)]

    def _join(self, output: Flow, gates: dict[End, Flow]) -> None:
        fate = self._fates[output]
        fitting = [self._fates.get(gates[gate]) for gate in output.may_feed if gate]
        halves = [each.flow for each in fitting if each and each._replace(flow=output) == fate]
        # Whole records can be dropped on each side alone.
        if len(halves) == 1 and (fate.connection or (fate.is_dropped and output.is_cut)):
            del self._fates[output], self._fates[halves[0]]
            joined = halves[0].joined_with(output)
            self._fates[joined] = fate._replace(flow=joined)
