"""`spill export`, whose files are read back with DuckDB and Polars."""

import json
import os
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import fsspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import runs
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CASES, CORPUS, ORDER_TYPE, ORDERS, spill
from support.job_code import CAUSE, POISON, checkpoint_of, job_record, use_job_code
from support.jobs import job_file
from support.sweeps import sampled

from spill import Gate, OutputExistsError, operations, read_arrow
from spill.records.job_code import MapPairs

PLACE = ["_operator", "_subtask", "_gate", "_channel", "_timestamp"]


@pytest.fixture
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out") / "records.parquet"


@pytest.fixture
def code(monkeypatch):
    return use_job_code(monkeypatch)


def query(out, columns="*", rest=""):
    return duckdb.execute(f"select {columns} from read_parquet(?) {rest}", [str(out)]).fetchall()


def exported(source, out, *flags):
    """The table and the messages, once both libraries have read every column."""
    done = spill("export", source, "--out", out, *flags)
    assert (done.status, done.out) == (0, ""), done.err
    table = pq.read_table(out)
    assert pl.read_parquet(out).shape == table.shape
    assert len(query(out, "columns(*)::varchar")) == len(table)
    assert f"Exported {len(table):,} record" in done.err
    return table, done.err


def typed_gates(folder, *gates):
    """Takes a type and its values for each gate, and gives the checkpoint and its flags."""
    held = {(0, number, 0): bytes(Gate(type_).encode_batch(values)) for number, (type_, values) in enumerate(gates)}
    edges = [{"to": "sink", "gate": n, "type": type_, "partitioner": "rebalance"} for n, (type_, _) in enumerate(gates)]
    return write_checkpoint(folder, [Operator("sink", input=held)]), ("--job", job_file(folder, *edges))


def test_each_record_is_a_row_with_named_and_typed_columns(out):
    type_ = "tuple<id:long,user:string,amount:double>"
    table, _ = exported(ORDERS, out, "--type", type_)
    assert table.column_names == ["id", "user", "amount", *PLACE, "_at"]
    assert query(out, "typeof(id), typeof(user), typeof(amount)", "limit 1") == [("BIGINT", "VARCHAR", "DOUBLE")]
    printed = [(*line.pop("value"), *line.values()) for line in spill("cat", ORDERS, "--type", type_).lines]
    assert query(out, "* replace (epoch_ms(_timestamp) as _timestamp)") == printed
    assert pl.read_parquet(out).with_columns(pl.col("_timestamp").dt.epoch("ms")).rows() == printed


@pytest.mark.parametrize("case", sampled(CASES, every=3))
def test_a_whole_job_takes_one_command(case, out):
    source, flags = CORPUS / case / "job", ("--job", CORPUS / case / "job.toml")
    table, _ = exported(source, out, *flags)
    rows = table.select([name for name in ("_at", "_gate") if name in table.column_names]).to_pylist()
    assert rows == [{"_at": line["at"], "_gate": line["gate"]} for line in spill("cat", source, *flags).lines]


@pytest.mark.parametrize("case", ["pojo", "rows", "sql"])
def test_the_fields_are_those_of_read_arrow(case, out):
    source, job = CORPUS / case / "job", CORPUS / case / "job.toml"
    expected = pa.table(read_arrow(source, job=job, include=[] if case == "pojo" else ["row_kind"]))
    assert exported(source, out, "--job", job)[0].select(expected.column_names).to_pylist() == expected.to_pylist()


def test_spills_have_their_own_types_and_no_addresses(tmp_path, out):
    assert spill("rescale", ORDERS, *AS_ORDERS, "-p", 2, "--out", tmp_path / "two").status == 0
    table, _ = exported(tmp_path / "two", out)
    assert (table.column_names, len(table)) == (["f0", "f1", "f2", *PLACE[1:]], 2216)
    one, _ = exported(tmp_path / "two/subtask-1", out.with_name("one"))
    assert one.to_pylist() == pl.read_parquet(out).filter(_subtask=1).drop("_subtask").to_dicts()


def test_an_engines_checkpoint_needs_nothing_stated(tmp_path, out):
    runs.write_checkpoint(tmp_path / "job", runs.job(2, 3), runs.keyed_channels(2, 3, 50))
    exported(tmp_path / "job", out)
    assert query(out, "f0, f1, _operator", "order by 1") == [(n, f"record {n}", "sink") for n in range(50)]


@pytest.mark.parametrize(
    "flags",
    [
        ("--subtask", 1, "--channel", 0),
        ("--contains", "zoë3"),
        ("--contains", "[1234,"),
        ("--where", "0<900", "--where", "1=zoë7", "--contains", "zoë"),
    ],
)
def test_it_selects_as_cat_does(flags, out):
    table, _ = exported(ORDERS, out, "--type", ORDER_TYPE, *flags)
    assert table["_at"].to_pylist() == [n["at"] for n in spill("cat", ORDERS, "--type", ORDER_TYPE, *flags).lines] != []


def test_no_match_gives_the_columns_without_rows(out):
    table, said = exported(ORDERS, out, "--type", ORDER_TYPE, "--where", "0<0")
    assert (table.column_names, len(table)) == (["f0", "f1", "f2", *PLACE, "_at"], 0)
    assert "no record matches" in said


def test_a_gate_without_a_type_gives_its_text_and_bytes(out):
    table, said = exported(ORDERS, out)
    assert table.column_names == [*PLACE, "_at", "_text", "_element"]
    assert query(out, "_text, lower(hex(_element))") == [(n["text"], n["element"]) for n in spill("cat", ORDERS).lines]
    assert "gate 0 of totals has no type" in said


def test_gates_share_a_column_only_if_one_type_holds_them(tmp_path, out):
    first = "sql<id:int,price:decimal(5,2),tag:string,_gate:int>", [(1, Decimal("1.25"), "a", 7)]
    second = "sql<id:bigint,price:decimal(9,0),tag:boolean,more:double>", [(2**40, Decimal(123456789), True, 0.5)]
    checkpoint, flags = typed_gates(tmp_path, first, second, ("string", ["bare"]))
    table, said = exported(checkpoint, out, *flags)
    assert table.column_names[:7] == ["id", "price", "tag_string", "tag_bool", "_gate_int32", "more", "value"]
    assert query(out, "id, price, tag_string, tag_bool, _gate_int32, more, value, _gate, _row_kind") == [
        (1, Decimal("1.25"), "a", None, 7, None, None, 0, "insert"),
        (2**40, Decimal(123456789), None, True, None, 0.5, None, 1, "insert"),
        (None, None, None, None, None, None, "bare", 2, None),
    ]
    assert "gate 1 of sink: tag is in the column tag_bool" in said


def test_a_value_that_its_column_cannot_hold_loses_no_record(tmp_path, out):
    moment = datetime(2024, 5, 1, tzinfo=UTC)
    values = [("a", moment), ("\ud800", moment), ("b", datetime(9999, 1, 1, tzinfo=UTC)), ("\udc00", moment)]
    checkpoint, flags = typed_gates(tmp_path, ("tuple<name:string,t:instant>", values))
    table, said = exported(checkpoint, out, *flags)
    assert list(zip(*table.select([0, 1]).to_pydict().values(), strict=True)) == [
        values[0],
        (None, None),
        values[2],
        (None, None),
    ]
    lines = spill("cat", checkpoint, *flags, "--raw").lines
    found = query(out, "_at, lower(hex(_element))", "where _error like '%surrogate%'")
    assert found == [(line["at"], line["element"]) for line in lines[1::2]]
    assert "no values for 2 records" in said


def test_a_wrong_type_leaves_nothing(out):
    done = spill("export", ORDERS, "--type", "tuple<long,string>", "--out", out.parent / "new" / out.name)
    assert (done.status, os.listdir(out.parent)) == (1, [])
    assert "subtask 0, gate 0, channel 0, offset 0" in done.err


def test_an_interrupt_leaves_nothing(out):
    def interrupt(done, total):
        if done > total * 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        operations.export(ORDERS, out, progress=interrupt)
    assert os.listdir(out.parent) == []


@pytest.mark.parametrize("is_there_first", [True, False])
def test_a_file_is_never_overwritten(is_there_first, out):
    if is_there_first:
        out.write_text("mine")
    with pytest.raises(OutputExistsError):
        operations.export(ORDERS, out, progress=None if is_there_first else lambda *_: out.write_text("mine"))
    assert (out.read_text(), os.listdir(out.parent)) == ("mine", [out.name])


def test_what_a_killed_export_left_is_cleared(out):
    (out.parent / f".{out.name}.unfinished-0123456789ab").mkdir()
    assert operations.export(ORDERS, out) == 2216
    assert os.listdir(out.parent) == [out.name]


def test_the_file_may_not_lie_in_the_source_or_be_a_folder(tmp_path, out):
    checkpoint = checkpoint_of(tmp_path, [1])
    inside = spill("export", checkpoint, "--out", checkpoint / "records.parquet")
    assert (inside.status, "lies inside" in inside.err) == (2, True)
    assert "names a folder" in spill("export", checkpoint, "--out", f"{out}/").err


def test_the_file_may_be_a_url(tmp_path):
    url = f"memory://bucket/{tmp_path.name}/records.parquet"
    assert operations.export(ORDERS, url, gates=Gate(ORDER_TYPE), where="0=827") == 1
    assert pl.read_parquet(fsspec.filesystem("memory").cat(url))["f1"].to_list() == ["zoë7"]
    with pytest.raises(OutputExistsError):
        operations.export(ORDERS, url)
    fsspec.filesystem("memory").rm(url)


def test_without_pyarrow_the_error_names_the_extra(out, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    done = spill("export", ORDERS, "--out", out)
    assert (done.status, "channel-spill[parquet]" in done.err, out.exists()) == (1, True, False)


def test_rows_are_written_in_groups_of_bounded_size(tmp_path, out):
    checkpoint, flags = typed_gates(tmp_path, ("long", range(150_000)))
    exported(checkpoint, out, *flags)
    assert pq.read_metadata(out).num_row_groups == 2
    assert pl.read_parquet(out)["value"].to_list() == list(range(150_000))


MAY = datetime(2024, 5, 1, tzinfo=UTC)
# The values of one field, the column that they make, and what it holds if not those values.
INFERRED = [
    ([1, None, -(2**63)], pa.int64(), None),
    ([1, 2**63], pa.decimal128(38), None),
    ([1, 10**40], pa.string(), ["1", str(10**40)]),
    ([0.5, float("inf")], pa.float64(), None),
    ([True, False], pa.bool_(), None),
    (["zoë", "09:00:00.000000001"], pa.string(), None),
    ([b"\0"], pa.binary(), None),
    ([None], pa.null(), None),
    ([Decimal("1.5"), Decimal("-0.125"), Decimal("1E+3")], pa.decimal128(18, 3), None),
    ([Decimal("1E+30"), Decimal("1E-10")], pa.string(), [str(10**30), "0.0000000001"]),
    ([MAY], pa.timestamp("us", "UTC"), None),
    ([MAY.replace(tzinfo=None)], pa.timestamp("us"), None),
    ([MAY, "+1000000000-12-31T23:59:59Z"], pa.string(), ["2024-05-01T00:00:00Z", "+1000000000-12-31T23:59:59Z"]),
    ([date(1969, 12, 31)], pa.date32(), None),
    ([time(9, 30)], pa.time64("us"), None),
    ([timedelta(seconds=-1.5)], pa.duration("us"), None),
    ([[1], [], [None]], pa.list_(pa.int64()), None),
    ([(1, "a")], pa.struct([("f0", pa.int64()), ("f1", pa.string())]), [{"f0": 1, "f1": "a"}]),
    ([{"a": 1}, {"b": 2}], pa.struct([("a", "int64"), ("b", "int64")]), [{"a": 1, "b": None}, {"a": None, "b": 2}]),
    ([MapPairs([("k", 1)]), MapPairs()], pa.map_(pa.string(), pa.int64()), None),
    ([MapPairs()], pa.map_(pa.string(), pa.null()), None),
    (
        [MapPairs([(None, 1)])],
        pa.list_(pa.struct([("key", pa.null()), ("value", "int64")])),
        [[{"key": None, "value": 1}]],
    ),
    ([1, "1", None, {"t": MAY}], pa.string(), ["1", '"1"', None, '{"t": "2024-05-01T00:00:00Z"}']),
    ([[1, 1.5]], pa.list_(pa.string()), [["1", "1.5"]]),
    ([{}], pa.string(), ["{}"]),
]


@pytest.mark.parametrize(("values", "type_", "held"), INFERRED)
def test_the_jobs_values_decide_their_column(values, type_, held, tmp_path, out, code):
    table, _ = exported(checkpoint_of(tmp_path, [{"v": value} for value in values]), out)
    assert (table["v"].type, table["v"].to_pylist()) == (type_, held or values)


def test_a_time_with_nanoseconds_keeps_them(tmp_path, out, code):
    exported(checkpoint_of(tmp_path, [MAY, "2024-05-01T00:00:00.000000001Z"]), out)
    assert pl.read_parquet(out)["value"].dt.epoch("ns").to_list() == [1714521600 * 10**9, 1714521600 * 10**9 + 1]


def test_a_field_of_only_the_last_record_is_a_column_too(tmp_path, out, code):
    last = {"@class": "Gift", "id": -1, "greeting": "hi", "@row_kind": "delete"}
    table, _ = exported(checkpoint_of(tmp_path, [*({"id": n} for n in range(9000)), last]), out)
    assert table.column_names[:4] == ["id", "@class", "greeting", "_operator"]
    assert query(out, 'id, "@class", greeting', "where _row_kind = 'delete'") == [(-1, "Gift", "hi")]


def test_a_record_that_the_code_throws_on_has_a_row_with_the_error(tmp_path, out, code):
    checkpoint = checkpoint_of(tmp_path, [{"user": "ann"}, POISON, {"user": "\ud800"}])
    _, said = exported(checkpoint, out)
    sound, thrown, halved = query(out, "user, _error, _text, _element, _at")
    addresses = [line["at"] for line in spill("cat", checkpoint).lines]
    assert sound == ("ann", None, None, None, addresses[0])
    assert thrown == (None, CAUSE, ["poison pill"], job_record(POISON, 1)[4:], addresses[1])
    assert "surrogate" in halved[1]
    assert f"no values for 2 records, first at {addresses[1]}" in said


def test_gates_of_one_class_share_their_columns(tmp_path, out, code):
    first = {"o": {"price": Decimal("1.5"), "tags": [], "to": None}}
    second = {"o": {"price": Decimal("0.25"), "tags": ["a"], "to": {"city": "Oslo"}}}
    assert exported(checkpoint_of(tmp_path, [first], [second]), out)[0].select([0]).to_pylist() == [first, second]


def test_a_class_that_holds_itself_ends_in_json(tmp_path, out, code):
    chain = None
    for number in range(50):
        chain = {"n": number, "next": chain}
    node = exported(checkpoint_of(tmp_path, [chain]), out)[0].to_pylist()[0]
    numbers = []
    while node:
        numbers.append(node["n"])
        node = json.loads(node["next"]) if isinstance(node["next"], str) else node["next"]
    assert numbers == list(reversed(range(50)))


def test_a_field_that_no_record_has_leaves_no_file(tmp_path, out, code):
    done = spill("export", checkpoint_of(tmp_path, [{"user": "ann"}]), "--out", out, "--where", "usr=ann")
    assert (done.status, os.listdir(out.parent)) == (2, [])


def test_javas_big_numbers_are_decimals_where_all_of_them_fit(tmp_path, out):
    type_ = "tuple<price:bigdecimal,n:biginteger,by:map<string,list<bigdecimal>>,huge:bigdecimal>"
    values = [
        (Decimal("0.125"), 10**20, {"a": [Decimal("-12.5"), None]}, Decimal("1E+5000")),
        (Decimal("-100"), None, {None: []}, Decimal(1)),
    ]
    checkpoint, flags = typed_gates(tmp_path, (type_, values), ("bigdecimal", [Decimal("2.50")]))
    exported(checkpoint, out, *flags)
    assert query(out, 'price, n, "by", huge, value') == [
        (Decimal("0.125"), Decimal(10**20), [{"key": "a", "value": [Decimal("-12.5"), None]}], "1E+5000", None),
        (Decimal(-100), None, [{"key": None, "value": []}], "1", None),
        (None, None, None, None, Decimal("2.50")),
    ]


def test_big_numbers_in_a_map_and_a_subclass_are_decimals_too(tmp_path, out):
    value = {"@class": "Gift", "fee": Decimal("1.5"), "rates": {Decimal(1): Decimal("0.25")}}
    type_ = "pojo<rates:map<bigdecimal,bigdecimal>,@Gift<fee:bigdecimal>>"
    checkpoint, flags = typed_gates(tmp_path, (type_, [value]))
    exported(checkpoint, out, *flags)
    assert query(out, '"@class", fee, rates') == [tuple(value.values())]


def test_a_subclass_that_the_type_lacks_has_a_row_with_the_error(tmp_path, out):
    checkpoint, _ = typed_gates(
        tmp_path, ("pojo<id:long,@Gift<a:int>>", [{"@class": "Gift", "id": 1, "a": 2}, {"id": 3}])
    )
    exported(checkpoint, out, "--type", "pojo<id:long>")
    assert query(out, "id, _error is not null") == [(None, True), (3, False)]


def test_avros_types_can_all_be_stored(tmp_path, out):
    types = {
        "empty": {"type": "record", "name": "Empty", "fields": []},
        "nothing": "null",
        "either": ["null", "long", "string"],
        "four": {"type": "fixed", "name": "Four", "size": 4},
    }
    schema = {"type": "record", "name": "R", "fields": [{"name": name, "type": each} for name, each in types.items()]}
    record = Gate(f"avro<{json.dumps(schema)}>").encode_batch([dict(zip(types, ({}, None, 5, b"abcd"), strict=True))])
    checkpoint = write_checkpoint(tmp_path, [Operator("sink", input={(0, 0, 0): bytes(record)})])
    exported(checkpoint, out, "--type", f"avro<{json.dumps(schema)}>")
    assert query(out, '"empty", "nothing", either.long, four') == [({"@empty": None}, None, 5, b"abcd")]


def test_the_nulls_in_other_gates_columns_are_not_made_for_each_part(tmp_path, out, monkeypatch):
    gates = [Gate(f"row<own{number}:long,shared:string>") for number in range(30)]
    channels = {
        (subtask, number, 0): gate.encode((subtask, f"s{number}"))
        for subtask in range(2)
        for number, gate in enumerate(gates)
    }
    checkpoint = write_checkpoint(tmp_path, [Operator("sink", 2, input=channels)])
    made, nulls = [], pa.nulls
    monkeypatch.setattr(pa, "nulls", lambda *arguments: made.append(arguments) or nulls(*arguments))
    assert operations.export(checkpoint, out, gates=gates) == 60
    assert len(made) == 1
    for row in pq.read_table(out).to_pylist():
        values = {name: value for name, value in row.items() if value is not None and not name.startswith("_")}
        assert values == {f"own{row['_gate']}": row["_subtask"], "shared": f"s{row['_gate']}"}
