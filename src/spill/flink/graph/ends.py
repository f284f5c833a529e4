"""The two ends of an edge in a checkpoint: the sender's partition, and the receiver's gate."""

from typing import NamedTuple

from spill.flink.checkpoint import CHUNK_HEAD
from spill.flink.metadata.model import Handle, Handles, Operator
from spill.flink.metadata.tags import STREAM_HEADER


class End(NamedTuple):
    """An operator's gate, or its partition."""

    operator: Operator
    number: int


# By partition, the gates that it may feed. None stands for a gate that nothing shows.
Candidates = dict[End, list[End | None]]


def inputs_of(gate: End | None) -> Handles:
    return gate.operator.inputs.get(gate.number, {}) if gate else {}


def outputs_of(partition: End | None) -> Handles:
    return partition.operator.outputs.get(partition.number, {}) if partition else {}


def highest_sender(gate: End) -> int:
    return max((sender for _, sender in inputs_of(gate)), default=0)


def highest_receiver(partition: End) -> int:
    return max((receiver for receiver, _ in outputs_of(partition)), default=0)


def payload_size(handle: Handle) -> int:
    """Without the chunks' length fields. An inlined channel's size may count its stream's header too."""
    stored = min(handle.size, handle.stream.size - len(STREAM_HEADER))
    return max(0, stored - CHUNK_HEAD * len(handle.offsets))


def has_bytes(partition: End | None) -> bool:
    """A sender that has flushed all it had still stores a chunk for each channel, with nothing in it."""
    return any(map(payload_size, outputs_of(partition).values()))
