"""From a value to its owner: Java's hash code, the key group, the subtask.

A key is a list of paths. A path is a tuple of field indexes or POJO field names, and `()` is the whole value.
"""

import math
import struct
from datetime import timedelta

from . import java, sql
from .murmur import int32, murmur2, murmur32
from .times import timestamp_nanos, timestamp_text
from .types import Type, parse
from .values import utf16_units

OBJECT_TYPES = {
    "tinyint": "byte",
    "smallint": "short",
    "bigint": "long",
    "decimal": "bigdecimal",
    "date": "local_date",
    "time": "local_time",
    "timestamp": "local_datetime",
    "timestamp_ltz": "instant",
}


def hash_code(type_, value, row_kind=0):
    type_ = parse(type_)
    if value is None:
        raise ValueError("a null key has no hash code")
    if type_.name in java.NULLS:
        return java.hash_code(type_.name, value)
    match type_.name:
        case "byte" | "short" | "int":
            return value
        case "char":
            return ord(value)
        case "long":
            return int32(value ^ value >> 32)
        case "boolean":
            return 1231 if value else 1237
        case "float":
            return 0x7FC00000 if math.isnan(value) else struct.unpack(">i", struct.pack(">f", value))[0]
        case "double":
            bits = 0x7FF8000000000000 if math.isnan(value) else struct.unpack(">q", struct.pack(">d", value))[0]
            return hash_code("long", bits)
        case "string":
            return _fold(0, utf16_units(value))
        case "instant":
            seconds, nanos = divmod(timestamp_nanos(value), 10**9)
            return int32(hash_code("long", seconds) + 51 * nanos)
        case "bytes":
            return _fold(1, struct.unpack(f"{len(value)}b", value))
        case "tuple" | "row":
            hashes = [_field_hash(child, field) for child, field in zip(type_.children, value, strict=True)]
            return _combine(type_.name, hashes, row_kind)
        case "sql":
            return murmur32(sql.encode_row(type_.children, value), 42)
    raise ValueError(f"{type_} has no known hash code")


def key_hash(type_, value, key, key_as=None, row_kind=0):
    """Return the hash code of a record's key. The row kind counts only where the key is a whole Row."""
    type_ = parse(type_)
    types, fields, in_sql = zip(*(_follow(type_, value, path) for path in key), strict=True)
    if all(in_sql) and key_as:
        return _combine_fields(key_as, *zip(*map(_as_object, types, fields), strict=True), [0] * len(key))
    if all(in_sql):
        return murmur32(sql.encode_row(types, fields), 42)
    if any(in_sql):
        raise ValueError("a key cannot mix SQL columns with other fields")
    kinds = [0 if path else row_kind for path in key]
    if len(key) == 1 and key_as is None:
        return hash_code(types[0], fields[0], kinds[0])
    return _combine_fields(key_as or ("row" if type_.name == "row" else "tuple"), types, fields, kinds)


def _combine_fields(form, types, fields, kinds):
    hashes = list(map(_field_hash, types, fields, kinds))
    if form != "lombok":
        return _combine(form, hashes)
    code = 1
    for type_, field, its_hash in zip(types, fields, hashes, strict=True):
        code = int32(59 * code + (43 if field is None else (97, 79)[field] if type_.name == "boolean" else its_hash))
    return code


def _as_object(column, value):
    """Return the type and the value that a column has outside SQL."""
    if column.name == "row" and value is not None:
        children, fields = zip(*map(_as_object, column.children, value), strict=True)
        return Type("row", children), fields
    if column.name == "interval_millis" and value is not None:  # a Duration hashes as an Instant does
        return Type("instant"), timestamp_text(Type("instant"), value // timedelta(microseconds=1) * 1000)
    return Type(OBJECT_TYPES.get(column.name, column.name)), value


def key_group(code, max_parallelism):
    mixed = murmur32(struct.pack("<i", code), 0)
    return (0 if mixed == -(2**31) else abs(mixed)) % max_parallelism


def kafka_partition(type_, key, partitions):
    """Return the partition that Kafka's producer chooses for a key, with the serializer for its type."""
    match parse(type_).name:
        case "string":
            # Java joins two halves of a surrogate pair, and writes a question mark for one that stands alone.
            joined = key.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "surrogatepass")
            data = joined.encode(errors="replace")
        case "bytes":
            data = key
        case name:
            data = key.to_bytes({"short": 2, "int": 4, "long": 8}[name], signed=True)
    return murmur2(data, 0x9747B28C) % 2**31 % partitions


def group_of_record(gate, value, row_kind, max_parallelism):
    """Return the key group of a record's value, under the gate's hash."""
    if gate.hash == "flink":
        return key_group(key_hash(gate.type, value, gate.key, gate.key_as, row_kind), max_parallelism)
    (path,) = gate.key
    type_, key, _ = _follow(parse(gate.type), value, path)
    if key is None or (gate.hash == "identity" and key not in range(max_parallelism)):
        raise ValueError(f"the key {key} has no key group")
    return key if gate.hash == "identity" else kafka_partition(type_, key, max_parallelism)


def owner(group, parallelism, max_parallelism, table=None):
    return table[group] if table else group * parallelism // max_parallelism


def _follow(type_, value, path):
    """Return the type and value at `path`, and whether that is an SQL column. A field of a null is null."""
    in_sql = False
    for step in path:
        in_sql = in_sql or type_.name == "sql"
        index = type_.names.index(step) if isinstance(step, str) else step
        if value is not None:
            value = value[type_.names[index] if type_.names else index]
        type_ = type_.children[index]
    return type_, value, in_sql


def _field_hash(type_, value, row_kind=0):
    return None if value is None else hash_code(type_, value, row_kind)


def _combine(container, hashes, row_kind=0):
    if container != "row":
        return _fold(int(container == "objects"), [code or 0 for code in hashes])
    return int32(31 * row_kind + _fold(1, [0 if code is None else 31 + code for code in hashes]))


def _fold(code, terms):
    for term in terms:
        code = int32(31 * code + term)
    return code
