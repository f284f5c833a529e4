"""`read_records` and `read_batches`."""

import errno
import os
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrow, strategies, twin
from support.spills import write

from spill import CorruptionError, Gate, MismatchError, Record, UsageError, Watermark, read_batches, read_records

ORDER = Gate("tuple<long,string,double>")


def test_records_come_with_their_place_and_time(scratch):
    first, second = ORDER.encode((7, "zoë", 2.5), 5), ORDER.encode((8, "", 0.0))
    buffers = [(0, 1, first[:9]), (0, 2, second), (0, 1, first[9:] + ORDER.encode_watermark(6))]
    expected = [Record(0, 2, None, (8, "", 0.0)), Record(0, 1, 5, (7, "zoë", 2.5))]
    with write(scratch, buffers, gates=[ORDER]) as state:
        assert list(read_records(state)) == expected
        assert list(read_records(state, watermarks=True)) == [*expected, Watermark(0, 1, 6)]


@pytest.mark.parametrize("read", [read_records, read_batches])
def test_a_spill_without_types_needs_gates(scratch, read):
    with write(scratch, [(1, 0, ORDER.encode((1, "a", 1.0)))]) as state:
        with pytest.raises(UsageError, match="gate 1"):
            list(read(state))
        with pytest.raises(MismatchError, match=r"spill-segment-0\.bin, byte 12"):
            list(read(state, gates={1: Gate("long")}))
        assert len(list(read(state, gates=[None, ORDER]))) == 1


@pytest.mark.parametrize("read", [read_records, read_batches])
def test_a_spill_that_ends_inside_a_record_is_an_error(scratch, read):
    state = write(scratch, [(0, 3, ORDER.encode((1, "a", 1.0))[:-1])], gates=[ORDER])
    with state, pytest.raises(CorruptionError, match=r"channel 3.*ends inside"):
        list(read(state))


def read_until(error, items):
    """The `(gate, first field)` of each record that comes before the error."""
    got = []
    with pytest.raises(error):
        for item in items:
            values = [item.value[0]] if isinstance(item, Record) else item.columns[0].tolist()
            got += [(item.gate, value) for value in values]
    return sorted(got)


SOUND = [(gate, n) for gate in range(2) for n in range(5)]
SOUND_BUFFERS = [(gate, 0, ORDER.encode((n, "a", 1.0))) for gate, n in SOUND]


@pytest.mark.parametrize("read", [read_records, read_batches, lambda state: read_batches(state, batch_size=3)])
@pytest.mark.parametrize(
    ("gate", "bad", "error"),
    [
        (1, Gate("int").encode(1), MismatchError),
        (1, b"\0\0\0\1\x63", CorruptionError),
        (1, b"\xff\xff\xff\xff", CorruptionError),
        (1, ORDER.encode((1, "a", 1.0))[:-1], CorruptionError),
        (2, ORDER.encode((1, "a", 1.0)), UsageError),
    ],
    ids=["type", "tag", "length", "cut", "unknown gate"],
)
def test_every_gates_records_before_a_bad_one_come_first(scratch, read, gate, bad, error):
    with write(scratch, [*SOUND_BUFFERS, (gate, 0, bad)], gates=[ORDER] * 2) as state:
        assert read_until(error, read(state)) == SOUND


@pytest.mark.parametrize("read", [read_records, read_batches])
@pytest.mark.parametrize("fault", ["changed", "cut", "unreadable"])
def test_the_records_before_a_damaged_block_come_first(scratch, read, fault, monkeypatch):
    def preadv(descriptor, *arguments, real=os.preadv):
        if os.path.samestat(os.fstat(descriptor), last.stat()):
            raise OSError(errno.EIO, "Input/output error")
        return real(descriptor, *arguments)

    with write(scratch, [*SOUND_BUFFERS, SOUND_BUFFERS[0]], gates=[ORDER] * 2, max_file_size=1) as state:
        last = state.files[-1]
        if fault == "unreadable":
            monkeypatch.setattr(os, "preadv", preadv)
        else:
            last.write_bytes(last.read_bytes()[:-1] + (b"!" if fault == "changed" else b""))
        assert read_until(OSError if fault == "unreadable" else CorruptionError, read(state)) == SOUND


@pytest.mark.parametrize("read", [read_records, lambda state: read_batches(state, batch_size=1)])
def test_half_read_records_can_be_closed_like_a_generator(scratch, read):
    with write(scratch, SOUND_BUFFERS, gates=[ORDER] * 2) as state, closing(read(state)) as items:
        next(items)
    assert (list(items), scratch.exists()) == ([], False)


def test_columns_are_typed_arrays_in_batches_of_the_given_size(scratch):
    buffers = [(0, n % 2, ORDER.encode((n, f"k{n}", n / 2), n or None)) for n in range(5)]
    with write(scratch, buffers, gates=[ORDER]) as state:
        first, second = read_batches(state, batch_size=3)
    assert (len(first), len(second), first.gate) == (3, 2, 0)
    assert [column.dtype for column in first.columns.values()] == [np.int64, object, np.float64]
    assert [column.tolist() for column in first.columns.values()] == [[0, 1, 2], ["k0", "k1", "k2"], [0, 0.5, 1]]
    assert (first.timestamps.tolist(), first.channels.tolist()) == ([None, 1, 2], [0, 1, 0])


def test_nulls_are_masked_and_row_kinds_kept(scratch):
    gate = Gate("sql<id:int,name:string>")
    data = gate.encode((None, "a"), row_kind="delete") + gate.encode((-4, None))
    with write(scratch, [(0, 0, data)], gates=[gate]) as state:
        (batch,) = read_batches(state)
    assert {name: column.tolist() for name, column in batch.columns.items()} == {"id": [None, -4], "name": ["a", None]}
    assert batch.row_kinds.tolist() == [3, 0]


def test_a_batch_of_large_records_is_bounded_in_bytes(scratch):
    gate = Gate("bytes")
    with write(scratch, [(0, 0, gate.encode(bytes(1 << 20)))] * 10, gates=[gate]) as state:
        assert [len(batch) for batch in read_batches(state)] == [8, 2]


@given(st.data())
def test_columns_hold_what_the_twin_decodes(scratch, data):
    type_ = data.draw(strategies.types())
    elements = data.draw(st.lists(strategies.records(type_), max_size=5))
    buffers = [(0, 0, buffer) for buffer in data.draw(strategies.buffers(b"".join(elements)))]
    with write(scratch, buffers, gates=[Gate(str(type_))]) as state:
        batches = list(read_batches(state, batch_size=2))
    rows = [row for batch in batches for row in zip(*(c.tolist() for c in batch.columns.values()), strict=True)]
    expected = [twin.decode_element(type_, element)["value"] for element in elements]
    if type_.name == "pojo":
        expected = [tuple(arrow.member_values(type_, value)) if value else (None,) * len(rows[0]) for value in expected]
    elif type_.name not in ("tuple", "row", "sql"):
        expected = [(value,) for value in expected]
    assert repr(rows) == repr(expected)


def test_a_gate_with_one_record_takes_no_room_for_a_whole_batch(scratch):
    with write(
        scratch, [(gate, 0, ORDER.encode((gate, "a", 1.0))) for gate in range(200)], gates=[ORDER] * 200
    ) as state:
        tracemalloc.start()
        try:
            batches = list(read_batches(state))
            assert tracemalloc.get_traced_memory()[1] < 8 << 20
        finally:
            tracemalloc.stop()
    assert [(batch.gate, *batch.columns[0]) for batch in batches] == [(gate, gate) for gate in range(200)]


def test_batches_end_early_where_many_gates_hold_too_much_together(scratch, monkeypatch):
    monkeypatch.setattr("spill.replay.reading._MOST_HELD", 100_000)
    gate, values = Gate("row<long>"), [None if number % 7 == 0 else number for number in range(5000)]
    parts = [gate.encode_batch([(value,) for value in values[at : at + 250]]) for at in range(0, 5000, 250)]
    with write(scratch, [(number, 0, part) for part in parts for number in range(10)], gates=[gate] * 10) as state:
        batches = list(read_batches(state))
    assert max(map(len, batches)) <= 1000
    for number in range(10):
        assert [value for batch in batches if batch.gate == number for value in batch.columns[0].tolist()] == values
