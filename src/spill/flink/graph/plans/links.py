"""The edges of a REST plan, with what a compiled plan adds: types, keys, and the order of a task's outputs."""

from collections import defaultdict
from typing import NamedTuple

from spill.flink.graph.job_graph import Link
from spill.flink.graph.plans.compiled import CompiledPlan, Feed, Node
from spill.flink.graph.plans.matching import PASSING_WORDS, WRITER, Group, match_steps
from spill.flink.graph.plans.rest import GateOfTask, Input, RestPlan
from spill.flink.graph.plans.steps import Step, output_order
from spill.records.spec import GateSpec


class _Reading(NamedTuple):
    """What an edge is, if its receiver is a certain node."""

    spec: GateSpec | None = None
    # Sorts a task's outputs: the place of the sending step, then that of the receiving node.
    rank: tuple[int, int] | None = None


def links_of(rest: RestPlan, compiled: CompiledPlan | None) -> tuple[Link, ...]:
    readings = _Reader(rest, compiled).read_all() if compiled else {}
    partitions = rest.evident_partitions()
    for gates in rest.outputs.values():
        ranks = {gate: rank for gate in gates if (rank := readings.get(gate, _Reading()).rank)}
        if len(ranks) == len(gates) and partitions.keys().isdisjoint(gates):
            partitions |= {gate: place for place, gate in enumerate(sorted(gates, key=ranks.__getitem__))}
    return tuple(
        Link(one.sender, task, one.gate, partitions.get(gate), one.partitioner, readings.get(gate, _Reading()).spec)
        for task, inputs in rest.inputs.items()
        for one in inputs
        for gate in [(task, one.gate)]
    )


class _Reader:
    def __init__(self, rest: RestPlan, compiled: CompiledPlan) -> None:
        self._rest = rest
        self._compiled = compiled
        self._group_of = match_steps(rest, compiled)
        self._place = {step: place for steps in rest.steps.values() for place, step in enumerate(output_order(steps))}
        self._turn = {node: turn for turn, node in enumerate(compiled.operators.values())}

    def read_all(self) -> dict[GateOfTask, _Reading]:
        readings = {}
        for task, inputs in self._rest.inputs.items():
            by_sender: defaultdict[str, list[Input]] = defaultdict(list)
            for one in inputs:
                by_sender[one.sender].append(one)
            for sender, edges in by_sender.items():
                for edge, choices in zip(edges, zip(*self._choices(sender, task, edges), strict=True), strict=True):
                    specs, ranks = {choice.spec for choice in choices}, {choice.rank for choice in choices}
                    spec, rank = specs.pop(), ranks.pop()
                    readings[task, edge.gate] = _Reading(None if specs else spec, None if ranks else rank)
        return readings

    def _choices(self, sender: str, receiver: str, edges: list[Input]) -> list[list[_Reading]]:
        """Each way to read the edges between two tasks."""
        head = next(iter(self._rest.steps[receiver]), None)
        if head is None or head not in self._group_of:
            return [[_Reading(self._only_output(sender, edge)) for edge in edges]]
        group = self._group_of[head]
        return [choice for node in group.candidates for choice in self._choices_for(node, head, sender, edges)]

    def _choices_for(self, node: Node, head: Step, sender: str, edges: list[Input]) -> list[list[_Reading]]:
        steps = self._rest.steps[sender]
        feeds = self._compiled.feeds[node]
        if own := [step for step in steps if self._group_of.get(step) is self._group_of[head]]:
            # The edge lies between two steps of the one node.
            if len(own) != sum(step.word in PASSING_WORDS for step in own) or not feeds:
                return [[_Reading()] * len(edges)]
            sent = [(own[-1], Feed(feeds[0].producer))]
        else:
            sent = [(step, feed) for feed in feeds for step in steps if self._sends_for(step, feed.producer)]
            sent.sort(key=lambda pair: self._place[pair[0]])
        if len(sent) == len(edges):
            return [[self._reading(node, head, *pair, edge) for pair, edge in zip(sent, edges, strict=True)]]
        choices = [[_Reading(self._reading(node, head, *pair, edge).spec) for edge in edges] for pair in sent]
        return choices if len(sent) > len(edges) else [[_Reading()] * len(edges)]

    def _sends_for(self, step: Step, producer: Node) -> bool:
        group = self._group_of.get(step)
        if group is None or producer not in group.candidates:
            return False
        return all(self._group_of.get(child) is not group for child in step.children)

    def _reading(self, node: Node, head: Step, step: Step, feed: Feed, edge: Input) -> _Reading:
        if feed.partitioner not in (None, edge.partitioner):
            return _Reading()
        key = feed.key
        if node.kind == "sink" and feed.partitioner is None:
            if any(child not in self._group_of for child in step.children):  # a connector's step may be the sender
                return _Reading()
            if head.word in ("Sink", "SinkMaterializer") or head.label.endswith(WRITER):
                key = node.primary_key
        return _Reading(
            self._compiled.spec(feed.producer, edge.partitioner, key), (self._place[step], self._turn[node])
        )

    def _only_output(self, sender: str, edge: Input) -> GateSpec | None:
        """Into a connector's own step go the rows of a chain that ends with a node and has no other way out."""
        steps = self._rest.steps[sender]
        if not steps or len(self._rest.outputs[sender]) > 1 or any(len(step.children) > 1 for step in steps):
            return None
        nodes = self._group_of.get(steps[-1], Group()).candidates
        if any(node.kind == "sink" for node in nodes) and steps[-1].word not in PASSING_WORDS:
            return None
        specs = {self._compiled.spec(node, edge.partitioner) for node in nodes}
        return specs.pop() if len(specs) == 1 else None
