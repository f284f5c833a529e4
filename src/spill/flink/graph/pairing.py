"""Which sender's partition feeds which receiver's gate.

The metadata holds no topology, and the data can only rule a pairing out: the receiver's input followed by the
sender's output must be whole elements. So an output is paired only when every other place for it is ruled out.
One such place is always a gate that has no input state, and that the checkpoint therefore does not show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from spill.errors import CorruptionError, ElementError, PairingError, SpillError
from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import Handle, Handles, Operator
from spill.records._elements import ElementStream

# How many channels of each side to try, round by round, until nothing is open.
_SAMPLES = (6, 100, 1 << 62)
_MOST_CACHED_TAIL = 1 << 16


class End(NamedTuple):
    """An operator's gate, or its partition."""

    operator: Operator
    number: int


# In a set of candidates, None stands for a gate that the checkpoint does not show.
Candidates = dict[End, list[End | None]]


@dataclass(slots=True)
class Pairing:
    senders: dict[End, End] = field(default_factory=dict)
    open: Candidates = field(default_factory=dict)
    # Why some channel gave no evidence, if a file could not be read.
    obstacle: Exception | None = None
    # The open partitions that give whole elements in none of their places, and so have or meet damage.
    unsound: list[End] = field(default_factory=list)


def inputs_of(gate: End | None) -> Handles:
    return gate.operator.inputs.get(gate.number, {}) if gate else {}


def outputs_of(partition: End | None) -> Handles:
    return partition.operator.outputs.get(partition.number, {}) if partition else {}


def possible_receivers(checkpoint: Checkpoint, partition: End) -> list[Operator]:
    highest = max((receiver for receiver, _ in outputs_of(partition)), default=0)
    return [
        operator
        for operator in checkpoint.operators
        if operator is not partition.operator
        and highest < operator.parallelism
        and not (operator.finished or operator.is_source)
    ]


def pair(checkpoint: Checkpoint, stated: dict[End, End]) -> Pairing:
    """Complete the pairs that the user stated, which map a gate to a partition."""
    evidence = _Evidence(checkpoint)
    partitions = [End(operator, number) for operator in checkpoint.operators for number in sorted(operator.outputs)]
    gates = [End(operator, number) for operator in checkpoint.operators for number in sorted(operator.inputs)]
    for gate, partition in stated.items():
        evidence.check_stated(gate, partition, partitions, gates)
    partitions = [partition for partition in partitions if partition not in stated.values()]
    if not stated and (only := _only_edge(checkpoint.operators, partitions, gates)) and evidence.in_bounds(*only):
        return Pairing({only[1]: only[0]})

    start: Candidates = {}
    for partition in partitions:
        start[partition] = [gate for gate in gates if gate not in stated and evidence.in_bounds(partition, gate)]
        start[partition] += [None] if possible_receivers(checkpoint, partition) else []
    candidates = start
    for sample in _SAMPLES:
        candidates = {
            partition: [gate for gate in choices if all(fits for fits, _ in evidence.seams(partition, gate, sample))]
            for partition, choices in candidates.items()
        }
        pairing = _settle(candidates, stated)
        if not pairing.open or not all(pairing.open.values()):
            break
    if not all(pairing.open.values()):
        # An output fits nowhere, so something is damaged, and one bad channel must not rule out the true pair.
        candidates = {p: [gate for gate in choices if evidence.mostly_fits(p, gate)] for p, choices in start.items()}
        pairing = _settle(candidates, stated)
        pairing.unsound = [
            partition
            for partition, choices in pairing.open.items()
            if not any(all(fits for fits, _ in evidence.seams(partition, gate, _SAMPLES[-1])) for gate in choices)
        ]
    pairing.obstacle = evidence.obstacle
    return pairing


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


def _settle(candidates: Candidates, stated: dict[End, End]) -> Pairing:
    pairing = Pairing(dict(stated), dict(candidates))
    while True:
        claims = [(choices[0], p) for p, choices in pairing.open.items() if len(choices) == 1 and choices[0]]
        sole = [(gate, p) for gate, p in claims if sum(gate == other for other, _ in claims) == 1]
        if not sole:
            return pairing
        pairing.senders.update(sole)
        pairing.open = {
            partition: [gate for gate in choices if gate not in pairing.senders]
            for partition, choices in pairing.open.items()
            if partition not in pairing.senders.values()
        }


class _Evidence:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._tails: dict[int, bytes | None] = {}
        self._highest: dict[tuple[End, bool], int] = {}
        self.obstacle: Exception | None = None

    def in_bounds(self, partition: End, gate: End) -> bool:
        if (gate, True) not in self._highest:
            self._highest[gate, True] = max((sender for _, sender in inputs_of(gate)), default=0)
        if (partition, False) not in self._highest:
            self._highest[partition, False] = max((receiver for receiver, _ in outputs_of(partition)), default=0)
        return (
            partition.operator is not gate.operator
            and self._highest[gate, True] < partition.operator.parallelism
            and self._highest[partition, False] < gate.operator.parallelism
        )

    def check_stated(self, gate: End, partition: End, partitions: list[End], gates: list[End]) -> None:
        edge = f"partition {partition.number} of {partition.operator} cannot feed gate {gate.number} of {gate.operator}"
        if not self.in_bounds(partition, gate):
            raise PairingError(f"{edge}: they are one operator, or the channels do not fit the two parallelisms")
        rivals = [(other, gate) for other in partitions] + [(partition, other) for other in gates]
        rivals = [rival for rival in rivals if rival != (partition, gate) and self.in_bounds(*rival)]
        if rivals and not self.mostly_fits(partition, gate, _SAMPLES[0], spared=0):
            for sender, receiver in rivals:
                seams = list(self.seams(sender, receiver, _SAMPLES[0]))
                if all(fits for fits, _ in seams) and any(cut for _, cut in seams):
                    raise PairingError(
                        f"{edge}: their bytes do not join into whole records, but those of partition {sender.number} "
                        f"of {sender.operator} and gate {receiver.number} of {receiver.operator} do"
                    )

    def mostly_fits(self, partition: End, gate: End | None, sample: int = _SAMPLES[1], spared: int = 1) -> bool:
        seams = list(self.seams(partition, gate, sample))
        joined = sum(fits and cut for fits, cut in seams)
        return sum(not fits for fits, _ in seams) <= max(joined, spared)

    def seams(self, partition: End, gate: End | None, sample: int) -> Iterator[tuple[bool, bool]]:
        """For each channel that gives evidence: whether its sides join, and whether an element spans them."""
        inputs, outputs = inputs_of(gate), outputs_of(partition)
        for channel in dict.fromkeys([*_spread(outputs, sample), *_spread(inputs, sample)]):
            tail = self._tail(inputs[channel]) if channel in inputs else b""
            if tail is None:
                continue
            try:
                rest = self._remainder(tail, outputs[channel]) if channel in outputs else tail
            except ElementError:
                yield False, bool(tail)
            else:
                if rest is not None:
                    yield not rest, bool(tail)

    def _tail(self, handle: Handle) -> bytes | None:
        """The unfinished element at the end of an input, or None if the input cannot be read."""
        if handle.at in self._tails:
            return self._tails[handle.at]
        try:
            tail = self._remainder(b"", handle)
        except ElementError:
            tail = None
        if len(self._tails) < 1000 and len(tail or b"") <= _MOST_CACHED_TAIL:
            self._tails[handle.at] = tail
        return tail

    def _remainder(self, head: bytes, handle: Handle) -> bytes | None:
        stream = ElementStream()
        stream.feed(head)
        try:
            self._checkpoint.expect([handle])
            for piece in self._checkpoint.pieces(handle):
                stream.feed(piece.data)
        except CorruptionError:
            return None
        except (OSError, SpillError) as error:
            self.obstacle = self.obstacle or error
            return None
        return stream.held


def _spread(handles: Handles, sample: int) -> Iterator[tuple[int, int]]:
    # An odd step, so that it does not land on the same peer of every subtask.
    return islice(handles, 0, None, max(1, len(handles) // sample) | 1)
