"""Each type of the two tables through every form, and what it takes to add one."""

import json
import pickle
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from support.spills import printed
from support.twin.values import blob

from spill import (
    Decoder,
    Gate,
    MismatchError,
    SpillingNoFilteringHandler,
    UnsupportedError,
    UsageError,
    read_arrow,
    read_batches,
)
from spill.operations.conditions.condition import Condition
from spill.records import layouts
from spill.records._nodes import Format
from spill.records.gate import spec_of
from spill.records.types.base import ConvertedType, java_type, sql_column
from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore

MOMENT = datetime(2024, 2, 29, 12, 30, 0, 250000)
SECOND_TWO = datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC)
AVRO = 'avro<{"type":"record","name":"R","fields":[{"name":"n","type":"int"},{"name":"s","type":["null","string"]}]}>'

# A type, a value, its bytes as Flink writes them, what `cat` prints, and Java's hash code, or None for no key.
JAVA_SAMPLES = [
    ("boolean", True, "01", True, 1231),
    ("byte", -2, "fe", -2, -2),
    ("short", -2, "fffe", -2, -2),
    ("int", -2, "fffffffe", -2, -2),
    ("long", 2**32 + 2, "0000000100000002", 2**32 + 2, 3),
    ("float", 1.5, "3fc00000", 1.5, 0x3FC00000),
    ("double", 1.5, "3ff8000000000000", 1.5, 0x3FF80000),
    ("char", "\uffee", "ffee", "\uffee", 0xFFEE),
    ("string", "ab", "036162", "ab", 3105),
    ("bytes", b"\xff", "00000001ff", "/w==", 30),
    ("enum", 2, "00000002", 2, None),
    (
        "instant",
        datetime(1970, 1, 1, 0, 0, 2, 1, UTC),
        "0000000000000002000003e8",
        "1970-01-01T00:00:02.000001Z",
        51002,
    ),
    ("date32", date(1970, 1, 3), "00000002", "1970-01-03", 2),
    ("time64(3)", time(0, 0, 1), "00000000000003e8", "00:00:01", 1000),
    ("timestamp64(0)", datetime(1970, 1, 1, 0, 1), "000000000000003c", "1970-01-01T00:01:00", 60),
    ("timestamp64_ltz", datetime(1970, 1, 1, 0, 0, 0, 2, UTC), "0000000000000002", "1970-01-01T00:00:00.000002Z", 2),
    ("duration64(3)", timedelta(milliseconds=-2), "fffffffffffffffe", "-PT0.002S", 1),
    ("decimal128(18,2)", Decimal("0.05"), "0000000000000005", "0.05", 5),
    ("decimal128(20,0)", Decimal(2**64 + 2), "00000000000000010000000000000002", str(2**64 + 2), 33),
    ("rest", b"\xff", "ff", "/w==", None),
    ("tuple<byte,byte>", (1, 2), "0102", [1, 2], 33),
    ("row<byte,byte>", (None, 2), "2002", [None, 2], 994),
    ("pojo<b:byte,a:byte>", {"a": None, "b": 2}, "02010002", {"a": None, "b": 2}, None),
    ("list<byte>", [2], "0000000102", [2], None),
    ("nullable_list<byte>", [None], "000000000101", [None], None),
    ("array<byte>", [None], "0000000100", [None], None),
    ("map<byte,byte>", {1: 2}, "00000001010002", [[1, 2]], None),
    ("nullable_map<byte,byte>", {1: 2}, "000000000100010002", [[1, 2]], None),
    ("set<byte>", [2], "0000000102", [2], None),
    ("java_set<byte>", [2, None], "00000002000201", [2, None], None),
    ("nullable_set<byte>", [2], "00000000010002", [2], None),
    ("either<byte,string>", {"left": 2}, "0102", {"left": 2}, None),
    ("either<byte,string>", {"right": "a"}, "000261", {"right": "a"}, None),
    ("biginteger", -256, "00000006ff00", "-256", -256),
    ("bigdecimal", Decimal("2.50"), "0000000600fa00000002", "2.50", 31 * 250 + 2),
    ("bigdecimal", Decimal("-25E+1"), "00000005e7ffffffff", "-250", 31 * -25 - 1),
    ("date", SECOND_TWO, "00000000000007d0", "1970-01-01T00:00:02Z", 2000),
    ("sql_date", SECOND_TWO, "00000000000007d0", "1970-01-01T00:00:02Z", 2000),
    ("sql_time", SECOND_TWO, "00000000000007d0", "1970-01-01T00:00:02Z", 2000),
    (
        "sql_timestamp",
        SECOND_TWO.replace(microsecond=1001),
        "00000000000007d1000f4628",
        "1970-01-01T00:00:02.001001Z",
        2001,
    ),
    ("local_date", date(2024, 2, 29), "000007e8021d", "2024-02-29", (2024 << 11) + (2 << 6) + 29),
    ("local_time", time(0, 0, 1), "00000100000000", "00:00:01", 10**9),
    ("local_time", time(0, 0), "00000000000000", "00:00", 0),
    ("local_datetime", datetime(2024, 2, 29), "000007e8021d00000000000000", "2024-02-29T00:00:00", 4145309),
    (AVRO, {"n": 2, "s": "é"}, "000000020000000100000002c3a9", {"n": 2, "s": "é"}, None),
]

# A column, a value, and what `cat` prints. `test_values.py` compares the bytes of binary rows with the twin's.
SQL_SAMPLES = [
    ("boolean", True, True),
    ("tinyint", -2, -2),
    ("smallint", -2, -2),
    ("int", -2, -2),
    ("bigint", -2, -2),
    ("float", 1.5, 1.5),
    ("double", 1.5, 1.5),
    ("string", "longer than a slot", "longer than a slot"),
    ("bytes", b"\xff", "/w=="),
    ("decimal(38,2)", Decimal("-12.50"), "-12.50"),
    ("date", date(2024, 2, 29), "2024-02-29"),
    ("time", time(12, 30), "12:30:00"),
    ("timestamp(3)", MOMENT, "2024-02-29T12:30:00.250"),
    ("timestamp_ltz(6)", MOMENT.replace(tzinfo=UTC), "2024-02-29T12:30:00.250Z"),
    ("row<int>", (1,), [1]),
    ("array<string>", ["a", None, "longer than a slot"], ["a", None, "longer than a slot"]),
    ("map<string,array<int>>", {"a": [1, None]}, [["a", [1, None]]]),
    ("multiset<string>", {"a": 2}, [["a", 2]]),
    ("interval_months", -14, -14),
    ("interval_millis", timedelta(seconds=-1.5), -1500),
    ("raw", b"\xff", "/w=="),
    ("null", None, None),
    ("any", bytes(8), "AAAAAAAAAAA="),
]


def assert_every_form_has(gate, field, text, directory):
    """For a gate whose records have the one field."""
    element = gate.encode((field,))
    (record,) = Decoder([gate]).feed((0, 0), element)
    assert record.value == (field,)
    assert json.loads(printed(gate, [element]))["value"] == [text]
    assert Condition(f"0={json.dumps(text)}").test_for(spec_of(gate))(record)
    with SpillingNoFilteringHandler(directory, gates=[gate]) as handler:
        handler.recover((0, 0), element)
        with handler.finish() as state:
            assert [batch.columns[0].tolist() for batch in read_batches(state)] == [[field]]
            assert gate.encode_batch(read_arrow(state)) == element


def test_each_type_in_the_tables_has_a_sample():
    java = [spec_of(Gate(spelling)).value_type for spelling, *_ in JAVA_SAMPLES]
    row = spec_of(Gate(f"sql<{','.join(spelling for spelling, *_ in SQL_SAMPLES)}>")).value_type
    assert set(map(type, [*java, row])) == set(java_type.values())
    assert set(map(type, row.fields)) == set(sql_column.values())


@pytest.mark.parametrize(("spelling", "value", "stored", "text", "hash_code"), JAVA_SAMPLES)
def test_a_java_type_has_its_bytes_forms_and_hash(spelling, value, stored, text, hash_code, scratch):
    assert Gate(spelling).encode(value)[5:].hex() == stored
    assert_every_form_has(Gate(f"tuple<{spelling}>"), value, text, scratch)
    if hash_code is None:
        with pytest.raises(UsageError, match="cannot be a key"):
            Gate(spelling, "*")
    else:
        assert spec_of(Gate(spelling, "*")).plan.hash_code(bytes.fromhex(stored)) == hash_code


@pytest.mark.parametrize("entry", [entry for entry in java_type.values() if getattr(entry, "null", None)])
def test_a_types_own_null_is_none_in_every_form(entry, scratch):
    assert Gate(entry.name).encode(None)[5:] == entry.null
    assert_every_form_has(Gate(f"tuple<{entry.name}>"), None, None, scratch)


@pytest.mark.parametrize(("spelling", "value", "text"), SQL_SAMPLES)
def test_a_column_has_its_forms(spelling, value, text, scratch):
    assert_every_form_has(Gate(f"sql<{spelling}>"), value, text, scratch)


@pytest.mark.parametrize(
    ("column", "what"),
    [("bigint", "whole number"), ("float", "number"), ("double", "number"), ("bytes", "Base64"), ("dec", "decimal")],
)
def test_a_condition_says_what_its_value_is_not(column, what):
    with pytest.raises(UsageError, match=f"'0=abc': 'abc' is no {what}$"):
        Condition("0=abc").test_for(spec_of(Gate(f"sql<{column}>")))


@pytest.mark.parametrize(
    ("given", "value"),
    [
        (None, None),
        (MOMENT, MOMENT.replace(tzinfo=UTC)),
        (MOMENT.replace(tzinfo=timezone(timedelta(hours=1))), MOMENT.replace(hour=11, tzinfo=UTC)),
        ("1969-12-31T23:59:59.999999999Z",) * 2,
        ("-1000000000-01-01T00:00:00Z",) * 2,
        ("+1000000000-12-31T23:59:59.999999999Z",) * 2,
    ],
)
def test_an_instant_is_a_datetime_in_utc_or_else_its_text(given, value):
    gate = Gate("java.time.Instant")
    assert [record.value for record in Decoder([gate]).feed((0, 0), gate.encode(given))] == [value]


@pytest.mark.parametrize("given", ["+1000000001-01-01T00:00:00Z", date(2024, 2, 29), 1700000000, "soon"])
def test_what_is_no_instant_is_refused(given):
    with pytest.raises(UsageError, match="does not fit instant"):
        Gate("instant").encode(given)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ("00000000000000003b9aca00", "field at.nanoseconds is not from 0 to 999999999"),
        ("800000000000000000000000", "field at.seconds is past the years"),
        ("8000000000000000800000", "field at.seconds is past the years"),
    ],
)
def test_bytes_that_no_instant_has_do_not_fit(stored, cause):
    with pytest.raises(MismatchError, match=cause):
        Decoder([Gate("tuple<at:instant>")]).feed((0, 0), blob(b"\1" + bytes.fromhex(stored)))


@pytest.mark.parametrize("spelling", ["tuple<instant>", "sql<timestamp(3)>", "sql<timestamp_ltz(9)>"])
def test_an_hour_outside_the_day_does_not_roll_over(spelling):
    gate = Gate(spelling)
    assert gate.encode(("2024-01-01T24:00:00",)) == gate.encode(("2024-01-02T00:00:00",))
    for clock in ("24:00:01", "25:00:00", "-01:00:00"):
        with pytest.raises(UsageError, match="no time of day"):
            gate.encode((f"2024-01-01T{clock}",))


def test_the_action_log_takes_an_instant_as_its_key(tmp_path):
    key, calls = MOMENT.replace(tzinfo=UTC), []
    for _ in range(2):
        with SqliteActionStore(tmp_path / "log.db") as store:
            ActionLog(store, key_type="instant").run(key, 1, "event", "action", calls.append)
    assert len(calls) == 1


class Uuid(ConvertedType):
    name = "uuid"
    why_unhashable = None

    def stored_layout(self):
        return layouts.Struct((layouts.Fixed(8), layouts.Fixed(8)), hash=layouts.HashRule((1, 2)))

    def value(self, stored):
        return uuid.UUID(bytes=b"".join(half.to_bytes(8, signed=True) for half in stored))

    def text(self, stored):
        return str(self.value(stored))

    def stored(self, value):
        data = uuid.UUID(str(value)).bytes
        return int.from_bytes(data[:8], signed=True), int.from_bytes(data[8:], signed=True)


def test_a_new_type_of_sixteen_bytes_needs_only_its_class(monkeypatch, scratch):
    monkeypatch.setitem(java_type, "uuid", Uuid)
    value, gate = uuid.UUID(int=(3 << 96) + (5 << 32)), Gate("tuple<UUID>", key=0)
    assert_every_form_has(gate, value, str(value), scratch)
    assert spec_of(gate).plan.hash_code(value.bytes) == 3 + 2 * 5
    assert pickle.loads(pickle.dumps(spec_of(gate))) == spec_of(gate)


@pytest.mark.parametrize(
    ("layout", "spelling", "key"),
    [
        (layouts.Fixed(16), "tuple<uuid>", None),
        (layouts.Fixed(2, Format.REAL), "tuple<uuid>", None),
        (layouts.Fixed(0, Format.BYTES), "tuple<uuid>", None),
        (layouts.Fixed(16, Format.BYTES, layouts.Bounds(0, 1, "")), "tuple<uuid>", None),
        (layouts.Fixed(16, Format.BYTES), "tuple<uuid>", 0),
        (layouts.Fixed(16, Format.BYTES), "sql<uuid>", None),
        (layouts.Struct(()), "tuple<uuid>", None),
        (layouts.Struct((layouts.Fixed(8),), as_dict=True), "tuple<uuid>", None),
        (layouts.Struct((layouts.Fixed(8),)), "tuple<uuid>", 0),
        (layouts.Struct((layouts.Fixed(8),)), "sql<uuid>", None),
        (layouts.Struct((layouts.Fixed(8),), hash=layouts.HashRule((1, 2))), "tuple<uuid>", None),
        (layouts.Sentinel(layouts.Struct((layouts.Fixed(8),) * 2), bytes(4)), "tuple<uuid>", None),
        (layouts.Repeated(layouts.Fixed(8)), "tuple<uuid>", 0),
        (layouts.ReservedLong(layouts.Bounds(0, 1, "")), "tuple<uuid>", None),
        (layouts.ReservedBytes(layouts.Bounds(1, 12, "")), "sql<uuid>", None),
        (layouts.Unread(), "sql<uuid>", 0),
    ],
)
def test_a_layout_that_no_kernel_can_run_is_refused(layout, spelling, key, monkeypatch):
    monkeypatch.setitem(java_type, "uuid", Uuid)
    monkeypatch.setitem(sql_column, "uuid", Uuid)
    monkeypatch.setattr(Uuid, "stored_layout", lambda self: layout)
    with pytest.raises(UnsupportedError, match=r"no kernel can .*field 0"):
        Gate(spelling, key)


@pytest.mark.parametrize(("name", "cause"), [("long", "'long' already spells Long"), ("Uuid", "must be in lower case")])
def test_a_spelling_that_would_not_find_its_type_is_refused(name, cause):
    with pytest.raises(TypeError, match=cause):
        java_type(type("Other", (Uuid,), {"name": name}))


@pytest.mark.parametrize("offset", ["+01:00", "-0530", "+00"])
def test_text_with_an_offset_is_refused_as_that(offset):
    with pytest.raises(UsageError, match="has an offset: write the time in UTC"):
        Gate("tuple<instant>").encode((f"2024-01-01T23:13:20{offset}",))


def test_a_condition_can_name_a_field_in_backticks():
    gate = Gate("row<`a=b`:string,`c,d`:int>")
    test = Condition("`a=b`,`c,d`=x=`y,1").test_for(spec_of(gate))
    records = Decoder([gate]).feed((0, 0), gate.encode_batch([("x=`y", 1), ("x=`y", 2)]))
    assert list(map(test, records)) == [True, False]
