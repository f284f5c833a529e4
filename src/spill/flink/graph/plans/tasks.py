"""The tasks of a REST plan, with the checkpoint's operators in them. Refuses a plan that the checkpoint contradicts."""

import re
from collections.abc import Mapping, Sequence

from spill.errors import MismatchError
from spill.flink.graph.job_graph import Task
from spill.flink.graph.plans.operator_ids import ids_of_steps
from spill.flink.graph.plans.rest import RestPlan
from spill.flink.graph.plans.steps import Step, output_order
from spill.flink.metadata.model import Operator

_SQL_NAME = re.compile(r"((?:Source: )?.+)\[[0-9]+\]")


def tasks_of(plan: RestPlan, operators: Sequence[Operator] | None) -> tuple[Task, ...]:
    by_id = {operator.id: operator for operator in operators or ()}
    ids = ids_of_steps(plan, operators or ())
    tasks = tuple(_task(plan, task, ids, by_id) for task in plan.vertices)
    if operators is not None and (cause := _contradiction(plan, tasks, by_id)):
        raise MismatchError(f"{plan.path} is the plan of another job, or of another version of this one: {cause}")
    return tasks


def _task(plan: RestPlan, task: str, ids: Mapping[Step, str], operators: Mapping[str, Operator]) -> Task:
    steps = plan.steps[task]
    stored_names = {step: operators[ids[step]].name for step in steps if ids.get(step) in operators}
    names = {step: stored_names.get(step) or step.name for step in steps}
    chain: tuple[str, ...] = ()
    if steps and all(step in ids for step in steps):
        last = output_order(steps)[0]
        chain = (*(ids[step] for step in steps if step is not last), ids[last])
    parallelism = operators[task].parallelism if task in operators else plan.vertices[task].parallelism
    name = plan.names.get(task) or _chain_name(steps, names) or task
    return Task(
        task,
        name,
        parallelism if parallelism > 0 else None,
        chain,
        tuple(names.values()),
        tuple(step.label for step in steps),
    )


def _chain_name(steps: list[Step], names: Mapping[Step, str]) -> str:
    """As Flink joins them: `a -> (b -> c, d)`."""
    parts = []
    waiting: list[Step | str] = [*steps[:1]]
    while waiting:
        if isinstance(step := waiting.pop(), str):
            parts.append(step)
            continue
        parts.append(names[step])
        branches = [part for child in step.children for part in (", ", child)][1:]
        if branches:
            waiting += reversed([" -> (", *branches, ")"] if len(branches) > 1 else [" -> ", *branches])
    return "".join(parts)


def _contradiction(plan: RestPlan, tasks: Sequence[Task], operators: Mapping[str, Operator]) -> str | None:
    for task in tasks:
        if task.id not in operators:
            return f"the checkpoint has no operator {task.id}, which starts its task {task.name!r:.120}"
        steps = plan.steps[task.id]
        if steps and _are_different(operators[task.id].name, steps[0].name):
            return f"operator {task.id} is {steps[0].name!r:.80} in it, but {operators[task.id].name!r:.80}"
        partitions = operators[task.operators[-1]].outputs if task.operators else {}
        if (last := max(partitions, default=-1)) >= len(plan.outputs[task.id]):
            return f"it has no partition {last} of {task.name!r:.120}, which has data in flight"
    for operator in operators.values():
        if (last := max(operator.inputs, default=-1)) >= len(plan.inputs.get(operator.id, ())):
            return f"it has no gate {last} of {operator}, which has data in flight"
    return None


def _are_different(stored_name: str, name: str) -> bool:
    """Without uids, jobs of one shape have the same ids. Only SQL's names are known to follow the descriptions."""
    stored, planned = _SQL_NAME.fullmatch(stored_name), _SQL_NAME.fullmatch(name)
    return bool(stored and planned and stored[1] not in planned[1] and planned[1] not in stored[1])
