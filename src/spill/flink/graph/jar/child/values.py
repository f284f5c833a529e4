"""Any Java object as plain values: by Java's, Avro's or protobuf's names for its fields."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache, partial
from typing import Any

from jpype import JClass

from spill.flink.graph.jar.child.reflection import Java, instance_fields, supertype_names, text_of
from spill.flink.graph.jar.child.scalars import SCALARS, Marked, binary, buffer_bytes, clock, day, moment
from spill.flink.graph.jar.child.shapes import Shape
from spill.records.types.iso8601 import SECOND

_UNDECLARED = Shape(None)
_DEEPEST = 100
_ABSTRACT = 0x400
# Kryo stores an object once, however often it is referred to, so few bytes can stand for many values.
_MOST_VALUES_FOR_A_BYTE = 100
_UNSIGNED = {"UINT32": 32, "FIXED32": 32, "UINT64": 64, "FIXED64": 64}
_AVRO_TIME = re.compile(r"(time|timestamp|local-timestamp)-(millis|micros|nanos)")
_AVRO_UNITS = {"millis": SECOND // 10**3, "micros": SECOND // 10**6, "nanos": 1}


class TooLargeError(Exception):
    pass


class _TooDeepError(Exception):
    pass


def plain(value: Java, declared: Shape, size: int, *, named: bool = False) -> object:
    """`size` is that of the value's bytes. If `named`, a row whose fields have names is a dict."""
    # Looking for cycles is slow, and so waits for a sign of one.
    try:
        return _Walk(size, named, None).value(value, declared)
    except _TooDeepError:
        try:
            return _Walk(size, named, JClass("java.util.IdentityHashMap")()).value(value, declared)
        except _TooDeepError:
            raise TooLargeError(f"its objects nest over {_DEEPEST} deep") from None


class _Walk:
    def __init__(self, size: int, named: bool, ancestors: Java) -> None:
        self.named = named
        self._allowed = _MOST_VALUES_FOR_A_BYTE * (size + _DEEPEST)
        self._ancestors = ancestors
        self._depth = 0

    def value(self, value: Java, declared: Shape = _UNDECLARED) -> object:
        if value is None:
            return None
        kind: type = type(value)
        if scalar := _scalar_of(kind):
            return scalar(value)
        self._allowed -= 1
        if self._allowed < 0:
            raise TooLargeError("it refers to the same objects too often")
        if self._depth == _DEEPEST:
            raise _TooDeepError
        if self._ancestors is not None and self._ancestors.put(value, value) is not None:
            return {"@cycle": text_of(value.getClass().getName())}
        self._depth += 1
        result = _composite_of(kind)(self, value, declared)
        self._depth -= 1
        if self._ancestors is not None:
            self._ancestors.remove(value)
        return result

    def items(self, items: Iterable[Java], declared: Shape) -> list[object]:
        item = _part(declared, 0)
        return [self.value(each, item) for each in items]

    def pairs(self, pairs: Iterable[tuple[Java, Java]], declared: Shape) -> Marked:
        key, item = _part(declared, 0), _part(declared, 1)
        return Marked("map", [[self.value(first, key), self.value(second, item)] for first, second in pairs])

    def fields(self, fields: Iterable[Java], declared: Shape) -> Marked:
        return Marked("tuple", [self.value(each, _part(declared, index)) for index, each in enumerate(fields)])


_Composite = Callable[[_Walk, Java, Shape], object]


def _part(declared: Shape, index: int) -> Shape:
    return declared.parts[index] if index < len(declared.parts) else _UNDECLARED


@cache
def _scalar_of(wrapper: Any) -> Callable[[Java], object] | None:
    """By the class that JPype has made for a Java class."""
    names = supertype_names(wrapper.class_)
    if known := next((name for name in SCALARS if name in names), None):
        return SCALARS[known]
    # Libraries are often moved to another package.
    if _has_suffix(names, ".protobuf.ByteString"):
        return lambda value: binary(bytes(value.toByteArray()))
    if _has_suffix(names, ".protobuf.Descriptors$EnumValueDescriptor"):
        return lambda value: text_of(value.getName())
    if _has_suffix(names, ".jackson.databind.JsonNode"):
        return lambda value: json.loads(text_of(value.toString()))
    return None


def _has_suffix(names: Iterable[str], suffix: str) -> bool:
    return any(name.endswith(suffix) for name in names)


@cache
def _composite_of(wrapper: Any) -> _Composite:
    kind = wrapper.class_
    names = supertype_names(kind)
    if kind.isArray():
        return _array if not kind.getComponentType().isPrimitive() else _primitive_array
    if known := next((name for name in _COMPOSITES if name in names), None):
        return _COMPOSITES[known]
    if _has_suffix(names, ".protobuf.Message"):
        return _ProtobufMessage()
    if re.fullmatch(r"scala\.Tuple[0-9]+(\$.*)?", str(kind.getName())):
        return lambda walk, value, declared: walk.fields(_scala_items(value.productIterator()), declared)
    if str(kind.getName()).startswith(("java.", "javax.", "sun.", "jdk.")):  # their fields are closed to us
        return lambda _, value, __: text_of(value.toString())
    fields = fields_by_name(instance_fields(kind))
    for field in fields.values():
        field.setAccessible(True)
    getters = [(name, field.get, declared_as(field.getGenericType())) for name, field in fields.items()]
    return partial(_object, kind, getters)


def is_plain_object(kind: Java) -> bool:
    """Whether its values are shown by the fields of its class."""
    wrapper = JClass(kind)
    if kind.isInterface() or kind.isPrimitive() or kind.getModifiers() & _ABSTRACT or _scalar_of(wrapper):
        return False
    return isinstance(_composite_of(wrapper), partial)


def fields_by_name(fields: list[Java]) -> dict[str, Java]:
    """One that a subclass's field hides has its class before its name."""
    visible = {text_of(field.getName()): field for field in fields}
    named = {}
    for field in fields:
        name = text_of(field.getName())
        named[name if visible[name] is field else f"@{text_of(field.getDeclaringClass().getName())}#{name}"] = field
    return named


def _object(
    kind: Java, getters: list[tuple[str, Java, Shape]], walk: _Walk, value: Java, declared: Shape
) -> dict[str, object]:
    is_declared = declared.java_class is None or declared.java_class is kind or declared.java_class == kind
    fields: dict[str, object] = {} if is_declared else {"@class": text_of(kind.getName())}
    for name, get, field_type in getters:
        fields[name] = walk.value(get(value), field_type)
    return fields


def declared_as(generic_type: Java) -> Shape:
    if isinstance(generic_type, JClass("java.lang.Class")):
        items = (declared_as(generic_type.getComponentType()),) if generic_type.isArray() else ()
        return Shape(None, java_class=generic_type, parts=items)
    if isinstance(generic_type, JClass("java.lang.reflect.ParameterizedType")):
        parts = tuple(map(declared_as, generic_type.getActualTypeArguments()))
        return Shape(None, java_class=generic_type.getRawType(), parts=parts)
    return Shape(None, java_class=JClass("java.lang.Object").class_)


def _array(walk: _Walk, value: Java, declared: Shape) -> object:
    return walk.items(value, declared)


def _primitive_array(walk: _Walk, value: Java, declared: Shape) -> object:
    boxed = JClass("java.lang.reflect.Array").get
    return [walk.value(boxed(value, index)) for index in range(len(value))]


def _scala_items(iterator: Java) -> Iterable[Java]:
    while iterator.hasNext():
        yield iterator.next()


def _row(walk: _Walk, row: Java, declared: Shape) -> object:
    names = row.getFieldNames(walk.named)
    if names is not None:
        return {text_of(name): walk.value(row.getField(name)) for name in names}
    return walk.fields(map(row.getField, range(row.getArity())), declared)


def _either(walk: _Walk, value: Java, declared: Shape) -> object:
    if value.isLeft():
        return {"left": walk.value(value.left(), _part(declared, 0))}
    return {"right": walk.value(value.right(), _part(declared, 1))}


def _avro_record(walk: _Walk, record: Java, declared: Shape) -> object:
    fields = record.getSchema().getFields()
    return {text_of(field.name()): _avro_value(walk, record.get(field.pos()), field.schema()) for field in fields}


def _avro_value(walk: _Walk, value: Java, schema: Java) -> object:
    """A generic record holds a time or a decimal as it is stored, and only its schema says what it is."""
    kind = str(schema.getType().getName())
    if value is None:
        return None
    if kind == "union":
        branches = [each for each in schema.getTypes() if each.getType().getName() != "null"]
        return _avro_value(walk, value, branches[0]) if len(branches) == 1 else walk.value(value)
    if kind == "array":
        return [_avro_value(walk, item, schema.getElementType()) for item in value]
    if kind == "map":
        item_type = schema.getValueType()
        return Marked("map", [[walk.value(key), _avro_value(walk, item, item_type)] for key, item in value.items()])
    logical = schema.getLogicalType()
    name = "" if logical is None else str(logical.getName())
    if name == "decimal" and (isinstance(value, JClass("java.nio.ByteBuffer")) or hasattr(value, "bytes")):
        digits = bytes(value.bytes()) if kind == "fixed" else buffer_bytes(value)
        return Marked("decimal", f"{Decimal(f'{int.from_bytes(digits, signed=True)}e-{logical.getScale()}'):f}")
    if name == "date" and isinstance(value, int):
        return day(int(value))
    if (time := _AVRO_TIME.fullmatch(name)) and isinstance(value, int):
        nanoseconds = int(value) * _AVRO_UNITS[time[2]]
        return clock(nanoseconds) if time[1] == "time" else moment(nanoseconds, utc=time[1] == "timestamp")
    return walk.value(value)


class _ProtobufMessage:
    """For one class. A field that is not set has its default, or is null if the message tells the two apart."""

    def __init__(self) -> None:
        # By descriptor, since one class holds the dynamic messages of every type.
        self._fields: dict[Java, list[tuple[str, Java, bool, bool, int]]] = {}

    def __call__(self, walk: _Walk, message: Java, declared: Shape) -> object:
        descriptor = message.getDescriptorForType()
        if (fields := self._fields.get(descriptor)) is None:
            fields = self._fields[descriptor] = list(map(self._describe, descriptor.getFields()))
        values: dict[str, object] = {}
        for name, field, is_optional, is_map, bits in fields:
            value: Any = None if is_optional and not message.hasField(field) else walk.value(message.getField(field))
            if is_map:
                value = Marked("map", [[entry["key"], entry["value"]] for entry in value])
            elif bits and value is not None:
                value = [each % (1 << bits) for each in value] if isinstance(value, list) else value % (1 << bits)
            values[name] = value
        return values

    @staticmethod
    def _describe(field: Java) -> tuple[str, Java, bool, bool, int]:
        kind = str(field.getType().name())
        tells_absence = kind == "MESSAGE" or field.getContainingOneof() is not None
        is_optional = not field.isRepeated() and (
            field.hasPresence() if hasattr(field, "hasPresence") else tells_absence
        )
        return text_of(field.getName()), field, bool(is_optional), bool(field.isMapField()), _UNSIGNED.get(kind, 0)


# By a class or an interface. The first that a value has decides.
_COMPOSITES: dict[str, _Composite] = {
    "org.apache.avro.generic.IndexedRecord": _avro_record,
    "org.apache.flink.api.java.tuple.Tuple": lambda walk, value, declared: walk.fields(
        map(value.getField, range(value.getArity())), declared
    ),
    "org.apache.flink.types.Row": _row,
    "org.apache.flink.types.Either": _either,
    "java.util.Map": lambda walk, value, declared: walk.pairs(
        ((entry.getKey(), entry.getValue()) for entry in value.entrySet()), declared
    ),
    "java.util.Map$Entry": lambda walk, value, declared: walk.fields((value.getKey(), value.getValue()), declared),
    "java.util.Collection": lambda walk, value, declared: walk.items(value.toArray(), declared),
    "java.util.Optional": lambda walk, value, declared: walk.value(value.orElse(None), _part(declared, 0)),
    "scala.Option": lambda walk, value, declared: None if value.isEmpty() else walk.value(value.get()),
    "scala.collection.Map": lambda walk, value, declared: walk.pairs(
        (tuple(_scala_items(pair.productIterator())) for pair in _scala_items(value.iterator())), declared
    ),
    "scala.collection.Iterable": lambda walk, value, declared: walk.items(_scala_items(value.iterator()), declared),
}
