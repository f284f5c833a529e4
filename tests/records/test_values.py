"""`Gate.encode` and `Decoder` against the twin, on sound bytes and on damaged ones."""

import json
import random
from datetime import datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import native, printed
from support.twin.lines import ROW_KINDS
from support.twin.values import blob

from spill import CorruptionError, Decoder, Gate, MismatchError, Record, UsageError, Watermark, WatermarkStatus
from spill.records.gate import spec_of


def decoded(type_, element):
    """What a `Decoder` of gate 0, channel 1 should give."""
    match twin.decode_element(type_, element):
        case {"kind": "record", "timestamp": timestamp, "value": value, "row_kind": kind}:
            return [Record(0, 1, timestamp, value, ROW_KINDS[kind])]
        case {"kind": "watermark" | "internal_watermark", "timestamp": timestamp}:
            return [Watermark(0, 1, timestamp)]
        case {"kind": "watermark_status", "idle": idle}:
            return [WatermarkStatus(0, 1, idle)]
    return []


@given(strategies.types(), st.none() | st.integers(-(2**63), 2**63 - 1), st.data())
def test_records_encode_like_the_twin(type_, timestamp, data):
    value = data.draw(strategies.values(type_))
    kind = data.draw(st.integers(0, 3 if type_.name in ("row", "sql") else 0))
    encoded = Gate(str(type_)).encode(value, timestamp, row_kind=ROW_KINDS[kind])
    assert encoded == twin.record(type_, value, timestamp, kind)


@given(strategies.types(), st.booleans(), st.data())
def test_buffers_cut_anywhere_decode_like_the_twin(type_, watermarks, data):
    elements = data.draw(st.lists(strategies.records(type_), min_size=1, max_size=2))
    elements = data.draw(st.permutations(elements + data.draw(st.lists(strategies.controls(), max_size=2))))
    decoder = Decoder([Gate(str(type_))], watermarks=watermarks)
    found, fed = [], b""
    for buffer in data.draw(strategies.buffers(b"".join(elements))):
        found += decoder.feed((0, 1), buffer)
        fed += buffer
        assert decoder.held.get((0, 1), b"") == twin.elements.split_whole(fed)[1]
    decoder.finish()
    expected = [each for element in elements for each in decoded(type_, element)]
    assert repr(found) == repr([each for each in expected if watermarks or isinstance(each, Record)])


def mutations(value, rng):
    """Yield the bytes cut short, made longer, and with one byte changed, at up to 12 places."""
    for at in rng.sample(range(len(value)), min(len(value), 12)):
        yield value[:at]
        yield value[:at] + b"\0" + value[at:]
        for byte in {0, 1, 0x7F, 0x80, 0xFF, value[at] ^ 8}:
            yield value[:at] + bytes([byte]) + value[at + 1 :]
    yield value + b"\0"


@given(strategies.gates(), st.data())
def test_changed_bytes_are_read_like_the_twin_or_refused_as_no_serializer_writes_them(gate, data):
    type_, ours, rng = gate.type, native(gate), random.Random(data.draw(st.integers()))
    lenient = "sql" in str(type_) or "rest" in str(type_)
    for value in mutations(twin.encode(type_, data.draw(strategies.keyed_values(type_, gate.key))), rng):
        element = blob(b"\1" + value)
        try:
            (expected,) = decoded(type_, element)
            sound = twin.record(type_, expected.value, None, ROW_KINDS.index(expected.row_kind)) == element
        except Exception:  # the twin checks little, so bad bytes can trip it anywhere
            expected, sound = None, False
        try:
            (found,) = Decoder([ours]).feed((0, 1), element)
        except MismatchError:
            assert not sound, value
            continue
        assert json.loads(printed(ours, [element]))["timestamp"] is None
        assert -(2**31) <= spec_of(ours).plan.hash_code(value) < 2**31
        if sound or not lenient:
            assert repr(found) == repr(expected), value


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("tuple<rest>", (b"",)),
        ("tuple<int,tuple<rest>>", (1, (b"",))),
        ("sql<date,timestamp(3),time>", ("+10000-01-01", "-0001-12-31T23:59:59.999", "24:00:00")),
        ("sql<decimal(38,0),timestamp(6)>", (Decimal(1 - 10**38), datetime(1969, 12, 31, 23, 59, 59, 999999))),
    ],
)
def test_values_at_the_edge_of_their_type_come_back(type_, value):
    gate = Gate(type_)
    assert Decoder([gate]).feed([0, 1], gate.encode(value)) == [Record(0, 1, None, value)]


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("long", 2**63),
        ("int", 1.5),
        ("int", None),
        ("byte", 128),
        ("float", 1e39),
        ("boolean", 2),
        ("char", "🙂"),
        ("string", b"a"),
        ("bytes", 3),
        ("tuple<long,long>", (1,)),
        ("tuple<string,string>", "ab"),
        ("pojo<id:long>", {"id": 1, "other": 2}),
        ("list<string>", "ab"),
        ("map<int,int>", [1]),
        ("sql<decimal(3,1)>", ("100.0",)),
        ("sql<decimal(3,1)>", ("1.25",)),
        ("sql<decimal(3,1)>", ("NaN",)),
        ("sql<timestamp(3)>", (datetime(2020, 1, 1, microsecond=1),)),
        ("sql<date>", ("2023-02-29",)),
        ("sql<string>", ("\ud800",)),
    ],
)
def test_a_value_that_does_not_fit_is_refused_rather_than_rounded(type_, value):
    with pytest.raises(UsageError, match="does not fit"):
        Gate(type_).encode(value)


@pytest.mark.parametrize("timestamp", [2**63, 1.5, "1"])
def test_a_timestamp_is_a_long(timestamp):
    with pytest.raises(UsageError, match="64-bit"):
        Gate("long").encode(1, timestamp)


def test_only_rows_have_a_kind():
    with pytest.raises(UsageError, match="only for a row or sql type"):
        Gate("tuple<long>").encode((1,), row_kind="delete")


def test_a_decoder_names_the_channel_that_stops_inside_a_record():
    decoder = Decoder({2: Gate("long")})
    assert decoder.feed((2, 5), twin.record("long", 1)[:-1]) == []
    with pytest.raises(CorruptionError, match="gate 2, channel 5, offset 0"):
        decoder.finish()


def test_a_decoder_refuses_a_gate_without_a_type():
    with pytest.raises(UsageError, match="type of gate 1 is not known"):
        Decoder([Gate("long")]).feed((1, 0), b"")


@pytest.mark.parametrize(
    ("type_", "pairs"),
    [
        ("map<double,int>", [(0.0, 1), (-0.0, 2)]),
        ("map<float,int>", [(-0.0, 1), (1.0, 3), (0.0, 2)]),
        ("map<bytes,int>", [(b"a", 1), (b"a", 2)]),
    ],
)
def test_a_map_whose_keys_python_would_merge_comes_as_its_pairs(type_, pairs):
    gate = Gate(type_)
    (record,) = Decoder([gate]).feed((0, 0), gate.encode(pairs))
    assert repr(record.value) == repr(pairs)
    assert Decoder([gate]).feed((0, 0), gate.encode(pairs[:1]))[0].value == dict(pairs[:1])
