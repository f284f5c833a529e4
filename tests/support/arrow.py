"""The twin's values as PyArrow arrays, built with nothing of `spill`, and the many ways to lay one array out."""

from datetime import datetime
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
from hypothesis import strategies as st

from support.twin import Type, counts, java
from support.twin.times import EPOCH, timestamp_nanos
from support.twin.values import pairs

PLAIN = {
    **dict.fromkeys(["byte", "tinyint"], pa.int8()),
    **dict.fromkeys(["short", "smallint"], pa.int16()),
    **dict.fromkeys(["int", "enum", "interval_months"], pa.int32()),
    **dict.fromkeys(["long", "bigint"], pa.int64()),
    **dict.fromkeys(["char", "string", "biginteger", "bigdecimal"], pa.string()),
    **dict.fromkeys(["bytes", "rest", "any", "raw"], pa.binary()),
    **dict.fromkeys(["date", "date32"], pa.date32()),
    "interval_millis": pa.duration("ms"),
    "boolean": pa.bool_(),
    "float": pa.float32(),
    "double": pa.float64(),
    "time": pa.time32("ms"),
    "instant": pa.timestamp("ns", "UTC"),
}
UNITS = {0: "s", 3: "ms", 6: "us", 9: "ns"}
STRUCTS = ("tuple", "row", "sql", "pojo")
SIDES = ("left", "right")
MAPS = ("map", "nullable_map", "multiset")


class NotInArrow(Exception):
    """A value that its column cannot hold."""


def class_columns(type_):
    """The name, the field's name and type, and the classes of each column of a POJO with subclasses, but the first."""
    columns = {}
    for class_name in (None, *(each.name for each in type_.subclasses)):
        whole = type_.of_class(class_name)
        for name, child in zip(whole.names, whole.children, strict=True):
            is_taken = any(name == other for other, _ in columns)
            column = columns.setdefault((name, child), (f"{name}@{class_name}" if is_taken else name, name, child, []))
            column[-1].append(class_name)
    return sorted(columns.values(), key=lambda column: column[1])


def members_of(type_):
    """The names and types of a struct's members."""
    if type_.subclasses:
        return [("@class", Type("string")), *((column, child) for column, _, child, _ in class_columns(type_))]
    names = SIDES if type_.name == "either" else type_.names or [f"f{n}" for n in range(len(type_.children))]
    return list(zip(names, type_.children, strict=True))


def member_values(type_, value):
    if type_.subclasses:
        its_class = value.get("@class")
        return [its_class, *(value[name] if its_class in each else None for _, name, _, each in class_columns(type_))]
    return [value.get(name) for name in names_of(type_)] if isinstance(value, dict) else value


def names_of(type_):
    return [name for name, _ in members_of(type_)]


def arrow_type(type_):
    name, children = type_.name, [arrow_type(child) for child in type_.children]
    if name == "enum" and type_.names:
        return pa.string()
    if name in java.COUNTED_AS:
        return arrow_type(java.COUNTED_AS[name])
    if name in PLAIN:
        return PLAIN[name]
    if name in (*STRUCTS, "either"):
        return pa.struct((member, arrow_type(child)) for member, child in members_of(type_))
    if children:
        return pa.map_(*children) if name in MAPS else pa.list_(*children)
    if name.startswith("decimal"):
        return pa.decimal128(*type_.numbers)
    digits = type_.numbers[0] if "64" in name else max(3, -(-type_.numbers[0] // 3) * 3)
    if name == "time64":
        return (pa.time32 if digits <= 3 else pa.time64)(UNITS[digits])
    if name == "duration64":
        return pa.duration(UNITS[digits])
    return pa.timestamp(UNITS[digits], "UTC" if name.endswith("ltz") else None)


def _for_pyarrow(type_, value):
    name, children = type_.name, type_.children
    if value is None:
        return None
    if name in java.COUNTED_AS:
        count, bits = counts.count_of(java.COUNTED_AS[name], value), arrow_type(type_).bit_width
        if not -(2 ** (bits - 1)) <= count < 2 ** (bits - 1):
            raise NotInArrow
        return count
    if name in java.NULLS:
        return java.text_of(name, value)
    if isinstance(value, Decimal):
        return value
    if name in (*STRUCTS, "either"):
        members = zip(members_of(type_), member_values(type_, value), strict=True)
        return {member: _for_pyarrow(child, field) for (member, child), field in members}
    if name in MAPS:
        if any(key is None for key, _ in pairs(value)):
            raise NotInArrow
        return [tuple(map(_for_pyarrow, children, pair)) for pair in pairs(value)]
    if children:
        return [_for_pyarrow(children[0], item) for item in value]
    if name in counts.NAMES:
        return counts.count_of(type_, value)
    if name in ("instant", "timestamp", "timestamp_ltz", "time"):
        nanos = timestamp_nanos(datetime.combine(EPOCH, value) if name == "time" else value)
        count = nanos // {"ms": 10**6, "us": 10**3, "ns": 1}[arrow_type(type_).unit]
        if not -(2**63) <= count < 2**63:
            raise NotInArrow
        return count
    if isinstance(value, str) and any(0xD800 <= ord(letter) < 0xE000 for letter in value):
        raise NotInArrow
    return value


def array_of(type_, values):
    return pa.array([_for_pyarrow(type_, value) for value in values], arrow_type(type_))


def is_in_arrow(type_, value):
    try:
        _for_pyarrow(type_, value)
    except NotInArrow:
        return False
    return True


def table_of(type_, values):
    """As `read_arrow` should give them. All fields of a null record are null."""
    array = array_of(type_, values)
    return pa.table(array.flatten(), names_of(type_)) if type_.name in STRUCTS else pa.table({"value": array})


def exactly(data):
    """For comparing: NaN equals itself, the two zeros differ, and a time need not fit Python's class."""

    def plain(scalar):
        if not scalar.is_valid:
            return None
        if pa.types.is_struct(scalar.type):
            return [plain(scalar[index]) for index in range(len(scalar))]
        if pa.types.is_nested(scalar.type):
            return list(map(plain, scalar.values))
        return scalar.value if pa.types.is_temporal(scalar.type) else repr(scalar.as_py())

    table = pa.table(data)
    table.validate(full=True)
    return table.schema, [list(map(plain, column)) for column in table.columns]


def laid_out_anew(draw, array):
    """The same values at an offset, in any layout or type that should give the same bytes."""
    skipped = len(array) * draw(st.integers(0, 1))
    longer = pa.concat_arrays([array[:skipped], array])
    if pa.types.is_struct(array.type):
        fields = [laid_out_anew(draw, longer.field(index)) for index in range(array.type.num_fields)]
        changed = pa.StructArray.from_arrays(fields, [field.name for field in array.type], mask=longer.is_null())
    elif pa.types.is_nested(array.type):
        changed = _other_list(draw, longer)
    elif draw(st.integers(0, 3)) < 3:
        changed = longer.cast(draw(st.sampled_from([array.type, *_other_types(array.type)])))
    else:
        index_type = draw(st.sampled_from([pa.uint16(), pa.int32(), pa.int64()]))
        changed = pa.DictionaryArray.from_arrays(pa.array(range(len(longer))[::-1], index_type), longer[::-1])
    return changed[skipped:]


def _other_list(draw, array):
    offsets, items, nulls = array.offsets.to_pylist(), laid_out_anew(draw, array.values), array.is_null()
    match draw(st.sampled_from(["same", "list", "large", "view"])):
        case "list":
            return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=nulls)
        case "large":
            return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), items, mask=nulls)
        case "view":
            sizes = pa.array([end - start for start, end in pairwise(offsets)], pa.int32())
            return pa.ListViewArray.from_arrays(pa.array(offsets[:-1], pa.int32()), sizes, items, mask=nulls)
    return array


def _other_types(kind):
    if pa.types.is_decimal(kind):
        return [pa.decimal256(kind.precision + 2, kind.scale + (kind.precision < 38))]
    return {
        pa.string(): [pa.large_string(), pa.string_view()],
        pa.binary(): [pa.large_binary(), pa.binary_view()],
        pa.int8(): [pa.int64()],
        pa.int32(): [pa.int64()],
        pa.float32(): [pa.float64()],
        pa.time32("ms"): [pa.time64("ns")],
        pa.date32(): [pa.date64()],
    }.get(kind, [])
