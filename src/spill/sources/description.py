"""The keywords that every operation takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypedDict

from spill.arguments import check_integer
from spill.files.locations import Location
from spill.flink.graph.edges import Edge
from spill.flink.graph.jar.jar import Jar
from spill.flink.graph.jar.running import RunningJar
from spill.flink.graph.job_file import load_job
from spill.flink.paths import PathMap
from spill.records.gate import Gate, Gates
from spill.records.keys import check_parallelism
from spill.sources.statement import Statement

_HIGHEST_GATE = (1 << 31) - 1


class Description(TypedDict, total=False):
    """What the stored data does not say. The docstring of `inspect` describes each keyword."""

    operator: str | None
    gates: Gate | Gates | None
    job: Location | Sequence[Edge] | None
    plan: Location | Sequence[Location] | None
    jar: Location | Jar | None
    gate: int | None
    senders: int | None
    path_map: PathMap | None
    storage_options: Mapping[str, Any] | None


@contextmanager
def open_statement(description: Description) -> Iterator[Statement]:
    """A JVM that the jar comes to need ends with the block."""
    statement = statement_of(description)
    with statement.jar or nullcontext():
        yield statement


def statement_of(description: Description) -> Statement:
    if unknown := description.keys() - Description.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    job, senders = description.get("job"), description.get("senders")
    plan, jar, gate = description.get("plan"), description.get("jar"), description.get("gate")
    return Statement(
        plans=[os.fspath(path) for path in ([plan] if isinstance(plan, str | os.PathLike) else plan or ())],
        jar=None if jar is None else RunningJar(jar if isinstance(jar, Jar) else Jar(jar)),
        gate=None if gate is None else check_integer("gate", gate, 0, _HIGHEST_GATE),
        operator=description.get("operator"),
        edges=load_job(job) if isinstance(job, str | os.PathLike) else list(job or ()),
        gates=description.get("gates"),
        senders=None if senders is None else check_parallelism("senders", senders),
        path_map=description.get("path_map"),
    )
