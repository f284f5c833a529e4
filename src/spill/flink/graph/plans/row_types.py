"""From the type of a node's rows, which a compiled plan has as text or as an object, to our type."""

import re
from contextlib import suppress
from typing import Any

from spill.errors import UsageError
from spill.records.gate import PARTITIONERS, Gate, spec_of
from spill.records.names import QUOTED_NAME, quoted, unquoted
from spill.records.spec import GateSpec
from spill.records.types.base import MAX_NESTING
from spill.records.types.parser import parse_type

_UNREAD = "any"
_TOKEN = re.compile(r"`(?:[^`]|``)*+`|'(?:[^']|'')*+'|\w+|\S")
_NAME = re.compile(r"`(?:[^`]|``)*+`|\w+")
_BRACKETS = {"<": 1, "(": 1, ">": -1, ")": -1}
_SCALARS = {
    "CHAR": "STRING",
    "VARCHAR": "STRING",
    "BINARY": "BYTES",
    "VARBINARY": "BYTES",
    "RAW": "RAW",
}
_TIMESTAMPS = {"TIMESTAMP_WITHOUT_TIME_ZONE": "TIMESTAMP", "TIMESTAMP_WITH_LOCAL_TIME_ZONE": "TIMESTAMP_LTZ"}
_COLLECTIONS = {"ARRAY": ("elementType",), "MULTISET": ("elementType",), "MAP": ("keyType", "valueType")}
# Where each has its fields, and where a field has its type.
_ROWS = {"ROW": ("fields", "fieldType"), "STRUCTURED_TYPE": ("attributes", "attributeType")}


def row_spec(row_type: Any, partitioner: str | None, key: tuple[int, ...]) -> GateSpec | None:
    """None if it is no row. A key that we cannot hash is left out."""
    columns = [(name, _readable(column)) for name, column in _columns(_text(row_type, 0))]
    if not columns:
        return None
    text = f"sql<{','.join(f'{name}:{column}' for name, column in columns)}>"
    if not _parses(text):  # for its names
        text = f"sql<{','.join(column for _, column in columns)}>"
    if key and partitioner == "hash":
        with suppress(UsageError):
            return spec_of(Gate(text, key))
    with suppress(UsageError):
        return spec_of(Gate(text, partitioner=partitioner if partitioner and partitioner in PARTITIONERS else "hash"))
    return None


def _text(given: Any, depth: int) -> str:
    """As Flink would spell it."""
    if isinstance(given, str):
        return given
    if not isinstance(given, dict) or depth > MAX_NESTING or not isinstance(root := given.get("type"), str):
        return _UNREAD
    if root in _TIMESTAMPS:
        return f"{_TIMESTAMPS[root]}({given.get('precision')})"
    if root in _COLLECTIONS:
        return f"{root}<{', '.join(_text(given.get(part), depth + 1) for part in _COLLECTIONS[root])}>"
    if root == "DISTINCT_TYPE":
        return _text(given.get("sourceType"), depth + 1)
    if root in _ROWS and "superType" not in given:
        place, type_key = _ROWS[root]
        fields = given.get(place)
        if isinstance(fields, list) and all(isinstance(field, dict) for field in fields):
            texts = [f"{_backticked(field.get('name'))} {_text(field.get(type_key), depth + 1)}" for field in fields]
            return f"ROW<{', '.join(texts)}>"
    return _SCALARS.get(root, _UNREAD)


def _backticked(name: object) -> str:
    return "`" + str(name).replace("`", "``") + "`"


def _columns(row_type: str) -> list[tuple[str, str]]:
    """The name and the type of each."""
    tokens = _TOKEN.findall(row_type)
    if tokens[:2] != ["ROW", "<"]:
        return []
    columns: list[list[str]] = [[]]
    depth = 0
    for token in tokens[2:]:
        depth += _BRACKETS.get(token, 0)
        if depth < 0:
            break
        if token == "," and not depth:
            columns.append([])
        else:
            columns[-1].append(token)
    if depth >= 0 or not all(len(column) > 1 and _NAME.fullmatch(column[0]) for column in columns):
        return []
    return [
        (quoted(unquoted(name)) if QUOTED_NAME.fullmatch(name) else name, " ".join(rest)) for name, *rest in columns
    ]


def _readable(column: str) -> str:
    return column if _parses(f"sql<column:{column}>") else _UNREAD


def _parses(text: str) -> bool:
    try:
        parse_type(text)
    except UsageError:
        return False
    return True
