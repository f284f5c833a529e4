"""Operators with the ids that Flink generates, and graphs of synthetic and of real jobs."""

import gzip
import json

from spill.flink.graph.job_graph import JobGraph, Link, Task
from support.checkpoints import Operator, operator_id
from support.command import DATA
from support.twin import murmur128

JOBS = DATA / "jobs"
JOB_CASES = sorted(path.name for path in JOBS.iterdir() if path.is_dir())


def generated(number, *inputs, chained=0, parallelism=2, name=""):
    """The operator that Flink numbers so, behind these inputs, with `chained` operators chained to it."""
    mixed = murmur128(number.to_bytes(4, "little") * (chained + 1))
    for each in inputs:
        mixed = bytes((own * 37 ^ other) & 0xFF for own, other in zip(mixed, bytes.fromhex(id_of(each)), strict=True))
    return Operator("", parallelism, name=name, id=mixed)


def id_of(operator):
    return (operator.id or operator_id(operator.uid)).hex()


def graph_of(chains, *links):
    """As a REST plan gives it. A chain lists its operators, and a link is (sender, receiver, gate, partitioner)."""
    names = [tuple(operator.name or "Map" for operator in chain) for chain in chains]
    tasks = [
        Task(id_of(chain[0]), " -> ".join(each), None, (), each) for chain, each in zip(chains, names, strict=True)
    ]
    links = [Link(id_of(sender), id_of(receiver), gate, None, how) for sender, receiver, gate, how in links]
    return JobGraph("plan.json", tuple(tasks), tuple(links))


def true_edges(case):
    """The first of an edge's `from_chain` is the operator that stores the output."""
    return json.loads((JOBS / case / "truth.json").read_text())


def records_of(case):
    return list(map(json.loads, gzip.decompress((JOBS / case / "expected.jsonl.gz").read_bytes()).splitlines()))
