"""Builds the job at the default parallelism that gives the stored operators, or says why none does."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from spill.errors import MismatchError, UsageError
from spill.flink.graph.jar.built_job import BuiltJob
from spill.flink.graph.jar.graphs import job_graph_of, with_stored_ids
from spill.flink.graph.jar.installation import Installation, find_installation
from spill.flink.graph.jar.jar import Jar
from spill.flink.graph.jar.messages import Graph, Started
from spill.flink.graph.job_graph import JobGraph, shape_of
from spill.flink.metadata.model import Metadata, Operator, id_of_uid
from spill.records.keys import check_parallelism

log = logging.getLogger("spill")
_DEFAULT_PARALLELISM = "parallelism.default"
_MOST_BUILDS = 6
_MOST_NAMED = 3


class _Fit(NamedTuple):
    """Why a graph is not that of the stored data, and if it is, which parallelisms differ."""

    objection: str | None
    resized: Sequence[str] = ()


def build_for_checkpoint(jar: Jar, metadata: Metadata) -> tuple[BuiltJob, Graph]:
    fit = partial(_fit_of_checkpoint, metadata.operators)
    return _build(jar, _stored_parallelisms(metadata), fit, partial(_check_flink, metadata))


def build_for_adapted(jar: Jar, metadata: Metadata, adapted: JobGraph) -> tuple[BuiltJob, Graph]:
    """Its operators are a mix of two jobs', so the graph that it was adapted to is what must fit."""
    stored = {operator.id for operator in metadata.operators}

    def fit(graph: Graph) -> _Fit:
        is_same = shape_of(job_graph_of("", with_stored_ids(graph, stored))) == shape_of(adapted)
        return _Fit(None if is_same else f"its graph is not the one in {adapted.origin}")

    job, graph = _build(jar, _stored_parallelisms(metadata), fit, partial(_check_flink, metadata))
    return job, with_stored_ids(graph, stored)


def build_for_restore(jar: Jar, metadata: Metadata, parallelism: int | None) -> tuple[BuiltJob, Graph]:
    """For a job that may have changed. Unless `parallelism` or the jar's settings say, it is rescaled the least."""
    installation = _installation_for(jar)
    stored = {operator.id: operator.parallelism for operator in metadata.operators}
    stated = _stated_parallelism(jar)
    if parallelism is not None and stated not in (None, parallelism):
        raise UsageError(f"`parallelism=` is {parallelism}, but the jar's {_DEFAULT_PARALLELISM} is {stated}")
    given, tries = parallelism or stated, []
    for candidate in [given] if given else _stored_parallelisms(metadata)[:_MOST_BUILDS] or [1]:
        job = BuiltJob(jar, installation, candidate)
        graph = with_stored_ids(job.start(partial(_check_flink, metadata, installation)), stored)
        built = {id: vertex.parallelism for vertex in graph.vertices for id in vertex.operators}
        resized = sum(stored[id] != built[id] for id in stored.keys() & built.keys())
        unused = len(set(stored.values()) ^ set(built.values()))
        if given or not (resized or unused):
            return job, graph
        job.close()
        tries.append(((resized, unused, len(stored.keys() - built.keys())), job, graph))
    return min(tries, key=itemgetter(0))[1:]


def build_for_operator(jar: Jar, operator: str, parallelism: int) -> tuple[BuiltJob, Graph]:
    """For spills, which may have been rescaled since. `operator` is an id or a uid."""

    def fit(graph: Graph) -> _Fit:
        has_it = any(vertex.operators[0] in (operator, id_of_uid(operator)) for vertex in graph.vertices)
        return _Fit(None if has_it else f"no task of its job starts with the spills' operator {operator}")

    return _build(jar, [parallelism], fit, lambda *_: None)


def _build(
    jar: Jar, candidates: list[int], fit_of: Callable[[Graph], _Fit], check: Callable[[Installation, Started], None]
) -> tuple[BuiltJob, Graph]:
    path, installation = os.fspath(jar.path), _installation_for(jar)
    objections, nearest = [], None
    for parallelism in _parallelisms(jar, candidates):
        job = BuiltJob(jar, installation, parallelism)
        graph = job.start(partial(check, installation))
        fit = fit_of(graph)
        if fit == _Fit(None):
            return job, graph
        job.close()
        if fit.objection:
            objections.append(fit.objection)
        elif nearest is None or len(fit.resized) < len(nearest[2]):
            nearest = job, graph, fit.resized
    if nearest is None:
        raise MismatchError(
            f"{path} builds another job than the one that wrote this: {objections[0]}. "
            "Give the jar, the class, the arguments and the Flink options that the job was started with. "
            "Only the first job that its main executes is seen"
        )
    job, graph, resized = nearest
    log.warning(
        "%s gives the checkpoint's operators, but other parallelisms, as after autoscaling: %s", path, resized[0]
    )
    return job, graph


def _installation_for(jar: Jar) -> Installation:
    if not os.path.isfile(jar.path):
        raise UsageError(f"{os.fspath(jar.path)} is no file: `jar=` takes the job's jar, on this machine")
    return find_installation(jar)


def _stored_parallelisms(metadata: Metadata) -> list[int]:
    return [parallelism for parallelism, _ in Counter(each.parallelism for each in metadata.operators).most_common()]


def _stated_parallelism(jar: Jar) -> int | None:
    if (stated := jar.settings.get(_DEFAULT_PARALLELISM)) is None:
        return None
    text = str(stated).strip()
    return check_parallelism(_DEFAULT_PARALLELISM, int(text) if text.isdecimal() and len(text) < 9 else text)


def _parallelisms(jar: Jar, candidates: list[int]) -> list[int]:
    if stated := _stated_parallelism(jar):
        return [stated]
    # A scheduler may have moved every task off the default, and then any unused number chains them as it did.
    unused = min(set(range(2, len(candidates) + 3)) - set(candidates))
    return [*candidates[: _MOST_BUILDS - 1], unused]


def _check_flink(metadata: Metadata, installation: Installation, flink: Started) -> None:
    is_flink_2 = not flink.flink_version.startswith("1.")
    if metadata.is_of_flink_2 != is_flink_2 or metadata.version > flink.metadata_version:
        writer = "Flink 1" if is_flink_2 and not metadata.is_of_flink_2 else "a later Flink"
        raise MismatchError(
            f"{installation.flink_home} has Flink {flink.flink_version}, but {writer} wrote the checkpoint "
            f"(metadata version {metadata.version}): give the job's own version with `flink_home=`"
        )


def _fit_of_checkpoint(operators: Sequence[Operator], graph: Graph) -> _Fit:
    stored = {operator.id: operator for operator in operators}
    built = {id: vertex for vertex in graph.vertices for id in vertex.operators}
    if missing := [str(operator) for id, operator in stored.items() if id not in built]:
        names = ", ".join(missing[:_MOST_NAMED])
        return _Fit(f"its job lacks {len(missing)} of the checkpoint's {len(stored)} operators, such as {names}")
    if extra := [vertex for id, vertex in built.items() if id not in stored]:
        return _Fit(f"the checkpoint lacks an operator of its task {extra[0].name!r:.200}")
    if objection := next(_misplaced(stored, graph), None):
        return _Fit(objection)
    resized = [
        f"{vertex.name!r:.200} has {vertex.parallelism} subtasks there, and {had} in the checkpoint"
        for vertex in graph.vertices
        if (had := stored[vertex.operators[0]].parallelism) != vertex.parallelism
    ]
    return _Fit(None, resized or ())


def _misplaced(stored: dict[str, Operator], graph: Graph) -> Iterator[str]:
    """With uids, the ids are the same however the operators are chained. The data in flight is not."""
    gates = {(each.receiver, each.gate) for each in graph.connections}
    last = {vertex.operators[0]: vertex.operators[-1] for vertex in graph.vertices}
    partitions = {(last[each.sender], each.partition) for each in graph.connections}
    for vertex in graph.vertices:
        if len({stored[id].parallelism for id in vertex.operators}) > 1:
            yield f"it chains {vertex.name!r:.200}, whose operators differ in parallelism in the checkpoint"
    for id, operator in stored.items():
        yield from (f"it has no gate {gate} of {operator}" for gate in operator.inputs if (id, gate) not in gates)
        for partition in operator.outputs:
            if (id, partition) not in partitions:
                yield f"it has no partition {partition} of {operator}"
