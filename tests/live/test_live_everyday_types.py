"""The everyday types and their keys, against what Flink delivers from a checkpoint with its default buffer timeout."""

from collections import defaultdict
from contextlib import suppress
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
from test_live_encoder import MAX_PARALLELISM, PARALLELISM, assert_same, read_by_flink

from spill import Decoder, MismatchError

OLD, WIDER = WIDTHS
MOST_ENCODED = 150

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
