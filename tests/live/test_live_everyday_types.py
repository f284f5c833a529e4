"""The everyday types and their keys, against what Flink delivers from a checkpoint with its default buffer timeout."""

import json
import tomllib
from collections import Counter, defaultdict
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pytest
from everyday_edges import EDGES, WIDTHS, capture, edges_of, job_toml
from flink import VERSIONS, Flink
from jars import harness_jar, named_by_uid
from restores import assert_same_records, rescaled
from support.command import spill
from support.delivered import decoded, framed
from test_live_encoder import MAX_PARALLELISM, PARALLELISM, assert_same, read_by_flink

from spill import Decoder, MismatchError
from spill.sources.graphs import jar_specs

OLD, WIDER = WIDTHS
MOST_ENCODED = 150
# Their key selectors do more than read fields.
BY_THE_JOBS_KEY = {"avro-nested-key", "table-to-objects", "table-to-row"}

each_edge = pytest.mark.parametrize(
    ("version", "edge"), [(version, edge) for version in VERSIONS for edge in edges_of(version)]
)


class Run(NamedTuple):
    checkpoint: Path
    delivered: dict  # by (edge, widths)

    def options(self, edge, folder, **changes):
        (folder / "job.toml").write_text(job_toml({edge: EDGES[edge]._replace(**changes)}), encoding="utf-8")
        return "--job", folder / "job.toml", "--operator", edge


def make_run(version, folder):
    checkpoint, restores = capture(version, folder)
    delivered = defaultdict(list)
    for widths, lines in restores.items():
        for line in lines:
            delivered[line["operator"], widths].append(line)
    return Run(checkpoint, delivered)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {version: make_run(version, tmp_path_factory.mktemp("everyday")) for version in VERSIONS}


@pytest.fixture
def run(runs, version):
    return runs[version]


@each_edge
def test_cat_prints_what_flink_delivers(run, edge, tmp_path):
    printed = spill("cat", "--raw", run.checkpoint, *run.options(edge, tmp_path)).lines
    assert_same_records(printed, run.delivered[edge, OLD], run.delivered[edge, OLD])


@each_edge
def test_a_rescale_routes_as_flink_does(run, edge, tmp_path):
    routed = rescaled(run.checkpoint, edge, WIDER[1], tmp_path / "out", *run.options(edge, tmp_path))
    assert_same_records(routed, run.delivered[edge, WIDER], run.delivered[edge, OLD])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("edge", [name for name in EDGES if name.startswith("key-")])
def test_the_records_prove_the_hash_of_a_key_that_is_a_class(run, edge, tmp_path):
    pojo = EDGES[edge].key[0].partition(".")[0]
    options = run.options(edge, tmp_path, key=pojo, key_as=None)
    routed = rescaled(run.checkpoint, edge, WIDER[1], tmp_path / "out", *options)
    assert_same_records(routed, run.delivered[edge, WIDER], run.delivered[edge, OLD])


uid_of = named_by_uid(EDGES)


def jar_options(version):
    return harness_jar(version).options(",".join(edges_of(version)), *OLD)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_jar_gives_a_type_and_a_key_that_run_natively(run, version, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(spill("describe", run.checkpoint, *jar_options(version)).out, encoding="utf-8")
    native = [uid_of(edge["to"]) for edge in tomllib.loads(job.read_text(encoding="utf-8"))["edge"] if "key" in edge]
    assert set(edges_of(version)) - set(native) == BY_THE_JOBS_KEY
    for edge in native:
        routed = rescaled(run.checkpoint, edge, WIDER[1], tmp_path / edge, "--job", job, "--operator", edge)
        assert_same_records(routed, run.delivered[edge, WIDER], run.delivered[edge, OLD])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("is_forced", [False, True], ids=["as chosen", "by the job's code"])
def test_with_the_jar_both_paths_print_and_route_as_flink_does(run, version, is_forced, monkeypatch):
    # SQL's rows are always read natively.
    edges = [edge for edge in edges_of(version) if not (is_forced and edge.startswith("table-"))]
    if is_forced:
        parsed = jar_specs._parsed
        monkeypatch.setattr(jar_specs, "_parsed", lambda text, *key: parsed(text, *key) if text[:4] == "sql<" else None)
    printed = spill("cat", "--raw", run.checkpoint, *jar_options(version)).lines
    report = json.loads(
        spill("inspect", "--json", run.checkpoint, *jar_options(version), "--parallelism", WIDER[1]).out
    )
    loads = {uid_of(operator["operator"]): operator["after_rescale"] for operator in report["operators"]}
    for edge in edges:
        own = [line | {"operator": edge} for line in printed if uid_of(line["operator"]) == edge]
        assert_same_records(own, run.delivered[edge, OLD], run.delivered[edge, OLD])
        counted = Counter({load["subtask"]: load["records"] for load in loads[edge]})
        assert counted == Counter(line["subtask"] for line in run.delivered[edge, WIDER])


def through_arrow(gate, lines):
    """The lines that Arrow can hold, as it cannot the year 999999999, with their records encoded from Arrow."""
    decoder = Decoder([gate], arrow=True)
    for channel, line in enumerate(lines):
        with suppress(MismatchError):
            (batch,) = decoder.feed((0, channel), framed([line]))
            yield line, bytes(gate.encode_batch(pa.table(batch)))


def encoded_anew(edge, lines):
    """From Python's values a buffer for each subtask, and one with them all. The last is from Arrow's."""
    gate = EDGES[edge].gate()
    values = decoded(gate, lines)
    from_arrow = b"".join(data for _, data in through_arrow(gate, lines))
    return [*map(bytes, (*gate.partition(values, PARALLELISM, MAX_PARALLELISM), gate.encode_batch(values))), from_arrow]


@pytest.fixture(scope="module")
def read_anew(runs, tmp_path_factory):
    answers = {}
    for version, run in runs.items():
        requests = [(edge, encoded_anew(edge, run.delivered[edge, OLD][:MOST_ENCODED])) for edge in edges_of(version)]
        read = read_by_flink(Flink(version), requests, tmp_path_factory.mktemp("buffers"))
        answers[version] = dict(zip(edges_of(version), read, strict=True))
    return answers


@each_edge
def test_flink_reads_the_same_values_from_the_encoder_and_agrees_on_their_owners(run, read_anew, version, edge):
    answer = read_anew[version][edge]
    assert "failure" not in answer, answer["failure"]
    *by_subtask, whole, from_arrow = answer["records"]
    value, lines = itemgetter("value"), run.delivered[edge, OLD][:MOST_ENCODED]
    assert_same(map(value, whole), map(value, lines))
    assert from_arrow
    assert_same(map(value, from_arrow), (value(line) for line, _ in through_arrow(EDGES[edge].gate(), lines)))
    for subtask, records in enumerate(by_subtask):
        assert_same(records, [record for record in whole if record["owner"] == subtask])
