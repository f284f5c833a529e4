"""Finds the ends of a task by what a user calls it: any of its operators, or its name in Flink's UI."""

import re
from typing import NamedTuple

from spill.errors import UsageError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.chains import Chains, may_be_chained, name_key
from spill.flink.graph.job_graph import Task
from spill.flink.metadata.model import Operator, id_of_uid

_ARROW = re.compile(r"\s+(?:->|→)\s+")
# What Flink may put around a task's name, as in "[vertex-2]a -> b (1/2)#0 (ATTEMPT_ID)".
_AROUND_A_NAME = re.compile(r"\A\[vertex-[0-9]+\]| \([0-9]+/[0-9]+\)(?:#[0-9]+)?(?: \([0-9a-f_]+\))?\Z")
_MOST_SHOWN = 8
_MOST_LISTED = 20
_LONGEST_CHAIN = 1000
_SHORTEST_ID = 4


class Named(NamedTuple):
    """What a text stands for. `operator` is the one that it names, or else the first of `heads`."""

    operator: Operator
    heads: list[Operator]
    # As `Chains.tails_of` gives them.
    tails: list[Operator]
    # Whether the task is known to end in the only one of `tails`.
    has_certain_tail: bool


def names_in(text: str) -> list[str]:
    """Of a task's name, those of its operators from the head to the tail.

    "a -> (b -> c, d)" has two branches, and Flink stores the output at the end of the first.
    """
    names: list[str] = []
    is_in_branch = False
    for step in _ARROW.split(_bare(text), _LONGEST_CHAIN):
        opens = bool(names) and step.startswith("(")
        is_in_branch |= opens
        name = _before_next_branch(step[opens:]) if is_in_branch else step
        names.append(name)
        if len(name) < len(step) - opens:
            break
    return names


def head_names_in(text: str) -> list[str]:
    """What the first operator of a task's name may be called. Operators are often given their name as their uid."""
    first = names_in(text)[0]
    return [first, first.removeprefix("Source: ")]


def uids_in(text: str) -> list[str]:
    """All that may be a uid in it."""
    return [text, *names_in(text), *head_names_in(text)]


def is_called(task: Task, text: str) -> bool:
    """Whether the text names the task or one of its operators, by the graph alone."""
    keys = {name_key(name) for name in task.operator_names}
    has_names = all({name_key(name), f"Source: {name}"} & keys for name in names_in(text))
    is_id = len(text) >= _SHORTEST_ID and any(each.startswith(text.lower()) for each in (task.id, *task.operators))
    return has_names or is_id or text == task.name or id_of_uid(text) in (task.id, *task.operators)


def _before_next_branch(text: str) -> str:
    depth = 0
    for at, mark in enumerate(text):
        depth += (mark in "([") - (mark in ")]")
        if depth < 0 or (depth == 0 and mark == ","):
            return text[:at]
    return text


def find_named(checkpoint: Checkpoint, chains: Chains, text: str) -> Named:
    operators = checkpoint.operators_called(text)
    if len(operators) == 1:
        return _of_operator(chains, operators[0])
    if not operators and (bare := _bare(text)) != text.strip():
        return find_named(checkpoint, chains, bare)
    names = names_in(text)
    steps = _ARROW.split(_bare(text))
    tasks = [task for task in chains.tasks.values() if _ARROW.split(_bare(task.name)) == steps]
    if not operators and (tasks := tasks or _tasks_with_all(chains, names)):
        return _of_task(chains, text, tasks)
    only_graph_has_names = chains.is_whole and not any(operator.name for operator in checkpoint.operators)
    if only_graph_has_names and not (operators or any(map(checkpoint.operators_called, head_names_in(text) + names))):
        known = ", ".join(f"{task.name!r:.80}" for task in list(chains.tasks.values())[:_MOST_LISTED])
        raise UsageError(f"the job has no operator or task {text!r:.200}; its tasks are {known}")
    if not operators and len(names) > 1:
        return _of_chain(checkpoint, chains, text, names)
    if operators and all(chains.share_a_task(operators[0], other) for other in operators):
        return _of_operator(chains, operators[0])
    raise checkpoint.naming_error(text)


def _bare(name: str) -> str:
    return _AROUND_A_NAME.sub("", name.strip())


def _of_operator(chains: Chains, operator: Operator) -> Named:
    tails = chains.tails_of(operator)
    certain = [tail for tail in tails if chains.share_a_task(operator, tail)]
    return Named(operator, chains.heads_of(operator), certain or tails, len(certain) == 1)


def _tasks_with_all(chains: Chains, names: list[str]) -> list[Task]:
    tasks = chains.tasks_with_name(names[0])
    for name in names[1:]:
        ids = {task.id for task in chains.tasks_with_name(name)}
        tasks = [task for task in tasks if task.id in ids]
    return tasks


def _of_task(chains: Chains, text: str, tasks: list[Task]) -> Named:
    heads = [chains.by_id[task.id] for task in tasks]
    if len(heads) > 1:
        raise several_tasks(text, heads)
    return _of_operator(chains, heads[0])


def _of_chain(checkpoint: Checkpoint, chains: Chains, text: str, names: list[str]) -> Named:
    """Without a graph. Before Flink 2 a checkpoint has no names, and any operator may be the one that bears a name."""
    called = [checkpoint.operators_called(name, by_id=False) for name in names]
    called[0] = called[0] or checkpoint.operators_called(names[0].removeprefix("Source: "), by_id=False)
    nameless = [operator for operator in checkpoint.operators if not operator.name]
    if not nameless and not all(called):
        raise checkpoint.naming_error(names[called.index([])])
    if not any(called):
        raise checkpoint.naming_error(text)
    steps = [operators or nameless for operators in called]
    if names[0].startswith("Source: "):
        steps[0] = [operator for operator in steps[0] if not (operator.inputs or chains.lineage.parent(operator))]
    for at in range(1, len(steps)):
        steps[at] = [later for later in steps[at] if any(_may_follow(chains, one, later) for one in steps[at - 1])]
    for at in reversed(range(len(steps) - 1)):
        steps[at] = [one for one in steps[at] if any(_may_follow(chains, one, later) for later in steps[at + 1])]
    heads, lasts = steps[0], steps[-1]
    if not heads:
        raise UsageError(f"{checkpoint.path} has no task {text!r:.200}: those operators cannot be one chain")
    if len(heads) > 1:
        raise several_tasks(text, heads)
    # The name may be cut short, or its tail may have stored nothing.
    if len(lasts) == 1:
        return _of_operator(chains, lasts[0])._replace(operator=heads[0], heads=heads)
    tails = dict.fromkeys(tail for last in lasts for tail in chains.tails_of(last))
    return Named(heads[0], heads, list(tails), has_certain_tail=False)


def _may_follow(chains: Chains, earlier: Operator, later: Operator) -> bool:
    if not may_be_chained(earlier, later):
        return False
    descent = chains.lineage.descent(later)
    return descent is None or descent.inputs == (earlier,)


def several_tasks(text: str, heads: list[Operator]) -> UsageError:
    choices = ", ".join(map(str, heads[:_MOST_SHOWN])) + (", ..." if len(heads) > _MOST_SHOWN else "")
    return UsageError(f"{text!r:.200} may be any of several tasks; name the first operator of one: {choices}")
