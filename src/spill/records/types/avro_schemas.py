"""From an Avro schema to its types, and to its standard spelling.

That spelling is compact JSON with full names and logical types, and without docs, defaults, aliases and whatever else
changes neither the bytes nor the values. Each named type is defined where it is first used.
"""

import json
import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

from spill.records.types import avro
from spill.records.types.base import MOST_REPEATED_FIELDS, LogicalType, check_nesting
from spill.records.types.counts import Date32, Timestamp64, Timestamp64Ltz
from spill.records.types.java import Boolean, Double, Float, Int, Long
from spill.records.types.sql import NullType

_PRIMITIVES: dict[str, LogicalType] = {
    "null": NullType(),
    "boolean": Boolean(),
    "int": Int(),
    "long": Long(),
    "float": Float(),
    "double": Double(),
    "bytes": avro.AvroBytes(),
    "string": avro.AvroString(),
}
_UNITS = {"millis": (3,), "micros": (6,), "nanos": (9,)}
# By what is stored and the `logicalType`. As Avro demands, one that is unknown or invalid is ignored.
_LOGICAL_TYPES: dict[tuple[str, str], LogicalType] = {
    ("int", "date"): Date32(),
    ("int", "time-millis"): avro.AvroTime(parameters=(3,)),
    ("long", "time-micros"): avro.AvroTime(parameters=(6,)),
    ("string", "uuid"): avro.AvroString(),
    **{("long", f"timestamp-{unit}"): Timestamp64Ltz(parameters=digits) for unit, digits in _UNITS.items()},
    **{("long", f"local-timestamp-{unit}"): Timestamp64(parameters=digits) for unit, digits in _UNITS.items()},
}
_NAMED_KINDS = ("record", "error", "enum", "fixed")
# Java takes more in a name than the specification does. This keeps out only what a column's name cannot hold, and the
# marks of the type language.
_NAME = re.compile(r"[^<`\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,255}")
_LARGEST_FIXED = 1 << 24
_MOST_DECIMAL_DIGITS = 1000


class _Read(NamedTuple):
    """A schema that was read. In `standard`, a named type is defined at each use. `size` counts its fields so too."""

    type: LogicalType
    standard: Any
    null: avro.NullPlace = None
    size: int = 0
    height: int = 0

    @property
    def label(self) -> str:
        """What tells it from the other branches of a union."""
        return str(
            self.standard if isinstance(self.standard, str) else self.standard.get("name", self.standard["type"])
        )


class _Fault(ValueError):
    """Its message has the place."""


def record_of_schema(schema: object) -> avro.AvroRecord:
    """Takes the parsed JSON of a record, or of a list of named types with one record that no other uses.

    Raises `ValueError`, with the field's path.
    """
    reader = _Reader()
    listed = [reader.read(each, "", "", 0) for each in (schema if isinstance(schema, list) else [schema])]
    records = [each for each in listed if isinstance(each.type, avro.AvroRecord) and each.label not in reader.used]
    if not records:
        raise ValueError("the schema is no record, and Flink sends only records")
    if len(records) > 1:
        names = ", ".join(each.label for each in records)
        raise ValueError(f"the schema lists several records, so keep only the one that is sent: {names:.200}")
    record, standard = records[0].type, _defined_once(records[0].standard, "", set())
    assert isinstance(record, avro.AvroRecord)
    if not record.fields:
        raise ValueError("the schema's record has no fields")
    return replace(record, schema=json.dumps(standard, separators=(",", ":"), ensure_ascii=False))


class _Reader:
    def __init__(self) -> None:
        # None while its own fields are being read.
        self._named: dict[str, _Read | None] = {}
        self.used: set[str] = set()

    def read(self, schema: object, namespace: str, path: str, depth: int) -> _Read:
        try:
            read = self._any(schema, namespace, path, depth)
            check_nesting(read.height)
            if read.size > MOST_REPEATED_FIELDS:
                raise ValueError(f"it has over {MOST_REPEATED_FIELDS} fields, if a named type counts at each use")
        except _Fault:
            raise
        except ValueError as error:
            raise _Fault(f"in the schema{f', at the field {path:.200}' if path else ''}: {error}") from None
        return read

    def _any(self, schema: object, namespace: str, path: str, depth: int) -> _Read:
        check_nesting(depth)
        if isinstance(schema, list):
            return self._union(schema, namespace, path, depth)
        if isinstance(schema, str):
            return self._reference(schema, namespace)
        if not isinstance(schema, dict):
            raise ValueError(f"{json.dumps(schema):.40} is no type: that is a name, a list or an object")
        kind = _attribute(schema, "type", str)
        if kind in _NAMED_KINDS:
            return self._definition(schema, namespace, path, depth)
        if kind == "array":
            item = self.read(_attribute(schema, "items", object), namespace, path, depth + 1)
            return _around(avro.AvroArray((item.type,), null=item.null), {"type": kind, "items": item.standard}, [item])
        if kind == "map":
            value = self.read(_attribute(schema, "values", object), namespace, path, depth + 1)
            key = self._reference("string", "")
            made = avro.AvroMap((key.type, value.type), null=value.null)
            return _around(made, {"type": kind, "values": value.standard}, [key, value])
        logical = str(schema.get("logicalType"))
        if (kind, logical) in _LOGICAL_TYPES:
            return _Read(_LOGICAL_TYPES[kind, logical], {"type": kind, "logicalType": logical})
        return (kind == "bytes" and _decimal(schema, {"type": kind})) or self._reference(kind, namespace)

    def _reference(self, name: str, namespace: str) -> _Read:
        if name in _PRIMITIVES:
            return _Read(_PRIMITIVES[name], name)
        full_name = next((each for each in (_full_name(name, namespace), name) if each in self._named), None)
        if full_name is None:
            raise ValueError(
                f"{name!r:.80} is no type, or is not defined before it is used. "
                "If another file defines it, put both schemas in one JSON list, that one first"
            )
        if (named := self._named[full_name]) is None:
            raise ValueError(
                f"{full_name:.200} holds itself, and a recursive schema can be read only with the job's jar"
            )
        self.used.add(full_name)
        return named

    def _definition(self, schema: dict[str, Any], namespace: str, path: str, depth: int) -> _Read:
        if schema.get("namespace") is not None:
            namespace = _attribute(schema, "namespace", str)
        name = _checked_name(_full_name(_checked_name(_attribute(schema, "name", str)), namespace))
        if name in self._named or name in _PRIMITIVES:
            raise ValueError(f"the name {name:.200} is defined twice")
        self._named[name] = None
        if schema["type"] == "enum":
            symbols = tuple(map(_checked_name, _attribute(schema, "symbols", list)))
            read = _Read(avro.AvroEnum.of(symbols), {"type": "enum", "name": name, "symbols": symbols})
        elif schema["type"] == "fixed":
            read = _fixed(schema, name)
        else:
            read = self._record(_attribute(schema, "fields", list), name, path, depth)
        self._named[name] = read
        return read

    def _record(self, fields: list[object], full_name: str, path: str, depth: int) -> _Read:
        by_name: dict[str, _Read] = {}
        for field in fields:
            if not isinstance(field, dict):
                raise ValueError(f"a field of {full_name:.200} is no object with a name and a type")
            name = _checked_name(_attribute(field, "name", str))
            if name in by_name:
                raise ValueError(f"{full_name:.200} has two fields named {name:.80}")
            own_path = f"{path}.{name}" if path else name
            by_name[name] = self.read(field.get("type"), full_name.rpartition(".")[0], own_path, depth + 1)
        members = list(by_name.values())
        record = avro.AvroRecord(
            tuple(each.type for each in members),
            names=tuple(by_name),
            full_name=full_name,
            nulls=tuple(each.null for each in members),
        )
        listed = [{"name": name, "type": each.standard} for name, each in by_name.items()]
        return _around(record, {"type": "record", "name": full_name, "fields": listed}, members)

    def _union(self, schemas: list[object], namespace: str, path: str, depth: int) -> _Read:
        if not schemas or any(isinstance(each, list) for each in schemas):
            raise ValueError("a union has one or more branches, and none of them is a union")
        branches = [self.read(each, namespace, path, depth) for each in schemas]
        labels, standard = tuple(each.label for each in branches), [each.standard for each in branches]
        if len(set(labels)) < len(labels):
            raise ValueError("a union has two branches of one type")
        if len(labels) == 2 and "null" in labels:
            other = branches[1 - labels.index("null")]
            return other._replace(standard=standard, null=0 if labels[0] == "null" else 1)
        return _around(avro.AvroUnion(tuple(each.type for each in branches), labels=labels), standard, branches)


def _around(made: LogicalType, standard: object, members: list[_Read]) -> _Read:
    height = 1 + max((each.height for each in members), default=-1)
    return _Read(made, standard, size=sum(1 + each.size for each in members), height=height)


def _fixed(schema: dict[str, Any], name: str) -> _Read:
    size = schema.get("size")
    if type(size) is not int or not 0 < size <= _LARGEST_FIXED:
        raise ValueError(f"the size of {name:.200} is a whole number from 1 to {_LARGEST_FIXED}")
    standard = {"type": "fixed", "name": name, "size": size}
    return _decimal(schema, standard, size) or _Read(avro.AvroBytes(parameters=(size,)), standard)


def _decimal(schema: dict[str, Any], standard: dict[str, Any], *size: int) -> _Read | None:
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if schema.get("logicalType") != "decimal" or type(precision) is not int or type(scale) is not int:
        return None
    most = min([_MOST_DECIMAL_DIGITS, *(int(math.log10(2) * (8 * each - 1)) for each in size)])
    if not (1 <= precision <= most and 0 <= scale <= precision):
        return None
    standard = standard | {"logicalType": "decimal", "precision": precision, "scale": scale}
    return _Read(avro.AvroDecimal(parameters=(precision, scale, *size)), standard)


def _attribute(schema: dict[str, Any], name: str, kind: type) -> Any:
    if name not in schema or not isinstance(schema[name], kind):
        wanted = " as text" if kind is str else " as a list" if kind is list else ""
        raise ValueError(f'an object lacks "{name}"{wanted}')
    return schema[name]


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"{name!r:.40} is no name")
    return name


def _full_name(name: str, namespace: str) -> str:
    return name.removeprefix(".") if "." in name or not namespace else f"{namespace}.{name}"


def _defined_once(standard: Any, namespace: str, defined: set[str]) -> Any:
    if isinstance(standard, list):
        return [_defined_once(branch, namespace, defined) for branch in standard]
    if isinstance(standard, str):
        return standard
    spelt = dict(standard)
    if name := standard.get("name"):
        would_inherit = namespace and "." not in name
        if name in defined:
            return f".{name}" if would_inherit else name
        defined.add(name)
        spelt |= {"namespace": ""} if would_inherit else {}
        namespace = name.rpartition(".")[0]
    for inner in spelt.keys() & {"items", "values"}:
        spelt[inner] = _defined_once(spelt[inner], namespace, defined)
    if "fields" in spelt:
        spelt["fields"] = [each | {"type": _defined_once(each["type"], namespace, defined)} for each in spelt["fields"]]
    return spelt
