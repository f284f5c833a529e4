"""Big numbers, Java's times, enums and subclasses, at the edges of what they hold."""

import json
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.spills import printed
from support.twin.values import blob

from spill import Decoder, Gate, MismatchError, UsageError
from spill.records.gate import spec_of
from spill.records.types.parser import parse_type
from spill.records.types.sql import exact_decimal

PARCEL = "pojo<id:long,to:string,@`a.Gift`<greeting:string,tags:list<int>>,@`a.Bulk`(0)<pallets:int>>"


def decoded(gate, element):
    (record,) = Decoder([gate]).feed((0, 0), element)
    return record.value


def text_of(gate, element):
    return json.loads(printed(gate, [element]))["value"]


@pytest.mark.parametrize(
    ("spelling", "values"),
    [
        ("biginteger", st.integers() | st.integers(-(2**400), 2**400)),
        ("bigdecimal", st.decimals(allow_nan=False, allow_infinity=False)),
        ("local_date", st.dates()),
        ("local_time", st.times()),
        ("local_datetime", st.datetimes()),
    ],
)
@given(data=st.data())
def test_a_value_and_its_text_both_read_back(spelling, values, data):
    gate, value = Gate(spelling), data.draw(values)
    element = gate.encode(value)
    assert decoded(gate, element) == value == parse_type(spelling).from_json(text_of(gate, element))


@pytest.mark.parametrize(("stored", "number"), [("00000001", 0), ("00000002", 1), ("00000003", 10)])
def test_javas_own_constants_have_no_bytes(stored, number):
    assert decoded(Gate("biginteger"), blob(b"\1" + bytes.fromhex(stored))) == number
    assert decoded(Gate("bigdecimal"), blob(b"\1" + bytes.fromhex(stored) + bytes(4))) == number


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_is_printed_past_pythons_limit_on_digits(sign):
    gate, number = Gate("biginteger"), sign * (10**20_000 + 7)
    text = text_of(gate, gate.encode(number))
    assert text == "-" * (sign < 0) + "1" + "0" * 19_999 + "7"
    assert gate.encode(text) == gate.encode(number)


@given(st.integers(-(2**40), 2**40), st.integers(0, 30_000), st.integers(), st.integers(-(2**31), 2**31 - 1))
def test_digits_become_a_decimal_exactly(high, shift, low, scale):
    number = (high << shift) + low
    assert exact_decimal(number, scale).as_tuple() == Decimal(number).as_tuple()._replace(exponent=-scale)


@pytest.mark.parametrize(
    ("given_", "text"),
    [("1E+3", "1000"), ("1E-7", "0.0000001"), ("25E-2147483647", "2.5E-2147483646"), ("1E+2000", "1E+2000")],
)
def test_a_decimal_is_plain_text_unless_that_is_nearly_all_zeros(given_, text):
    gate = Gate("bigdecimal")
    assert text_of(gate, gate.encode(given_)) == text


def test_equal_decimals_of_another_scale_are_other_keys():
    gate = Gate("bigdecimal", "*")
    assert gate.key_group(Decimal("2.5"), 32768) != gate.key_group(Decimal("2.50"), 32768)


@pytest.mark.parametrize(
    ("spelling", "text"),
    [
        ("local_date", "-999999999-01-01"),
        ("local_time", "23:59:59.999999999"),
        ("local_datetime", "+999999999-12-31T23:59:59.999999999"),
        ("sql_timestamp", "1969-12-31T23:59:59.999999999Z"),
        ("date", "+292278994-08-17T07:12:55.807Z"),
    ],
)
def test_a_time_that_python_cannot_hold_is_its_text(spelling, text):
    gate = Gate(spelling)
    assert decoded(gate, gate.encode(text)) == text == text_of(gate, gate.encode(text))


@pytest.mark.parametrize(
    ("spelling", "value"),
    [
        ("biginteger", 1.5),
        ("biginteger", True),
        ("bigdecimal", "NaN"),
        ("bigdecimal", "1E-2147483648"),
        ("date", datetime(2024, 1, 1, microsecond=1)),
        ("local_date", "+1000000000-01-01"),
        ("local_date", time(1)),
        ("local_time", "24:00"),
        ("local_time", date(2024, 1, 1)),
        ("enum<A,B>", "C"),
        ("either<int,int>", {"left": 1, "right": 2}),
        (PARCEL, {"@class": "a.Other", "id": 1, "to": None}),
    ],
)
def test_a_value_that_does_not_fit_is_refused(spelling, value):
    with pytest.raises(UsageError, match="does not fit"):
        Gate(spelling).encode(value)


@pytest.mark.parametrize(
    ("spelling", "stored"),
    [
        ("enum<A,B>", "00000002"),
        ("local_date", "000007e7021d"),
        ("local_time", "18000000000000"),
        ("either<byte,byte>", "0201"),
    ],
)
def test_bytes_that_no_value_has_do_not_fit(spelling, stored):
    with pytest.raises(MismatchError, match="does not fit"):
        decoded(Gate(spelling), blob(b"\1" + bytes.fromhex(stored)))


def test_an_enum_has_its_name_and_a_condition_only_those():
    gate = Gate("enum<NEW,`on hold`>")
    element = blob(b"\1" + (1).to_bytes(4))
    assert decoded(gate, element) == text_of(gate, element) == parse_type(gate.type).from_json("on hold") == "on hold"
    with pytest.raises(ValueError, match="'PAID' is none of NEW, `on hold`"):
        parse_type(gate.type).from_json("PAID")


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"id": 7, "to": None}, "02 00 0000000000000007 01"),
        (
            {"@class": "a.Gift", "greeting": "a", "id": 7, "tags": None, "to": None},
            "04 0006 612e47696674 02 00 0261 00 0000000000000007 01 01",
        ),
        ({"@class": "a.Bulk", "id": 7, "pallets": 3, "to": None}, "08 00 02 00 0000000000000007 00 00000003 01"),
    ],
)
def test_a_subclass_has_its_own_fields_among_the_inherited_ones(value, stored):
    gate, element = Gate(PARCEL, "id"), blob(b"\1" + bytes.fromhex(stored))
    assert gate.encode(value) == element
    assert decoded(gate, element) == text_of(gate, element) == parse_type(PARCEL).from_json(value) == value
    assert spec_of(gate).plan.hash_code(element[5:]) == 7


def test_the_classes_of_a_pojo_share_flat_columns():
    gate = Gate(PARCEL)
    records = gate.encode_batch([{"id": 1, "to": "a"}, {"@class": "a.Bulk", "id": 2, "pallets": 3, "to": None}])
    (batch,) = Decoder([gate], arrow=True).feed((0, 0), records)
    assert pyarrow.record_batch(batch).to_pylist() == [
        {"@class": None, "greeting": None, "id": 1, "pallets": None, "tags": None, "to": "a"},
        {"@class": "a.Bulk", "greeting": None, "id": 2, "pallets": 3, "tags": None, "to": None},
    ]


def test_a_key_before_rest_is_found_in_a_subclass_too():
    whole, partial = Gate(PARCEL), Gate("pojo<id:long,j:rest(1),@`a.Gift`<greeting:string,tags:list<int>>>", "id")
    element = whole.encode({"@class": "a.Gift", "greeting": "a", "id": 7, "tags": None, "to": None})
    assert decoded(partial, element) == {"@class": "a.Gift", "greeting": "a", "id": 7, "j": b"\1\1"}
    assert spec_of(partial).plan.hash_code(element[5:]) == 7


def test_flink_2s_null_flags_reach_sets_and_subclasses():
    flagged = parse_type("tuple<set<int>,pojo<a:set<int>,@B<b:list<int>>>>").with_null_flags(everywhere=False)
    assert str(flagged) == "tuple<java_set<int>,pojo<a:nullable_set<int>,@B<b:nullable_list<int>>>>"


def test_a_set_is_a_list_until_a_checkpoints_records_show_flinks_flags(tmp_path):
    stated = "tuple<set<int>,long>"
    assert Gate(stated).type == "tuple<list<int>,long>"
    for written, items in ("list", [7, 8]), ("java_set", [7, None]), ("nullable_set", None):
        record = Gate(f"tuple<{written}<int>,long>").encode((items, 1))
        checkpoint = write_checkpoint(tmp_path / written, [Operator("sink", input={(0, 0, 0): record})])
        assert spill("cat", checkpoint, "--type", stated).lines[0]["value"] == [items, 1]
