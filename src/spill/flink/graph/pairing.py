"""Which sender's partition feeds which receiver's gate.

The metadata holds no topology, and the data can only rule a pairing out: the receiver's input followed by the
sender's output must be whole elements. So an output is paired only when every other place for it is ruled out.
Without the job's graph, one such place is always a gate that has no input state, and that nothing therefore shows.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from spill.flink.graph.ends import Candidates, End
from spill.flink.graph.evidence import SAMPLE_SIZES, Evidence
from spill.flink.graph.wiring import Wiring
from spill.flink.metadata.model import Operator

_NUMBER = attrgetter("number")


class Pairing(NamedTuple):
    # By gate, the partition that feeds it.
    senders: Mapping[End, End]
    unpaired: Candidates
    # The unpaired partitions that hold no bytes, and so need no answer.
    empty: Candidates
    # Why some channel gave no evidence, if a file could not be read.
    obstacle: Exception | None = None


def pair(evidence: Evidence, wiring: Wiring, stated: Mapping[End, End]) -> Pairing:
    """Complete the pairs that are stated, which map a gate to a partition."""
    taken = set(stated.values())
    possible: Candidates = {
        partition: [
            gate
            for gate in wiring.places(partition)
            if gate is None or (gate not in stated and evidence.in_bounds(partition, gate))
        ]
        for partition in wiring.partitions
        if partition not in taken
    }
    if wiring.chains.is_whole:
        stated, possible = _settle(wiring, possible, stated)
    elif not stated and (only := _only_edge(wiring.chains.operators, wiring.partitions, wiring.shown_gates)):
        partition, gate = only
        if evidence.in_bounds(partition, gate):
            return Pairing({gate: partition}, {}, {})

    empty = {partition: possible.pop(partition) for partition in list(possible) if evidence.is_empty(partition)}
    senders, unpaired = _pair_by_data(evidence, wiring, possible, stated)
    if empty and (unpaired or wiring.chains.is_whole):
        empty = _narrowed(empty, lambda _, gate: not (gate and (gate in senders or evidence.is_cut(gate))))
        if wiring.chains.is_whole and all(empty.values()) and all(unpaired.values()):
            senders, left = _settle(wiring, unpaired | empty, senders)
            unpaired, empty = ({end: left[end] for end in each if end in left} for each in (unpaired, empty))
    return Pairing(senders, unpaired, empty, evidence.obstacle)


def _pair_by_data(
    evidence: Evidence, wiring: Wiring, possible: Candidates, stated: Mapping[End, End]
) -> tuple[dict[End, End], Candidates]:
    candidates = possible
    for sample in SAMPLE_SIZES:
        candidates = _narrowed(candidates, partial(evidence.fits, sample=sample))
        senders, unpaired = _settle(wiring, candidates, stated)
        if not unpaired:
            return senders, unpaired
        if not all(unpaired.values()):
            # An output fits nowhere, so something is damaged, and one bad channel must not rule out the true pair.
            return _settle(wiring, _narrowed(possible, evidence.mostly_fits), stated)
    # These cost more, and most checkpoints are paired without them.
    senders, unpaired = _settle(wiring, wiring.by_ids(unpaired), senders)
    while (narrowed := _by_order(_by_need(evidence, unpaired))) != unpaired:
        senders, unpaired = _settle(wiring, narrowed, senders)
    return senders, unpaired


def _narrowed(candidates: Candidates, fits: Callable[[End, End | None], bool]) -> Candidates:
    return {partition: [gate for gate in gates if fits(partition, gate)] for partition, gates in candidates.items()}


def feeders_by_gate(candidates: Candidates) -> dict[End, list[End]]:
    feeders = defaultdict(list)
    for partition, gates in candidates.items():
        for gate in filter(None, gates):
            feeders[gate].append(partition)
    return feeders


def _by_need(evidence: Evidence, candidates: Candidates) -> Candidates:
    """A gate that ends inside an element needs an output. If N such gates have only N to choose from, those are theirs.

    And if N outputs have only N gates to choose from, no other output gets one of those.
    """
    narrowed = dict(candidates)
    cut_gates = defaultdict(set)
    for gate, feeders in feeders_by_gate(candidates).items():
        if evidence.is_cut(gate):
            cut_gates[tuple(feeders)].add(gate)
    for feeders_of_all, gates in cut_gates.items():
        if len(gates) == len(feeders_of_all):
            for partition in feeders_of_all:
                narrowed[partition] = [gate for gate in narrowed[partition] if gate in gates]
    rivals = defaultdict(set)
    for partition, choices in narrowed.items():
        if None not in choices:
            rivals[frozenset(choices)].add(partition)
    owners = {gate: group for choices, group in rivals.items() if len(group) == len(choices) for gate in choices}
    return _narrowed(narrowed, lambda partition, gate: gate not in owners or partition in owners[gate])


def _by_order(candidates: Candidates) -> Candidates:
    """Flink gives an edge the sender's next partition and the receiver's next gate, so parallel edges never cross."""
    rivals = defaultdict(list)
    for partition, choices in candidates.items():
        gates = list(filter(None, choices))
        if len(gates) == len(choices) and len({gate.operator for gate in gates}) == 1:
            rivals[partition.operator, frozenset(gates)].append(partition)
    narrowed = dict(candidates)
    for (_, shared), partitions in rivals.items():
        if len(partitions) == len(shared):
            pairs = zip(sorted(partitions, key=_NUMBER), sorted(shared, key=_NUMBER), strict=True)
            narrowed |= {partition: [gate] for partition, gate in pairs}
    return narrowed


def _only_edge(operators: Sequence[Operator], partitions: list[End], gates: list[End]) -> tuple[End, End] | None:
    """(partition, gate), in a job so small that its shape leaves no choice.

    That is two operators with no sign of a second edge, or those two behind one source: Flink numbers a task
    before those that feed it, so even a second edge from that source would not be gate 0.
    """
    if len(operators) == 3 and partitions:
        operators = [operator for operator in operators if not operator.is_source]
    if len(operators) == 2 and (partitions or gates):
        for sender, receiver in (operators, operators[::-1]):
            partition, gate = End(sender, 0), End(receiver, 0)
            if partitions in ([], [partition]) and gates in ([], [gate]):
                return partition, gate
    return None


def _settle(wiring: Wiring, candidates: Candidates, stated: Mapping[End, End]) -> tuple[dict[End, End], Candidates]:
    """Pair each partition that has one place left, if no other needs it. Return the pairs, and what stays unpaired."""
    senders, unpaired = dict(stated), candidates
    while True:
        unpaired = wiring.by_tasks(unpaired, senders)
        forced: defaultdict[End, list[End]] = defaultdict(list)
        for partition, choices in unpaired.items():
            if len(choices) == 1 and choices[0]:
                forced[choices[0]].append(partition)
        settled = {gate: partitions[0] for gate, partitions in forced.items() if len(partitions) == 1}
        if not settled:
            return senders, unpaired
        senders |= settled
        paired = set(settled.values())
        unpaired = {
            partition: [gate for gate in choices if gate not in senders]
            for partition, choices in unpaired.items()
            if partition not in paired
        }
