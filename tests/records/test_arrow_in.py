"""Arrow data into the encoder, from each library and in each layout."""

import gc
import re
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrow, strategies, twin

from spill import Decoder, Gate, UsageError

EVENT = Gate("tuple<user:string,cents:long>", key="user")
EVERYTHING = pa.table(
    {
        "user": ["ann", None, "zoë 🙂, and more than a view holds"],
        "flag": [True, None, False],
        "small": pa.array([-128, None, 127], pa.int8()),
        "ratio": [0.5, None, -1e300],
        "blob": [b"", None, b"\xff" * 20],
        "price": pa.array([Decimal("-1.25"), None, Decimal("1e30")], pa.decimal128(38, 2)),
        "day": [date(1969, 12, 31), None, date(2024, 2, 29)],
        "clock": [time(0), None, time(23, 59, 59, 999999)],
        "at": [datetime(1969, 1, 1), None, datetime(2024, 2, 29, 1, 2, 3, 4)],
        "at (UTC)": [datetime(1969, 1, 1, tzinfo=UTC), None, datetime(2024, 2, 29, tzinfo=UTC)],
        "tags": [["a", None], None, []],
        "place": [{"city": "Oslo", "zip.code": 1}, None, {"city": None, "zip.code": None}],
    }
)


def round_trip(gate, data, **options):
    (batch,) = Decoder([gate], arrow=True, **options).feed((0, 0), gate.encode_batch(data))
    return pa.table(batch)


@given(strategies.types(), st.data())
def test_arrow_data_in_any_layout_has_the_twins_bytes(type_, data):
    drawn = data.draw(st.lists(strategies.values(type_), max_size=4))
    values = [value for value in drawn if arrow.is_in_arrow(type_, value)]
    array = arrow.laid_out_anew(data.draw, arrow.array_of(type_, values))
    cut = data.draw(st.integers(0, len(values)))
    expected = b"".join(twin.record(type_, value) for value in values)
    gate = Gate(str(type_))
    assert gate.encode_batch(array) == expected
    assert gate.encode_batch(pa.chunked_array([array[:cut], array[:0], array[cut:]])) == expected


@given(strategies.types(), st.data())
def test_arrow_data_survives_the_type_that_is_picked_for_it(type_, data):
    drawn = data.draw(st.lists(st.none() | strategies.values(type_), max_size=4))
    column = arrow.array_of(type_, [None, *(value for value in drawn if arrow.is_in_arrow(type_, value))])
    table = pa.table({data.draw(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)): column})
    gate = Gate.from_arrow(table.schema)
    assert arrow.exactly(round_trip(Gate(gate.type), table)) == arrow.exactly(table)


def test_each_column_gets_its_type():
    assert Gate.from_arrow(EVERYTHING.schema).type == (
        "row<user:string,flag:boolean,small:byte,ratio:double,blob:bytes,price:decimal128(38,2),day:date32,"
        "clock:time64(6),at:timestamp64(6),`at (UTC)`:timestamp64_ltz(6),tags:string[],"
        "place:row<city:string,`zip.code`:long>>"
    )
    assert round_trip(Gate.from_arrow(EVERYTHING), EVERYTHING).equals(EVERYTHING)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        lambda table: duckdb.connect().from_arrow(table),
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(max_chunksize=1),
        lambda table: table.select(table.column_names[::-1]),
    ],
    ids=["polars", "duckdb", "batch", "reader", "turned"],
)
def test_each_library_gives_the_bytes_and_owners_of_the_objects(convert):
    gate = Gate.from_arrow(EVERYTHING.schema, key=["user", "place.`zip.code`"])
    assert gate.partition(convert(EVERYTHING), 5) == gate.partition(EVERYTHING.to_pylist(), 5)


@pytest.mark.parametrize(
    ("column", "spelling", "values"),
    [
        (pa.array([255], pa.uint8()), "short", [255]),
        (pa.array([2**32 - 1], pa.uint32()), "long", [2**32 - 1]),
        (pa.array([2**63 - 1], pa.uint64()), "long", [2**63 - 1]),
        (pa.array(np.array([1.5], "f2")), "float", [1.5]),
        (pa.array([None]), "string", [None]),
        (pa.array([b"ab", b"cd"], pa.binary(2))[1:], "bytes", [b"cd"]),
        (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))[1:], "array<byte>", [None, [3, 4]]),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32())), "map<string,int>", [{"a": 1}]),
        (pa.array([86_400_000], pa.date64()), "date32", [date(1970, 1, 2)]),
        (pa.array([5], pa.duration("s")), "duration64(0)", [timedelta(seconds=5)]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "timestamp64_ltz(0)", [datetime(1970, 1, 1, tzinfo=UTC)]),
        (pa.array([Decimal(-5)], pa.decimal256(60, 0)), "decimal128(38,0)", [Decimal(-5)]),
        (pl.Series(["b", None, "a", "b"], dtype=pl.Categorical), "string", ["b", None, "a", "b"]),
        (pl.Series(["b"], dtype=pl.Enum(["a", "b"])), "string", ["b"]),
        (pl.Series([None, None]), "string", [None, None]),
    ],
)
def test_a_column_without_a_type_of_its_own_gets_one_that_holds_its_values(column, spelling, values):
    table = pl.DataFrame({"x": column}) if isinstance(column, pl.Series) else pa.table({"x": column})
    gate = Gate.from_arrow(table)
    assert gate.type == f"row<x:{spelling}>"
    assert gate.encode_batch(table) == gate.encode_batch([(value,) for value in values])


@pytest.mark.parametrize("name", ["a b", "a.b", "a,b", "0", "*", "", "`", "(a)", " a", "not", "a\n"])
def test_a_column_of_any_name_can_be_the_key(name):
    table = pa.table({"other": ["x"] * 9, name: range(9)})
    gate = Gate.from_arrow(table, key="`*`" if name == "*" else name)
    assert gate == Gate(gate.type, gate.key) == Gate(gate.type, 1) != Gate(gate.type, 0)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (pa.schema({"x": pa.list_(pa.month_day_nano_interval())}), "column x is an interval"),
        (pa.schema({"x": pa.run_end_encoded(pa.int32(), pa.int8())}), "column x is run-end encoded"),
        (pa.schema({"x": pa.dense_union([pa.field("a", pa.int8())])}), "column x is a union"),
        (pa.schema({"x": pa.decimal128(5, -2)}), "column x has the scale -2"),
        (pa.schema({"x": pa.struct([])}), "column x needs one or more fields"),
        (pa.schema([("x", pa.int8()), ("x", pa.int8())]), "each with a name of its own"),
        (pl.Series([1]), "not one column"),
        (pl.Schema({"id": pl.Object}), "'id' has Python objects"),
        ({"x": int}, "expected an Arrow schema"),
    ],
)
def test_a_schema_that_no_type_holds_is_refused(schema, cause):
    with pytest.raises(UsageError, match=cause):
        Gate.from_arrow(schema)


@pytest.mark.parametrize(
    ("gate", "data", "cause"),
    [
        (EVENT, pa.table({"user": ["a"]}), "it has no column cents, only user"),
        (EVENT, pa.table({"user": ["a"], "cents": [1], "tip": [1]}), "column tip is no field of the type"),
        (EVENT, pa.table([["a"], [1], [2]], ["user", "cents", "cents"]), "two columns are named cents"),
        (EVENT, pa.table({"user": ["a"], "cents": [1.0]}), "column cents has float values, which are no long"),
        (EVENT, pa.table({"user": [b"a"], "cents": [1]}), "column user has binary values"),
        (EVENT, pa.table({"user": ["a"], "cents": [datetime(2024, 1, 1)]}), "column cents has timestamp values"),
        (EVENT, pa.array(["a"]), "the column has string values"),
        (Gate("tuple<long>"), pa.table({"a": [1], "b": [1]}), "it has 2 columns for 1 fields"),
        (Gate("long"), pa.table({"a": [1], "b": [1]}), "it has 2 columns, and the type takes one"),
    ],
)
def test_columns_that_do_not_match_are_refused_before_any_row(gate, data, cause):
    with pytest.raises(UsageError, match=f"^the Arrow data does not fit .*: {cause}"):
        gate.encode_batch(data[:0])


def invalid_text(data):
    return pa.array([b"ok", data]).view(pa.string())


@pytest.mark.parametrize(
    ("type_", "column", "cause"),
    [
        ("tuple<x:long>", pa.array([1, None]), "it cannot be null"),
        ("tuple<x:byte>", pa.array([127, 128]), "it is out of range"),
        ("tuple<x:long>", pa.array([1, 2**63], pa.uint64()), "it is out of range"),
        ("tuple<x:float>", pa.array([1.0, 1e39]), "it is out of range"),
        ("tuple<x:float>", pa.array([1, 2**24 + 1]), "it would have to be rounded"),
        ("tuple<x:double>", pa.array([1, 2**63 - 1]), "it would have to be rounded"),
        ("tuple<x:char>", pa.array(["é", "🙂"]), "it is not one char"),
        ("sql<x:timestamp(3)>", pa.array([1000, 1], pa.timestamp("us")), "it would have to be rounded"),
        ("sql<x:timestamp(6)>", pa.array([1000, 1], pa.timestamp("ns")), "it would have to be rounded"),
        ("tuple<x:timestamp64(9)>", pa.array([1, 2**40], pa.timestamp("s")), "it is out of range"),
        ("tuple<x:instant>", pa.array([1, 2**62], pa.timestamp("s")), "it is out of range"),
        ("tuple<x:time64(0)>", pa.array([1, 86_400], pa.time32("s")), "it is out of range"),
        ("sql<x:decimal(3,1)>", pa.array([99, 100]), "it is out of range"),
        ("sql<x:decimal(38,0)>", pa.array([Decimal(1), Decimal(2**128)], pa.decimal256(60)), "it is out of range"),
        ("sql<x:any>", pa.array([bytes(8), bytes(7)]), "it takes 8 bytes, not 7"),
        *[
            (type_, invalid_text(data), "it is not UTF-8")
            for type_ in ("tuple<x:string>", "sql<x:string>")
            for data in (b"\x80", b"a\xc3", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x28\xa1")
        ],
    ],
)
def test_a_value_that_does_not_fit_is_refused_with_its_row_and_field(type_, column, cause):
    table = pa.table({"x": pa.chunked_array([column[:1]] * 300 + [column])})
    with pytest.raises(UsageError, match=f"^row 301 does not fit {re.escape(Gate(type_).type)}: field x: {cause}$"):
        Gate(type_).encode_batch(table)


def changed_after_its_check(array, buffer, numbers, dtype="i4"):
    np.frombuffer(array.buffers()[buffer], dtype)[: len(numbers)] = numbers
    return array


@pytest.mark.parametrize(
    ("type_", "make", "cause"),
    [
        ("string", lambda: changed_after_its_check(pa.array(["ab", "c"]), 1, [0, 9, 3]), "offsets are out of order"),
        ("string", lambda: changed_after_its_check(pa.array(["ab", "c"]), 1, [-1]), "offsets are out of order"),
        ("long[]", lambda: changed_after_its_check(pa.array([[1], [2]]), 1, [0, 3]), "a list lies outside its items"),
        ("string", lambda: changed_after_its_check(pa.array(["a"]).dictionary_encode(), 1, [1]), "outside its dict"),
        ("string", lambda: changed_after_its_check(pa.array(["a" * 20], pa.string_view()), 1, [2**20]), "outside its"),
        ("string", lambda: changed_after_its_check(pa.array(["a" * 20], pa.string_view()), 1, [20, 0, 1]), "not there"),
    ],
)
def test_an_array_that_points_outside_itself_is_refused(type_, make, cause):
    with pytest.raises(UsageError, match=f"the Arrow array is not valid: .*{cause}"):
        Gate(type_).encode_batch(make())


def test_strings_of_every_length_at_the_end_of_their_buffer():
    for text in [*("a" * size for size in range(20)), *("a" * size + "é" for size in range(20))]:
        data = np.frombuffer(text.encode() * 2, "u1").copy()
        offsets = pa.py_buffer(np.array([0, len(data) // 2, len(data)], "i4"))
        array = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(data)])
        assert Gate("string").encode_batch(array) == twin.record("string", text) * 2


TWO = pa.table({"user": ["a", "b"], "cents": [7, 8]})


@pytest.mark.parametrize(
    ("data", "timestamps", "times"),
    [
        (TWO, [7000, None], [7000, None]),
        (TWO, pa.chunked_array([[7], [], [None]], pa.timestamp("s")), [7000, None]),
        (TWO.to_pylist(), pl.Series([7000, None]), [7000, None]),
        (TWO, "cents", [7, 8]),
        (TWO.append_column("at", pa.array([7_000_000, None], pa.timestamp("us"))), "at", [7000, None]),
        (TWO.append_column("_timestamp", pa.array([7000, None])), None, [7000, None]),
    ],
)
def test_timestamps_come_from_a_listing_an_array_or_a_column(data, timestamps, times):
    assert EVENT.encode_batch(data, timestamps=timestamps) == b"".join(map(EVENT.encode, TWO.to_pylist(), times))


@pytest.mark.parametrize(
    ("data", "arguments", "cause"),
    [
        (TWO, {"timestamps": pa.array([1])}, "has 1 items"),
        (TWO, {"timestamps": pa.array([1, 2, 3])}, "more items than the 2 records"),
        (TWO, {"timestamps": pa.array([1000, 1], pa.timestamp("us"))}, "row 1: .* would have to be rounded"),
        (TWO, {"timestamps": pa.array([1.0, 2.0])}, "takes milliseconds or an Arrow timestamp"),
        (TWO, {"timestamps": "at"}, "no column at for `timestamps=`"),
        (TWO.append_column("_timestamp", pa.array([1, 2])), {"timestamps": [1, 2]}, "either that, or the argument"),
        (TWO.append_column("_timestamp", pa.array([1, 2])), {"timestamps": "cents"}, "_timestamp, which would be lost"),
        (TWO.append_column("_timestamp", pa.array([0, 1], pa.timestamp("us"))), {}, "row 1: .* the column _timestamp"),
        (TWO.append_column("_row_kind", pa.array(["insert", "delete"])), {}, "row 1 .* _row_kind must be insert"),
    ],
)
def test_timestamps_and_row_kinds_that_do_not_fit_are_refused(data, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        EVENT.encode_batch(data, **arguments)


def test_a_stream_that_fails_gives_no_records():
    def batches():
        yield TWO.to_batches()[0]
        raise RuntimeError("the source went away")

    with pytest.raises(OSError, match="the source went away"):
        EVENT.encode_batch(pa.RecordBatchReader.from_batches(TWO.schema, batches()))


def test_the_arrays_are_released_after_success_and_after_a_refusal():
    before = pa.total_allocated_bytes()
    EVENT.encode_batch(pa.table({"user": ["a"] * 999, "cents": [1] * 999}))
    for make in (pa.table, pa.record_batch):
        with pytest.raises(UsageError):
            EVENT.partition(make({"user": ["a"] * 999, "cents": [1] * 998 + [None]}), 2)
    gc.collect()
    assert pa.total_allocated_bytes() <= before


def test_no_python_code_runs_for_a_record():
    table = pa.concat_tables([EVERYTHING] * 4000).combine_chunks()
    gate, calls = Gate.from_arrow(table, key="user"), []
    decoder = Decoder([gate], arrow=True)
    sys.setprofile(lambda *event: calls.append(event))
    try:
        rows = sum(len(batch) for buffer in gate.partition(table, 2) for batch in decoder.feed((0, 0), buffer))
    finally:
        sys.setprofile(None)
    assert len(calls) < rows == 12000


def test_a_time_that_is_a_field_too_is_rounded_down_for_the_timestamp():
    table = pa.table({"at": pa.array([1999, -1], pa.timestamp("us"))})
    gate = Gate.from_arrow(table)
    assert gate.encode_batch(table, timestamps="at") == gate.encode_batch(table, timestamps=[1, -1])


def test_a_users_column_with_the_name_of_one_of_ours_is_kept():
    table = pa.table({"_channel": ["email"], "_subtask": [7], "_timestamp": ["noon"], "_row_kind": [1]})
    assert round_trip(Gate.from_arrow(table), table).equals(table)
    with pytest.raises(UsageError, match="column _channel is no field"):
        EVENT.encode_batch(TWO.append_column("_channel", pa.array(["email", "post"])))


def test_a_maps_pairs_match_by_name():
    gate = Gate("row<m:map<string,string>>")
    assert gate.encode_batch(pa.table({"m": [[{"value": "v", "key": "k"}]]})) == gate.encode(({"k": "v"},))


@pytest.mark.parametrize("data", [pl.Series([object()]), pl.DataFrame({"id": [object()]})])
def test_the_addresses_of_python_objects_are_not_taken_for_bytes(data):
    with pytest.raises(UsageError, match="has Python objects"):
        Gate("bytes").encode_batch(data)
