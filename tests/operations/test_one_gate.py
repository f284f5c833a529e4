"""`--gate` narrows each command to one input."""

import json

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.jobs import AS_TYPED, TYPE, at_owners, connect, job_file, printed, rescaled
from support.repairs import refused, repaired

from spill import Gate


@pytest.fixture(params=["checkpoint", "spills"])
def source(request, tmp_path):
    """Gate 1 has the usual records, and gate 0 others. Returns its path, and the values of gate 1."""
    orders, totals = Operator("orders", 2), Operator("totals", 2)
    values = connect(orders, totals, gate=1)
    totals.input[0, 0, 0] = twin.record("int", 7, None)
    path = write_checkpoint(tmp_path / "job", [orders, totals])
    if request.param == "spills":
        job = job_file(tmp_path, {"gate": 1}, {"type": "int", "partitioner": "rebalance"})
        assert spill("rescale", path, "--job", job, "-p", 2, "-o", tmp_path / "spills").status == 0
        return tmp_path / "spills", values
    return path, values


def test_a_type_is_for_that_gate_alone(source):
    path, values = source
    assert spill("cat", path, "--type", TYPE).status == 1
    assert printed(path, "--gate", 1, "--type", TYPE) == values
    assert [line["value"] for line in spill("cat", path, "--gate", 0, "--type", "int").lines] == [7]
    assert "12 records" in spill("verify", path, "--gate", 1, *AS_TYPED).out
    (report,) = json.loads(spill("inspect", "--json", path, "--gate", 1, *AS_TYPED).out)["operators"]
    assert (report["records"], [gate["gate"] for gate in report["gates"]]) == (12, [1])


@pytest.mark.parametrize("workers", [(), ("--workers", 2)])
def test_a_rescale_of_one_gate_says_what_it_lacks(source, workers, tmp_path):
    path, values = source
    assert rescaled(path, tmp_path / "out", 3, "--gate", 1, *AS_TYPED, *workers) == at_owners(values, 3)
    done = spill("rescale", path, "--gate", 1, *AS_TYPED, "-p", 3, "-o", tmp_path / "again")
    assert "the result is not the operator's whole input: it lacks the data in flight at gate 0" in done.err


def test_a_gate_without_data_names_those_that_have_some(source):
    done = spill("cat", source[0], "--gate", 2)
    assert done.lines == []
    assert "has nothing in flight at gate 2, only at gates 0, 1" in done.err


@pytest.mark.parametrize("source", ["checkpoint"], indirect=True)
def test_a_repair_searches_that_gate_and_keeps_the_others(source, tmp_path):
    path, _ = source
    (line,) = repaired(path, tmp_path / "out", "--gate", 1, "--type", TYPE, "--drop", "0=7")
    assert len(spill("cat", tmp_path / "out").lines) == 12
    assert "of gate 1, not of gate 0" in refused(2, path, tmp_path / "other", "--gate", 0, "--drop-at", line["at"])


@pytest.mark.parametrize("source", ["spills"], indirect=True)
def test_a_salvaged_spill_keeps_every_gate(source, tmp_path):
    assert repaired(source[0], tmp_path / "out", "--salvage", "--gate", 1, "--type", TYPE) == []
    assert len(spill("cat", tmp_path / "out").lines) == 13


def test_verify_says_how_many_records_had_no_type(tmp_path):
    record = Gate("long").encode(1)
    checkpoint = write_checkpoint(
        tmp_path / "job", [Operator("join", input={(0, 0, 0): record, (0, 1, 0): record * 2})]
    )
    (tmp_path / "job.toml").write_text('[[edge]]\ntype = "long"\n')
    assert "For 2 records without a type, only" in spill("verify", checkpoint, "--job", tmp_path / "job.toml").out
