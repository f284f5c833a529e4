"""`checkpoint.json`. Each restore reads it, so it grows with the count of subtasks, not with that of channels."""

from dataclasses import dataclass

from spill.checkpoint_files.chunks import Extent
from spill.checkpoint_files.documents import Document
from spill.checkpoint_files.job import StoredOperator, check_job


@dataclass(frozen=True, slots=True)
class PartEntry:
    """One subtask. `input` lies in the index, and the other extents in the subtask's own file of `size` bytes."""

    size: int
    state: Extent
    state_is_json: bool
    markers: Extent
    # The table and the footer, which only completing the checkpoint needed.
    tail: Extent
    input: Extent


@dataclass(frozen=True, slots=True)
class OperatorContent:
    """`bytes` counts what is in flight to the operator."""

    gates_in_flight: tuple[int, ...]
    bytes: int
    parts: tuple[PartEntry, ...]

    @property
    def has_state(self) -> bool:
        return any(part.state.size or part.markers.size for part in self.parts)


@dataclass(frozen=True)
class CheckpointManifest(Document):
    KIND = "checkpoint"

    run: str
    checkpoint_id: int
    operators: tuple[StoredOperator, ...]
    contents: tuple[OperatorContent, ...]
    index_size: int

    def check(self) -> None:
        check_job(self.operators)
        for operator, content in zip(self.operators, self.contents, strict=True):
            if len(content.parts) != operator.parallelism:
                raise ValueError(f"{operator.name!r:.80} has {len(content.parts)} of {operator.parallelism} parts")
            if not all(0 <= gate < len(operator.gates) for gate in content.gates_in_flight):
                raise ValueError(f"{operator.name!r:.80} has data for a gate that it lacks")
