"""`spill repair --replace`: what the new record is, where it goes, and what is refused."""

import json
from dataclasses import replace

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CORPUS, ORDERS, spill
from support.job_code import CAUSE, POISON, JsonCode, checkpoint_of, job_record, use_job_code
from support.repairs import channels_of, one_channel, outside_the_channel_lists, refused, repaired, sides_of

from spill import Gate, UsageError, operations
from spill.operations.repair.removals import Removals
from spill.records.job_code import Thrown
from spill.sources import resolve

TYPE = "tuple<long,string>"
KEYED = ("--type", TYPE, "--key", "1")
KEYLESS = ("--type", TYPE, "--partitioner", "rebalance")
# For each of three subtasks, keys that it owns.
KEYS = [[key for n in range(40) if Gate(TYPE, 1).owner((0, key := f"k{n}"), 3) == subtask] for subtask in range(3)]
MISFIT = twin.record("rest", b"\0\0\0\0\0\0\0\7\x7f", 70)


def record(number, subtask=0):
    return twin.record(TYPE, (number, KEYS[subtask][0]), 10 * number)


def new_value(address, number, subtask=0):
    return f"--replace={address}={json.dumps([number, KEYS[subtask][0]])}"


def address(checkpoint, element, *options):
    (found,) = (line["at"] for line in spill("cat", checkpoint, *options).lines if line["element"] == element[4:].hex())
    return found


def three_subtasks(folder, received, unsent=None, **options):
    """Each maps a receiving subtask to the elements from sender 1."""
    output = {(1, 0, subtask): b"".join(elements) for subtask, elements in (unsent or {}).items()}
    input_ = {(subtask, 0, 1): b"".join(elements) for subtask, elements in received.items()}
    return write_checkpoint(
        folder / "job", [Operator("orders", 2, output=output), Operator("totals", 3, input=input_, **options)]
    )


def paired(folder):
    (folder / "job.toml").write_text(f'[[edge]]\nfrom = "orders"\nto = "totals"\ntype = "{TYPE}"\nkey = 1\n')
    return "--job", folder / "job.toml"


def held(checkpoint):
    return {place[1]: twin.split(data) for place, data in channels_of(checkpoint).items()}


def test_a_real_record_is_changed_in_place_or_moved_and_nothing_else_changes(tmp_path):
    before = spill("cat", "--raw", ORDERS, *AS_ORDERS).lines
    stays, moves = before[3], before[5]
    far = next(line for line in before if line["subtask"] != moves["subtask"])
    values = [*stays["value"][:2], -1.5], [moves["value"][0], far["value"][1], "NaN"]
    options = [
        f"--replace={line['at']}={json.dumps(value)}" for line, value in zip((stays, moves), values, strict=True)
    ]
    log = repaired(ORDERS, tmp_path / "out", *AS_ORDERS, *options)

    after = spill("cat", "--raw", tmp_path / "out", *AS_ORDERS).lines
    for old, line, value, subtask in zip((stays, moves), log, values, (stays["subtask"], far["subtask"]), strict=True):
        new = line.pop("replaced_by")
        assert line == old
        assert (new["value"], new["timestamp"], new["subtask"]) == (value, old["timestamp"], subtask)
        assert old | new in after
    assert after[3]["value"] == values[0]
    others = [line["element"] for line in before if line not in (stays, moves)]
    assert [line["element"] for line in after if line["value"] not in values] == others
    assert spill("verify", tmp_path / "out", *AS_ORDERS).out.startswith("Sound")
    assert outside_the_channel_lists(tmp_path / "out") == outside_the_channel_lists(ORDERS)


def test_an_sql_row_keeps_its_kind_and_may_be_given_by_name(tmp_path):
    type_ = "sql<id:bigint,name:string>"
    old, new = (Gate(type_).encode(value, row_kind="update_before") for value in [(1, "a"), (2, "longer than a slot")])
    checkpoint = one_channel(tmp_path / "job", [old])
    text = '{"name": "longer than a slot", "id": 2}'
    done = operations.repair(
        checkpoint, tmp_path / "out", replace={address(checkpoint, old): text}, gates=Gate(type_, 0)
    )
    assert (done.replaced_records, done.dropped_records, done.dropped_bytes) == (1, 0, 0)
    assert held(tmp_path / "out") == {0: [new]}


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_the_place_is_kept_on_either_side_and_across_the_seam(chunk_size, tmp_path):
    elements = [record(number) for number in range(5)]
    checkpoint = one_channel(tmp_path / "job", elements, chunk_size=chunk_size)
    texts = {0: "", 2: "x" * 100_000, 3: "y", 4: "z" * 40_000}
    options = [f'--replace={address(checkpoint, elements[n])}=[{n}, "{text}"]' for n, text in texts.items()]
    repaired(checkpoint, tmp_path / "out", *KEYLESS, *options, "--drop=0=1")
    new = [twin.record(TYPE, (n, text), 10 * n) for n, text in texts.items()]
    assert sides_of(tmp_path / "out", "totals")[0] == {(0, 0, 0): b"".join(new[:2])}
    assert sides_of(tmp_path / "out", "orders")[1] == {(0, 0, 0): b"".join(new[2:])}


@pytest.mark.parametrize(
    ("source", "place"),
    [((None,), 0), ((None, 10), 0), ((10, None, 20), 2), ((None, 30), 4), ((20, None), 4), ((30, None), 6)],
)
def test_a_moved_record_is_behind_only_the_watermarks_that_it_followed(source, place, tmp_path):
    target = [each for time in (10, 20, 30) for each in (record(time, 1), twin.watermark(time))]
    elements = [record(7) if time is None else twin.watermark(time) for time in source]
    data = b"".join(target)
    checkpoint = three_subtasks(tmp_path, {0: elements, 1: [data[:50]]}, {1: [data[50:]]})
    repaired(checkpoint, tmp_path / "out", *paired(tmp_path), new_value(address(checkpoint, record(7)), 7, 1))
    assert held(tmp_path / "out")[1] == [*target[:place], record(7, 1), *target[place:]]
    assert record(7) not in held(tmp_path / "out").get(0, [])


@pytest.mark.parametrize("options", [{}, {"absent_subtasks": (2,)}])
@pytest.mark.parametrize("unsent", [[], [record(9, 2)]])
def test_records_move_in_their_order_to_a_channel_without_a_handle(options, unsent, tmp_path):
    checkpoint = three_subtasks(tmp_path, {0: [record(1), record(2), record(3)]}, {2: unsent}, **options)
    moves = [new_value(address(checkpoint, record(number)), number, 2) for number in (3, 1)]
    log = repaired(checkpoint, tmp_path / "out", *paired(tmp_path), *moves)
    lines = spill("cat", "--raw", tmp_path / "out", *paired(tmp_path)).lines
    assert [(line["subtask"], line["channel"], line["value"][0]) for line in lines] == [
        (0, 1, 2),
        *((2, 1, number) for number in (1, 3, 9)[: 2 + len(unsent)]),
    ]
    assert [line["replaced_by"]["at"] for line in log] == [line["at"] for line in lines[1:3]]


def test_a_finished_subtask_takes_no_record(tmp_path):
    checkpoint = three_subtasks(tmp_path, {0: [record(1)]}, finished_subtasks=(2,))
    message = refused(2, checkpoint, tmp_path / "out", *KEYED, new_value(address(checkpoint, record(1)), 1, 2))
    assert "belongs to subtask 2 of totals, which has finished" in message


@pytest.mark.parametrize("salvage", [[], ["--salvage"]])
def test_a_record_that_does_not_fit_is_replaced_and_what_follows_it_stays(salvage, tmp_path):
    checkpoint = three_subtasks(tmp_path, {0: [record(1), MISFIT, record(8)]})
    (line,) = repaired(checkpoint, tmp_path / "out", *KEYED, *salvage, new_value(address(checkpoint, MISFIT), 7))
    assert line["element"] == MISFIT[4:].hex() and "value" not in line
    assert held(tmp_path / "out") == {0: [record(1), record(7), record(8)]}


def test_a_record_moves_into_a_salvaged_channel_beside_other_repairs(tmp_path):
    damaged = [record(4, 1), twin.watermark(5), record(5, 1), b"\0\0\0\1\x63", twin.watermark(6)]
    checkpoint = three_subtasks(tmp_path, {0: [record(1), twin.watermark(6), record(2), record(3)], 1: damaged})
    first, second = (address(checkpoint, record(number), "--subtask=0") for number in (1, 2))
    options = "--salvage", "--self-contained", "--drop=0=4", f"--drop-at={first}", new_value(second, 2, 1)
    log = repaired(checkpoint, tmp_path / "out", *KEYED, *options)
    assert held(tmp_path / "out") == {0: [twin.watermark(6), record(3)], 1: [damaged[1], record(2, 1), record(5, 1)]}
    assert log[-1]["replaced_by"]["at"] == address(tmp_path / "out", record(2, 1))


def test_a_misplaced_record_goes_to_its_owner_only_if_the_others_prove_the_key(tmp_path):
    few = three_subtasks(tmp_path / "few", {0: [record(1, 1), record(2)]})
    assert "is not what this edge was partitioned by" in refused(
        1, few, tmp_path / "out", *KEYED, new_value(address(few, record(1, 1)), 1, 1)
    )
    moved = spill(
        "repair",
        three := three_subtasks(tmp_path / "one", {0: [record(2)]}),
        "--dry-run",
        *KEYED,
        new_value(address(three, record(2)), 2, 1),
    )
    assert "too few records to prove its key" in moved.err
    many = three_subtasks(tmp_path, {0: [record(1, 1), *map(record, range(2, 40))]})
    repaired(many, tmp_path / "out", *KEYED, new_value(address(many, record(1, 1)), 1, 1))
    assert held(tmp_path / "out")[1] == [record(1, 1)]


def test_what_is_wrong_or_missing_is_named_and_nothing_is_written(tmp_path):
    first, second = spill("cat", ORDERS, *AS_ORDERS).lines[:2]
    at, type_ = first["at"], AS_ORDERS[:2]
    good = f"--replace={at}={json.dumps(first['value'])}"
    for status, options, cause in [
        (2, [good], "--replace needs the type of the records of gate 0 of totals"),
        (2, [good, *type_], "--replace needs the key of gate 0 of totals"),
        (1, [good, *type_, "--key=0"], "key 0 is not what this edge was partitioned by. The records would fit key 1"),
        (1, [good, *type_, "--partitioner=rebalance"], "said to be a rebalance edge, but totals has keyed state"),
        (1, [f"--replace={at}=[1, 2]", "--type=tuple<long,long>", "--key=0"], "Too many of the other records fail"),
        (2, [f'--replace={at}=[1, "a", "b"]', *AS_ORDERS], f'for {at} is refused: field 2: "b" is no number'),
        (2, [f"--replace={at}=[1, null, 2]", *AS_ORDERS], "field 1 is null, so it has no key"),
        (2, [f"--replace={at}=[1,", *AS_ORDERS], "it is no JSON"),
        (2, [f"--replace={at}", *AS_ORDERS], "--replace takes ADDRESS=JSON"),
        (2, ["--replace=7=7", *AS_ORDERS], "'7' is no address"),
        (2, [good, good, *AS_ORDERS], "cannot be replaced twice"),
        (2, [good, f"--replace= {at}=0", *AS_ORDERS], "mean the same record, which cannot be replaced twice"),
        (2, [good, f"--drop-at={at}", *AS_ORDERS], "cannot be both replaced and dropped"),
        (2, [good, f"--drop=0={first['value'][0]}", *AS_ORDERS], "cannot be both replaced and dropped"),
        (1, [f"--replace={at[:-6]}{second['at'][-6:]}=0", *AS_ORDERS], "no record matches --replace of"),
    ]:
        assert cause in " ".join(refused(status, ORDERS, tmp_path / "out", *options).split())
    with pytest.raises(UsageError, match="a dict from addresses to JSON texts"):
        operations.repair(ORDERS, tmp_path / "out", replace={at: first["value"]})
    assert spill("rescale", ORDERS, *AS_ORDERS, "-p", 1, "-o", tmp_path / "spills").status == 0
    assert "--replace is only for a checkpoint" in refused(2, tmp_path / "spills", tmp_path / "out", good)


def test_a_layout_that_is_not_proved_is_refused(tmp_path):
    element = twin.record("row<long,long>", (1, 2))
    checkpoint = one_channel(tmp_path / "job", [element])
    options = "--type=row<long,rest>", "--partitioner=rebalance", f'--replace={address(checkpoint, element)}=[1, ""]'
    assert "could write a wrong record" in refused(1, checkpoint, tmp_path / "out", *options)


def test_a_dry_run_prints_both_records_and_a_report_counts_them(tmp_path):
    case = CORPUS / "rebalance"
    line = spill("cat", case / "job", "--job", case / "job.toml").lines[0]
    options = case / "job", "--job", case / "job.toml", "--dry-run", f'--replace={line["at"]}=[1, "a=b", 2]'
    done = spill("repair", *options)
    assert [each["replaced_by"]["value"] for each in done.lines] == [[1, "a=b", 2.0]]
    assert done.err == "Would replace 1 record.\n"
    assert json.loads(spill("repair", *options, "--json").out)["replaced_records"] == 1
    same = spill("repair", *options[:-1], f"--replace={line['at']}={json.dumps(line['value'])}")
    assert "is the one that it has" in same.err


def test_a_result_without_the_new_record_does_not_appear(tmp_path, monkeypatch):
    checkpoint, insert = one_channel(tmp_path / "job", [record(1)]), Removals.insert
    monkeypatch.setattr(Removals, "insert", lambda *call: insert(*call[:-1], record(2)))
    message = refused(1, checkpoint, tmp_path / "out", *KEYED, new_value(address(checkpoint, record(1)), 3))
    assert "lacks the new record" in message


def test_an_unpaired_output_needs_its_pairing_unless_it_has_no_key(tmp_path):
    senders = [Operator(uid, output={(0, 0, 0): record(number)}) for number, uid in enumerate(["left", "right"], 1)]
    receiver = Operator("totals", input={(0, gate, 0): record(5 + gate) for gate in (0, 1)})
    checkpoint = write_checkpoint(tmp_path / "job", [*senders, receiver])
    at = address(checkpoint, record(1))
    assert ".p0." in at
    assert "does not settle which sender feeds" in refused(1, checkpoint, tmp_path / "out", *KEYED, new_value(at, 9))

    edges = (f'[[edge]]\nfrom = "{each.uid}"\nto = "totals"\ngate = {gate}\n' for gate, each in enumerate(senders))
    (tmp_path / "job.toml").write_text("".join(f'{edge}type = "{TYPE}"\nkey = 1\n' for edge in edges))
    for out, options in ("alone", KEYLESS), ("paired", ("--job", tmp_path / "job.toml")):
        repaired(checkpoint, tmp_path / out, *options, new_value(at, 9))
        assert sides_of(tmp_path / out, "left")[1] == {(0, 0, 0): twin.record(TYPE, (9, KEYS[0][0]), 10)}


def test_the_jobs_code_writes_a_value_only_if_that_is_read_back(tmp_path, monkeypatch):
    def edited(code, old, sample, text):
        """It cannot write a field of another name, and forgets what "cache" holds."""
        value = json.loads(text)
        if not value.keys() <= json.loads(sample or old).keys():
            return Thrown("there is no such field")
        return POISON if value["id"] < 0 else json.dumps(value | {"cache": None}).encode()

    use_job_code(monkeypatch)
    monkeypatch.setattr(JsonCode, "edited", edited, raising=False)
    monkeypatch.setattr(JsonCode, "own_type", lambda code: None, raising=False)
    with_senders = resolve._with_senders

    def keyless(gate, claims):
        return with_senders(replace(gate, spec=gate.spec and replace(gate.spec, partitioner="rebalance")), claims)

    monkeypatch.setattr(resolve, "_with_senders", keyless)
    checkpoint = checkpoint_of(tmp_path / "job", [{"id": 1, "cache": None}, POISON])
    at = spill("cat", checkpoint).lines[1]["at"]
    for text, cause in [
        ('{"id": 2, "cache": 3}', "field cache: 3 would be read back as null"),
        ('{"other": 2}', "there is no such field. --drop-at can still drop the record"),
        ('{"id": -2}', f"the job's serializer fails on it: {CAUSE}"),
    ]:
        assert cause in refused(2, checkpoint, tmp_path / "out", f"--replace={at}={text}")
    (line,) = repaired(checkpoint, tmp_path / "out", f'--replace={at}={{"id": 2, "cache": null}}')
    assert (line["error"], line["replaced_by"]["value"]) == (CAUSE, {"id": 2, "cache": None})
    assert held(tmp_path / "out")[0][1] == job_record({"id": 2, "cache": None}, 1)

    # A serializer that has a type of ours is left to the code only for its poison, and that type writes the value.
    monkeypatch.setattr(JsonCode, "own_type", lambda code: "tuple<byte,byte>")
    (line,) = repaired(checkpoint, tmp_path / "typed", f"--replace={at}={list(b'42')}")
    assert line["replaced_by"]["value"] == 42


def test_a_record_that_is_cut_between_an_unpaired_output_and_a_gate_needs_the_pairing(tmp_path):
    data = [record(1) + record(2), record(3) + record(4)]
    senders = [Operator(uid, output={(0, 0, 0): each[6:]}) for uid, each in zip(["left", "right"], data, strict=True)]
    receiver = Operator("totals", input={(0, gate, 0): each[:6] for gate, each in enumerate(data)})
    checkpoint = write_checkpoint(tmp_path / "job", [*senders, receiver])
    cut, whole = (address(checkpoint, record(number)) for number in (1, 2))
    assert "does not settle which sender feeds" in refused(1, checkpoint, tmp_path / "out", *KEYLESS, new_value(cut, 9))
    repaired(checkpoint, tmp_path / "out", *KEYLESS, new_value(whole, 9))
    assert sides_of(tmp_path / "out", "left")[1] == {(0, 0, 0): record(1)[6:] + twin.record(TYPE, (9, KEYS[0][0]), 20)}


def test_a_value_that_nests_deeply_is_refused_at_any_depth(tmp_path):
    checkpoint = one_channel(tmp_path / "job", [element := twin.record("list<int>", [1])])
    for depth in (700, 100_000):
        option = f"--replace={address(checkpoint, element)}={'[' * depth}{']' * depth}"
        assert "is refused" in refused(2, checkpoint, tmp_path / "out", "--type=list<int>", *KEYLESS[2:], option)
