"""Which node of a compiled plan each step of a REST plan belongs to.

The planner counts nodes across a whole JVM, so the numbers of two plans of one job may differ, mostly by a constant.
Where no constant fits, or the steps have no numbers, the descriptions and the edges decide. That may leave a step with
several candidates.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from spill.errors import MismatchError
from spill.flink.graph.plans.compiled import CompiledPlan, Node
from spill.flink.graph.plans.rest import RestPlan
from spill.flink.graph.plans.steps import Step, word_of

# Steps that a node puts before its own. They pass rows on with the columns that they got.
PASSING_WORDS = ("ConstraintEnforcer", "SinkMaterializer", "StreamRecordTimestampInserter", "RowKindSetter")
WRITER = ": Writer"
# The planner's other counters: those of correlations, and of tables that have no name.
_COUNTED = re.compile(r"(\$cor|\*anonymous\w*\$)[0-9]+")


@dataclass(eq=False)
class Group:
    """The steps that one node made, and the nodes that this may be."""

    steps: list[Step] = field(default_factory=list)
    candidates: set[Node] = field(default_factory=set)
    # For each edge into it, the groups of which one sends on that edge.
    senders: list[set["Group"]] = field(default_factory=list)


class _NoMatchError(Exception):
    pass


def match_steps(rest: RestPlan, compiled: CompiledPlan) -> dict[Step, Group]:
    """A step that a connector made may be in no group."""
    described: defaultdict[str, set[Node]] = defaultdict(set)
    for node in compiled.operators.values():
        described[_plain(node.description)].add(node)
    group_of = _groups(rest, described.keys())
    groups = list(dict.fromkeys(group_of.values()))
    _note_senders(rest, group_of)
    try:
        by_text = {group: _described_by(group, described, compiled) for group in groups}
        if not _fits_by_number(by_text, compiled):
            _narrow(by_text, compiled)
    except _NoMatchError as error:
        raise MismatchError(
            f"{compiled.path} and {rest.path} are plans of different jobs: {error}. Compile the job's own "
            "statements, with its Flink version and its settings"
        ) from None
    return group_of


def _plain(description: str) -> str:
    return _COUNTED.sub(r"\1", description.removesuffix(WRITER))


def _groups(rest: RestPlan, descriptions: Iterable[str]) -> dict[Step, Group]:
    steps = [step for steps in rest.steps.values() for step in steps]
    if any(step.number is not None and step.word for step in steps):
        numbered: defaultdict[int, Group] = defaultdict(Group)
        group_of = {step: numbered[step.number] for step in steps if step.number is not None}
    else:
        words = set(map(word_of, descriptions)) - {""}
        group_of = {}
        for step in reversed(steps):
            if step.word in words:
                group_of[step] = Group()
            elif step.word in PASSING_WORDS and step.children and step.children[0] in group_of:
                group_of[step] = group_of[step.children[0]]
    for step in steps:
        if step in group_of:
            group_of[step].steps.append(step)
    return group_of


def _note_senders(rest: RestPlan, group_of: dict[Step, Group]) -> None:
    for task, steps in rest.steps.items():
        edges = [(child, [step]) for step in steps for child in step.children]
        edges += [(head, rest.steps[one.sender]) for head in steps[:1] for one in rest.inputs[task]]
        for receiver, possible in edges:
            if receiver in group_of and possible and all(step in group_of for step in possible):
                senders = {group_of[step] for step in possible}
                if group_of[receiver] not in senders:
                    group_of[receiver].senders.append(senders)


def _described_by(group: Group, described: dict[str, set[Node]], compiled: CompiledPlan) -> set[Node]:
    for step in group.steps:
        if nodes := described.get(_plain(step.text)):
            return nodes
    words = {step.word for step in group.steps}
    tables = {_plain(step.table) for step in group.steps if step.table}
    nodes = {
        node
        for node in compiled.operators.values()
        if node.may_hide and words <= {"", *PASSING_WORDS} and (not tables or _plain(node.table or "") in tables)
    }
    if not nodes:
        raise _NoMatchError(f"no node of the first is the second's {group.steps[-1].label!r:.200}")
    return nodes


def _fits_by_number(by_text: dict[Group, set[Node]], compiled: CompiledPlan) -> bool:
    numbers = {group: number for group in by_text if (number := group.steps[0].number) is not None}
    if not numbers:
        return False
    first = min(numbers, key=numbers.__getitem__)
    for shift in dict.fromkeys([0, min(node.id for node in by_text[first]) - numbers[first]]):
        chosen = {group: compiled.operators.get(number + shift) for group, number in numbers.items()}
        try:
            _narrow(
                {group: {node} if node and node in by_text[group] else set() for group, node in chosen.items()},
                compiled,
            )
        except _NoMatchError:
            continue
        return True
    return False


def _narrow(candidates: dict[Group, set[Node]], compiled: CompiledPlan) -> None:
    """Leave each group those of its candidates that fit the edges into it and out of it."""
    producers = {node: {feed.producer for feed in feeds} for node, feeds in compiled.feeds.items()}
    for group, nodes in candidates.items():
        group.candidates = set(nodes)
    count = None
    while count != (count := sum(len(group.candidates) for group in candidates)):
        for group in candidates:
            for senders in group.senders:
                sending = set().union(*(sender.candidates for sender in senders))
                group.candidates = {node for node in group.candidates if producers[node] & sending}
                if len(senders) == 1:
                    (sender,) = senders
                    sender.candidates &= set().union(*(producers[node] for node in group.candidates))
            if not group.candidates:
                raise _NoMatchError(f"the second's {group.steps[-1].label!r:.200} has other inputs in the first")
    matched = set().union(*(group.candidates for group in candidates))
    for node in compiled.operators.values():
        if node not in matched and not node.may_hide:
            raise _NoMatchError(f"the second lacks the first's {node}")
