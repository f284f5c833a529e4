"""The plan that `COMPILE PLAN` writes: numbered nodes with the types of their rows, and the edges between them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, NamedTuple

import msgspec

from spill.errors import UsageError
from spill.flink.graph.plans.row_types import row_spec
from spill.flink.graph.plans.steps import table_of, word_of
from spill.records.spec import GateSpec

# Unions of unions multiply the edges, so a small file could stand for any number of them.
MOST_EDGES = 100_000

_PARTITIONERS = {"HASH": "hash", "SINGLETON": "global", "BROADCAST": "broadcast"}


class _Distribution(msgspec.Struct):
    type: str = "UNKNOWN"
    keys: tuple[int, ...] = ()


class _InputProperty(msgspec.Struct, rename="camel"):
    required_distribution: _Distribution = msgspec.field(default_factory=_Distribution)


class _Column(msgspec.Struct):
    name: str
    kind: str = "PHYSICAL"


class _PrimaryKey(msgspec.Struct):
    columns: list[str] = []


class _Schema(msgspec.Struct, rename="camel"):
    columns: list[_Column] = []
    primary_key: _PrimaryKey | None = None


class _ResolvedTable(msgspec.Struct):
    schema: _Schema = msgspec.field(default_factory=_Schema)


class _Table(msgspec.Struct, rename="camel"):
    resolved_table: _ResolvedTable = msgspec.field(default_factory=_ResolvedTable)


class _TableSink(msgspec.Struct):
    table: _Table | str = ""


class Node(msgspec.Struct, rename="camel", eq=False):
    id: int
    # Such as `stream-exec-join_1`.
    type: str
    description: str = ""
    output_type: Any = None
    input_properties: list[_InputProperty] = []
    dynamic_table_sink: _TableSink | None = None
    require_upsert_materialize: bool = False

    @property
    def kind(self) -> str:
        return re.sub(r"\A\w+-exec-|_[0-9]+\Z", "", self.type)

    @property
    def word(self) -> str:
        return word_of(self.description)

    @property
    def table(self) -> str | None:
        return table_of(self.description)

    @property
    def is_operator(self) -> bool:
        """The others only say where rows go."""
        return self.kind not in ("exchange", "union")

    @property
    def is_table(self) -> bool:
        """Then a connector makes its operators, and may call them anything."""
        return self.kind in ("sink", "table-source-scan")

    @property
    def may_hide(self) -> bool:
        """Whether no step need have its description. An interval join that can never match becomes filters."""
        return self.is_table or self.kind == "interval-join"

    @property
    def primary_key(self) -> tuple[int, ...]:
        """A sink's, as columns of the rows that it gets."""
        if self.dynamic_table_sink is None or isinstance(table := self.dynamic_table_sink.table, str):
            return ()
        schema = table.resolved_table.schema
        stored = [column.name for column in schema.columns if column.kind == "PHYSICAL"]
        names = schema.primary_key.columns if schema.primary_key else []
        return tuple(map(stored.index, names)) if set(names) <= set(stored) else ()

    def __str__(self) -> str:
        return f"node {self.id}, {self.description!r:.120}"


class _Edge(msgspec.Struct):
    source: int
    target: int


class _Plan(msgspec.Struct):
    nodes: Annotated[list[Node], msgspec.Meta(min_length=1)]
    edges: list[_Edge]


class Feed(NamedTuple):
    """One edge into an operator, followed back through exchanges and unions to the operator that sends on it."""

    producer: Node
    # None without an exchange: the parallelisms then decide.
    partitioner: str | None = None
    key: tuple[int, ...] = ()


class CompiledPlan:
    def __init__(self, path: str, document: Any) -> None:
        plan = msgspec.convert(document, _Plan)
        self.path = path
        nodes = {node.id: node for node in plan.nodes}
        if len(nodes) < len(plan.nodes):
            raise UsageError("two of its nodes have one id")
        self._inputs: dict[Node, list[Node]] = {node: [] for node in plan.nodes}
        for edge in plan.edges:
            if edge.source not in nodes or edge.target not in nodes:
                raise UsageError(f"it has an edge from node {edge.source} to {edge.target}, but not both nodes")
            self._inputs[nodes[edge.target]].append(nodes[edge.source])
        try:
            TopologicalSorter(self._inputs).prepare()
        except CycleError as error:
            raise UsageError(f"its edges lead in a circle through node {error.args[1][0].id}") from None

        # By number. In the file's order, which is that in which Flink makes their edges.
        self.operators = {node.id: node for node in plan.nodes if node.is_operator}
        self._steps_left = MOST_EDGES
        self.feeds = {node: list(self._feeds(node)) for node in self.operators.values()}
        self.consumers: defaultdict[Node, list[Node]] = defaultdict(list)
        for node, feeds in self.feeds.items():
            for feed in feeds:
                self.consumers[feed.producer].append(node)
        self._specs: dict[tuple[Node, str | None, tuple[int, ...]], GateSpec | None] = {}

    def spec(self, rows: Node, partitioner: str | None, key: tuple[int, ...] = ()) -> GateSpec | None:
        if (rows, partitioner, key) not in self._specs:
            self._specs[rows, partitioner, key] = row_spec(rows.output_type, partitioner, key)
        return self._specs[rows, partitioner, key]

    def _feeds(self, node: Node) -> Iterator[Feed]:
        waiting = [Feed(source) for source in reversed(self._inputs[node])]
        while waiting:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise UsageError(f"it has over {MOST_EDGES} edges")
            feed = waiting.pop()
            if feed.producer.is_operator:
                yield feed
                continue
            if feed.partitioner is None and feed.producer.kind == "exchange" and feed.producer.input_properties:
                spread = feed.producer.input_properties[0].required_distribution
                feed = feed._replace(partitioner=_PARTITIONERS.get(spread.type), key=spread.keys)
            waiting += [feed._replace(producer=source) for source in reversed(self._inputs[feed.producer])]
