"""An open pairing is no damage: outputs that are read alone, in each command."""

import json
from collections import Counter
from random import Random

import pyarrow
import pytest
from support import handles, twin
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.graphs import JOB_CASES, JOBS, records_of
from support.jobs import AS_TYPED, TYPE, at_owners, connect, job_file, printed, rescaled
from support.repairs import refused, repaired, sides_of

from spill import Gate, read_arrow

EDGES = {"from": "shop", "to": "totals"}, {"from": "app", "to": "totals", "gate": 1}
WATERMARK = (9).to_bytes(4) + b"\x02" + (5000).to_bytes(8)


def union(*cuts):
    shop, app, totals = Operator("shop", 2), Operator("app", 2), Operator("totals", 2)
    values = connect(shop, totals, cut=cuts[0]) | connect(app, totals, gate=1, cut=cuts[1], first=100)
    return [shop, app, totals], values


def numbers(lines):
    return sorted(line["value"][0] for line in lines)


def all_numbers(values):
    return sorted(value[0] for held in values.values() for value in held)


@pytest.mark.parametrize("case", JOB_CASES)
def test_every_record_of_a_real_job_is_printed_once_with_nothing_given(case):
    wanted = records_of(case)
    done = spill("cat", "--raw", JOBS / case / "job")
    assert Counter(line["element"] for line in done.lines) == Counter(line["element"] for line in wanted)
    checked = spill("verify", JOBS / case / "job")
    assert (checked.status, checked.err, done.err) == (0, "", "")
    assert f"{len(wanted):,} records" in checked.out


def test_a_record_of_an_unpaired_output_has_a_sender_and_no_receiver(tmp_path):
    checkpoint = write_checkpoint(tmp_path, union(30, 26)[0])
    lines = spill("cat", checkpoint, "--type", TYPE, "--subtask", 1, "--channel", 0).lines
    *place, (_, at) = next(line for line in lines if line["operator"] is None).items()
    assert dict(place[:6]) == dict(operator=None, sender="app", partition=0, subtask=1, gate=None, channel=0)
    assert at.split(".")[1:5] == ["1", "p0", "0", "0"]
    assert [line["value"][0] for line in lines if line["operator"] is None] == [107, 108]


@pytest.mark.parametrize("seed", range(60))
def test_wherever_channels_are_cut_no_record_is_false_doubled_or_lost_in_silence(seed, tmp_path):
    random = Random(seed)
    receivers = [Operator(f"to-{n}", random.randint(1, 2)) for n in range(2)]
    senders, wanted = [Operator(f"from-{n}", random.randint(1, 2)) for n in range(4)], []
    cuts = random.choices([0, 26, 78, 28, 31, 45, 50], k=2)
    for n, sender in enumerate(senders):
        wanted += all_numbers(connect(sender, receivers[n % 2], gate=n // 2, cut=random.choice(cuts), first=100 * n))
    checkpoint = write_checkpoint(tmp_path, senders + receivers, chunk_size=random.choice([3, 50]))
    done = spill("cat", checkpoint, "--type", TYPE)
    assert all(line["timestamp"] == 1000 + line["value"][0] for line in done.lines)
    found = numbers(done.lines)
    assert len(set(found)) == len(found)
    warnings = [line.split("So the ")[1].split()[0] for line in done.err.splitlines()]
    left_out = sum(1 if word == "element" else int(word) for word in warnings)
    assert set(found) <= set(wanted)
    assert len(found) + left_out == len(wanted)
    assert spill("verify", checkpoint).out.startswith("Not proved" if left_out else "Sound")


def test_a_cut_record_is_whole_if_it_starts_alike_at_each_gate_that_fits(tmp_path):
    operators, values = union(31, 31)
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    done = spill("cat", checkpoint, "--type", TYPE)
    assert (numbers(done.lines), done.err) == (all_numbers(values), "")
    assert "does not settle" in refused(1, checkpoint, tmp_path / "out", "--type", TYPE, "--drop", "0=101")


@pytest.mark.parametrize("cuts", [(30, 0), (26, 52), (31, 31), (45, 45)])
@pytest.mark.parametrize("by", ["condition", "address", "address, once the pairing is known"])
def test_a_repair_drops_a_record_of_an_unpaired_output(cuts, by, tmp_path):
    operators, values = union(*cuts)
    checkpoint, job = write_checkpoint(tmp_path / "job", operators, chunk_size=5), job_file(tmp_path, *EDGES)
    lines = spill("cat", "--raw", checkpoint, "--type", TYPE).lines
    (line,) = [line for line in lines if line["value"][0] == 105]
    assert line["operator"] is None
    options = ["--drop", "0=105"] if by == "condition" else ["--drop-at", line["at"]]
    options += ["--job", job] if "known" in by else ["--type", TYPE]
    (dropped,) = repaired(checkpoint, tmp_path / "out", *options)
    assert dropped["operator"] == "totals" if "known" in by else dropped == line
    values[0, 1, 1].pop()
    assert printed(tmp_path / "out", "--job", job) == values


def test_an_output_of_empty_chunks_is_ignored(tmp_path):
    operators, values = union(30, 78)
    operators[1].output = {place: [b""] for place in operators[1].output}
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED) == at_owners(values, 3)
    assert json.loads(spill("inspect", "--json", checkpoint).out)["unpaired"] == []


def test_an_output_of_watermarks_needs_no_answer(tmp_path):
    operators, values = union(30, 78)
    operators[1].output = dict.fromkeys(operators[1].output, WATERMARK)
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED) == at_owners(values, 3)
    assert sum(line["kind"] == "watermark" for line in spill("cat", "--all", checkpoint).lines) == 4


def pipeline(*, cut):
    """The output of `format` is unpaired."""
    source, totals, format, sink = (Operator(uid, 2) for uid in ("source", "totals", "format", "sink"))
    values = connect(source, totals)
    connect(format, sink, cut=cut, first=100)
    return [source, totals, format, sink], values


def test_an_output_that_fits_another_operators_gate_blocks_only_that_one(tmp_path):
    operators, values = pipeline(cut=26)
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED, "--operator", "totals") == at_owners(values, 3)
    for command in (["cat"], ["rescale", "-p", 3, "-o", tmp_path / "again"]):
        done = spill(*command, checkpoint, *AS_TYPED, "--operator", "totals")
        assert "the unpaired partition 0 of format is left out" in done.err
    done = spill("rescale", checkpoint, *AS_TYPED, "--operator", "sink", "-p", 3, "-o", tmp_path / "sink")
    assert done.status == 1
    assert "partition 0 of format may feed gate 0 of sink" in done.err


def test_an_output_with_no_other_place_blocks_all_but_a_paired_gate(tmp_path):
    operators, values = pipeline(cut=0)
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    assert spill("rescale", checkpoint, *AS_TYPED, "-p", 3, "-o", tmp_path / "out").status == 1
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED, "--gate", 0) == at_owners(values, 3)


def test_an_operator_with_keyed_state_is_a_place_for_an_output(tmp_path):
    operators, values = pipeline(cut=0)
    operators[3].managed_keyed = handles.key_groups(handles.inline("keyed", b"state"))
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    assert rescaled(checkpoint, tmp_path / "out", 3, *AS_TYPED) == at_owners(values, 3)


@pytest.mark.parametrize(("case", "operator"), [("no-uids", "20ba6b65"), ("no-uids", "8766d0d0")])
def test_ids_rule_out_a_further_input(case, operator):
    done = spill("cat", "--raw", JOBS / case / "job", "--operator", operator)
    wanted = [line["element"] for line in records_of(case) if line["operator"].startswith(operator)]
    assert (sorted(line["element"] for line in done.lines), done.err) == (sorted(wanted), "")


def test_an_operators_records_come_with_those_that_may_be_its_own(tmp_path):
    operators, values = union(30, 0)
    done = spill("cat", write_checkpoint(tmp_path, operators), "--type", TYPE, "--operator", "totals")
    assert numbers(done.lines) == all_numbers(values)
    assert "partition 0 of app may feed a gate that has no input of its own in flight. Its records are" in done.err


def test_an_output_of_another_type_is_read_without_one(tmp_path):
    operators, _ = union(30, 0)
    operators[1].output = dict.fromkeys(operators[1].output, twin.record("int", 7, None) * 3)
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    done = spill("cat", checkpoint, "--type", TYPE)
    assert Counter("value" in line for line in done.lines) == {True: 12, False: 12}
    assert "partition 0 of app is read without a type" in done.err
    done = spill("repair", checkpoint, "--type", TYPE, "--drop", "0=7", "--dry-run")
    assert (done.status, "partition 0 of app is not searched" in done.err) == (0, True)


def test_an_edge_without_a_receiver_gives_an_output_its_type(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", pipeline(cut=26)[0])
    lines = spill("cat", checkpoint, "--job", job_file(tmp_path, {"from": "format"}, {"from": "source"})).lines
    assert Counter(line["operator"] for line in lines if "value" in line) == {"totals": 12, None: 8}


def test_damage_in_an_unpaired_output_is_found_and_salvaged(tmp_path):
    operators, _ = union(30, 0)
    data = operators[1].output[0, 0, 1]
    operators[1].output[0, 0, 1] = data[:30] + b"\x63" + data[31:]
    checkpoint = write_checkpoint(tmp_path / "job", operators)
    for command in ("verify", "cat"):
        done = spill(command, checkpoint)
        assert done.status == 1
        assert "operator app, subtask 0, partition 0, to subtask 1" in done.out + done.err
    (line,) = repaired(checkpoint, tmp_path / "out", "--salvage")
    assert (line["sender"], line["offset"]) == ("app", 26)
    assert sides_of(tmp_path / "out", "app")[1][0, 0, 1] == data[:26]


@pytest.mark.parametrize("cuts", [(30, 26), (45, 45)])
def test_an_input_whose_rest_is_nowhere_is_damage(cuts, tmp_path):
    operators, _ = union(*cuts)
    operators[0].output = {}
    assert spill("verify", write_checkpoint(tmp_path, operators)).status == 1


def test_an_output_whose_start_is_nowhere_is_damage(tmp_path):
    operators, _ = union(45, 45)
    operators[2].input = {place: data for place, data in operators[2].input.items() if place[1] == 0}
    assert spill("verify", write_checkpoint(tmp_path, operators)).status == 1


def test_a_table_has_the_gates_known_records_and_warns_of_others(tmp_path, caplog):
    checkpoint = write_checkpoint(tmp_path, union(30, 26)[0])
    assert pyarrow.table(read_arrow(checkpoint, Gate(TYPE), gate=0)).num_rows == 12
    assert not caplog.text
    assert pyarrow.table(read_arrow(checkpoint, Gate(TYPE), gate=1)).num_rows == 4
    assert "partition 0 of app may feed gate 1 of totals" in caplog.text


def test_inspect_warns_that_its_loads_leave_them_out(tmp_path):
    checkpoint = write_checkpoint(tmp_path, union(30, 26)[0])
    done = spill("inspect", checkpoint, "--parallelism", 1, "--partitioner", "rebalance")
    assert done.status == 0 and "the loads after the rescale leave out the unpaired outputs" in done.err


@pytest.mark.parametrize("narrowing", [("--gate", 0), ("--operator", "totals")], ids=["gate", "operator"])
def test_a_condition_drops_no_record_that_may_be_another_inputs(narrowing, tmp_path):
    operators, _ = union(26, 52)
    checkpoint = write_checkpoint(tmp_path / "job", [*operators, Operator("audit", 2)])
    options = "--type", TYPE, *narrowing
    (line,) = spill("cat", checkpoint, *options, "--where", "0=102").lines
    assert f"the record {line['at']} matches, but" in refused(
        1, checkpoint, tmp_path / "a", *options, "--drop", "0=102"
    )
    assert len(repaired(checkpoint, tmp_path / "b", *options, "--drop-at", line["at"])) == 1
    assert len(repaired(checkpoint, tmp_path / "c", *options, "--drop", "0=0")) == 1


def test_a_condition_drops_no_record_whose_type_is_only_a_guess(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", union(26, 52)[0])
    job = job_file(tmp_path, {"to": "totals"})
    assert "or of another type" in refused(1, checkpoint, tmp_path / "out", "--job", job, "--drop", "0=102")
