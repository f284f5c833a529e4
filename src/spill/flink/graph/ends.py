"""The two ends of an edge in a checkpoint: the sender's partition, and the receiver's gate."""

from typing import NamedTuple

from spill.flink.checkpoint import Checkpoint
from spill.flink.metadata.model import Handles, Operator


class End(NamedTuple):
    """An operator's gate, or its partition."""

    operator: Operator
    number: int


def inputs_of(gate: End | None) -> Handles:
    return gate.operator.inputs.get(gate.number, {}) if gate else {}


def outputs_of(partition: End | None) -> Handles:
    return partition.operator.outputs.get(partition.number, {}) if partition else {}


def highest_sender(gate: End) -> int:
    return max((sender for _, sender in inputs_of(gate)), default=0)


def highest_receiver(partition: End) -> int:
    return max((receiver for receiver, _ in outputs_of(partition)), default=0)


def possible_receivers(checkpoint: Checkpoint, partition: End) -> list[Operator]:
    highest = highest_receiver(partition)
    return [
        operator
        for operator in checkpoint.operators
        if operator is not partition.operator
        and highest < operator.parallelism
        and not (operator.finished or operator.is_source)
    ]
