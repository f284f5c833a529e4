"""What an operator's share of a checkpoint is made of, by the sizes that its handles declare."""

from dataclasses import dataclass

from spill.flink.metadata.model import Handles, Operator


@dataclass(frozen=True, slots=True)
class StateSizes:
    """What one operator's share of Flink's checkpoint is made of, in bytes as they are stored.

    The first five add up to `total`. A file that several subtasks name counts once, and of a file that also holds
    other operators' state, only this one's part counts.

    Attributes:
        input: In flight, and already received. Only the first operator of a task has any.
        output: In flight, and not yet sent. Only one operator of a task has any, mostly its last.
        keyed: Keyed state, with its timers and its changelog.
        operator: Operator state, with broadcast state.
        coordinator: The state of its coordinator, such as a source's splits.
        total: All of it.
        shared: The part of `keyed` that incremental checkpoints share, so that earlier ones may have written it.
        inlined: The part of `total` that lies inside `_metadata`.
    """

    input: int
    output: int
    keyed: int
    operator: int
    coordinator: int
    total: int
    shared: int
    inlined: int


def sizes_of(operator: Operator) -> StateSizes:
    stored = operator.state_bytes
    received, inlined_input = _channel_bytes(operator.inputs)
    unsent, inlined_output = _channel_bytes(operator.outputs)
    parts = received, unsent, stored["keyed"], stored["operator"], stored["coordinator"]
    return StateSizes(*parts, sum(parts), stored["shared"], stored["inlined"] + inlined_input + inlined_output)


def _channel_bytes(ends: dict[int, Handles]) -> tuple[int, int]:
    """All, and those that are inlined."""
    tables = [handles.table for handles in ends.values()]
    return sum(table.size for table in tables), sum(table.inlined_size for table in tables)
