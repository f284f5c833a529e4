"""The commands on forward and broadcast edges, which hold data in flight outside Flink."""

import json

import pytest
from support.checkpoints import Operator, write_checkpoint
from support.command import ORDERS, spill
from support.jobs import at_owners, job_file, one_edge, rescaled
from support.owned_spills import IN_PAIRS, ROUND_ROBIN, TYPE, placed, shares_in, write_shares

from spill import Gate, MismatchError, UsageError, operations

BOTH = pytest.mark.parametrize("partitioner", ["forward", "broadcast"])
IN_PLACE = [[0], [1], [2]]


def beside_a_keyed_gate(tmp_path, partitioner):
    return write_shares(
        tmp_path / "in", placed(3, ROUND_ROBIN), ROUND_ROBIN, beside=Gate("long", partitioner=partitioner)
    )


@BOTH
def test_such_an_edge_is_verified_inspected_and_restored_beside_a_keyed_one(tmp_path, partitioner, caplog):
    source = beside_a_keyed_gate(tmp_path, partitioner)
    assert spill("verify", source).out.startswith("Sound")
    assert f"Gate 1, {partitioner}" in spill("inspect", source).out
    operations.rescale(source, tmp_path / "out", 3)
    assert (shares_in(tmp_path / "out"), shares_in(tmp_path / "out", 1)) == (placed(3, ROUND_ROBIN), IN_PLACE)
    assert not caplog.text


@BOTH
def test_a_change_of_parallelism_is_refused_by_name(tmp_path, partitioner):
    source = beside_a_keyed_gate(tmp_path, partitioner)
    for command in (["rescale", "-o", tmp_path / "out"], ["inspect"]):
        done = spill(*command, source, "-p", 1)
        assert done.status == 2
        assert f"gate 1 is a {partitioner} edge with data in flight, so its parallelism cannot change" in done.err
    assert not (tmp_path / "out").exists()


def test_a_broadcast_stays_in_place_while_key_groups_move(tmp_path):
    operations.rescale(beside_a_keyed_gate(tmp_path, "broadcast"), tmp_path / "out", 3, owners=IN_PAIRS)
    assert (shares_in(tmp_path / "out"), shares_in(tmp_path / "out", 1)) == (placed(3, IN_PAIRS), IN_PLACE)


@BOTH
def test_a_type_alone_does_not_erase_the_partitioner(tmp_path, partitioner):
    operations.rescale(beside_a_keyed_gate(tmp_path, partitioner), tmp_path / "out", 3, gates={1: Gate("long")})
    assert operations.inspect(tmp_path / "out").operators[0].gates[1].partitioner == partitioner


@pytest.mark.parametrize("stated", [Gate("long", key=0), Gate("long", partitioner="rebalance")])
def test_a_broadcasts_copies_cannot_be_restated_as_single_records(tmp_path, stated):
    with pytest.raises(UsageError, match="its manifest says broadcast"):
        operations.rescale(beside_a_keyed_gate(tmp_path, "broadcast"), tmp_path / "out", 1, gates={1: stated})


def test_a_forward_edge_is_rescaled_once_it_is_said_how(tmp_path, caplog):
    gates = {1: Gate("long", partitioner="rebalance")}
    operations.rescale(beside_a_keyed_gate(tmp_path, "forward"), tmp_path / "out", 2, owners="ranges", gates=gates)
    assert shares_in(tmp_path / "out", 1) == [[0, 2], [1]]
    assert "gate 1 is taken for a rebalance edge, though its manifest says forward" in caplog.text


def test_a_keyed_gate_cannot_be_left_behind_as_a_broadcast(tmp_path):
    source, stated = write_shares(tmp_path / "in", placed(3)), Gate(TYPE, partitioner="broadcast")
    with pytest.raises(MismatchError, match="its manifest has the key 1"):
        operations.rescale(source, tmp_path / "out", 3, owners=IN_PAIRS, gates=stated)


@BOTH
def test_such_a_spill_has_a_version_that_earlier_releases_refuse(tmp_path, partitioner):
    write_shares(tmp_path, [[1]], gate=Gate("long", partitioner=partitioner))
    assert json.loads((tmp_path / "subtask-0" / "manifest.json").read_text())["version"] == 2


@BOTH
def test_a_checkpoints_data_cannot_be_of_such_an_edge(partitioner):
    done = spill("verify", ORDERS, "--partitioner", partitioner)
    assert done.status == 2
    assert f"so it is no {partitioner} edge: in a Flink checkpoint such an edge never has data in flight" in done.err


@BOTH
def test_a_job_may_name_such_an_edge_of_a_checkpoint(tmp_path, partitioner):
    sender, receiver, values = one_edge()
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver, Operator("rules", 2)])
    edges = {"from": "orders", "to": "totals"}, {"from": "rules", "to": "totals", "gate": 1, "partitioner": partitioner}
    assert rescaled(checkpoint, tmp_path / "out", 3, "--job", job_file(tmp_path, *edges)) == at_owners(values, 3)


@pytest.mark.parametrize("partitioner", ["broadcast", "global"])
def test_a_forward_edge_cannot_be_restated_as_one_whose_records_would_stay_behind(tmp_path, partitioner):
    source, gates = beside_a_keyed_gate(tmp_path, "forward"), {1: Gate("long", partitioner=partitioner)}
    with pytest.raises(UsageError, match="its manifest says forward"):
        operations.rescale(source, tmp_path / "out", 3, owners=IN_PAIRS, gates=gates)
