"""Which sender's partition feeds which receiver's gate.

The metadata holds no topology, and the data can only rule a pairing out: the receiver's input followed by the
sender's output must be whole elements. So an output is paired only when every other place for it is ruled out.
One such place is always a gate that has no input state, and that the checkpoint therefore does not show.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, possible_receivers
from spill.flink.graph.evidence import SAMPLE_SIZES, Evidence
from spill.flink.metadata.model import Operator

# In a set of candidates, None stands for a gate that the checkpoint does not show.
Candidates = dict[End, list[End | None]]


class Pairing(NamedTuple):
    # By gate, the partition that feeds it.
    senders: Mapping[End, End]
    unpaired: Mapping[End, list[End | None]]
    # Why some channel gave no evidence, if a file could not be read.
    obstacle: Exception | None = None
    # Whether an unpaired partition gives whole elements in none of its places, and so has or meets damage.
    has_damage: bool = False


def candidate_receivers(checkpoint: Checkpoint, pairing: Pairing, partition: End) -> list[Operator]:
    """The operators that an unpaired partition may feed."""
    choices = pairing.unpaired[partition]
    operators = [gate.operator for gate in choices if gate]
    if None in choices or not choices:
        operators += possible_receivers(checkpoint, partition)
    return list(dict.fromkeys(operators))


def pair(checkpoint: Checkpoint, stated: dict[End, End]) -> Pairing:
    """Complete the pairs that the user stated, which map a gate to a partition."""
    evidence = Evidence(checkpoint)
    partitions = [End(operator, number) for operator in checkpoint.operators for number in sorted(operator.outputs)]
    gates = [End(operator, number) for operator in checkpoint.operators for number in sorted(operator.inputs)]
    for gate, partition in stated.items():
        evidence.check_stated(gate, partition, partitions, gates)
    partitions = [partition for partition in partitions if partition not in stated.values()]
    if not stated and (only_edge := _only_edge(checkpoint.operators, partitions, gates)):
        partition, gate = only_edge
        if evidence.in_bounds(partition, gate):
            return Pairing({gate: partition}, {})

    possible: Candidates = {}
    for partition in partitions:
        possible[partition] = [gate for gate in gates if gate not in stated and evidence.in_bounds(partition, gate)]
        if possible_receivers(checkpoint, partition):
            possible[partition].append(None)
    candidates = possible
    for sample in SAMPLE_SIZES:
        candidates = _narrowed(candidates, partial(evidence.fits, sample=sample))
        senders, unpaired = _settle(candidates, stated)
        if not unpaired or not all(unpaired.values()):
            break
    if all(unpaired.values()):
        return Pairing(senders, unpaired, evidence.obstacle)

    # An output fits nowhere, so something is damaged, and one bad channel must not rule out the true pair.
    senders, unpaired = _settle(_narrowed(possible, evidence.mostly_fits), stated)
    fitting = _narrowed(unpaired, partial(evidence.fits, sample=SAMPLE_SIZES[-1]))
    return Pairing(senders, unpaired, evidence.obstacle, has_damage=not all(fitting.values()))


def _narrowed(candidates: Candidates, fits: Callable[[End, End | None], bool]) -> Candidates:
    return {partition: [gate for gate in gates if fits(partition, gate)] for partition, gates in candidates.items()}


def _only_edge(operators: list[Operator], partitions: list[End], gates: list[End]) -> tuple[End, End] | None:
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


def _settle(candidates: Candidates, stated: dict[End, End]) -> tuple[dict[End, End], Candidates]:
    """Pair each partition that has one place left, if no other needs it. Return the pairs, and what stays unpaired."""
    senders, unpaired = dict(stated), candidates
    while True:
        forced: defaultdict[End, list[End]] = defaultdict(list)
        for partition, choices in unpaired.items():
            if len(choices) == 1 and choices[0]:
                forced[choices[0]].append(partition)
        settled = {gate: partitions[0] for gate, partitions in forced.items() if len(partitions) == 1}
        if not settled:
            return senders, unpaired
        senders |= settled
        unpaired = {
            partition: [gate for gate in choices if gate not in senders]
            for partition, choices in unpaired.items()
            if partition not in settled.values()
        }
