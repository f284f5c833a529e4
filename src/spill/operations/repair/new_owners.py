"""The subtask that a new record belongs to, under the checkpoint's own parallelism."""

import logging

from spill.errors import ElementError, MismatchError, UsageError
from spill.flink.channels import ChannelBundle
from spill.operations.repair.replacements import OldRecord, refusing
from spill.records.elements import value_bytes
from spill.records.forms._objects import decode
from spill.records.job_code import JobKey, Thrown
from spill.records.keys import is_sql_column, owner_of, path_text, value_at
from spill.records.owners import Ownership
from spill.records.spec import GateSpec
from spill.rescale.key_advice import keyless_hint, rival_key_warning, with_key_advice
from spill.scan.bundles import locate_error
from spill.scan.job_streams import job_key_of
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.claims import FactOrigin
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
# So many records do not all lie with their key's owner by chance.
_CONVINCING_RECORDS = 30


def require_known_routing(operator_input: CheckpointInput, gate: ResolvedGate) -> None:
    """At a subtask that does not own its key, a record fails the job, or is lost in a rescale."""
    if refusal := gate.key_contradiction or gate.unproved_key:
        raise MismatchError(f"`replace=` needs the key of {gate.title}: {refusal}")
    if gate.partitioner == "hash" and not gate.is_keyed:
        raise UsageError(
            f"`replace=` needs the key of {gate.title}, to put the new record with its owner: give `gates=` with a "
            f"key, `job=`, `plan=` or `jar=`.{keyless_hint(gate)}"
        )
    receiver = operator_input.receiver
    if not gate.is_keyed and receiver.parallelism and receiver.max_parallelism:
        ownership = Ownership(receiver.parallelism, receiver.max_parallelism)
        if _is_stated(gate.origins.partitioner) and (warning := rival_key_warning(operator_input, gate, ownership)):
            log.warning("%s", warning)


class NewOwners:
    """For a gate with a key, by which `fitting` other records lie.

    `selector` is the job's own, if the jar is given, and must agree with any other key.
    """

    def __init__(
        self, operator_input: CheckpointInput, gate: ResolvedGate, fitting: int, selector: JobKey | None
    ) -> None:
        receiver = operator_input.receiver
        assert gate.spec and receiver.parallelism and receiver.max_parallelism
        self._input, self._gate, self._spec = operator_input, gate, gate.spec
        self._parallelism, self._groups = receiver.parallelism, receiver.max_parallelism
        self._selector = job_key_of(gate.spec) or selector
        is_proved = fitting >= _CONVINCING_RECORDS or not _is_stated(gate.origins.key)
        self._is_doubtful = not (is_proved or self._selector)

    def owner_for(self, old: OldRecord, value: bytes) -> int:
        with refusing(old.replacement.address):
            owner = self._owner_of(value)
        if self._is_doubtful:
            self._require_old_with_its_owner(old.bundle, old.offset, value_bytes(old.element))
            if owner != old.bundle.subtask:
                log.warning(
                    "the new record for %s goes to subtask %d, but %s has too few records to prove its key: "
                    "check the key yourself",
                    *(old.replacement.address, owner, self._gate.title),
                )
        return owner

    def _require_old_with_its_owner(self, bundle: ChannelBundle, offset: int, value: bytes) -> None:
        """Only many other records show that it is this record which is wrong, and not the key."""
        try:
            owner = self._owner_of(value)
        except ValueError:
            return
        if owner != bundle.subtask:
            report = ElementError(ElementError.KEY, offset, f"the record's key belongs to subtask {owner}")
            error = locate_error(bundle, bundle.channel, report)
            assert isinstance(error, MismatchError)
            raise with_key_advice(self._input, error)

    def _owner_of(self, value: bytes) -> int:
        by_the_job = self._by_the_job(self._selector, value) if self._selector else None
        if by_the_job is not None and job_key_of(self._spec):
            return by_the_job
        if self._spec.key_paths:
            _require_key(self._spec, value)
        group_of = self._spec.group_of_bytes(self._groups)
        group = group_of(value) if group_of else self._spec.plan.key_group(value, self._groups)
        owner = owner_of(group, self._parallelism, self._groups)
        if by_the_job not in (None, owner):
            raise ValueError(f"by the stated key it belongs to subtask {owner}, but by the job's own to {by_the_job}")
        return owner

    def _by_the_job(self, selector: JobKey, value: bytes) -> int:
        routing, picks_subtask = selector.routing, selector.picks_subtask
        ask, count = (routing.subtasks, self._parallelism) if picks_subtask else (routing.key_groups, self._groups)
        if isinstance(answer := ask([value], count)[0], Thrown):
            raise ValueError(f"the job's key selector fails on it: {answer.cause}")
        return answer if picks_subtask else owner_of(answer, self._parallelism, self._groups)


def _is_stated(origin: FactOrigin) -> bool:
    return origin in (FactOrigin.JOB, FactOrigin.ARGUMENT)


def _require_key(spec: GateSpec, value: bytes) -> None:
    """Flink fails on a null key. A null is fine as a part of one, and so as SQL's only column."""
    root, record = spec.value_type, decode(spec.keyless_plan, value)
    for path in spec.key_paths:
        is_wrapped = spec.key_as != "field" and (spec.key_as or len(spec.key_paths) > 1 or is_sql_column(root, path))
        for depth in range(len(path) + (not is_wrapped)):
            if value_at(root, path[:depth], record) is None:
                subject = f"field {path_text(root, path[:depth])}" if depth else "it"
                raise ValueError(f"{subject} is null, so it has no key, and Flink would fail on it")
