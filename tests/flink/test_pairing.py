"""Which sender feeds which gate: inferred where the bytes allow one answer, and asked for otherwise."""

import json
import re
from collections import defaultdict
from itertools import pairwise

import pytest
from support.checkpoints import Operator, operator_id, write_checkpoint
from support.command import CORPUS, spill
from support.jobs import AS_TYPED, TYPE, at_owners, connect, job_file, printed, rescaled
from support.plans import VERSIONS, stored_jobs

from spill import Gate, operations
from spill.files.storage import LocalFiles

SHOP, APP = {"from": "shop", "to": "totals"}, {"from": "app", "to": "totals", "gate": 1}


def union(cuts):
    shop, app, totals = Operator("shop", 2), Operator("app", 2), Operator("totals", 2)
    values = connect(shop, totals, cut=cuts[0]) | connect(app, totals, gate=1, cut=cuts[1], first=100)
    return [app, totals, shop], values


@pytest.mark.parametrize("version", [3, 6])
def test_senders_whose_bytes_join_only_one_gate_are_paired(version, tmp_path):
    operators, values = union(cuts=(30, 41))
    checkpoint = write_checkpoint(tmp_path / "job", operators, version=version)
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED) == at_owners(values, 3)


@pytest.mark.parametrize("cuts", [(45, 45), (26, 52), (30, 0)], ids=["equal", "at boundaries", "no input"])
def test_an_open_pairing_is_never_guessed(cuts, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", union(cuts)[0])
    done = spill("rescale", checkpoint, *AS_TYPED, "-p", 3, "-o", tmp_path / "out")
    assert (done.status, done.out) == (1, "")
    assert "partition 0 of app may feed" in done.err
    assert not (tmp_path / "out").exists()


def refusal(checkpoint, *options):
    return spill("rescale", checkpoint, *options, "-p", 3, "-o", checkpoint.parents[1] / "out").err


def filled_in(message, places):
    """The printed job.toml, as a user would complete it. `places` maps a sender to its receiver and gate."""
    text = message[message.index("[[edge]]") :].replace("# type", "type").replace("# key", "key")
    for sender, (receiver, gate) in places.items():
        blank = rf'(from = "{sender}".*\npartition = 0\n)to = "".*\ngate = 0.*'
        text = re.sub(blank, rf'\1to = "{receiver}"\ngate = {gate}', text)
    return text


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("cuts", [(45, 45), (30, 0)])
def test_the_printed_job_file_works_once_it_is_filled_in(cuts, version, tmp_path):
    operators, values = union(cuts)
    checkpoint = write_checkpoint(tmp_path / "job", operators, version=version)
    message, job = refusal(checkpoint), tmp_path / "job.toml"
    job.write_text(filled_in(message, {}))
    assert "to is empty: fill it in" in spill("cat", checkpoint, "--job", job).err

    name = str if version == 6 else lambda uid: operator_id(uid).hex()
    assert name("totals") in message.partition("# fill in: ")[2].partition("\n")[0]
    job.write_text(filled_in(message, {name("shop"): (name("totals"), 0), name("app"): (name("totals"), 1)}))
    assert rescaled(checkpoint, tmp_path / "out", 3, "--job", job) == at_owners(values, 3)


def test_the_printed_job_file_keeps_what_was_said_and_lists_gates_without_a_sender(tmp_path):
    operators, values = union(cuts=(30, 0))
    values |= connect(third := Operator("web", 3), operators[1], gate=2, cut=78, first=200)
    operators[1].input = {place: data for place, data in operators[1].input.items() if data}
    checkpoint = write_checkpoint(tmp_path / "job", [*operators, third])
    job = job_file(tmp_path, SHOP | {"senders": 2})
    text = filled_in(refusal(checkpoint, "--job", job), {"app": ("totals", 1)})
    assert "senders = 2" in text
    job.write_text(text)
    assert rescaled(checkpoint, tmp_path / "out", 3, "--job", job) == at_owners(values, 3)


def test_inspect_shows_each_side_of_an_open_pairing(tmp_path):
    checkpoint = write_checkpoint(tmp_path, union(cuts=(45, 45))[0])
    found = json.loads(spill("inspect", "--json", checkpoint).out)
    assert [channel["bytes"] for channel in found["operators"][0]["channels"]] == [45] * 8
    assert {output["sender"]: output["bytes"] for output in found["unpaired"]} == {"shop": 132, "app": 132}
    done = spill("inspect", checkpoint)
    assert done.status == 0 and "cut between it and its gate are left out" in done.err
    assert done.out.count("Not paired: 132 B in 4 channels") == 2
    assert found["job_template"] in done.out


def test_stating_one_of_two_equal_senders_settles_the_other(tmp_path):
    operators, values = union(cuts=(45, 45))
    job = job_file(tmp_path, SHOP, {"to": "totals", "gate": 1})
    assert printed(write_checkpoint(tmp_path / "job", operators), "--job", job) == values


@pytest.mark.parametrize(
    ("edges", "said"),
    [
        ([SHOP | {"from": "app"}, APP | {"from": "shop"}], "partition 0 of shop and gate 0 of totals do"),
        ([SHOP | {"from": "sink"}, APP], "partition 0 of shop and gate 0 of totals do"),
        ([SHOP | {"partition": 1}, APP], "partition 0 of shop and gate 0 of totals do"),
        ([SHOP | {"gate": 2}, APP], "partition 0 of shop and gate 0 of totals do"),
        ([SHOP | {"to": "sink"}, APP], "partition 0 of shop and gate 0 of totals do"),
        ([SHOP | {"from": "totals"}, APP], "they are one operator"),
        ([SHOP, APP | {"gate": 0}], "two edges lead to gate 0"),
        ([SHOP, APP | {"from": "shop"}], "two edges leave partition 0"),
        ([SHOP | {"from": "SHOP"}, APP], "did you mean 'shop'"),
    ],
)
def test_a_wrongly_stated_edge_is_refused(edges, said, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", [*union(cuts=(30, 41))[0], Operator("sink", 2)])
    done = spill("cat", checkpoint, "--job", job_file(tmp_path, *edges))
    assert done.status
    assert done.out == ""
    assert said in done.err


def test_an_output_that_a_job_file_leaves_out_is_not_dropped(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", union(cuts=(30, 0))[0])
    done = spill("rescale", checkpoint, "--job", job_file(tmp_path, SHOP), "-p", 3, "-o", tmp_path / "out")
    assert done.status == 1
    assert "partition 0 of app may feed" in done.err


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("cuts", [(30, 41), (45, 45)])
def test_damage_in_one_channel_never_pairs_wrongly(side, cuts, tmp_path):
    paired = set()
    for at in range(33):
        operators, _ = union(cuts)
        channels = operators[1].input if side == "input" else operators[2].output
        data = bytearray(channels[0, 0, 0])
        data[at % len(data)] ^= 0x0B
        channels[0, 0, 0] = bytes(data)
        found = json.loads(spill("inspect", "--json", write_checkpoint(tmp_path / str(at), operators)).out)
        paired.add(tuple(gate["sender"] for gate in found["operators"][0]["gates"]))
    assert paired == ({("shop", "app")} if cuts[0] != cuts[1] else {(None, None)})


@pytest.mark.parametrize("version", [3, 6])
def test_a_job_without_uids_or_names_is_addressed_by_the_start_of_an_id(version, tmp_path):
    first, second, third = (Operator("", 2, id=bytes([number]) * 16) for number in (0xA1, 0xB2, 0xC3))
    connect(first, second)
    values = connect(second, third, cut=41, first=100)
    checkpoint = write_checkpoint(tmp_path / "job", [third, first, second], version=version)
    done = spill("rescale", checkpoint, *AS_TYPED, "-p", 3, "-o", tmp_path / "out")
    assert done.status == 2
    assert f"--operator: {'b2' * 16}, {'c3' * 16}" in done.err
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED, "--operator", "C3c") == at_owners(values, 3)


def test_a_name_that_two_operators_share_is_refused(tmp_path):
    checkpoint = write_checkpoint(tmp_path, [Operator("a", name="Map"), Operator("b", name="Map")])
    assert "names several operators" in spill("cat", checkpoint, "--operator", "Map").err


def test_choosing_an_operator_without_input_names_those_that_have_some():
    done = spill("cat", CORPUS / "sql" / "job", "--operator", "5_calc", "--type", TYPE)
    assert (done.status, done.out) == (0, "")
    assert "warning: 5_calc has no input in flight" in done.err
    assert "4_group-aggregate" in done.err


def test_two_edges_between_the_same_tasks_are_paired_in_their_order(tmp_path):
    """As in a self join, the bytes of either fit both gates."""
    clicks, join = Operator("clicks", 2), Operator("join", 2)
    values = connect(clicks, join, partition=1, cut=45) | connect(clicks, join, partition=3, gate=1, cut=45, first=100)
    checkpoint = write_checkpoint(tmp_path / "job", [clicks, join, Operator("other", 2)])
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED) == at_owners(values, 3)


def test_real_flinks_parallel_edges_never_cross():
    parallel = defaultdict(list)
    for version in VERSIONS:
        for name, job in stored_jobs(version).items():
            for task in job["tasks"]:
                for gate in task["gates"]:
                    parallel[version, name, gate["sender"], task["id"]].append(gate["partition"])
    several = [partitions for partitions in parallel.values() if len(partitions) > 1]
    assert several and all(partitions == sorted(partitions) for partitions in several)


def test_verify_proves_nothing_of_records_that_an_open_pairing_leaves_out(tmp_path):
    done = spill("verify", write_checkpoint(tmp_path, union(cuts=(45, 45))[0]))
    assert done.out.startswith("Not proved") and "cut between it and its gate are left out" in done.err


@pytest.mark.parametrize("cut_of", [lambda _: 7, lambda number: 5 + number], ids=["alike", "each in its own place"])
def test_an_output_is_not_read_anew_for_each_gate_that_it_may_feed(cut_of, tmp_path, monkeypatch):
    operators = [Operator(f"step-{number}") for number in range(61)]
    for number, (sender, receiver) in enumerate(pairwise(operators)):
        record = Gate("bytes").encode(b"\xff" * 80, number)
        receiver.input[0, 0, 0], sender.output[0, 0, 0] = record[: cut_of(number)], record[cut_of(number) :]
    checkpoint = write_checkpoint(tmp_path, operators)
    reads, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda *arguments: reads.append(1) or read(*arguments))
    found = operations.inspect(checkpoint)
    assert len(found.unpaired) == (60 if cut_of(0) == cut_of(1) else 0)
    assert len(reads) < 10 * 60
