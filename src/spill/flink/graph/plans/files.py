"""Reads the files of `plan=`, and tells them apart by their content."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from spill.errors import UsageError
from spill.flink.graph.plans.compiled import CompiledPlan
from spill.flink.graph.plans.rest import RestPlan

MOST_BYTES = 32 << 20

_WHAT_TO_GIVE = "give the answer of /jobs/JOB_ID/plan, or the file that COMPILE PLAN writes"


def load_plans(paths: Sequence[str]) -> tuple[RestPlan | None, CompiledPlan | None]:
    plans = [_load(path) for path in dict.fromkeys(paths)]
    rest = [plan for plan in plans if isinstance(plan, RestPlan)]
    compiled = [plan for plan in plans if isinstance(plan, CompiledPlan)]
    for kind, alike in (("REST", rest), ("compiled", compiled)):
        if len(alike) > 1:
            raise UsageError(f"{alike[0].path} and {alike[1].path} are both {kind} plans, and a job has only one")
    return next(iter(rest), None), next(iter(compiled), None)


def _load(path: str) -> RestPlan | CompiledPlan:
    with Path(path).open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise UsageError(f"{path} has over {MOST_BYTES} bytes, which is the limit for a plan")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is no plan, since it is not JSON: {error}; {_WHAT_TO_GIVE}") from None
    try:
        return _plan_in(document, path)
    except (msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{path} is no plan: {error}") from None


def _plan_in(document: Any, path: str) -> RestPlan | CompiledPlan:
    keys = document.keys() if isinstance(document, dict) else set()
    if "flinkVersion" in keys:
        return CompiledPlan(path, document)
    if "plan" in keys:
        return RestPlan(path, document)
    if {"jid", "nodes"} <= keys:
        return RestPlan(path, {"plan": document})
    if "errors" in keys:
        raise UsageError(f"it is an error of Flink's REST API, {document['errors']!r:.200}")
    if "nodes" in keys:
        raise UsageError(f"it has no operator ids, like the execution plan that `flink info` prints; {_WHAT_TO_GIVE}")
    raise UsageError(f"it has neither 'plan' nor 'flinkVersion' at its top; {_WHAT_TO_GIVE}")
