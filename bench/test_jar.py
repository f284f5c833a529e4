"""A rescale with nothing given but the jar: on the native path, and by the job's own code."""

from functools import partial
from itertools import repeat

import numpy as np
import pytest
from jars import harness_jar, realistic_jar
from results import Row, Timing
from support.checkpoints import Operator, write_checkpoint
from support.delivered import framed
from support.graphs import records_of

from spill import Gate, Jar, operations

VERSION = "2.3.0"
OLD, NEW = 3, 5
VISIT = Gate("pojo<id:long,other:string,user:string>", key="user")
STATED = "the type and key stated"
# The operator that follows the Kryo job's only edge, and has no uid.
KRYO_SINK = bytes.fromhex("25106f2ff20ff0af985f61602088c69c")


def jar_of(built, *arguments):
    return Jar(built.path, arguments=list(map(str, arguments)), flink_home=built.flink_home)


def channels(by_subtask, size):
    rounds = max(1, size // sum(map(len, by_subtask)))
    return {(subtask, 0, 0): repeat(bytes(data), rounds) for subtask, data in enumerate(by_subtask)}, rounds


def visits(folder, job, size, count=30_000):
    dice = np.random.default_rng(1)
    users = (dice.integers(97, 123, dice.integers(8, 17), dtype="u1").tobytes().decode() for _ in range(count))
    by_subtask = VISIT.partition([{"id": n, "other": f"/{n}", "user": user} for n, user in enumerate(users)], OLD)
    held, rounds = channels(by_subtask, size)
    operators = [Operator(f"{job}-source", 2), Operator(job, OLD, input=held)]
    return write_checkpoint(folder, operators), rounds * sum(map(len, by_subtask))


def rescale(checkpoint, directory, **description):
    return operations.rescale(checkpoint, directory / "out", NEW, **description)


def loads(rescaled):
    return [(share.records, share.bytes) for share in rescaled.subtasks]


def without_start(whole, start):
    """The JVM's start is the same however much is in flight."""
    return Timing(whole.wall - start.wall, whole.cpu - start.cpu)


@pytest.mark.parametrize(
    ("work", "job", "size"),
    [
        ("Rescale by the jar, native", "jar-getter", 1 << 30),
        ("Rescale by the jar, the job's key", "jar-trimmed", 16 << 20),
    ],
    ids=["native", "code"],
)
def test_rescale(work, job, size, needs_java, clock, rows, tmp_path):
    with_start = [f"{work}, with the JVM's start"] if job == "jar-getter" else []
    needs_java(work, *with_start)
    jar = jar_of(harness_jar(VERSION), job, 2, OLD)
    checkpoint, size = visits(tmp_path / "job", job, size)
    small, _ = visits(tmp_path / "small", job, 0, count=100)
    by_jar, stated = partial(rescale, checkpoint, jar=jar), partial(rescale, checkpoint, gates=VISIT)
    assert loads(by_jar(tmp_path / "by-jar")) == loads(stated(tmp_path / "stated"))
    ours, theirs = clock.beside(by_jar, stated, rounds=3)
    start = clock.apart(partial(rescale, small, jar=jar), rounds=3)
    rows.append(Row(work, size, without_start(ours, start), STATED, theirs))
    rows.extend(Row(name, size, ours, STATED, theirs) for name in with_start)


def audit_events(folder, size):
    lines = records_of("kryo")
    by_subtask = [framed([line for line in lines if line["old_subtask"] == subtask]) for subtask in range(OLD)]
    held, rounds = channels(by_subtask, size)
    operators = [Operator("audit", OLD), Operator("sessions", OLD, input=held), Operator("", OLD, id=KRYO_SINK)]
    return write_checkpoint(folder, operators), rounds * sum(map(len, by_subtask)), rounds * len(lines)


def test_cat_of_kryo(needs_java, clock, rows, tmp_path):
    def cat(checkpoint, _, **description):
        return sum(text.count(b"\n") for text in operations.cat(checkpoint, **description))

    work = "cat of Kryo by the job's code"
    needs_java(work)
    jar = jar_of(realistic_jar(VERSION), "kryo")
    checkpoint, size, count = audit_events(tmp_path / "job", 8 << 20)
    assert cat(checkpoint, None, jar=jar) == count
    native = partial(cat, visits(tmp_path / "visits", "visits", size)[0], gates=VISIT)
    ours, theirs = clock.beside(partial(cat, checkpoint, jar=jar), native, rounds=3)
    start = clock.apart(partial(cat, audit_events(tmp_path / "small", 0)[0], jar=jar), rounds=3)
    rows.append(Row(work, size, without_start(ours, start), "as many bytes of POJOs", theirs))
