"""What generated values do not reach of subclasses, binary arrays and Java's times: damage, limits and refusals."""

import json
import struct
from datetime import date

import pyarrow as pa
import pytest
from support import twin
from support.spills import write
from support.twin.values import blob

from spill import Decoder, Gate, MismatchError, UsageError, read_arrow, read_batches
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.gate import spec_of

PARCEL = "pojo<id:long,@Gift<fee:int,note:string>,@Bulk(3)<fee:int>,@Odd<fee:string>>"
PARCELS = [
    {"id": 1},
    {"@class": "Gift", "fee": 5, "id": 2, "note": "hi"},
    None,
    {"@class": "Bulk", "fee": None, "id": 3},
    {"@class": "Odd", "fee": "free", "id": 4},
]


def decode(type_, value):
    (record,) = Decoder([Gate(type_)]).feed((0, 0), blob(b"\1" + value))
    return record.value


def row_around(item):
    """A binary row of one column, which points to the item."""
    return blob(bytes(8) + struct.pack("<II", len(item), 16) + item + bytes(-len(item) % 8))


def test_the_classes_of_a_pojo_share_the_columns_of_one_name_and_type(scratch):
    gate = Gate(PARCEL)
    expected = {
        "@class": [None, "Gift", None, "Bulk", "Odd"],
        "fee": [None, 5, None, None, None],
        "fee@Odd": [None, None, None, None, "free"],
        "id": [1, 2, None, 3, 4],
        "note": [None, "hi", None, None, None],
    }
    with write(scratch, [(0, 0, gate.encode_batch(PARCELS))], gates=[gate]) as state:
        (batch,) = read_batches(state)
        assert pa.table(read_arrow(state)).to_pydict() == expected
    assert {name: column.tolist() for name, column in batch.columns.items()} == expected
    assert batch.columns["fee"].dtype == "i4"


def test_a_field_or_a_class_that_a_pojo_does_not_have_is_not_encoded():
    gate = Gate(PARCEL)
    with pytest.raises(UsageError, match="'Box' is none of its subclasses: Gift, Bulk, Odd"):
        gate.encode({"@class": "Box", "id": 1})
    with pytest.raises(UsageError, match="the type has no field 'fee'"):
        gate.encode({"id": 1, "fee": 2})
    with pytest.raises(UsageError, match="its note would be lost"):
        gate.encode_batch(pa.table({"@class": ["Bulk"], "fee": [1], "fee@Odd": [None], "id": [1], "note": ["hi"]}))


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (b"\4\0\3Box\2\1", "is marked as a subclass"),
        (b"\4\0\5Gifts\2\1", "is marked as a subclass"),
        (b"\10\2\2\1", "is marked as a subclass"),
        (b"\10\3\7\1\1", "has no POJO's flag after its subclass"),
        (b"\4\0\4Gift", "has no POJO's flag after its subclass"),
        (b"\3\1", "does not start with a POJO's flag"),
        (b"", "needs more bytes than remain"),
    ],
)
def test_a_subclass_that_is_not_stated_is_told_from_damage(stored, cause):
    with pytest.raises(MismatchError, match=cause):
        decode(PARCEL, stored)


def test_a_classs_name_is_in_javas_modified_utf8():
    stored = Gate("pojo<id:long,@`é𝒜`<>>").encode({"@class": "é𝒜", "id": None})[5:]
    assert stored.hex(" ") == "04 00 08 c3 a9 ed a0 b5 ed b2 9c 02 01"


@pytest.mark.parametrize(
    ("type_", "stored"),
    [
        ("local_date", struct.pack(">ibb", 1900, 2, 29)),
        ("local_date", struct.pack(">ibb", 2024, 4, 31)),
        ("local_date", struct.pack(">ibb", 2024, 13, 1)),
        ("local_date", struct.pack(">ibb", 10**9, 1, 1)),
        ("local_time", struct.pack(">bbbi", 24, 0, 0, 0)),
        ("local_time", struct.pack(">bbbi", 0, 0, 0, 10**9)),
        ("local_datetime", struct.pack(">ibbbbbi", 2024, 1, 1, 0, 60, 0, 0)),
        ("sql_timestamp", struct.pack(">qi", -1, 1_000_000)),
    ],
)
def test_a_time_that_java_does_not_have_does_not_fit(type_, stored):
    with pytest.raises(MismatchError, match="is no date or time that Java has"):
        decode(type_, stored)


def test_the_last_local_date_makes_its_column_text(scratch):
    gate, last = Gate("tuple<local_date>"), "+999999999-12-31"
    with pytest.raises(UsageError, match="out of range"):
        gate.encode(("+1000000000-01-01",))
    with write(scratch, [(0, 0, gate.encode_batch([(last,), (date(2000, 2, 29),)]))], gates=[gate]) as state:
        assert pa.table(read_arrow(state)).to_pydict() == {"f0": [last, "2000-02-29"]}


def test_a_multisets_null_makes_its_column_a_list_of_pairs(scratch):
    gate = Gate("sql<multiset<string>>")
    with write(scratch, [(0, 0, gate.encode(({None: 2},)))], gates=[gate]) as state:
        assert pa.table(read_arrow(state)).to_pydict() == {"f0": [[{"key": None, "value": 2}]]}


@pytest.mark.parametrize(
    ("column", "item", "cause"),
    [
        ("array<int>", b"", "needs more bytes than remain"),
        ("array<int>", struct.pack("<II", 2**32 - 1, 0), "declares more than the bytes that remain"),
        ("array<int>", struct.pack("<IIqq", 1, 0, 0, 0), "has a size that its items do not account for"),
        ("array<boolean>", struct.pack("<IIq", 1, 0, 2), "is neither 0 nor 1"),
        ("array<string>", struct.pack("<IIII", 1, 0, 8, 16), "points outside its row"),
        ("array<null>", struct.pack("<IIq", 1, 0, 0), "is not null"),
        ("map<int,int>", struct.pack("<Iq", 9, 0), "declares more than the bytes that remain"),
        ("map<int,int>", struct.pack("<IqIIq", 8, 0, 1, 0, 0), "has not as many values as keys"),
    ],
)
def test_a_damaged_binary_array_is_refused_with_the_cause(column, item, cause):
    with pytest.raises(MismatchError, match=cause):
        decode(f"sql<{column}>", row_around(item))


def test_items_that_all_point_to_the_same_bytes_are_not_each_read():
    """Reading each would take 100 ** 12 steps."""
    array = bytes(8)
    for _ in range(12):
        array = (struct.pack("<I16x", 100) + struct.pack("<II", len(array), 824) * 100 + bytes(4)) + array
    with pytest.raises(MismatchError, match="has a size that its items do not account for"):
        decode(f"sql<{'array<' * 13}int{'>' * 14}", row_around(array))


@pytest.mark.parametrize("column", ["raw", "array<int>", "map<int,int>", "interval_months", "row<raw>"])
def test_a_column_whose_object_has_no_known_hash_is_a_key_only_in_a_binary_row(column):
    assert Gate(f"sql<{column}>", key=0).key_group((None,)) == twin.key_group(twin.hash_code("sql<int>", (None,)), 128)
    with pytest.raises(UsageError, match="as a Java object"):
        Gate(f"sql<{column}>", key=0, key_as="field")


@pytest.mark.parametrize(
    ("named", "value"), [(False, [1, [[2], ["x"]], None]), (True, {"a": 1, "b": [[2], {"c": "x"}], "d": None})]
)
def test_fields_with_names_are_printed_as_objects_on_request(named, value):
    gate, out = Gate("row<a:int,b:tuple<sql<int>,sql<c:string>>,d:int>"), Text()
    stream = LineStream(out, spec_of(gate).plan, b'{"gate": 0', None, False, False, (), named=named)
    stream.feed(gate.encode((1, ((2,), ("x",)), None)))
    assert json.loads(out.take())["value"] == value
