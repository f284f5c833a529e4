"""What spills say of their gates, resolved together with what the user stated."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from spill.errors import UsageError
from spill.flink.graph.edges import Edge
from spill.records.gate import Gate, Gates, spec_of, stated_key_as
from spill.records.spec import GateSpec
from spill.sources.claims import Claim, FactOrigin
from spill.sources.narrowing import narrowed_claims, narrowed_table
from spill.sources.null_flags import NullFlags
from spill.sources.operators import Receiver
from spill.sources.resolve import resolve_gates
from spill.sources.resolved import ResolvedGate, specs_of
from spill.sources.spills.channels import SpillTable
from spill.sources.statement import Statement
from spill.store.manifest import MANIFEST, GateEntry
from spill.store.state import FetchedChannelState, files_of

log = logging.getLogger("spill")
# With `unnamed_key`, this entry is there only to say that the gate has a key.
_BLANK_ENTRY = GateEntry("rest", None, None, "hash", None)


def resolve_set_gates(
    channels: SpillTable, receiver: Receiver, statement: Statement, own_edges: Sequence[Edge], known: Sequence[Claim]
) -> Mapping[int, ResolvedGate]:
    """For an operation. `own_edges` are those of the statement that lead to these spills.

    `known` has the claims of the plans and the jar.
    """
    if len({edge.gate for edge in own_edges}) < len(own_edges):
        raise UsageError("two edges lead to one gate: give each its own `gate`")
    known_gates = {*channels.gates_in_flight(), *_entries(channels)}
    claims = [
        *statement.claims(own_edges, known_gates if statement.gate is None else [statement.gate]),
        *known,
        *_description_claims(channels),
        *_key_claims(channels),
        *_spreading_claims(channels),
        *_sender_claims(channels),
    ]
    # A manifest has the layout that its writer settled on.
    is_stated = statement.gates is not None or bool(own_edges)
    null_flags = NullFlags.PREFER_PLAIN if is_stated else NullFlags.AS_STATED
    claims, wanted = narrowed_claims(claims, statement.gate), narrowed_table(channels, statement.gate)
    gates, warnings = resolve_gates(claims, receiver, wanted, null_flags)
    for number, gate in gates.items():
        if gate.origins.partitioner is FactOrigin.JOB and number not in known_gates:
            log.warning("the job describes gate %d, which these spills do not have", number)
    for warning in warnings:
        log.warning("%s", warning)
    return gates


def resolve_spill_gates(state: FetchedChannelState, stated: Gate | Gates | None) -> dict[int, GateSpec]:
    """For reading one spill's records, to which its senders do not matter. It warns of each layout in doubt."""
    origin = files_of(state).manifest.origin
    channels = SpillTable({origin.subtask or 0: state})
    receiver = Receiver(
        parallelism=origin.parallelism,
        max_parallelism=origin.max_parallelism,
        ownerless=origin.subtask is None,
        key_groups=channels.key_groups(),
    )
    claims = [*Statement(gates=stated).claims((), _all_gates(state)), *_description_claims(channels)]
    gates = resolve_gates(claims, receiver, channels).gates
    for gate in gates.values():
        if gate.doubt:
            log.warning("%s", gate.doubt.text)
    return specs_of(gates)


def _all_gates(state: FetchedChannelState) -> Iterator[int]:
    """Lazy, because bare files must be read to list their channels."""
    yield from files_of(state).manifest.gates
    yield from (channel.gate for channel in state.channels)


def _entries(channels: SpillTable) -> dict[int, tuple[FetchedChannelState, GateEntry]]:
    """Each gate's first entry. The spills of a set agree, and compiling a gate for each of thousands is slow."""
    entries: dict[int, tuple[FetchedChannelState, GateEntry]] = {}
    for state in channels.states.values():
        for number, entry in files_of(state).manifest.gates.items():
            entries.setdefault(number, (state, entry))
    return entries


def _description_claims(channels: SpillTable) -> Iterator[Claim]:
    for number, (state, entry) in _entries(channels).items():
        if not (entry.unnamed_key and replace(entry, hash="flink") == _BLANK_ENTRY):
            yield description_claim(f"{files_of(state).location}/{MANIFEST}", number, entry)


def description_claim(file: str, number: int, entry: GateEntry) -> Claim:
    try:
        hash = entry.hash if entry.key else "flink"  # a `Gate` has no hash without a key
        key_as = stated_key_as(entry.type, entry.key, entry.key_as)
        gate = Gate(entry.type, entry.key, key_as=key_as, partitioner=entry.partitioner, hash=hash)
    except UsageError as error:
        return Claim(FactOrigin.MANIFEST, number, unsupported=_from_later_release(file, number, error))
    return Claim(FactOrigin.MANIFEST, number, spec_of(gate))


def _from_later_release(file: str, gate: int, error: UsageError) -> str:
    # The manifest matches its checksum, so the name is no slip, and a similar one would be the wrong one.
    cause, _, _suggestion = str(error).partition("; ")
    return (
        f"{file}: this release cannot read the description of gate {gate}, "
        f"which a later one may have written: {cause}. Use that release, or state the gate's type"
    )


def key_reason(entry: GateEntry) -> str | None:
    """What shows that the gate has a key, if it has one."""
    if entry.key:
        return f"its manifest has the key {entry.key}"
    return "its manifest says that it has a key" if entry.unnamed_key else None


def _key_claims(channels: SpillTable) -> Iterator[Claim]:
    reasons: dict[int, str] = {}
    for manifest in channels.manifests():
        for number, entry in manifest.gates.items():
            if reason := key_reason(entry):
                reasons.setdefault(number, reason)
    return (Claim(FactOrigin.MANIFEST, number, why_keyed=reason) for number, reason in reasons.items())


def _spreading_claims(channels: SpillTable) -> Iterator[Claim]:
    for number, (_, entry) in _entries(channels).items():
        yield Claim(FactOrigin.MANIFEST, number, stored_hash=entry.hash, stored_partitioner=entry.partitioner)


def _sender_claims(channels: SpillTable) -> Iterator[Claim]:
    for number, (_, entry) in _entries(channels).items():
        yield Claim(FactOrigin.MANIFEST, number, old_senders=entry.senders)
    highest: dict[int, int] = {}
    for manifest in channels.manifests():
        for number, channel in manifest.channels:
            highest[number] = max(channel, highest.get(number, 0))
    for number, channel in highest.items():
        yield Claim(FactOrigin.DATA, number, old_senders=channel + 1)
