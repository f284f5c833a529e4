"""The plans of SQL jobs that real Flink made, and the comparison with its real graph."""

import gzip
import json
from functools import cache
from pathlib import Path

from spill.flink.graph.plans.graph import graph_of_plans
from spill.flink.metadata.model import Operator
from spill.records.types.parser import parse_type

DATA = Path(__file__).parents[1] / "data"
VERSIONS = ("1.15", "1.20", "2.3")


@cache
def stored_jobs(version):
    return json.loads(gzip.decompress((DATA / "plans" / f"{version}.json.gz").read_bytes()))


def operators_of(job, *, has_names=True):
    """As its checkpoint would list them."""
    return [
        Operator(known, name if has_names else "", "", task["parallelism"], 128)
        for task in job["tasks"]
        for known, name in task["operators"].items()
    ]


def write_plans(job, kinds, folder):
    paths = [folder / f"{kind}.json" for kind in kinds]
    for kind, path in zip(kinds, paths, strict=True):
        path.write_text(json.dumps(job[kind]))
    return list(map(str, paths))


def graph_of(job, kinds, folder, *, has_names=True):
    return graph_of_plans(write_plans(job, kinds, folder), operators_of(job, has_names=has_names))


def assert_nothing_false(graph, job):
    """What the graph leaves open is not compared."""
    real = {task["id"]: task for task in job["tasks"]}
    for task in graph.tasks:
        assert task.parallelism == real[task.id]["parallelism"]
        if task.operators:
            assert set(task.operators) == real[task.id]["operators"].keys()
            # Flink lists first the operator that stores the output.
            assert task.operators[-1] == next(iter(real[task.id]["operators"]))
    for link in graph.links:
        gate = real[link.receiver]["gates"][link.gate]
        assert (link.sender, link.partitioner) == (gate["sender"], gate["partitioner"].lower())
        assert link.partition in (None, gate["partition"])
        if link.spec:
            assert f"sql<{link.spec.type.replace('sql<', 'row<', 1)}>" == str(parse_type(f"sql<{gate['type']}>"))
            assert [column for (column,) in link.spec.key_paths] == gate.get("key", [])


def assert_real_graph(graph, job):
    assert_nothing_false(graph, job)
    real = {(task["id"], number): gate for task in job["tasks"] for number, gate in enumerate(task["gates"])}
    found = {(link.receiver, link.gate): (link.partition, link.spec is not None) for link in graph.links}
    assert found == {place: (gate["partition"], "type" in gate) for place, gate in real.items()}
