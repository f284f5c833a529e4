"""Avro as Flink's `DataOutputEncoder` writes it, from a schema's JSON with every named type spelt out.

A union's value is given as a `Branch` here, since its bare value need not say which branch it has.
"""

import struct
from decimal import Decimal
from typing import NamedTuple

from .java import signed_bytes
from .values import blob, varint

FIXED = {"boolean": ">?", "int": ">i", "long": ">q", "float": ">f", "double": ">d"}


class Branch(NamedTuple):
    number: int
    value: object


def kind_of(schema):
    if isinstance(schema, list):
        return "union"
    return schema if isinstance(schema, str) else schema.get("logicalType", schema["type"])


def encode(schema, value, block_size=1000):
    match kind_of(schema):
        case "null":
            return b""
        case "string":
            return blob(value.encode())
        case "bytes":
            return blob(value)
        case "fixed":
            return value
        case "decimal":
            digits = int(Decimal(value.as_tuple()._replace(exponent=0)))
            return digits.to_bytes(schema["size"], signed=True) if "size" in schema else blob(signed_bytes(digits))
        case "enum":
            return struct.pack(">i", schema["symbols"].index(value))
        case "union":
            return struct.pack(">i", value.number) + encode(schema[value.number], value.value, block_size)
        case "record":
            return b"".join(encode(field["type"], value[field["name"]], block_size) for field in schema["fields"])
        case "array":
            return _blocks([encode(schema["items"], item, block_size) for item in value], block_size)
        case "map":
            pairs = [blob(key.encode()) + encode(schema["values"], item, block_size) for key, item in value.items()]
            return _blocks(pairs, block_size)
        case kind:
            return struct.pack(FIXED[kind], value)


def _blocks(items, size):
    blocks = [items[start : start + size] for start in range(0, len(items), size)]
    return b"".join(varint(len(block)) + b"".join(block) for block in blocks) + b"\0"


def mapped(schema, value, leaf, pairs, union, empty=()):
    """The value with each scalar, each map's list of pairs and each `Branch` put through its function."""

    def inner(schema, value):
        return mapped(schema, value, leaf, pairs, union, empty)

    match kind_of(schema):
        case "union":
            return union(schema, Branch(value.number, inner(schema[value.number], value.value)))
        case "record" if not schema["fields"]:
            return dict(empty)
        case "record":
            return {field["name"]: inner(field["type"], value[field["name"]]) for field in schema["fields"]}
        case "array":
            return [inner(schema["items"], item) for item in value]
        case "map":
            return pairs([(key, inner(schema["values"], item)) for key, item in value.items()])
    return leaf(schema, value)
