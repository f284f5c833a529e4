"""One operator's stored input with its gates resolved, whether a checkpoint holds it or a set of spills."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from spill.records.owners import Ownership
from spill.scan._key_counts import KeyCounts
from spill.scan._tally import Tally
from spill.scan.job_streams import JobTally, job_key_of, keyed_job_tally
from spill.scan.table import ChannelTable
from spill.sources.operators import Receiver, Sender
from spill.sources.resolved import ResolvedGate

Table = TypeVar("Table", bound=ChannelTable, covariant=True)


@dataclass(frozen=True, eq=False)
class OperatorInput(Generic[Table]):
    receiver: Receiver
    channels: Table
    gates: Mapping[int, ResolvedGate]
    # An engine may spill any bytes to a gate that it does not describe.
    allows_any_bytes: bool = False
    # Only for an output that is read alone. Its receiver is not known, and its one gate has the partition's number.
    sender: Sender | None = None

    @property
    def gates_in_flight(self) -> list[ResolvedGate]:
        return [gate for gate in self.gates.values() if gate.in_flight]

    def holds_elements(self, gate: int) -> bool:
        """Whether the gate's bytes must be elements."""
        return not self.allows_any_bytes or self.gates[gate].spec is not None

    def open_tally(self, gate: int, subtask: int, keys: KeyCounts | None = None, new: Ownership | None = None) -> Tally:
        """For one channel. It checks all that is known: the framing, the type, and that the subtask owns each key.

        `new` is the ownership that `keys` are counted for, which matters only under the job's own partitioner.
        """
        spec, receiver = self.gates[gate].spec, self.receiver
        groups = receiver.max_parallelism
        if spec is None:
            return Tally()
        if not spec.is_keyed or not groups:
            return JobTally(spec.plan, spec.job_code.check) if spec.job_code else Tally(spec.plan)
        if key := job_key_of(spec):
            old = Ownership(receiver.parallelism or 1, groups)
            return keyed_job_tally(spec, key, subtask, receiver.groups_of(subtask), old, new or old, keys)
        return Tally(spec.plan, groups, receiver.groups_of(subtask), spec.group_of_bytes(groups), keys)

    def doubts(self, *, uses_values: bool = False) -> Iterator[str]:
        """What an answer takes on trust. One that uses only the keys takes less."""
        for gate in self.gates.values():
            if gate.doubt and (uses_values or not gate.doubt.past_key):
                yield gate.doubt.text
        idle = [gate for gate in self.gates.values() if not gate.in_flight]
        undescribed = [gate for gate in self.gates.values() if gate.spec is None]
        if idle and undescribed:
            yield (
                f"{idle[0].title} is described but has nothing in flight, and gate {undescribed[0].number} "
                "has data but no description: check the gate's number"
            )

    def unchecked_keys(self) -> list[str]:
        """A message for each key that was given in vain."""
        unproved = [gate.unproved_key for gate in self.gates_in_flight if gate.unproved_key]
        if self.receiver.max_parallelism:
            return unproved
        return unproved + [
            f"{gate.title}: the key is not used, since the spill does not say its max parallelism"
            for gate in self.gates_in_flight
            if gate.is_keyed
        ]


AnyInput = OperatorInput[ChannelTable]
