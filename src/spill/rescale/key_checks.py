"""Checks that a stored input can be routed, and gives the gates to route it by."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from spill.arguments import argument
from spill.errors import MismatchError, UsageError
from spill.records.keys import check_parallelism
from spill.records.owners import RANGES, NewOwners, Ownership, table_in
from spill.records.spec import UNTYPED, GateSpec
from spill.rescale.handover import Handover
from spill.rescale.key_advice import keyless_hint, rival_key_warning
from spill.rescale.ownership import Rescale
from spill.sources.claims import FactOrigin
from spill.sources.inputs import AnyInput
from spill.sources.operators import Receiver
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
_GIVE_A_KEY = "give `gates=` with a key, or `job=`, or the job's `jar=`"
_PROVING = (FactOrigin.JAR, FactOrigin.PLAN)


def rescale_of(receiver: Receiver, parallelism: int | None = None, owners: NewOwners | None = None) -> Rescale:
    """With no `parallelism`, it stays as it is. With no `owners`, a table stays where it can, and is never guessed."""
    old, groups = receiver.parallelism, receiver.max_parallelism
    if old is None or groups is None:
        raise UsageError("the spill's manifest lacks its parallelism or max parallelism, which its writer must give")
    new = old if parallelism is None else check_parallelism("the new parallelism", parallelism)
    old_table = receiver.table()
    if owners is None and old_table is not None and new not in (1, old):
        raise UsageError(
            f"a table says which subtask owns each key group of these spills, and it is for {old} subtasks: give "
            f"the table for {new} with `owners=`, or ask for Flink's ranges with {argument('owners', RANGES)}"
        )
    new_table = old_table if owners is None and new == old else checked_table(new, groups, owners)
    return Rescale(old, new, groups, old_owners=old_table, new_owners=new_table)


def checked_table(parallelism: int, groups: int, owners: NewOwners | None) -> tuple[int, ...] | None:
    """None for Flink's ranges."""
    table = table_in(owners)
    return None if table is None else Ownership.of(parallelism, groups, table).table


def routing_specs(operator_input: AnyInput, rescale: Rescale) -> Mapping[int, GateSpec]:
    """The gates as a handler takes them. Raises unless each that has data can be routed."""
    in_flight, handover = operator_input.gates_in_flight, Handover(rescale)
    for gate in in_flight:
        _require_routable(gate, handover)
    for gate in in_flight:
        _require_no_contradiction(gate, handover)
    specs = {number: spec for number, gate in operator_input.gates.items() if (spec := _routing_spec(gate, handover))}
    _warn_of_unproved_keys(operator_input, handover)
    return MappingProxyType(specs)


def _needs_key(gate: ResolvedGate) -> bool:
    return gate.partitioner == "hash" and not gate.is_keyed


def _require_routable(gate: ResolvedGate, handover: Handover) -> None:
    if gate.spec:
        handover.require_clear(gate.number, gate.spec)
    if handover.moves_keys and _needs_key(gate):
        if gate.unproved_key:
            raise UsageError(gate.unproved_key)
        lacking = "a key" if gate.typed_spec else "a type and a key"
        raise UsageError(
            f"gate {gate.number} has data in flight, and routing it needs {lacking}: {_GIVE_A_KEY}.{keyless_hint(gate)}"
        )


def _require_no_contradiction(gate: ResolvedGate, handover: Handover) -> None:
    if not (contradiction := gate.key_contradiction):
        return
    if handover.moves_keys and handover.new.parallelism > 1:
        raise MismatchError(f"{contradiction}, so its records would miss their keys' owners: {_GIVE_A_KEY}")
    if handover.groups > 1:
        log.warning("%s. That does no harm at this parallelism", contradiction)


def _routing_spec(gate: ResolvedGate, handover: Handover) -> GateSpec | None:
    if not gate.in_flight and _needs_key(gate) and handover.moves_keys:
        return None  # with nothing in flight it needs no key, but a handler would ask for one
    if gate.in_flight and gate.why_keyed and not gate.is_keyed:
        # The spills must say so, or a later rescale of them could take the edge for one without a key.
        return replace(gate.spec or UNTYPED, lacks_key=True, hash=gate.hash)
    if gate.spec and gate.spec.group_function and gate.stored_hash:
        return replace(gate.spec, hash=gate.stored_hash)  # or a later rescale would take a key under Flink's hash
    return gate.spec


def _warn_of_unproved_keys(operator_input: AnyInput, handover: Handover) -> None:
    if not handover.moves_keys:
        return
    in_flight = [gate for gate in operator_input.gates_in_flight if gate.origins.key not in _PROVING]
    if not handover.had_one_owner:
        for gate in in_flight:
            if warning := rival_key_warning(operator_input, gate, handover.new):
                log.warning("%s", warning)
    elif any(gate.is_keyed for gate in in_flight):
        cause = "the old parallelism is 1" if handover.old.parallelism == 1 else "one old subtask owned every key group"
        log.warning("%s, so the data cannot show whether the key is right: check it yourself", cause)
