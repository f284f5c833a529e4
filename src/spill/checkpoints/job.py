"""A job as its engine describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from spill._segment import check_channel
from spill.checkpoint_files.job import StoredGate, StoredOperator, numbers_by_name
from spill.errors import UsageError
from spill.records.gate import Gate, spec_of
from spill.records.owners import NewOwners, Ownership, table_in
from spill.records.spec import GateSpec
from spill.rescale.ownership import Rescale
from spill.rescale.routing import check_subtask
from spill.scan.bundles import Channel


@dataclass(frozen=True, slots=True)
class Operator:
    """One operator of a job, as it is in one run.

    Attributes:
        parallelism: How many subtasks it has.
        inputs: For gate 0 and on, a pair of the sending operator's name and the `Gate`. A source has none.
        max_parallelism: Its count of key groups.
        owners: The subtask of each key group, as a list or a dict. The default is Flink's ranges, which after a
            checkpoint with a table must be asked for with "ranges".
    """

    parallelism: int
    inputs: Sequence[tuple[str, Gate]] = ()
    _: KW_ONLY
    max_parallelism: int = 128
    owners: NewOwners | None = None


class Job:
    """Checked. Operators are numbered in the order of their names, so every process numbers them alike."""

    def __init__(self, operators: Mapping[str, Operator]) -> None:
        if not isinstance(operators, Mapping) or not operators:
            raise UsageError(f"operators is a dict from name to Operator, not {operators!r:.80}")
        for name, operator in operators.items():
            if not (isinstance(name, str) and name and name.isprintable() and isinstance(operator, Operator)):
                raise UsageError(f"operators is a dict from name to Operator, but has {name!r:.80}: {operator!r:.80}")
        names = sorted(operators)
        self.operators = tuple(_stored(name, operators) for name in names)
        self.numbers = numbers_by_name(self.operators)
        self.states_owners = [operators[name].owners is not None for name in names]
        self._specs = [[spec_of(gate) for _, gate in operators[name].inputs] for name in names]
        for number in range(len(names)):
            self._check_forward_edges(number)

    def _check_forward_edges(self, number: int) -> None:
        operator = self.operators[number]
        for gate, stored in enumerate(operator.gates):
            if stored.partitioner == "forward" and self.senders(number, gate) != operator.parallelism:
                raise UsageError(
                    f"gate {gate} of {operator.name} is a forward edge, so {stored.sender} must have "
                    f"{operator.parallelism} subtasks too, not {self.senders(number, gate)}"
                )

    @property
    def subtask_count(self) -> int:
        return sum(operator.parallelism for operator in self.operators)

    def find(self, name: str, subtask: int) -> tuple[int, int]:
        """The operator's number, and the subtask as a plain integer."""
        if not isinstance(name, str) or name not in self.numbers:
            raise UsageError(f"the job has no operator {name!r:.80}, only {', '.join(self.numbers):.200}")
        number = self.numbers[name]
        return number, check_subtask(f"the subtask of {name}", subtask, self.operators[number].parallelism)

    def senders(self, operator: int, gate: int) -> int:
        return self.operators[self.numbers[self.operators[operator].gates[gate].sender]].parallelism

    def channels_of(self, operator: int, subtask: int, gate: int) -> range:
        if self.operators[operator].gates[gate].partitioner == "forward":
            return range(subtask, subtask + 1)
        return range(self.senders(operator, gate))

    def check_channel(self, operator: int, subtask: int, channel: Channel) -> Channel:
        gate, sender = check_channel(channel)
        stored = self.operators[operator]
        if gate >= len(stored.gates) or sender not in self.channels_of(operator, subtask, gate):
            raise UsageError(f"subtask {subtask} of {stored.name} has no gate {gate} with a channel {sender}")
        return gate, sender

    def spec(self, operator: int, gate: int, old_senders: int | None = None) -> GateSpec:
        senders = self.senders(operator, gate)
        return replace(self._specs[operator][gate], senders=(old_senders or senders, senders))

    def rescale(self, operator: int, old: StoredOperator | None = None) -> Rescale:
        """From `old` to this job's subtasks. Without it, nothing changes."""
        new = self.operators[operator]
        old = old or new
        counts = old.parallelism, new.parallelism, new.max_parallelism
        return Rescale(*counts, old_owners=old.owners, new_owners=new.owners)


def _stored(name: str, operators: Mapping[str, Operator]) -> StoredOperator:
    operator = operators[name]
    try:
        ownership = Ownership.of(operator.parallelism, operator.max_parallelism, table_in(operator.owners))
        if not isinstance(operator.inputs, list | tuple):
            raise UsageError(f"`inputs=` is a list of (sender, Gate), not {operator.inputs!r:.80}")
        gates = tuple(_stored_gate(pair, operators) for pair in operator.inputs)
    except UsageError as error:
        raise UsageError(f"operator {name}: {error}") from None
    return StoredOperator(name, ownership.parallelism, ownership.max_parallelism, ownership.table, gates)


def _stored_gate(pair: object, operators: Mapping[str, Operator]) -> StoredGate:
    match pair:
        case (str() as sender, Gate() as gate):
            spec = spec_of(gate)
        case _:
            raise UsageError(f"an input is a pair of the sender's name and a Gate, not {pair!r:.80}")
    if sender not in operators:
        raise UsageError(f"its sender {sender!r:.80} is no operator of the job")
    if spec.senders:
        raise UsageError("a run knows how many senders each gate has and had: leave `senders=` out of the Gate")
    unnamed_key = spec.is_keyed and not spec.key
    return StoredGate(sender, spec.type, spec.key, spec.stored_key_as, unnamed_key, spec.hash, spec.partitioner)
