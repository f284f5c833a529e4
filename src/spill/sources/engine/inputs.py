"""What an engine's checkpoint says of an operator's gates, resolved together with what the user stated."""

import logging
from collections.abc import Iterator

from spill.checkpoint_files.job import StoredOperator
from spill.checkpoint_files.names import MANIFEST
from spill.checkpoint_files.reader import OperatorChannels, StoredCheckpoint
from spill.errors import UsageError
from spill.records.keys import MAX_PARALLELISM
from spill.records.owners import Ownership
from spill.sources.claims import Claim
from spill.sources.inputs import AnyInput, OperatorInput
from spill.sources.narrowing import narrowed_claims, narrowed_table
from spill.sources.null_flags import NullFlags
from spill.sources.operators import Receiver, Sender
from spill.sources.resolve import resolve_gates
from spill.sources.spills.gates import description_claim, key_reason
from spill.sources.statement import Statement
from spill.store.manifest import GateEntry

log = logging.getLogger("spill")


def receiver_of(operator: StoredOperator) -> Receiver:
    key_groups = None
    if operator.owners is not None:
        ownership = Ownership(operator.parallelism, operator.max_parallelism, operator.owners)
        key_groups = {subtask: frozenset(ownership.groups_of(subtask)) for subtask in range(operator.parallelism)}
    name = operator.name
    return Receiver(name, name, name, operator.parallelism, operator.max_parallelism, key_groups=key_groups)


def channels_of(checkpoint: StoredCheckpoint, operator: int) -> OperatorChannels:
    return OperatorChannels(checkpoint, operator, range(checkpoint.manifest.operators[operator].parallelism))


def resolve_input(checkpoint: StoredCheckpoint, number: int, statement: Statement) -> AnyInput:
    operator = checkpoint.manifest.operators[number]
    receiver, channels = receiver_of(operator), narrowed_table(channels_of(checkpoint, number), statement.gate)
    edges = [edge for edge in statement.edges if edge.receiver in (None, operator.name)]
    if len({edge.gate for edge in edges}) < len(edges):
        raise UsageError("two edges lead to one gate: give each its own `gate`")
    for edge in edges:
        if edge.gate >= len(operator.gates):
            raise UsageError(f"the job describes gate {edge.gate} of {operator.name}, which has no such gate")
    claims = [*statement.claims(edges, range(len(operator.gates))), *_stored_claims(checkpoint, operator)]
    # The checkpoint has the layout that its writer settled on.
    null_flags = NullFlags.PREFER_PLAIN if statement.gates is not None or edges else NullFlags.AS_STATED
    gates, warnings = resolve_gates(narrowed_claims(claims, statement.gate), receiver, channels, null_flags)
    for warning in warnings:
        log.warning("%s", warning)
    return OperatorInput(receiver, channels, gates)


def _stored_claims(checkpoint: StoredCheckpoint, operator: StoredOperator) -> Iterator[Claim]:
    for number, gate in enumerate(operator.gates):
        sender = checkpoint.manifest.operators[checkpoint.numbers[gate.sender]]
        entry = GateEntry(gate.type, gate.key, gate.key_as, gate.partitioner, None, gate.unnamed_key, gate.hash)
        yield description_claim(f"{checkpoint.path}/{MANIFEST}", number, entry)._replace(
            sender=Sender(sender.name, sender.name, 0, MAX_PARALLELISM),
            old_senders=sender.parallelism,
            why_keyed=key_reason(entry),
            stored_hash=gate.hash,
            stored_partitioner=gate.partitioner,
        )
