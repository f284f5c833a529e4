"""Puts together what the plans say."""

from collections.abc import Sequence

from spill.errors import UsageError
from spill.flink.graph.job_graph import JobGraph
from spill.flink.graph.plans.alone import graph_of_compiled
from spill.flink.graph.plans.files import load_plans
from spill.flink.graph.plans.links import links_of
from spill.flink.graph.plans.tasks import tasks_of
from spill.flink.metadata.model import Operator


def graph_of_plans(paths: Sequence[str], operators: Sequence[Operator] | None) -> JobGraph:
    """From a REST plan, a compiled plan, or both. `operators` are the checkpoint's, and None without a checkpoint.

    Raises `UsageError` for a file that is no plan, and `MismatchError` for the plan of another job.
    """
    rest, compiled = load_plans(paths)
    if rest:
        origin = f"{rest.path} and {compiled.path}" if compiled else rest.path
        return JobGraph(origin, tasks_of(rest, operators), links_of(rest, compiled))
    if compiled:
        return graph_of_compiled(compiled, operators)
    raise UsageError("`plan=` names no file")
