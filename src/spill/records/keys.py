"""Which fields make a key, and who owns a key group."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from spill.arguments import as_integer, check_integer
from spill.errors import UsageError
from spill.records._nodes import Hashing
from spill.records.names import quoted, split_outside_quotes, unquoted
from spill.records.types.base import LogicalType
from spill.records.types.collections import Collection
from spill.records.types.intervals import MonthInterval
from spill.records.types.parser import suggestion
from spill.records.types.sql import Raw, SqlRow
from spill.records.types.structs import ObjectType, StructType

MAX_PARALLELISM = 32768
WHOLE_VALUE = "*"
HASHES = {"flink": Hashing.FLINK, "kafka": Hashing.KAFKA, "identity": Hashing.IDENTITY}
# The values of `key_as` that stand for a class's own `hashCode`.
CLASS_FORMS = ("record", "objects", "lombok")

FieldPath = tuple[int, ...]
KeyFields = int | str | Sequence[int | str]


def check_parallelism(name: str, value: object, most: int = MAX_PARALLELISM) -> int:
    return check_integer(name, value, 1, most)


def owner_of(key_group: int, parallelism: int, max_parallelism: int) -> int:
    return key_group * parallelism // max_parallelism


def key_groups_of(subtask: int, parallelism: int, max_parallelism: int) -> range:
    def first_group(owner: int) -> int:
        return (owner * max_parallelism + parallelism - 1) // parallelism

    return range(first_group(subtask), first_group(subtask + 1))


def parse_hash(name: object) -> str:
    if (word := str(name).strip().lower()) not in HASHES:
        raise UsageError(f"{name!r:.80} is no hash; {suggestion(word, HASHES)}")
    return word


def parse_key(root: LogicalType, key: KeyFields, key_as: str | None) -> tuple[FieldPath, ...]:
    """The paths can be hashed, unless they are an `open_key_in` the type."""
    if isinstance(key, str) and not _names_a_field(root, key):
        key = split_outside_quotes(re.sub(r"^\s*[\[(](.*)[\])]\s*$", r"\1", key), ",")
    fields = key if isinstance(key, list | tuple) else [key]
    paths = tuple(parse_field(root, field) for field in fields)
    if paths == ((),) and isinstance(root, SqlRow):  # SQL hashes a projection, which leaves out the row kind
        paths = tuple((column,) for column in range(len(root.fields)))
    if not paths or len(set(paths)) < len(paths):
        raise UsageError(f"a key names one or more different fields, not {key!r:.80}")
    if open_key_in(root, paths, key_as) is not None:
        return paths
    for path in paths:
        field = field_at(root, path)
        reason = why_unhashable(field)
        if key_as and is_sql_column(root, path):
            reason = reason or next(filter(None, map(_why_no_java_hash, field.walk())), None)
        if reason:
            raise UsageError(f"field {path_text(root, path)} cannot be a key: {reason}")
    return paths


def open_key_in(root: LogicalType, paths: tuple[FieldPath, ...], key_as: str | None) -> FieldPath | None:
    """The object that the key names, if it names one without saying which fields its class hashes, in what order."""
    is_object = len(paths) == 1 and isinstance(field_at(root, paths[0]), ObjectType)
    return paths[0] if is_object and (key_as in CLASS_FORMS or (key_as is None and paths[0])) else None


def is_sql_column(root: LogicalType, path: FieldPath) -> bool:
    return bool(path) and isinstance(field_at(root, path[:-1]), SqlRow)


def _why_no_java_hash(column: LogicalType) -> str | None:
    if isinstance(column, Collection | Raw | MonthInterval):
        return f"as a Java object, the type {column.name} has no hash rule here: use a key function"
    return None


def parse_field(root: LogicalType, given: object) -> FieldPath:
    if isinstance(given, float):
        raise UsageError(f'a field is not a float: write {given!r} in quotes, as "{given}", to reach into a nested one')
    if not isinstance(given, str) and as_integer(given) is None:
        raise UsageError(f"a field is an index or a name, not {given!r:.80}")
    if not isinstance(given, str) and isinstance(root, StructType):
        return (_field_number(root, str(given)),)  # even if a field has that number as its name
    text = quoted(given) if isinstance(given, str) and _names_a_field(root, given) else str(given).strip()
    if text == WHOLE_VALUE or (text == "0" and not isinstance(root, StructType)):
        return ()
    path: FieldPath = ()
    for step in split_outside_quotes(text, "."):
        path += (_field_index(field_at(root, path), unquoted(step.strip())),)
    return path


def _names_a_field(root: LogicalType, text: str) -> bool:
    """A column's name may hold a dot, a comma or a space."""
    return isinstance(root, StructType) and text in root.names and text != WHOLE_VALUE


def _field_index(parent: LogicalType, step: str) -> int:
    if not isinstance(parent, StructType):
        raise UsageError(f"{parent!s:.200} has no field {step!r:.80}: it has no fields")
    if step in parent.names:
        return parent.names.index(step)
    alike = [index for index, name in enumerate(parent.names) if name.lower() == step.lower()]
    if len(alike) == 1:
        return alike[0]
    return _field_number(parent, step)


def _field_number(parent: StructType, step: str) -> int:
    number = re.fullmatch(r"([0-9]{1,9})" if parent.names else r"[fF]?([0-9]{1,9})", step)
    if number and int(number[1]) < len(parent.fields):
        return parent.written[int(number[1])] if parent.written else int(number[1])
    known = ", ".join(map(quoted, parent.names)) or f"0 to {len(parent.fields) - 1}"
    raise UsageError(f"{parent!s:.200} has no field {step!r:.80}: its fields are {known}")


def field_at(root: LogicalType, path: FieldPath) -> LogicalType:
    for index in path:
        root = root.fields[index]
    return root


def value_at(field: LogicalType, path: FieldPath, value: Any) -> Any:
    """In a decoded value. It is None also where a field around it is null."""
    for index in path:
        if value is None:
            break
        assert isinstance(field, StructType)
        value, field = field.field_of(value, index), field.fields[index]
    return value


def path_text(root: LogicalType, path: FieldPath) -> str:
    return ".".join(field_at(root, path[:depth]).label(index) for depth, index in enumerate(path)) or WHOLE_VALUE


def why_unhashable(root: LogicalType) -> str | None:
    return next((field.why_unhashable.format(name=field.name) for field in root.walk() if field.why_unhashable), None)


def hashable_fields(root: LogicalType, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Every field that could be a key, the whole value included."""
    field = field_at(root, path)
    if isinstance(field, StructType):
        for index in range(len(field.fields)):
            yield from hashable_fields(root, (*path, index))
    if not why_unhashable(field):
        yield path
