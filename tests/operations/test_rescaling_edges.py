"""Rescaling each shape of edge: partitioners, empty gates, senders, watermarks, and keys that cannot be checked."""

import os
import shutil

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CORPUS, ORDER_TYPE, ORDERS, files_of, spill
from support.jobs import AS_TYPED, TYPE, at_owners, connect, job_file, keys_of, one_edge, printed, rescaled

from spill import Gate, MismatchError, SequentialChannelStateReader, UsageError
from spill.flink import Edge

EDGE = {"from": "orders", "to": "totals"}


@pytest.mark.parametrize("new", [1, 3])
def test_two_edges_between_one_pair_each_follow_their_partitioner(new, tmp_path):
    sender, receiver, hashed = one_edge()
    spread = connect(sender, receiver, partition=1, gate=1, cut=41, first=100)
    job = job_file(tmp_path, EDGE, EDGE | {"partition": 1, "gate": 1, "partitioner": "rebalance"})
    expected = at_owners(hashed, new)
    for (subtask, gate, channel), held in spread.items():
        expected.setdefault((subtask % new, gate, channel), []).extend(held)
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver])
    assert rescaled(checkpoint, tmp_path / "out", new, "--job", job) == expected


@pytest.mark.parametrize("cut", [0, 78], ids=["all unsent", "all received"])
def test_a_stateless_receiver_gets_data_that_lies_on_one_side(cut, tmp_path):
    sender, receiver, values = one_edge(cut=cut)
    receiver.absent_subtasks = () if cut else (0, 1)
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver])
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED) == at_owners(values, 3)


@pytest.mark.parametrize("gate", [0, 1])
@pytest.mark.parametrize("described", [False, True])
def test_an_empty_edge_beside_a_full_one_needs_no_key_and_moves_no_gate(gate, described, tmp_path):
    sender, receiver, values = one_edge(gate=gate)
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver, Operator("forward", 2)])
    edges = [EDGE | {"gate": gate}, {"from": "forward", "to": "totals", "gate": 1 - gate, "partitioner": "hash"}]
    arguments = ("--job", job_file(tmp_path, *edges)) if described else AS_TYPED
    assert rescaled(checkpoint, tmp_path / "out", 3, *arguments) == at_owners(values, 3)


def test_a_gate_with_data_that_the_job_leaves_out_is_refused(tmp_path):
    sender, receiver, _ = one_edge()
    connect(sender, receiver, partition=1, gate=1, cut=41)
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver])
    done = spill("rescale", checkpoint, "--job", job_file(tmp_path, EDGE), "-p", 3, "-o", tmp_path / "out")
    assert done.status == 2
    assert "gate 1 has data in flight" in done.err


def test_one_record_that_contradicts_the_key_leaves_no_output(tmp_path):
    sender, receiver, _ = one_edge()
    sender.output[1, 0, 1] += twin.record(TYPE, (99, keys_of(0, 2)[0]))
    done = spill(
        "rescale", write_checkpoint(tmp_path / "job", [sender, receiver]), *AS_TYPED, "-p", 3, "-o", tmp_path / "out"
    )
    assert done.status == 1
    assert "subtask 1, gate 0, channel 1, offset 78" in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["job"]


def framed(line):
    return twin.values.blob(bytes.fromhex(line["element"]))


@pytest.mark.parametrize("case", ["orders", "version-3", "file-merging"])
@pytest.mark.parametrize(("new", "senders"), [(2, None), (2, 1), (3, 1), (5, 3)])
def test_watermarks_of_real_checkpoints_merge_as_the_twin_says(case, new, senders, tmp_path):
    job = CORPUS / case / "job"
    stored = [
        (line["gate"], line["channel"], line["subtask"], framed(line)) for line in spill("cat", "--all", job).lines
    ]
    gate = twin.Gate(ORDER_TYPE, [(1,)], senders=(2, senders or 2))
    expected = [
        (subtask, channel, element)
        for subtask, channels in enumerate(twin.route([gate], 3, new, 128, stored))
        for (_, channel), data in sorted(channels.items())
        for element in twin.split(data)
    ]
    more = ["--senders", senders] if senders else []
    assert spill("rescale", job, *AS_ORDERS, "-p", new, "-o", tmp_path, *more).status == 0
    lines = sorted(spill("cat", "--all", "--raw", tmp_path).lines, key=lambda line: (line["subtask"], line["channel"]))
    assert [(line["subtask"], line["channel"], framed(line)) for line in lines] == expected
    assert any(line["kind"] == "watermark" for line in lines)


def test_senders_are_merged_even_where_no_type_is_needed(tmp_path):
    *operators, values = one_edge()
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    merged = {(subtask, 0, 0): values[subtask, 0, 0] + values[subtask, 0, 1] for subtask in range(2)}
    (tmp_path / "job.toml").write_text('[[edge]]\nto = "totals"\nsenders = 1\n')
    assert spill("rescale", checkpoint, "-p", 2, "-o", tmp_path / "verbatim").status == 0
    ways = [(checkpoint, "--senders", 1), (checkpoint, "--job", tmp_path / "job.toml")]
    for number, way in enumerate([*ways, (tmp_path / "verbatim", "--senders", 1)]):
        assert spill("rescale", *way, "-p", 2, "-o", tmp_path / str(number)).status == 0
        assert printed(tmp_path / str(number)) == merged
    with SequentialChannelStateReader(checkpoint, 0, edges=[Edge(senders=1)]).read_input_data(
        tmp_path / "one"
    ) as state:
        assert list(state.channels) == [(0, 0)]


def test_spills_take_their_own_operators_edges_from_a_job_file(tmp_path):
    *operators, values = one_edge()
    assert spill("rescale", write_checkpoint(tmp_path / "job", operators), "-p", 2, "-o", tmp_path / "two").status == 0
    job = job_file(tmp_path, EDGE, {"to": "other", "type": "long", "key": 0})
    assert rescaled(tmp_path / "two", tmp_path / "three", 3, "--job", job) == at_owners(values, 3)
    job = job_file(tmp_path, {"to": "Named"}, {"to": "other", "gate": 1})
    assert "--operator" in spill("cat", tmp_path / "two", "--job", job).err
    assert printed(tmp_path / "two", "--job", job, "--operator", "Named") == values


def test_an_old_parallelism_of_one_cannot_check_the_key_and_says_so(tmp_path):
    sender, receiver = Operator("orders", 2), Operator("totals", 1)
    connect(sender, receiver)
    done = spill(
        "rescale", write_checkpoint(tmp_path / "job", [sender, receiver]), *AS_TYPED, "-p", 3, "-o", tmp_path / "out"
    )
    assert done.status == 0
    assert "warning: the old parallelism is 1" in done.err


def test_a_second_field_that_fits_by_chance_is_a_warning(tmp_path):
    first, *others = keys_of(0, 2)
    records = b"".join(twin.record("tuple<string,string>", (first, key)) for key in others)
    checkpoint = write_checkpoint(tmp_path / "job", [Operator("totals", 2, input={(0, 0, 0): records})])
    done = spill("rescale", checkpoint, "--type", "tuple<string,string>", "--key", 0, "-p", 16, "-o", tmp_path / "out")
    assert done.status == 0
    assert "warning: gate 0: the records fit key 1 as well as key 0" in done.err


def test_a_hash_edge_said_to_be_rebalanced_is_a_warning_where_no_keyed_state_shows_it(tmp_path):
    stateless = write_checkpoint(tmp_path / "job", one_edge(records=10)[:2])
    for source, type_, warned in ((stateless, TYPE, True), (CORPUS / "rebalance" / "job", ORDER_TYPE, False)):
        out = tmp_path / str(warned)
        done = spill("rescale", source, "--type", type_, "--partitioner", "rebalance", "-p", 4, "-o", out)
        assert done.status == 0
        assert ("as if hashed by key 1" in done.err) == warned


@pytest.mark.parametrize("partitioner", ["rebalance", "shuffle", "global"])
@pytest.mark.parametrize("case", ["orders", "rocksdb", "two-inputs"])
def test_an_operator_with_keyed_state_is_not_rescaled_without_its_key(case, partitioner, tmp_path):
    source = CORPUS / case / "job", "--partitioner", partitioner
    done = spill("rescale", *source, "-p", 5, "-o", tmp_path / "out")
    assert (done.status, files_of(tmp_path)) == (1, {})
    assert "has keyed state" in done.err
    assert spill("inspect", *source, "-p", 5).status == 1
    with pytest.raises(MismatchError, match="has keyed state"):
        gate = Gate("rest", partitioner=partitioner)
        SequentialChannelStateReader(source[0], 0, parallelism=5, gates=gate).read_input_data(tmp_path / "one")


@pytest.mark.parametrize("parallelism", [1, 3])
def test_a_wrong_partitioner_that_misroutes_nothing_is_a_warning(parallelism, tmp_path):
    done = spill("rescale", ORDERS, "--partitioner", "rebalance", "-p", parallelism, "-o", tmp_path)
    assert done.status == 0 and "has keyed state" in done.err


@pytest.mark.parametrize("options", [(), ("--type", "tuple<long,rest>", "--key", 0)])
def test_rebalance_is_suggested_only_where_it_may_be_right(options, tmp_path):
    for case, suggested in (("orders", False), ("rebalance", True)):
        done = spill("rescale", CORPUS / case / "job", *options, "-p", 5, "-o", tmp_path)
        assert done.status and ("--partitioner rebalance" in done.err) == suggested


def test_a_key_that_may_fit_by_chance_is_not_offered_as_the_answer(tmp_path):
    source = write_checkpoint(tmp_path / "job", one_edge(records=1)[:2])
    assert (
        "may fit by chance" in spill("rescale", source, "--type", TYPE, "--key", 0, "-p", 5, "-o", tmp_path / "o").err
    )
    assert "chance" not in spill("rescale", ORDERS, "--type", ORDER_TYPE, "--key", 0, "-p", 5, "-o", tmp_path / "o").err


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("job", "job/shared/out"),
        ("job", "job/out"),
        ("job/chk-2", "job/shared/out"),
        ("job/chk-2/_metadata", "job/taskowned/out"),
        ("job/chk-2/_metadata", "job/chk-2/out"),
        ("latest", "job/shared/out"),
        ("job/chk-2", "latest/../shared/out"),
    ],
)
def test_no_output_goes_inside_its_checkpoint(source, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ORDERS, "job")
    os.symlink("job/chk-2", "latest")
    for command in (["rescale", *AS_ORDERS, "-p", 2], ["repair", "--salvage"]):
        done = spill(command[0], source, *command[1:], "--out", out)
        assert done.status == 2 and "is only ever read" in done.err
    with pytest.raises(UsageError, match="is only ever read"):
        SequentialChannelStateReader(source, 0).read_input_data(out)
    assert files_of("job") == files_of(ORDERS)


def test_the_right_key_gives_no_warning(tmp_path):
    assert "warning" not in spill("rescale", ORDERS, *AS_ORDERS, "-p", 2, "-o", tmp_path).err
    assert files_of(tmp_path)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("layout", ["list", "nullable_list"])
@pytest.mark.parametrize("nulls", [0, 9000], ids=["shown by the sample", "shown only later"])
def test_the_layout_of_collections_is_taken_from_the_data(version, layout, nulls, tmp_path):
    stored = f"pojo<id:int,tags:{layout}<string>>"
    data = twin.record(stored, {"id": 1, "tags": None}) * nulls + twin.record(stored, {"id": 2, "tags": ["a", "b"]})
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})], version=version)
    (line,) = spill("cat", checkpoint, "--type", "pojo<id:int,tags:list<string>>", "--contains", '"b"').lines
    assert line["value"] == {"id": 2, "tags": ["a", "b"]}


@pytest.mark.parametrize("layout", ["map", "nullable_map"])
def test_the_layout_of_a_map_outside_a_pojo_is_taken_from_the_data(layout, tmp_path):
    data = twin.record(f"tuple<{layout}<string,int>,int>", ([("a", 1)], 2))
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})])
    assert printed(checkpoint, "--type", "tuple<map<string,int>,int>") == {(0, 0, 0): [[[["a", 1]], 2]]}
