"""Resolves one operator's gates, for every kind of source.

The result depends on the claims and the stored records alone. Nothing is logged or changed here, and nothing that
comes out can be changed. A new way to describe a job is a new `FactOrigin`, and a function that makes its claims.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from spill.errors import UnsupportedError, UsageError
from spill.records.spec import UNTYPED, GateSpec
from spill.records.types.structs import Row
from spill.scan.table import ChannelTable
from spill.sources.claims import Claim, FactOrigin
from spill.sources.layouts import prove_layout
from spill.sources.null_flags import NullFlags, choose_null_flags
from spill.sources.operators import Receiver, Sender
from spill.sources.pojo_keys import prove_pojo_key
from spill.sources.resolved import FactOrigins, ResolvedGate

_NO_CLAIM = Claim(FactOrigin.NOWHERE, None)
_STATED = (FactOrigin.JOB, FactOrigin.ARGUMENT)
_FROM_THE_JOB = (FactOrigin.JAR, FactOrigin.PLAN)


class Resolution(NamedTuple):
    """`gates` has each gate that is described or has data, in the order of their numbers."""

    gates: Mapping[int, ResolvedGate]
    warnings: tuple[str, ...]


def resolve_gates(
    claims: Iterable[Claim], receiver: Receiver, channels: ChannelTable, null_flags: NullFlags = NullFlags.AS_STATED
) -> Resolution:
    """For each fact the claim of the best origin wins, and of those the first. The records then settle the rest."""
    by_gate: defaultdict[int | None, list[Claim]] = defaultdict(list)
    for claim in claims:
        by_gate[claim.gate].append(claim)
    general = by_gate.pop(None, [])
    in_flight = set(channels.gates_in_flight())
    described = {number for number, own in by_gate.items() if number is not None and any(map(_describes, own))}

    gates = {}
    for number in sorted(in_flight | described):
        ranked = _ranked([*by_gate[number], *general])
        gate = _described_gate(number, receiver, ranked, in_flight=number in in_flight)
        gates[number] = _with_senders(gate, ranked)
    # Only now are records read, so that a mistake in the claims is told at once.
    gates = {number: _as_records_show(gate, receiver, channels, null_flags) for number, gate in gates.items()}
    return Resolution(MappingProxyType(gates), tuple(_warnings(gates.values())))


def _ranked(claims: list[Claim]) -> list[Claim]:
    return sorted(claims, key=lambda claim: claim.origin)


def _describes(claim: Claim) -> bool:
    return claim.spec is not None or claim.unsupported is not None


def _described_gate(number: int, receiver: Receiver, claims: list[Claim], *, in_flight: bool) -> ResolvedGate:
    description = next(filter(_describes, claims), _NO_CLAIM)
    if description.unsupported:
        raise UnsupportedError(description.unsupported)
    spec, routing = _with_known_routing(description, claims)
    stored_partitioner = next((claim.stored_partitioner for claim in claims if claim.stored_partitioner), None)
    if spec and spec.partitioner == "hash" and not spec.is_keyed and stored_partitioner in ("forward", "broadcast"):
        spec = replace(spec, partitioner=stored_partitioner)  # a type alone says nothing of how records are spread
    type_origin = description.origin if spec and not spec.is_untyped else FactOrigin.NOWHERE
    key_origin = routing if spec and spec.is_keyed else FactOrigin.NOWHERE
    pairing = next((claim for claim in claims if claim.sender), _NO_CLAIM)
    return ResolvedGate(
        number=number,
        title=receiver.gate_title(number),
        in_flight=in_flight,
        spec=spec,
        sender=pairing.sender,
        why_keyed=next((claim.why_keyed for claim in claims if claim.why_keyed), None),
        origins=FactOrigins(
            type=type_origin, key=key_origin, partitioner=routing, layout=type_origin, sender=pairing.origin
        ),
        stored_hash=next((claim.stored_hash for claim in claims if claim.stored_hash), None),
        stored_partitioner=stored_partitioner,
    )


def _with_known_routing(description: Claim, claims: list[Claim]) -> tuple[GateSpec | None, FactOrigin]:
    """A type alone, as a user states it, leaves in force what the jar or a plan says of how records are spread."""
    spec = description.spec
    if spec is None or description.origin not in _STATED or spec.is_keyed or spec.partitioner != "hash":
        return spec, description.origin
    for claim in claims:
        if claim.origin in _FROM_THE_JOB and claim.spec and (routed := _routed_as(spec, claim.spec)):
            return routed, claim.origin
    return spec, description.origin


def _routed_as(spec: GateSpec, known: GateSpec) -> GateSpec | None:
    """None if `known` does not say how records are spread, or says so by the fields of another type."""
    if known.partitioner != "hash":
        return replace(spec, partitioner=known.partitioner)
    if known.group_function:
        # The function takes values of its own type, and not of the stated one.
        return replace(spec, group_function=known.group_function, key_spec=known)
    if isinstance(spec.value_type, Row) and spec.value_type.as_sql == known.value_type:
        spec = spec.with_type(known.value_type)
    ours, theirs = (each.value_type.with_null_flags(everywhere=True) for each in (spec, known))
    if known.key and ours == theirs:
        return replace(spec, key_paths=known.key_paths, open_key=known.open_key, key_as=known.key_as, hash=known.hash)
    return None


def _with_senders(gate: ResolvedGate, claims: list[Claim]) -> ResolvedGate:
    """Give the gate the count of senders that the stored data had, and the one that was asked for."""
    _require_possible(gate.sender, next((claim.new_senders for claim in claims if claim.new_senders), None))
    if gate.spec and gate.spec.senders:
        before, after = gate.spec.senders
        origin = min(gate.origins.type, gate.origins.partitioner)
        own = Claim(origin, gate.number, old_senders=before, new_senders=after)
        claims = _ranked([*claims, own])
    new = next((claim for claim in claims if claim.new_senders), _NO_CLAIM)
    if gate.spec is None and new.new_senders is None:
        return gate

    spec = gate.spec or UNTYPED
    old = _old_senders(claims, may_guess=new.new_senders is not None)
    if old.old_senders is None:
        if new.new_senders and gate.in_flight:
            raise UsageError(f"the sender of gate {gate.number} is not known, so `senders` needs `from` in job.toml")
        return replace(gate, spec=spec)
    spec = replace(spec, senders=(old.old_senders, new.new_senders or old.old_senders))
    return replace(gate, spec=spec, origins=gate.origins._replace(old_senders=old.origin, new_senders=new.origin))


def _require_possible(sender: Sender | None, parallelism: int | None) -> None:
    if sender and parallelism and parallelism > sender.max_parallelism:
        raise UsageError(
            f"{sender.title} cannot have {parallelism} subtasks: its max parallelism is {sender.max_parallelism}"
        )


def _old_senders(claims: list[Claim], *, may_guess: bool) -> Claim:
    """All who know the count must agree. The data shows only how many there were at least, and so is a guess."""
    counts = [claim for claim in claims if claim.old_senders]
    known = [claim for claim in counts if claim.origin is not FactOrigin.DATA]
    for other in known[1:]:
        if other.old_senders != known[0].old_senders:
            raise UsageError(
                f"a gate is said to have had {known[0].old_senders} senders, but it had {other.old_senders}"
            )
    usable = counts if may_guess else known
    return usable[0] if usable else _NO_CLAIM


def _as_records_show(
    gate: ResolvedGate, receiver: Receiver, channels: ChannelTable, null_flags: NullFlags
) -> ResolvedGate:
    if gate.spec is None:
        return gate
    if not gate.in_flight:
        return gate if gate.spec.open_key is None else _without_key(gate, gate.spec, None)
    if gate.origins.type is FactOrigin.JAR:  # its serializers have told which collections have flags
        null_flags = NullFlags.AS_STATED
    spec = choose_null_flags(gate.spec, gate.number, channels, null_flags)
    stated_type = gate.spec.value_type
    if spec.open_key is not None:
        spec, why_unproved = prove_pojo_key(spec, spec.open_key, gate.number, receiver, channels)
        if why_unproved:
            gate = _without_key(gate, spec, why_unproved)
    spec, doubt = prove_layout(spec, gate.number, receiver, channels)
    origin = gate.origins.layout if spec.value_type == stated_type else FactOrigin.DATA
    return replace(gate, spec=spec, doubt=doubt, origins=gate.origins._replace(layout=origin))


def _without_key(gate: ResolvedGate, spec: GateSpec, why_unproved: str | None) -> ResolvedGate:
    """For a key whose hash is not known. Whatever needs no key can go on."""
    return replace(
        gate,
        spec=spec.with_key((), None),
        unproved_key=why_unproved,
        why_keyed=gate.why_keyed or "a key is stated for it",
        origins=gate.origins._replace(key=FactOrigin.NOWHERE),
    )


def _warnings(gates: Iterable[ResolvedGate]) -> Iterable[str]:
    for gate in gates:
        if gate.in_flight and gate.stored_partitioner == "forward" != gate.partitioner:
            yield f"gate {gate.number} is taken for a {gate.partitioner} edge, though its manifest says forward"
        if gate.in_flight and gate.stored_hash not in (None, "flink", gate.hash) and gate.hash != "flink":
            yield f"gate {gate.number} is routed by the hash {gate.hash}, though its manifest has {gate.stored_hash}"
        if gate.origins.old_senders is FactOrigin.DATA and gate.spec and gate.spec.senders:
            yield (
                f"the spills do not say how many senders gate {gate.number} had; "
                f"taking {gate.spec.senders[0]} from their channels"
            )
