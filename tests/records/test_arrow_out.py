"""Records as Arrow batches, from a `Decoder`."""

import gc
import random
from datetime import UTC, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrow, strategies, twin
from support.twin.lines import ROW_KINDS
from support.twin.values import blob

from spill import ArrowBatch, CorruptionError, Decoder, Gate, MismatchError, UsageError, Watermark, WatermarkStatus

OWN = ["channel", "timestamp", "row_kind"]


def table_of(batches):
    return pa.concat_tables(map(pa.table, batches))


@given(strategies.types(), st.data())
def test_buffers_cut_anywhere_give_the_twins_values_up_to_one_that_arrow_cannot_hold(type_, data):
    values = data.draw(st.lists(strategies.values(type_), min_size=1, max_size=4))
    sound = next((values[:row] for row, value in enumerate(values) if not arrow.is_in_arrow(type_, value)), values)
    decoder, found, refused = Decoder([Gate(str(type_))], arrow=True), [], False
    try:
        for buffer in data.draw(strategies.buffers(b"".join(twin.record(type_, value) for value in values), 2)):
            found += decoder.feed((0, 0), buffer)
    except MismatchError as error:
        found += error.records
        refused = "Arrow cannot hold" in str(error)
    assert refused == (len(sound) < len(values))
    assert sum(map(len, found)) == len(sound)
    if sound:
        assert arrow.exactly(table_of(found)) == arrow.exactly(arrow.table_of(type_, sound))


@given(strategies.types(), st.data())
def test_batches_encode_to_the_records_that_they_came_from(type_, data):
    def comes_back(element):
        record = twin.decode_element(type_, element)
        is_null_struct = record["value"] is None and type_.name == "pojo"
        return arrow.is_in_arrow(type_, record["value"]) and not is_null_struct and element[4:13] != no_time

    no_time = b"\0" + (-(2**63)).to_bytes(8, signed=True)
    elements = list(filter(comes_back, data.draw(st.lists(strategies.records(type_), max_size=4))))
    buffer = b"".join(elements) * data.draw(st.sampled_from([1, 1, 130]))
    gate = Gate(str(type_))
    batches = Decoder([gate], arrow=True, include=OWN).feed((0, 3), buffer)
    assert b"".join(map(gate.encode_batch, batches)) == buffer


@given(strategies.gates(), st.data())
def test_changed_bytes_give_valid_arrow_data_or_are_refused(gate, data):
    value = bytearray(twin.encode(gate.type, data.draw(strategies.values(gate.type))))
    ours, dice = Gate(str(gate.type)), random.Random(data.draw(st.integers()))
    for _ in range(20 if value else 0):
        changed = value.copy()
        changed[dice.randrange(len(value))] = dice.choice([0, 1, 0x7F, 0x80, 0xFF])
        try:
            (batch,) = Decoder([ours], arrow=True).feed((0, 0), blob(b"\1" + changed))
        except MismatchError:
            continue
        pa.record_batch(batch).validate(full=True)


def test_our_own_columns_come_on_request_and_watermarks_in_their_place():
    gate = Gate("row<channel:long>")
    data = [gate.encode((1,), 5, row_kind=kind) for kind in ROW_KINDS]
    data += [gate.encode_watermark(6), twin.latency_marker(1), gate.encode((None,)), gate.encode_status(idle=True)]
    found = Decoder({2: gate}, arrow=True, include=OWN, watermarks=True).feed((2, 3), b"".join(data))
    first, watermark, second, status = found
    assert (first.gate, watermark, status) == (2, Watermark(2, 3, 6), WatermarkStatus(2, 3, True))
    at = datetime(1970, 1, 1, 0, 0, 0, 5000, UTC)
    assert table_of([first, second]).to_pydict() == {
        "channel": [1, 1, 1, 1, None],
        "_channel": [3] * 5,
        "_timestamp": [at] * 4 + [None],
        "_row_kind": [*ROW_KINDS, "insert"],
    }
    (whole,) = Decoder({2: gate}, arrow=True).feed((2, 3), b"".join(data))
    assert repr(whole) == "<ArrowBatch of gate 2: 5 rows of 'channel'>"


@pytest.mark.parametrize(
    ("type_", "arguments", "cause"),
    [
        ("long", {"include": ["channel"]}, "needs `arrow=True`"),
        ("long", {"arrow": True, "include": ["subtask"]}, "does not know"),
        ("long", {"arrow": True, "include": ["time"]}, "takes subtask, channel, timestamp, row_kind"),
        ("tuple<_channel:int>", {"arrow": True, "include": ["_channel"]}, "the type has a field _channel"),
    ],
)
def test_columns_that_cannot_be_added_are_refused(type_, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        Decoder([Gate(type_)], **arguments)


@pytest.mark.parametrize(
    ("type_", "good", "bad", "cause"),
    [
        ("row<n:long,x:list<string>>", [None], ["a", None, "\ud800"], r"x\.0: it has half a surrogate pair"),
        ("row<n:long,x:map<string,int>>", {"a": None}, {None: 1}, r"x: it has a null key"),
        ("row<n:long,x:instant>", None, "9999-12-31T00:00:00Z", "x: it is out of the column's range"),
        ("sql<n:bigint,x:timestamp(6)>", None, "2024-01-01T00:00:00.000000001", "x: it would have to be rounded"),
        ("sql<n:bigint,x:time>", None, "24:00:00", "x: it is out of the column's range"),
    ],
)
def test_a_value_that_arrow_cannot_hold_is_refused_after_the_records_before_it(type_, good, bad, cause):
    gate = Gate(type_)
    before = gate.encode_batch((number or None, good) for number in range(333))
    with pytest.raises(MismatchError, match=f"offset {len(before)} .* Arrow cannot hold field {cause}") as caught:
        Decoder([gate], arrow=True).feed((0, 0), before + gate.encode((None, bad)) + before)
    table_of(caught.value.records).validate(full=True)
    assert gate.encode_batch(table_of(caught.value.records)) == before


def test_a_cut_record_is_held_for_a_checkpoint():
    gate = Gate("long")
    decoder, data = Decoder([gate], arrow=True), gate.encode_batch([1, 2])
    assert table_of(decoder.feed((0, 0), data[:-3]))["value"].to_pylist() == [1]
    assert decoder.held == {(0, 0): gate.encode(2)[:-3]}
    with pytest.raises(CorruptionError):
        decoder.finish()
    assert table_of(decoder.feed((0, 0), data[-3:]))["value"].to_pylist() == [2]


def test_a_batch_serves_any_library_any_number_of_times_and_a_column_outlives_it():
    gate = Gate("tuple<user:string,cents:list<long>>")
    rows = [("ann", [1]), ("zoë", [])]
    (batch,) = Decoder([gate], arrow=True).feed((0, 0), gate.encode_batch(rows))
    assert isinstance(batch, ArrowBatch)
    assert pl.DataFrame(batch).rows() == duckdb.connect().from_arrow(batch).fetchall() == rows
    assert pa.schema(batch) == pa.record_batch(batch).schema
    column = pl.DataFrame(batch)["cents"]
    del batch
    gc.collect()
    assert column.to_list() == [[1], []]


def test_one_large_buffer_gives_batches_of_bounded_size():
    wide = Gate(f"row<{','.join(['long'] * 400)}>")
    for gate, value, count in ((wide, (None,) * 400, 9000), (Gate("bytes"), bytes(100_000), 300)):
        batches = Decoder([gate], arrow=True).feed((0, 0), gate.encode(value) * count)
        assert sum(map(len, batches)) == count
        assert max(pa.record_batch(batch).nbytes for batch in batches) < 10 << 20


@pytest.mark.parametrize("number", [1.5, "a", -1, 2**31])
def test_a_channel_that_its_column_cannot_hold_is_refused(number):
    gate = Gate("long")
    with pytest.raises(UsageError, match="a channel's number must be a whole number"):
        Decoder([gate], arrow=True, include=["channel"]).feed((0, number), gate.encode(1))
