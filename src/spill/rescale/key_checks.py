"""Checks that a stored input can be routed, and gives the gates to route it by."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from spill.errors import MismatchError, UsageError
from spill.records.spec import UNTYPED, GateSpec
from spill.rescale.key_advice import keyless_hint, rival_key_warning
from spill.rescale.ownership import Rescale
from spill.sources.inputs import AnyInput
from spill.sources.operators import Receiver
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
_GIVE_A_KEY = "give `gates=` with a key, or `job=`"


def rescale_of(receiver: Receiver, parallelism: int | None = None) -> Rescale:
    """With no `parallelism`, it stays as it is."""
    old, groups = receiver.parallelism, receiver.max_parallelism
    if old is None or groups is None:
        raise UsageError("the spill's manifest lacks its parallelism or max parallelism, which its writer must give")
    return Rescale(old, old if parallelism is None else parallelism, groups)


def routing_specs(operator_input: AnyInput, rescale: Rescale) -> Mapping[int, GateSpec]:
    """The gates as a handler takes them. Raises unless each that has data can be routed."""
    in_flight = operator_input.gates_in_flight
    if rescale.old != rescale.new:
        for gate in in_flight:
            _require_routable(gate)
    for gate in in_flight:
        _require_no_contradiction(gate, rescale)
    specs = {number: spec for number, gate in operator_input.gates.items() if (spec := _routing_spec(gate, rescale))}
    _warn_of_unproved_keys(operator_input, rescale)
    return MappingProxyType(specs)


def _needs_key(gate: ResolvedGate) -> bool:
    return gate.partitioner == "hash" and not gate.is_keyed


def _require_routable(gate: ResolvedGate) -> None:
    if _needs_key(gate):
        lacking = "a key" if gate.typed_spec else "a type and a key"
        raise UsageError(
            f"gate {gate.number} has data in flight, and routing it needs {lacking}: {_GIVE_A_KEY}.{keyless_hint(gate)}"
        )


def _require_no_contradiction(gate: ResolvedGate, rescale: Rescale) -> None:
    if not (contradiction := gate.key_contradiction):
        return
    if rescale.new not in (1, rescale.old):
        raise MismatchError(f"{contradiction}, so its records would miss their keys' owners: {_GIVE_A_KEY}")
    if rescale.max_parallelism > 1:
        log.warning("%s. That does no harm at this parallelism", contradiction)


def _routing_spec(gate: ResolvedGate, rescale: Rescale) -> GateSpec | None:
    if not gate.in_flight and _needs_key(gate) and rescale.old != rescale.new:
        return None  # with nothing in flight it needs no key, but a handler would ask for one
    if gate.in_flight and gate.why_keyed and not gate.is_keyed:
        # The spills must say so, or a later rescale of them could take the edge for one without a key.
        return replace(gate.spec or UNTYPED, lacks_key=True)
    return gate.spec


def _warn_of_unproved_keys(operator_input: AnyInput, rescale: Rescale) -> None:
    if rescale.old == rescale.new:
        return
    in_flight = operator_input.gates_in_flight
    if rescale.old > 1:
        for gate in in_flight:
            if warning := rival_key_warning(operator_input.channels, gate, rescale):
                log.warning("%s", warning)
    elif any(gate.is_keyed for gate in in_flight):
        log.warning("the old parallelism is 1, so the data cannot show whether the key is right: check it yourself")
