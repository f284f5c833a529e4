"""The outputs that stay unpaired: how each can be read alone, and whose input it may be."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache

from spill.flink.graph.ends import End
from spill.flink.graph.evidence import SAMPLE_SIZES, Evidence, Start
from spill.flink.graph.matching import crowded_out
from spill.flink.graph.pairing import Pairing, feeders_by_gate
from spill.flink.graph.wiring import Wiring
from spill.flink.metadata.model import Operator
from spill.runtime.caching import cached_property

# By channel, for those that start inside an element.
Starts = Mapping[tuple[int, int], Start]
# Gates by their operator. One that nothing shows is under None.
_Numbers = Mapping[Operator | None, Collection[int]]


class OpenOutputs:
    def __init__(self, evidence: Evidence, wiring: Wiring, pairing: Pairing) -> None:
        self._evidence = evidence
        self._wiring = wiring
        self._pairing = pairing
        self._upstream_of = cache(lambda sender: wiring.upstream_of(sender, pairing.senders))
        self._has_records = cache(evidence.has_records)

    @cached_property
    def _fitting(self) -> dict[End, list[End | None]]:
        """Next to damage, a pairing keeps the places that an output nearly fits. Those that it does fit come first."""
        return {
            partition: [gate for gate in gates if self._evidence.fits(partition, gate, SAMPLE_SIZES[-1])] or gates
            for partition, gates in self._pairing.unpaired.items()
        }

    @cached_property
    def readable(self) -> Mapping[End, Starts]:
        """Those that can be read alone. Each of the others has damage, or meets some."""
        found = {
            partition: starts
            for partition, gates in self._fitting.items()
            if gates and not self._pairing.obstacle and (starts := self._evidence.starts(partition, gates)) is not None
        }
        cut = {partition: self._fitting[partition] for partition, starts in found.items() if starts}
        feeders = feeders_by_gate(cut)
        # Unless the cut outputs and their gates can be paired off one to one, some half of an element is missing.
        damaged = crowded_out(cut) | {partition for gate in crowded_out(feeders) for partition in feeders[gate]}
        return {partition: starts for partition, starts in found.items() if partition not in damaged}

    @cached_property
    def cut_gates(self) -> set[End]:
        """The gates whose channels may go on, inside an element, in one of these outputs."""
        found: set[End] = set()
        for partition, gates in self._fitting.items():
            if partition not in self.readable:
                found.update(gate for gate in self._wiring.shown_gates if self._evidence.in_bounds(partition, gate))
            elif self.readable[partition]:
                found.update(filter(None, gates))
        return found - self._pairing.senders.keys()

    def matters(self, partition: End) -> bool:
        """False if it has only watermarks and the like, which the sender goes on to renew."""
        return self.readable.get(partition) != {} or self._has_records(partition)

    def may_feed(self, partition: End, operator: Operator, number: int | None = None) -> bool:
        """Whether it may lead to the operator's gate of this number, or to any of its gates for None."""
        choices = self._choices[partition]
        if _has_gate(choices, operator, number):
            return True
        if not choices:  # damage leaves it open to every gate that has no other sender
            return _has_gate(self._cut_numbers, operator, number) or self._may_hide(partition, operator, number)
        return None in choices and self._may_hide(partition, operator, number)

    @cached_property
    def _choices(self) -> dict[End, _Numbers]:
        return {partition: _numbers_of(gates) for partition, gates in self._pairing.unpaired.items()}

    @cached_property
    def _cut_numbers(self) -> _Numbers:
        return _numbers_of(self.cut_gates)

    def _may_hide(self, partition: End, operator: Operator, number: int | None) -> bool:
        if not self._wiring.may_hide_a_gate(partition, operator, number):
            return False
        return operator not in self._upstream_of(partition.operator)

    def receivers(self, partition: End) -> list[Operator]:
        """All that it may feed, and first those with a gate that it fits."""
        shown = [gate.operator for gate in self._pairing.unpaired[partition] if gate]
        others = (operator for operator in self._wiring.chains.operators if self.may_feed(partition, operator))
        return list(dict.fromkeys([*shown, *others]))

    def belongs_elsewhere(self, partition: End, operator: Operator) -> bool:
        """Whether it fits no known gate of the operator, and other operators have a free gate to spare for it.

        Then the checkpoint is explained without a further gate of this operator, though it cannot rule one out.
        """
        homes = self._homes[partition]
        return partition not in self._homeless and all(gate.operator is not operator for gate in homes)

    @cached_property
    def _homes(self) -> dict[End, list[End]]:
        unseen, homes = self._wiring.unseen_gates(), {}
        for partition, gates in (self._pairing.unpaired | self._pairing.empty).items():
            homes[partition] = list(filter(None, gates))
            if None in gates:
                homes[partition] += [gate for gate in unseen if self._may_hide(partition, *gate)]
        return homes

    @cached_property
    def _homeless(self) -> set[End]:
        return crowded_out(self._homes)


def _numbers_of(gates: Iterable[End | None]) -> _Numbers:
    numbers: dict[Operator | None, set[int]] = {}
    for operator, number in (gate or (None, 0) for gate in gates):
        numbers.setdefault(operator, set()).add(number)
    return numbers


def _has_gate(numbers: _Numbers, operator: Operator, number: int | None) -> bool:
    return operator in numbers and (number is None or number in numbers[operator])
