"""A checkpoint and a set of spills behind one protocol."""

import pickle

import pytest
from support.checkpoints import write_checkpoint
from support.command import ORDER_TYPE, ORDERS, spill
from support.jobs import TYPE, job_file, one_edge

from spill import Gate, SpillError, operations
from spill.files.storage import Storage
from spill.flink import Edge
from spill.flink.checkpoint import Checkpoint
from spill.sources.claims import FactOrigin
from spill.sources.opening import open_source
from spill.sources.resolved import FactOrigins

JOB, ARGUMENT, _, _, MANIFEST, CHECKPOINT, DATA, NOWHERE = FactOrigin
GATE = Gate(ORDER_TYPE, key=1)


@pytest.fixture(scope="module")
def spills(tmp_path_factory):
    out = tmp_path_factory.mktemp("spills")
    operations.rescale(ORDERS, out, 3, gates=GATE)
    return out


def origins_in(location, **description):
    with open_source(location, description) as source:
        assert source.inputs is source.inputs
        (operator_input,) = source.inputs
        return operator_input.gates[0].origins


def bytes_of(channels):
    return [(each.subtask, channel, bytes(data)) for each in channels.bundles() for channel, data in each.pieces()]


def test_a_checkpoint_gives_the_sender_and_the_user_all_else():
    assert origins_in(ORDERS) == FactOrigins(sender=CHECKPOINT)
    assert origins_in(ORDERS, gates=GATE) == FactOrigins(*[ARGUMENT] * 4, CHECKPOINT, CHECKPOINT)
    found = origins_in(ORDERS, gates=GATE, job=[Edge(type=ORDER_TYPE, key=1)], senders=1)
    assert found == FactOrigins(*[JOB] * 4, CHECKPOINT, CHECKPOINT, ARGUMENT)


def test_a_manifest_gives_all_that_the_user_does_not(spills):
    assert origins_in(spills) == FactOrigins(*[MANIFEST] * 4, old_senders=MANIFEST)
    assert origins_in(spills, job=[Edge(senders=1)]) == FactOrigins(*[MANIFEST] * 4, NOWHERE, MANIFEST, JOB)
    assert origins_in(spills, gates=GATE) == FactOrigins(*[ARGUMENT] * 4, old_senders=MANIFEST)


@pytest.mark.parametrize("of_spills", [False, True])
def test_a_pickled_bookmark_leads_to_the_same_channels(of_spills, spills):
    with open_source(spills if of_spills else ORDERS, {}) as source:
        expected = bytes_of(source.input_to_rescale().channels)
        bookmark = pickle.loads(pickle.dumps(source.bookmark()))
    with Storage() as storage, bookmark.reopen(storage) as channels:
        assert bytes_of(channels) == expected != []


def test_a_bookmark_refuses_other_spills_in_the_same_place(tmp_path):
    operations.rescale(ORDERS, tmp_path / "spills", 3, gates=GATE)
    with open_source(tmp_path / "spills", {}) as source:
        bookmark = source.bookmark()
    (tmp_path / "spills").rename(tmp_path / "moved")
    operations.rescale(ORDERS, tmp_path / "spills", 2, gates=GATE)
    with pytest.raises(SpillError, match="changed while it was read"), Storage() as storage, bookmark.reopen(storage):
        pass


def test_looking_an_operator_up_does_not_change_it(tmp_path):
    with Checkpoint(write_checkpoint(tmp_path, one_edge()[:2], version=4)) as checkpoint:
        operator = checkpoint.operator("totals")
        assert (operator.uid, operator.label) == ("", operator.id)


def test_flink_1_shows_the_uids_that_the_user_typed(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", one_edge()[:2], version=4)
    (report,) = operations.inspect(checkpoint, operator="totals").operators
    assert report.operator == "totals" and report.gates[0].sender != "orders"
    (report,) = operations.inspect(checkpoint, job=[Edge("orders", "totals", type=TYPE)]).operators
    assert (report.operator, report.gates[0].sender) == ("totals", "orders")
    job = job_file(tmp_path, {"to": "totals"})
    assert {line["operator"] for line in spill("cat", checkpoint, "--job", job).lines} == {"totals"}
