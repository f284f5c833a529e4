"""What a compiled plan gives without a REST plan: the edges of its exchanges, where the operators can be found.

Flink 2 stores each operator's name, which has its node's number. Before that, only uids lead from a node to an id.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from spill.errors import MismatchError, UsageError
from spill.flink.graph.job_graph import JobGraph, Link, Task
from spill.flink.graph.plans.compiled import CompiledPlan, Feed, Node
from spill.flink.graph.plans.matching import PASSING_WORDS
from spill.flink.graph.plans.operator_ids import sql_ids
from spill.flink.graph.plans.steps import Step
from spill.flink.metadata.model import Operator

_SQL_NAME = re.compile(r"(?:Source: |Sink: )?(.+?)\[([0-9]{1,9})\](?:: .+)?", re.DOTALL)
_ASK_FOR_REST = "give the REST plan too, as `plan=`"


class _Part(NamedTuple):
    """One of the operators that a node makes. `word` is the node's own, or one of `PASSING_WORDS`."""

    node: Node
    word: str


class _Found(NamedTuple):
    id: str
    name: str
    parallelism: int | None


def graph_of_compiled(plan: CompiledPlan, operators: Sequence[Operator] | None) -> JobGraph:
    found = _by_name(plan, operators or ()) or _by_uid(plan, operators)
    return _Builder(plan, found).graph()


def _by_name(plan: CompiledPlan, operators: Sequence[Operator]) -> dict[_Part, _Found]:
    names = [(name[1], int(name[2]), one) for one in operators if (name := _SQL_NAME.fullmatch(one.name))]
    if not names:
        return {}
    causes = []
    for shift in dict.fromkeys([0, min(plan.operators, default=0) - min(number for _, number, _ in names)]):
        found, cause = {}, None
        for stem, number, operator in names:
            node = plan.operators.get(number + shift)
            if node and (stem in PASSING_WORDS or _may_be_called(node, stem)):
                part = _Part(node, stem if stem in PASSING_WORDS else node.word)
                found[part] = _Found(operator.id, operator.name, operator.parallelism)
            else:
                cause = cause or f"it has no node for the checkpoint's {operator.name!r:.80}"
        if not (cause := cause or _lacking(plan, found)):
            return found
        causes.append(cause)
    raise MismatchError(f"{plan.path} is the plan of another job: {causes[-1]}. If it is this job's, {_ASK_FOR_REST}")


def _may_be_called(node: Node, stem: str) -> bool:
    if node.is_table:
        return stem == node.table or "*anonymous" in stem
    return stem in node.word or node.word in stem


def _lacking(plan: CompiledPlan, found: dict[_Part, _Found]) -> str | None:
    nodes = (node for node in plan.operators.values() if not node.is_table and _Part(node, node.word) not in found)
    return next((f"the checkpoint has no operator for its {node}" for node in nodes), None)


def _by_uid(plan: CompiledPlan, operators: Sequence[Operator] | None) -> dict[_Part, _Found]:
    parallelisms = {operator.id: operator.parallelism for operator in operators or ()}
    found = {}
    for node in plan.operators.values():
        words = [node.word]
        if operators is not None:
            words += PASSING_WORDS
        elif node.require_upsert_materialize:
            words.append("SinkMaterializer")
        for word in words:
            name = Step(f"[{node.id}]:{node.description if word == node.word else f'{word}('}").name
            ids = [known for known in sql_ids(node.id, word) if operators is None or known in parallelisms]
            if ids:
                found[_Part(node, word)] = _Found(ids[0], name, parallelisms.get(ids[0]))
    if not found:
        raise UsageError(
            f"{plan.path}: no operator of the checkpoint has the name or the uid of one of its nodes. Either it is "
            f"the plan of another job, or the job has no uids and ran on Flink 1; then {_ASK_FOR_REST}"
        )
    if cause := _lacking(plan, found):
        raise MismatchError(f"{plan.path} is the plan of another job: {cause}. If it is this job's, {_ASK_FOR_REST}")
    return found


class _Builder:
    def __init__(self, plan: CompiledPlan, found: dict[_Part, _Found]) -> None:
        self._plan = plan
        self._found = found
        self._tasks: dict[str, Task] = {}
        # For each node, the places in the plan of the sources that it depends on.
        self._sources: dict[Node, frozenset[int]] = {}
        for place, (node, feeds) in enumerate(plan.feeds.items()):
            upstream = [self._sources.get(feed.producer, frozenset([-1])) for feed in feeds]
            self._sources[node] = frozenset().union(*upstream) or frozenset([place])

    def graph(self) -> JobGraph:
        links = tuple(link for node in self._plan.operators.values() for link in self._links_to(node))
        return JobGraph(self._plan.path, tuple(self._tasks.values()), links, is_whole=False)

    def _parts(self, node: Node) -> list[_Part]:
        """In the order in which rows pass them."""
        return [part for word in (*PASSING_WORDS, node.word) if (part := _Part(node, word)) in self._found]

    def _links_to(self, node: Node) -> Iterator[Link]:
        parts, feeds = self._parts(node), self._plan.feeds[node]
        materializer = _Part(node, "SinkMaterializer")
        if parts and feeds and parts[0] == materializer:
            feeds = [feed._replace(partitioner="hash", key=node.primary_key) for feed in feeds]
        elif materializer in parts and feeds:
            spec = self._plan.spec(feeds[0].producer, "hash", node.primary_key)
            sender = self._task_of(parts[parts.index(materializer) - 1])
            yield Link(sender.id, self._task_of(materializer).id, 0, 0 if sender.operators else None, "hash", spec)
        if not parts or not all(feed.partitioner and self._parts(feed.producer) for feed in feeds):
            return
        for gate, feed in enumerate(self._in_gate_order(feeds)):
            sender = self._task_of(self._parts(feed.producer)[-1])
            spec = self._plan.spec(feed.producer, feed.partitioner, feed.key)
            partition = gate if feed.producer is feeds[0].producer is feeds[-1].producer else 0
            is_known = sender.operators and set(self._plan.consumers[feed.producer]) == {node}
            yield Link(
                sender.id, self._task_of(parts[0]).id, gate, partition if is_known else None, feed.partitioner, spec
            )

    def _in_gate_order(self, feeds: list[Feed]) -> list[Feed]:
        """Empty if that depends on how the job is chained, as it does for two operators that share a source."""
        producers = {feed.producer for feed in feeds}
        if 1 < len(producers) < len(feeds):
            return []
        if any(self._sources[one] & self._sources[other] for one, other in combinations(producers, 2)):
            return []
        return sorted(feeds, key=lambda feed: min(self._sources[feed.producer]))

    def _task_of(self, part: _Part) -> Task:
        """Operators that are not chained after all are taken as chained. No data is in flight between them."""
        while before := self._chained_before(part):
            part = before
        if (head := self._found[part]).id not in self._tasks:
            chain = [part]
            for member in chain:
                chain += self._chained_after(member)
            names = tuple(self._found[member].name for member in chain)
            is_line = all(len(self._chained_after(member)) < 2 for member in chain)
            has_all = is_line and not any(map(self._may_feed_connector, chain))
            ids = tuple(self._found[member].id for member in chain) if has_all else ()
            name = " -> ".join(names) if is_line else f"{head.name} -> ..."
            self._tasks[head.id] = Task(head.id, name, head.parallelism, ids, names)
        return self._tasks[head.id]

    def _may_feed_connector(self, part: _Part) -> bool:
        """A sink may have operators that we cannot find, and then one of those stores the task's output."""
        if part.node.kind == "sink":
            return part.word == "SinkMaterializer" or _Part(part.node, "SinkMaterializer") not in self._found
        return any(node.kind == "sink" and not self._parts(node) for node in self._plan.consumers[part.node])

    def _chained_before(self, part: _Part) -> _Part | None:
        parts, feeds = self._parts(part.node), self._plan.feeds[part.node]
        before = parts[: parts.index(part)]
        if not before and len(feeds) == 1 and feeds[0].partitioner is None:
            before = self._parts(feeds[0].producer)
        if not before or part.word == "SinkMaterializer":
            return None
        return before[-1] if self._found[before[-1]].parallelism == self._found[part].parallelism else None

    def _chained_after(self, part: _Part) -> list[_Part]:
        parts = self._parts(part.node)
        following = parts[parts.index(part) + 1 :][:1]
        following = following or [first for node in self._plan.consumers[part.node] for first in self._parts(node)[:1]]
        return [one for one in following if self._chained_before(one) == part]
