"""Flink's serializers as our types."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from spill.errors import UsageError
from spill.flink.graph.jar.child.reflection import Java, call_private, class_name, private, text_of
from spill.records.names import quoted
from spill.records.types.parser import parse_type

_BASE = "org.apache.flink.api.common.typeutils.base."
_RUNTIME = "org.apache.flink.api.java.typeutils.runtime."
_TABLE = "org.apache.flink.table.runtime.typeutils."
_DEEPEST_AVRO_KEY = 3
# The kind of Avro's `Utf8`, enum or UUID. It hashes as our string only once it has been made a `String`: a `Utf8`
# that is all ASCII may agree by chance, and so a sample proves nothing.
AVRO_TEXT = "avro text"
_PRIMITIVES = ("Boolean", "Byte", "Short", "Int", "Long", "Float", "Double", "Char")
_SCALARS = {
    **{f"{_BASE}{name}Serializer": name.lower() for name in (*_PRIMITIVES, "String", "Instant", "Date")},
    **{f"{_BASE}array.{name}PrimitiveArraySerializer": f"{name.lower()}[]" for name in _PRIMITIVES},
    f"{_BASE}array.StringArraySerializer": "string[]",
    f"{_BASE}BigDecSerializer": "bigdecimal",
    f"{_BASE}BigIntSerializer": "biginteger",
    f"{_BASE}SqlDateSerializer": "sql_date",
    f"{_BASE}SqlTimeSerializer": "sql_time",
    f"{_BASE}SqlTimestampSerializer": "sql_timestamp",
    f"{_BASE}LocalDateSerializer": "local_date",
    f"{_BASE}LocalTimeSerializer": "local_time",
    f"{_BASE}LocalDateTimeSerializer": "local_datetime",
}


class Shape(NamedTuple):
    """What a serializer writes. `text` is its type in our language, or None if we have none for it or for a part."""

    text: str | None
    # One of tuple, row, pojo, sql and avro for what has fields that a key can name, or `AVRO_TEXT`.
    kind: str = ""
    # The declared class, where values may be of another.
    java_class: Java = None
    # Its fields, or a collection's items, or a map's keys and values.
    parts: tuple["Shape", ...] = ()
    names: tuple[str, ...] = ()
    subclasses: tuple[Java, ...] = ()


def shape_of(serializer: Java, type_information: Java = None) -> Shape:
    name = class_name(serializer)
    if name in _SCALARS:
        return Shape(_SCALARS[name])
    if name == f"{_TABLE}RowDataSerializer":
        row_type = type_information.toLogicalType() if hasattr(type_information, "toLogicalType") else None
        return _sql_row(private(serializer, "types"), row_type)
    return _READERS[name](serializer) if name in _READERS else Shape(None)


def _composite(word: str, parts: Iterable[Shape], names: Sequence[str] = (), endings: Sequence[str] = ()) -> Shape:
    parts = tuple(parts)
    items = [f"{quoted(name)}:{part.text}" for name, part in zip(names, parts, strict=False)]
    text = f"{word}<{','.join([*(items or (str(part.text) for part in parts)), *endings])}>"
    return Shape(text if all(part.text for part in parts) else None, word, parts=parts, names=tuple(names))


def _inner(serializer: Java, *fields: str) -> list[Shape]:
    return [shape_of(private(serializer, field)) for field in fields]


def _fields(serializer: Java) -> list[Shape]:
    return list(map(shape_of, private(serializer, "fieldSerializers")))


def _row(serializer: Java) -> Shape:
    places = dict(private(serializer, "positionByName") or {})
    return _composite("row", _fields(serializer), [text_of(name) for name in sorted(places, key=places.__getitem__)])


def _pojo_fields(serializer: Java) -> tuple[list[Shape], list[str]]:
    return _fields(serializer), [text_of(field.getName()) for field in private(serializer, "fields")]


def _pojo(serializer: Java) -> Shape:
    parts, names = _pojo_fields(serializer)
    registered = private(serializer, "registeredSerializers")
    subclasses = {kind: (f"({tag})", registered[tag]) for kind, tag in private(serializer, "registeredClasses").items()}
    # It makes the serializer of any other subclass when it first meets one.
    subclasses |= {kind: ("", own) for kind, own in private(serializer, "subclassSerializerCache").items()}
    endings = {}
    for kind, (tag, own) in subclasses.items():
        if class_name(own) == class_name(serializer) and kind != private(serializer, "clazz"):
            added = [(part, name) for part, name in zip(*_pojo_fields(own), strict=True) if name not in names]
            word = f"@{quoted(text_of(kind.getName()))}{tag}"
            if text := _composite(word, [part for part, _ in added], [name for _, name in added]).text:
                endings[text] = kind
    shape = _composite("pojo", parts, names, sorted(endings))
    return shape._replace(java_class=private(serializer, "clazz"), subclasses=tuple(endings.values()))


def _enum(serializer: Java) -> Shape:
    return Shape(f"enum<{','.join(quoted(text_of(each.name())) for each in private(serializer, 'values'))}>")


def _unflagged(serializer: Java) -> Java:
    """The serializer behind a null flag, or None if this is no such wrapper."""
    is_plain = class_name(serializer) == f"{_RUNTIME}NullableSerializer" and not len(private(serializer, "padding"))
    return private(serializer, "originalSerializer") if is_plain else None


def _nullable(serializer: Java) -> Shape:
    """Flink 2 wraps the collections that it finds by reflection, and a list's items and a map's keys too."""
    inner = _unflagged(serializer)
    name = "" if inner is None else class_name(inner).removeprefix(_BASE)
    if name == "SetSerializer":
        return _composite("nullable_set", _inner(inner, "elementSerializer"))
    if name == "ListSerializer" and (item := _unflagged(private(inner, "elementSerializer"))) is not None:
        return _composite("nullable_list", [shape_of(item)])
    if name == "MapSerializer" and (key := _unflagged(private(inner, "keySerializer"))) is not None:
        return _composite("nullable_map", [shape_of(key), *_inner(inner, "valueSerializer")])
    return shape_of(private(serializer, "originalSerializer"))._replace(text=None)


def _avro(serializer: Java) -> Shape:
    schema = call_private(serializer, "getAvroSchema")
    return _avro_part(schema, private(serializer, "type"))._replace(text=f"avro<{text_of(schema.toString())}>")


def _avro_part(schema: Java, java_class: Java = None, depth: int = 0) -> Shape:
    """Only what leads to a key's field. A logical type has no text, since a conversion may give it any class."""
    kind = str(schema.getType().getName())
    if kind == "union":
        branches = [each for each in schema.getTypes() if each.getType().getName() != "null"]
        return _avro_part(branches[0], depth=depth) if len(branches) == 1 else Shape(None)
    logical = schema.getProp("logicalType")
    if kind == "enum" or (kind == "string" and logical == "uuid"):
        return Shape("string", AVRO_TEXT)
    if logical is not None:
        return Shape(None)
    if kind == "string" and schema.getProp("avro.java.string") != "String":
        return Shape("string", AVRO_TEXT)
    if kind != "record" or depth > _DEEPEST_AVRO_KEY:
        return Shape(kind)
    parts = tuple(_avro_part(field.schema(), depth=depth + 1) for field in schema.getFields())
    return Shape(kind, "avro", java_class, parts, tuple(str(field.name()) for field in schema.getFields()))


def _sql_row(types: Iterable[Java], row_type: Java) -> Shape:
    names = [text_of(name) for name in row_type.getFieldNames()] if hasattr(row_type, "getFieldNames") else []
    return _composite("sql", map(_sql_column, types), names)


def _sql_column(logical_type: Java) -> Shape:
    text = text_of(logical_type.asSummaryString())
    try:
        parse_type(f"sql<{text}>")
    except UsageError:
        return Shape("any")
    return Shape(text)


def _external(serializer: Java) -> Shape:
    """What `toDataStream` gives is stored as SQL stores it."""
    row_type = private(serializer, "dataType").getLogicalType()
    is_row = str(row_type.getTypeRoot()) == "ROW"
    return _sql_row(row_type.getChildren(), row_type) if is_row else Shape(None)


_READERS: dict[str, Callable[[Java], Shape]] = {
    f"{_BASE}EnumSerializer": _enum,
    f"{_BASE}GenericArraySerializer": lambda each: _composite("array", _inner(each, "componentSerializer")),
    f"{_BASE}ListSerializer": lambda each: _composite("list", _inner(each, "elementSerializer")),
    f"{_BASE}SetSerializer": lambda each: _composite("java_set", _inner(each, "elementSerializer")),
    f"{_BASE}MapSerializer": lambda each: _composite("map", _inner(each, "keySerializer", "valueSerializer")),
    f"{_RUNTIME}EitherSerializer": lambda each: _composite("either", _inner(each, "leftSerializer", "rightSerializer")),
    f"{_RUNTIME}NullableSerializer": _nullable,
    f"{_RUNTIME}PojoSerializer": _pojo,
    f"{_RUNTIME}RowSerializer": _row,
    f"{_RUNTIME}TupleSerializer": lambda each: _composite("tuple", _fields(each)),
    f"{_RUNTIME}kryo.KryoSerializer": lambda each: Shape(None, java_class=private(each, "type")),
    f"{_TABLE}ExternalSerializer": _external,
    "org.apache.flink.formats.avro.typeutils.AvroSerializer": _avro,
}
