"""What a repair does beyond changing records: nothing, `to_input`, or `adapt`."""

from collections.abc import Iterator, Sequence

from spill.files.storage import Storage
from spill.flink.graph.adapted import encode_adapted
from spill.flink.graph.ends import has_bytes, inputs_of
from spill.flink.metadata.splicing import Side
from spill.operations.preflight.comparison import compare
from spill.operations.repair.adapting import Adaptation
from spill.operations.repair.moves import Copy, Moves, StoredSide, in_place
from spill.operations.repair.removals import Removals
from spill.operations.repair.to_input import moves_to_input
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.statement import Statement


class Rewrite:
    def __init__(
        self, storage: Storage, path: str, statement: Statement, *, adapt: bool, to_input: bool, reads_values: bool
    ) -> None:
        self._to_input = to_input
        self.adaptation: Adaptation | None = None
        if adapt:
            comparison = compare(storage, path, statement)
            self.adaptation = Adaptation(comparison, to_input=to_input)
            self.source = comparison.source.with_pairs(comparison.pairs())
            if reads_values:
                self.source.facts = self.adaptation.facts_of_both_jobs()
        else:
            self.source = CheckpointSource(storage, path, statement)

    def dropped_sides(self) -> set[StoredSide]:
        return self.adaptation.dropped_sides() if self.adaptation else set()

    def moves(self, removals: Removals) -> Moves:
        if self.adaptation:
            return self.adaptation.moves(removals.remaining)
        stored = stored_sides(self.source, removals)
        moves = moves_to_input(self.source.topology, stored) if self._to_input else Moves(in_place(stored))
        moves.idle_twins = sorted({*moves.idle_twins, *_earlier_idle_twins(moves.copies)})
        return moves

    def adapted_graph(self) -> bytes | None:
        if self.adaptation is None:
            return None
        return encode_adapted(self.adaptation.comparison.job.job_graph, self.source.checkpoint_id)

    @property
    def allows_unclaimed_state(self) -> bool:
        return bool(self.adaptation and self.adaptation.comparison.job.graph.allows_unclaimed_state)


def stored_sides(source: CheckpointSource, removals: Removals) -> list[StoredSide]:
    """In the order of `_metadata`."""
    places = {operator: place for place, operator in enumerate(source.checkpoint.operators)}
    sides = [(end, is_input) for is_input in (True, False) for end in removals.ends(is_input=is_input)]
    return sorted(sides, key=lambda side: places[side[0].operator])


def _earlier_idle_twins(copies: Sequence[Copy]) -> Iterator[Side]:
    """The gates with a handle that stay without bytes. An earlier repair left those, for Flink's rescale."""
    for target, sources in copies:
        inputs = [inputs_of(end) for end, is_input in sources if is_input]
        gets_output = any(has_bytes(end) for end, is_input in sources if not is_input)
        if any(handles and not handles.table.payload_size for handles in inputs) and not gets_output:
            yield target
