"""Every type and form of key, side by side in one job, against what Flink delivers from its checkpoint."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from flink import VERSIONS, Flink
from jobs import edges_of, job_toml
from restores import assert_same_records, rescaled
from support.command import spill

# (upstream, parallelism)
OLD, WIDER, NARROWER = (3, 3), (3, 5), (2, 2)

each_version = pytest.mark.parametrize("version", VERSIONS)
each_edge = pytest.mark.parametrize(
    ("version", "edge"), [(version, edge) for version in VERSIONS for edge in edges_of(version)]
)


class Run(NamedTuple):
    checkpoint: Path
    job_file: Path
    delivered: dict  # by (edge, widths)

    def options(self, edge):
        return "--job", self.job_file, "--operator", edge


def make_run(version, folder):
    flink, edges = Flink(version), edges_of(version)
    (folder / "job.toml").write_text(job_toml(edges))
    checkpoint = flink.capture(",".join(edges), *OLD, folder)
    delivered = defaultdict(list)
    for widths, lines in flink.restore_each(",".join(edges), [OLD, WIDER, NARROWER], checkpoint).items():
        for line in lines:
            delivered[line["operator"], widths].append(line)
    return Run(checkpoint, folder / "job.toml", delivered)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {version: make_run(version, tmp_path_factory.mktemp("types")) for version in VERSIONS}


@pytest.fixture
def run(runs, version):
    return runs[version]


@each_edge
def test_cat_prints_what_flink_delivers(run, edge):
    printed = spill("cat", "--raw", run.checkpoint, *run.options(edge)).lines
    assert_same_records(printed, run.delivered[edge, OLD], run.delivered[edge, OLD])


@each_edge
def test_a_rescale_routes_as_flink_does(run, edge, tmp_path):
    routed = rescaled(run.checkpoint, edge, WIDER[1], tmp_path, *run.options(edge))
    assert_same_records(routed, run.delivered[edge, WIDER], run.delivered[edge, OLD])


@each_edge
def test_fewer_senders_and_receivers_merge_channels_as_in_flink(run, edge, tmp_path):
    senders, parallelism = NARROWER
    routed = rescaled(run.checkpoint, edge, parallelism, tmp_path, *run.options(edge), "--senders", senders)
    assert_same_records(routed, run.delivered[edge, NARROWER], run.delivered[edge, OLD])


@each_version
@pytest.mark.parametrize("edge", ["row-kinds", "whole-row-key", "sql-wide"])
def test_every_row_kind_was_in_flight(run, edge):
    kinds = {line.get("row_kind") for line in run.delivered[edge, OLD]}
    assert kinds == {None, "update_before", "update_after", "delete"}


@each_version
@pytest.mark.parametrize("edge", ["sql-numbers", "sql-times", "sql-wide", "sql-nested"])
def test_every_sql_column_but_the_id_was_both_null_and_set(run, edge):
    _, *columns = zip(*(line["value"] for line in run.delivered[edge, OLD]), strict=True)
    assert [{value is None for value in column} for column in columns] == [{True, False}] * 18


@each_version
@pytest.mark.parametrize(("parity", "text"), [(0, "note {} ends"), (1, "naïve李 {} ends")])
def test_text_inside_a_kryo_value_is_found_without_a_type(run, version, parity, text, tmp_path):
    wanted = next(line for line in run.delivered["kryo-tuple", OLD] if line["value"][0] % 2 == parity)
    text = text.format(wanted["value"][0])
    job_file = tmp_path / "job.toml"
    job_file.write_text(job_toml(edges_of(version), typed=False))
    options = "--job", job_file, "--operator", "kryo-tuple"
    (found,) = spill("cat", run.checkpoint, *options, "--contains", text).lines
    assert found["element"] == wanted["element"]
    assert any(text in piece for piece in found["text"])
