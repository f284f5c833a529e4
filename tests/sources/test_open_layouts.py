"""`rest` and `any` leave a record's layout open, until a count, the data or the key settles it."""

from functools import cache
from itertools import product

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import CORPUS, spill
from support.repairs import channels_of, refused, repaired
from support.spills import write

from spill import (
    Decoder,
    Gate,
    Rescale,
    SequentialChannelStateReader,
    SpillingFanOutHandler,
    UsageError,
    read_batches,
    read_records,
)

IDS = range(512, 768)
UNPROVED = "leaves the layout"


def row_of(fields):
    return "row<long" + ",int" * (fields - 1) + ">"


def sql_of(columns):
    return "sql<bigint" + ",int" * (columns - 1) + ">"


@cache
def keyed_gate(type_):
    return Gate(type_, key=0)


def owner(type_, value, parallelism):
    return keyed_gate(type_).owner(value, parallelism)


def keyed_by_id(job, type_, fields, parallelism=3, ids=IDS):
    """The twin writes the whole type. Each record lies with the owner of its first field."""
    held = {(subtask, 0, 0): b"" for subtask in range(parallelism)}
    for value in ((number, *[5] * (fields - 1)) for number in ids):
        held[owner(type_, value, parallelism), 0, 0] += twin.record(type_, value)
    return write_checkpoint(job, [Operator("orders"), Operator("totals", parallelism, input=held)])


def first_fields(done):
    return sorted(line["value"][0] for line in done.lines)


@pytest.mark.parametrize(
    ("whole", "fields", "stated", "cause"),
    [
        (row_of(7), 7, "row<long,rest>", "`rest` leaves the layout of row<long,rest> unproved: if the record has 7"),
        (row_of(3), 3, "row<long,rest>", "Write its last `rest` as rest(N)"),
        (
            sql_of(60),
            60,
            "sql<bigint,any>",
            "`any` leaves the layout of sql<bigint,any> unproved: if the record has 57",
        ),
    ],
)
def test_every_command_warns_once_and_verify_does_not_say_sound(whole, fields, stated, cause, tmp_path):
    source = keyed_by_id(tmp_path / "job", whole, fields, parallelism=1), "--type", stated
    for command in (
        ["cat"],
        ["inspect"],
        ["verify"],
        ["rescale", "--key", 0, "-p", 2, "-o", tmp_path / "spills"],
        ["repair", "--drop", "timestamp=null", "--dry-run"],
    ):
        done = spill(command[0], *source, *command[1:])
        assert (done.status, done.err.count(cause)) == (0, 1), done.err
    assert spill("verify", *source).out.startswith("Not proved")


@pytest.mark.parametrize(
    ("whole", "fields", "stated"),
    [(row_of(n), n, f"row<long,rest({n - 1})>") for n in (2, 6, 7, 14, 15, 40)]
    + [(sql_of(n), n, f"sql<bigint,any({n - 1})>") for n in (56, 57, 121)]
    + [(sql_of(60), 60, "sql<bigint,any,int,any(57)>")],
)
def test_a_stated_count_reads_the_right_values(whole, fields, stated, tmp_path):
    source = keyed_by_id(tmp_path / "job", whole, fields), "--type", stated
    done = spill("cat", *source)
    assert (first_fields(done), done.err) == (list(IDS), "")
    assert spill("verify", *source, "--key", 0).out.startswith("Sound")
    assert "no record matches" in refused(1, source[0], tmp_path / "out", *source[1:], "--drop", "0=2")
    assert [line["value"][0] for line in repaired(source[0], tmp_path / "out", *source[1:], "--drop", "0=600")] == [600]


@pytest.mark.parametrize(
    ("whole", "fields", "stated"),
    [(row_of(n), n, "row<long,rest>") for n in (2, 6, 7, 15, 100)]
    + [(sql_of(n), n, "sql<bigint,any>") for n in (3, 57, 130)]
    + [(sql_of(60), 60, "sql<id bigint,x any,y int>")],
)
def test_the_key_settles_the_layout(whole, fields, stated, tmp_path):
    source = keyed_by_id(tmp_path / "job", whole, fields), "--type", stated, "--key", 0
    done = spill("cat", *source)
    assert (first_fields(done), done.err) == (list(IDS), "")
    assert spill("verify", *source).out.startswith("Sound")
    assert "no record matches" in spill("repair", *source, "--drop", "0=2", "--dry-run").err
    assert UNPROVED not in spill("rescale", *source, "-p", 5, "-o", tmp_path / "out").err
    got = {line["value"][0]: line["subtask"] for line in spill("cat", tmp_path / "out").lines}
    assert got == {number: owner(whole, (number, *[5] * (fields - 1)), 5) for number in IDS}


def test_a_restore_in_the_library_gets_the_settled_layout(tmp_path):
    checkpoint = keyed_by_id(tmp_path / "job", row_of(9), 9)
    reader = SequentialChannelStateReader(checkpoint, 0, parallelism=1, gates=Gate("row<long,rest>", key=0))
    with reader.read_input_data(tmp_path / "spill") as state:
        assert sorted(record.value[0] for record in read_records(state)) == list(IDS)
        assert sorted(number for batch in read_batches(state) for number in batch.columns[0]) == list(IDS)


def test_a_key_with_few_values_proves_nothing_and_one_that_refutes_the_type_stops_a_drop(tmp_path):
    options = "--type", "row<long,rest>", "--key", 0
    one_key = keyed_by_id(tmp_path / "one", row_of(7), 7, parallelism=2, ids=[600] * 50)
    assert UNPROVED in spill("cat", one_key, *options).err
    few = keyed_by_id(tmp_path / "few", row_of(7), 7, parallelism=2, ids=[*range(512, 520)] * 20)
    assert "could take the wrong ones" in refused(1, few, tmp_path / "out", *options, "--drop", "0=2")
    assert "or is misread" in spill("rescale", few, *options, "-p", 5, "-o", tmp_path / "out").err


def test_a_key_proves_only_the_rows_around_it(tmp_path):
    whole = f"tuple<long,{row_of(7)}>"
    held = {(subtask, 0, 0): b"" for subtask in range(2)}
    for value in ((number, (number, *[5] * 6)) for number in IDS):
        held[owner(whole, value, 2), 0, 0] += twin.record(whole, value)
    source = write_checkpoint(tmp_path, [Operator("orders"), Operator("totals", 2, input=held)])
    assert "if field 1 has 7 fields" in spill("cat", source, "--type", "tuple<long,row<long,rest>>", "--key", 0).err
    done = spill("cat", source, "--type", "tuple<long,row<long,rest>>", "--key", "1.0")
    assert (sorted(line["value"][1][0] for line in done.lines), done.err) == (list(IDS), "")


def test_a_row_is_open_wherever_in_it_rest_stands(tmp_path):
    whole = "row<long,tuple<int,int>" + ",int" * 5 + ">"
    data = b"".join(twin.record(whole, (number, (1, 2), *[5] * 5)) for number in IDS)
    source = write_checkpoint(tmp_path, [Operator("orders"), Operator("totals", input={(0, 0, 0): data})])
    for stated in ("row<long,tuple<int,rest>>", "row<long,tuple<int,rest(1)>>", "row<long,row<int,rest(8)>>"):
        assert "End it with rest(N)" in spill("verify", source, "--type", stated).err
    done = spill("cat", source, "--type", "row<long,tuple<int,rest>,rest(5)>")
    assert (first_fields(done), done.err) == (list(IDS), "")


def test_a_pojo_with_rest_may_lack_a_field_that_sorts_first(tmp_path):
    whole = "pojo<amount:long,id:long,note:string>"
    data = b"".join(twin.record(whole, {"amount": 5, "id": number, "note": ""}) for number in IDS)
    source = write_checkpoint(tmp_path, [Operator("orders"), Operator("totals", input={(0, 0, 0): data})])
    warning = spill("cat", source, "--type", "pojo<id:long,note:rest>").err
    assert "sorted by name" in warning and "whose name sorts before 'note'" in warning
    assert spill("verify", source, "--type", "pojo<amount:long,id:long,note:rest(1)>").out.startswith("Sound")


@pytest.mark.parametrize(
    ("whole", "stated"),
    [("tuple<long,int,int>", "tuple<long,rest>"), (row_of(3), "row<rest>"), (sql_of(3), "sql<bigint,any>")],
)
def test_a_layout_that_cannot_be_another_needs_no_proof(whole, stated, tmp_path):
    done = spill("verify", keyed_by_id(tmp_path, whole, 3), "--type", stated)
    assert (done.out[:5], done.err) == ("Sound", "")


@pytest.mark.parametrize("case", ["sql-types", "types-2.3"])
def test_real_jobs_with_open_types_are_proved(case):
    done = spill("verify", CORPUS / case / "job", "--job", CORPUS / case / "job.toml")
    assert (done.out[:5], done.err) == ("Sound", "")


def test_a_spills_own_type_is_in_doubt_too(tmp_path):
    write(tmp_path, [(0, 0, twin.record(row_of(7), (1,) * 7))], gates=[Gate("row<long,rest>")], durable=True).close()
    assert UNPROVED in spill("cat", tmp_path).err


def test_salvage_takes_no_misfit_of_an_unproved_layout_for_damage(tmp_path):
    whole = "row<string" + ",int" * 6 + ">"
    # Only where the last field is null does the second mask byte read as a string's length.
    data = b"".join(twin.record(whole, ("a", *[5] * 5, None if n == 20 else 5)) for n in range(40))
    source = write_checkpoint(tmp_path / "job", [Operator("orders"), Operator("totals", input={(0, 0, 0): data})])
    assert spill("cat", source, "--type", "row<string,rest>").status == 1
    done = spill("repair", source, "--out", tmp_path / "out", "--salvage", "--type", "row<string,rest>")
    assert "That may be damage, but is kept" in done.err and "no damage" not in done.err
    assert channels_of(tmp_path / "out") == channels_of(source)


@pytest.mark.parametrize(("type_", "whole"), [("row<long,rest(8)>", row_of(9)), ("sql<bigint,any(59)>", sql_of(60))])
def test_a_count_is_encoded_as_so_many_fields(type_, whole):
    gate, fields = Gate(type_), whole.count(",")
    assert gate.type == type_
    assert gate.encode((7, bytes(4 * fields if "row" in type_ else 8))) == twin.record(whole, (7, *[0] * fields))


@pytest.mark.parametrize(
    "type_",
    [
        "rest(2)",
        "row<rest(0)>",
        "row<long,rest(0),rest>",
        "sql<any(0),int>",
        "row<long,rest(1,2)>",
        "row<rest(100001)>",
        "sql<any(2),int>",
    ],
)
def test_a_count_that_cannot_be_meant_is_refused(type_):
    with pytest.raises(UsageError, match=r"count|several columns"):
        Gate(type_)


def test_a_count_in_the_middle_does_not_close_a_row(tmp_path):
    source = keyed_by_id(tmp_path, sql_of(60), 60)
    assert "End it with any(N)" in spill("cat", source, "--type", "sql<bigint,any(1),int>").err


@pytest.mark.parametrize(
    ("whole", "stated", "value"),
    [
        ("row<long,tuple<int,int>>", "row<id:long,more:tuple<int,rest>,rest(0)>", (7, (1, 2))),
        ("sql<bigint,string,int>", "sql<bigint,any,int,any(0)>", (7, "x" * 1000, 2)),
    ],
)
def test_a_count_of_none_closes_a_row_and_is_no_field(whole, stated, value, tmp_path):
    receiver = Operator("totals", input={(0, 0, 0): twin.record(whole, value)})
    source = write_checkpoint(tmp_path, [Operator("orders"), receiver])
    done = spill("cat", source, "--type", stated)
    assert (done.lines[0]["value"][0], len(done.lines[0]["value"]), done.err) == (7, len(value), "")
    assert Gate(stated).type == stated


def test_a_pojos_key_vouches_for_no_field_behind_it(tmp_path):
    whole = "pojo<account:long,cents:long,id:long,note:string>"
    held = {(subtask, 0, 0): b"" for subtask in range(3)}
    for value in ({"account": number, "cents": 2, "id": 1000, "note": ""} for number in IDS):
        held[Gate(whole, key="account").owner(value, 3), 0, 0] += twin.record(whole, value)
    source = write_checkpoint(tmp_path / "job", [Operator("orders"), Operator("totals", 3, input=held)])
    described = source, "--type", "pojo<account:long,id:long,rest:rest>", "--key", "account"
    assert UNPROVED in spill("cat", *described).err
    assert UNPROVED in spill("repair", *described, "--drop", "id=2", "--dry-run").err
    assert UNPROVED not in spill("rescale", *described, "-p", 2, "-o", tmp_path / "out").err
    assert spill("cat", source, "--type", "pojo<account:long,rest:rest>", "--key", "account").err == ""


@pytest.mark.parametrize("fields", [3, 35])
def test_whole_doubles_prove_no_mask_that_is_four_bytes_short(fields, tmp_path):
    ids = [float(number) for number in IDS]
    source = keyed_by_id(tmp_path, row_of(fields).replace("long", "double"), fields, ids=ids)
    done = spill("cat", source, "--type", "row<double,rest>", "--key", 0)
    assert (first_fields(done), done.err) == (ids, "")


def wide_rows(ids):
    return b"".join(twin.record(row_of(7), (number, *[5] * 6)) for number in ids)


@pytest.mark.parametrize("read", [read_records, read_batches])
def test_reading_a_spill_warns_of_an_open_layout(read, tmp_path, caplog):
    with write(tmp_path, [(0, 0, wide_rows(IDS))]) as state:
        list(read(state, [Gate("row<long,rest(6)>")]))
        assert not caplog.text
        list(read(state, [Gate("row<long,rest>")]))
    assert caplog.text.count(UNPROVED) == 1


def test_reading_a_spill_lets_its_key_settle_the_layout(tmp_path, caplog):
    origin = {"subtask": 1, "parallelism": 3, "max_parallelism": 128}
    ids = [number for number in IDS if owner(row_of(7), (number, *[5] * 6), 3) == 1]
    with write(tmp_path, [(0, 0, wide_rows(ids))], gates=[Gate("row<long,rest>", key=0)], **origin) as state:
        assert [record.value[0] for record in read_records(state)] == ids
    assert not caplog.text


@pytest.mark.parametrize(("stated", "warnings"), [("row<long,rest>", 2), ("row<long,rest(6)>", 0)])
def test_a_decoder_and_a_handler_that_can_check_no_key_warn_once_each(stated, warnings, tmp_path, caplog):
    Decoder(gates := [Gate(stated, key=0)])
    with SpillingFanOutHandler(tmp_path, gates, Rescale(1, 4)) as handler:
        for channel in range(2):
            handler.recover((0, channel), wide_rows(IDS))
    assert caplog.text.count(UNPROVED) == warnings


@pytest.mark.parametrize("key", [(), ("--key", 0)])
def test_two_masks_that_are_both_longer_leave_the_layout_unproved(key, tmp_path):
    # The stated layout fits, as a null and a row. No byte further on reads as a string's length, so nor does one
    # longer mask fit without the other.
    whole = f"row<string,row<string{',int' * 6}>{',int' * 14}>"
    held = {(subtask, 0, 0): b"" for subtask in range(3)}
    for name in map("".join, product("uvwxyz", repeat=3)):
        value = (name, (None,) * 7, *[0x7F7F7F7F] * 14)
        held[owner(whole, value, 3), 0, 0] += twin.record(whole, value)
    checkpoint = write_checkpoint(tmp_path, [Operator("orders"), Operator("totals", 3, input=held)])
    done = spill("cat", checkpoint, "--type", "row<string,row<string,rest>>", *key)
    assert UNPROVED in done.err
    assert {line["value"][0] is None for line in done.lines} == {not key}
