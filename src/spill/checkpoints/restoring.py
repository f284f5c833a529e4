"""From a checkpoint's channels to one new subtask's spill."""

from dataclasses import fields, replace

from spill.arguments import argument
from spill.checkpoint_files.job import StoredGate
from spill.checkpoint_files.reader import OperatorChannels, StoredCheckpoint
from spill.checkpoints.job import Job
from spill.errors import MismatchError, UsageError
from spill.records.gate import as_gates, stated_key_as
from spill.records.owners import RANGES
from spill.records.spec import GateSpec
from spill.rescale.feeding import feed
from spill.rescale.handlers import SpillingWithFilteringHandler
from spill.rescale.handover import Handover
from spill.rescale.routing import ChannelStateFilteringHandler
from spill.store.state import FetchedChannelState


def require_restorable(checkpoint: StoredCheckpoint, job: Job) -> None:
    """Raise if the job would lose, misread or misroute anything that the checkpoint holds."""
    for old, content in zip(checkpoint.manifest.operators, checkpoint.manifest.contents, strict=True):
        try:
            if old.name in job.numbers:
                OperatorRestore(checkpoint, job, job.numbers[old.name]).check()
            elif content.bytes or content.has_state:
                raise MismatchError("the job lacks this operator, so its state or its data in flight would be lost")
        except (MismatchError, UsageError) as error:
            raise type(error)(f"{checkpoint.path} cannot be restored: operator {old.name}: {error}") from None


class OperatorRestore:
    """For an operator of `job`. There may be no checkpoint, or one that does not know the operator."""

    def __init__(self, checkpoint: StoredCheckpoint | None, job: Job, operator: int) -> None:
        self._job = job
        self._operator = operator
        self._new = self._old = job.operators[operator]
        self._checkpoint_id = checkpoint.manifest.checkpoint_id if checkpoint else None
        self._channels: OperatorChannels | None = None
        # For each gate that has data in flight.
        self._old_senders: dict[int, int] = {}
        if checkpoint and (number := checkpoint.numbers.get(self._new.name)) is not None:
            operators = checkpoint.manifest.operators
            self._old = operators[number]
            self._channels = OperatorChannels(checkpoint, number, range(self._old.parallelism))
            for gate in self._channels.gates_in_flight():
                self._old_senders[gate] = operators[checkpoint.numbers[self._old.gates[gate].sender]].parallelism

    def check(self) -> None:
        old, new = self._old, self._new
        if old.owners is not None and new.parallelism > 1 and not self._job.states_owners[self._operator]:
            raise UsageError(
                "a table said which subtask owns each key group: give the new table with `owners=`, "
                f"or ask for Flink's ranges with {argument('owners', RANGES)}"
            )
        if not self._old_senders:
            return
        if old.max_parallelism != new.max_parallelism:
            raise MismatchError(
                f"it has data in flight, so its max parallelism cannot change from {old.max_parallelism} "
                f"to {new.max_parallelism}"
            )
        handover = Handover(self._job.rescale(self._operator, old))
        for gate in self._old_senders:
            if gate >= len(new.gates):
                raise MismatchError(f"the job lacks its gate {gate}, so the data in flight there would be lost")
            _require_same(gate, old.gates[gate], new.gates[gate])
            handover.require_clear(gate, spec := self._spec(gate))
            if _lacks_key(spec, handover):
                raise UsageError(f"gate {gate} has data in flight, and no key by which to route it to other subtasks")

    def _spec(self, gate: int) -> GateSpec:
        return self._job.spec(self._operator, gate, self._old_senders.get(gate))

    def write_spill(self, subtask: int, directory: str) -> FetchedChannelState:
        rescale = self._job.rescale(self._operator, self._old if self._old_senders else None)
        handover = Handover(rescale)
        specs = {gate: self._spec(gate) for gate in range(len(self._new.gates))}
        # A handler asks for a key even where nothing is in flight.
        specs = {gate: spec for gate, spec in specs.items() if not _lacks_key(spec, handover)}
        keep = ChannelStateFilteringHandler(as_gates(specs), rescale, subtask)
        with SpillingWithFilteringHandler(
            directory, keep, checkpoint_id=self._checkpoint_id, operator=self._new.name
        ) as handler:
            if self._channels and self._old_senders:
                partitioners = {specs[gate].partitioner for gate in self._old_senders}
                own = range(subtask, subtask + 1)
                # Only their tables are read, or all restores together would read each table once for each subtask.
                old_subtasks = [
                    old
                    for old in self._channels.subtasks
                    if any(handover.is_read_for(partitioner, old, own) for partitioner in partitioners)
                ]
                feed(handler, self._channels._replace(subtasks=old_subtasks))
            return handler.finish()


def _lacks_key(spec: GateSpec, handover: Handover) -> bool:
    return spec.partitioner == "hash" and not spec.is_keyed and handover.moves_keys


def _require_same(gate: int, old: StoredGate, new: StoredGate) -> None:
    """Records that had no key may be restated as a rebalance edge, or get a key, which is checked against each."""
    old, new = (replace(each, key_as=stated_key_as(each.type, each.key, each.key_as)) for each in (old, new))
    had_no_key = not (old.key or old.unnamed_key or old.partitioner == "broadcast")
    is_restated = had_no_key and new.partitioner in ("hash", "rebalance")
    for name in ("sender", "type") if is_restated else (field.name for field in fields(old)):
        before, after = getattr(old, name), getattr(new, name)
        if before != after:
            raise MismatchError(
                f"gate {gate} has data in flight, so its {name.removeprefix('unnamed_')} cannot change "
                f"from {before!r:.200} to {after!r:.200}"
            )
