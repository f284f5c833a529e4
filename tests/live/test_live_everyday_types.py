"""The everyday types and their keys, against what Flink delivers from a checkpoint with its default buffer timeout."""

from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pytest
from everyday_edges import EDGES, WIDTHS, capture, edges_of, job_toml
from flink import VERSIONS, Flink
from restores import assert_same_records, rescaled
from support.command import spill
from support.delivered import decoded, framed
from test_live_encoder import assert_same, read_by_flink

from spill import Decoder

OLD, WIDER = WIDTHS
# Those with which `read_by_flink` works out the owners.
PARALLELISM, MAX_PARALLELISM = 5, 300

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


def encoded_anew(edge, lines):
    """From Python's values a buffer for each subtask, and last one buffer from Arrow's."""
    gate = EDGES[edge].gate()
    (batch,) = Decoder([gate], arrow=True).feed((0, 0), framed(lines))
    by_subtask = gate.partition(decoded(gate, lines), PARALLELISM, MAX_PARALLELISM)
    return list(map(bytes, (*by_subtask, gate.encode_batch(pa.table(batch)))))


@pytest.fixture(scope="module")
def read_anew(runs, tmp_path_factory):
    answers = {}
    for version, run in runs.items():
        requests = [(edge, encoded_anew(edge, run.delivered[edge, OLD])) for edge in edges_of(version)]
        read = read_by_flink(Flink(version), requests, tmp_path_factory.mktemp("buffers"))
        answers[version] = dict(zip(edges_of(version), read, strict=True))
    return answers


@each_edge
def test_flink_reads_the_same_values_from_the_encoder_and_agrees_on_their_owners(run, read_anew, version, edge):
    answer = read_anew[version][edge]
    assert "failure" not in answer, answer["failure"]
    *by_subtask, whole = answer["records"]
    value = itemgetter("value")
    assert_same(map(value, whole), map(value, run.delivered[edge, OLD]))
    for subtask, records in enumerate(by_subtask):
        assert_same(records, [record for record in whole if record["owner"] == subtask])
