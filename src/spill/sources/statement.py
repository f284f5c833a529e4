"""What the user states of a source, and the claims that follow from it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spill.flink.graph.edges import Edge, spec_of_edge
from spill.flink.graph.jar.running import RunningJar
from spill.flink.paths import PathMap
from spill.records.gate import Gate, Gates, gates_by_number, spec_of
from spill.sources.claims import Claim, FactOrigin


class Statement(NamedTuple):
    """An operation's keywords once they are checked, with the job's file read."""

    operator: str | None = None
    edges: Sequence[Edge] = ()
    gates: Gate | Gates | None = None
    senders: int | None = None
    path_map: PathMap | None = None
    plans: Sequence[str] = ()
    jar: RunningJar | None = None
    gate: int | None = None
    # Whether a type from the jar is taken on the strength of some records, and not of all.
    trusts_sample: bool = False

    @property
    def gates_may_have_keys(self) -> bool:
        if isinstance(self.gates, Gate):
            return spec_of(self.gates).is_keyed
        return self.gates is not None

    def operator_names(self) -> list[str]:
        """Every text by which the user named an operator."""
        names = [self.operator]
        for edge in self.edges:
            names += [edge.sender, edge.receiver]
        return [name for name in names if name]

    def claims(self, own_edges: Iterable[Edge], all_gates: Iterable[int]) -> Iterator[Claim]:
        """For one operator, to which `own_edges` lead. A single `Gate` stands for each of `all_gates`."""
        for edge in own_edges:
            yield Claim(FactOrigin.JOB, edge.gate, spec_of_edge(edge), new_senders=edge.senders)
        if isinstance(self.gates, Gate):
            specs = dict.fromkeys(all_gates, spec_of(self.gates))
        else:
            specs = gates_by_number(self.gates)
        for number, spec in specs.items():
            yield Claim(FactOrigin.ARGUMENT, number, spec)
        yield Claim(FactOrigin.ARGUMENT, None, new_senders=self.senders)
