"""Finds a checkpoint's operators for the steps of a plan, which has the id of only the first in each task."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from spill.flink.graph.plans.rest import RestPlan
from spill.flink.graph.plans.steps import Step
from spill.flink.metadata.model import Operator, id_of_uid

# Where a uid does not follow from the description: the kind of the node, and the name of this step of it.
_UID_PARTS = {
    "TableSourceScan": ("table-source-scan", "source"),
    "Limit": ("limit", "rank"),
    "SortLimit": ("sort-limit", "rank"),
    "ConstraintEnforcer": ("sink", "constraint-validator"),
    "SinkMaterializer": ("sink", "upsert-materialize"),
    "StreamRecordTimestampInserter": ("sink", "timestamp-inserter"),
}


def sql_ids(number: int, word: str) -> list[str]:
    """The ids that a step has when its job runs from a compiled plan: from Flink 1.16 on, and in 1.15."""
    own_kind = re.sub(r"(?<!^)(?=[A-Z])", "-", word).lower()
    kind, part = _UID_PARTS.get(word, (own_kind, own_kind))
    return [id_of_uid(f"{number}_{part}"), id_of_uid(f"{number}_stream-exec-{kind}_1_{part}")]


def ids_of_steps(plan: RestPlan, operators: Sequence[Operator]) -> dict[Step, str]:
    """Those that a uid shows, or a name that only one step and one operator have."""
    ids = {steps[0]: task for task, steps in plan.steps.items() if steps}
    chained = {operator.id: operator.name for operator in operators if operator.id not in plan.vertices}
    bearers = Counter(chained.values())
    by_name = {name: known for known, name in chained.items() if bearers[name] == 1}
    others = [step for steps in plan.steps.values() for step in steps[1:]]
    uses = Counter(step.name for step in others)

    def possible_ids(step: Step) -> Iterator[str]:
        if step.number is not None:
            yield from sql_ids(step.number, step.word or "Sink")
        if step.name in by_name and uses[step.name] == 1:
            yield by_name[step.name]

    return ids | {step: known for step in others for known in possible_ids(step) if known in chained}
