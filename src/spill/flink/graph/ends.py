"""The two ends of an edge in a checkpoint: the sender's partition, and the receiver's gate."""

from typing import NamedTuple

from spill.flink.metadata.model import NO_HANDLES, Handles, Operator


class End(NamedTuple):
    """An operator's gate, or its partition."""

    operator: Operator
    number: int


# By partition, the gates that it may feed. None stands for a gate that nothing shows.
Candidates = dict[End, list[End | None]]


def inputs_of(gate: End | None) -> Handles:
    return gate.operator.inputs.get(gate.number, NO_HANDLES) if gate else NO_HANDLES


def outputs_of(partition: End | None) -> Handles:
    return partition.operator.outputs.get(partition.number, NO_HANDLES) if partition else NO_HANDLES


def highest_sender(gate: End) -> int:
    return inputs_of(gate).table.highest_sender


def highest_receiver(partition: End) -> int:
    return outputs_of(partition).table.highest_receiver


def has_bytes(partition: End | None) -> bool:
    """A sender that has flushed all it had still stores a chunk for each channel, with nothing in it."""
    return outputs_of(partition).table.payload_size > 0
