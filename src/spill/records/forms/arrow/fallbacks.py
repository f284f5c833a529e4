"""Other columns for the sound values that Java has, and that a field's usual Arrow column cannot hold.

Those are a map's null key, and an instant outside the years 1677 to 2262, which are all that a long of nanoseconds
reaches. A field is known by its path, as a refusal names it.
"""

from collections.abc import Iterator, Mapping

from spill.records.arrow_types import LIST, ArrowType
from spill.records.layouts import ClassTagged, Flagged, JavaString, Sentinel
from spill.records.types.base import ConvertedType, LogicalType
from spill.records.types.collections import Collection, MapType, NullableMap
from spill.records.types.structs import StructType

_NULLABLE = (JavaString, Flagged, Sentinel, ClassTagged)


def fields_below(field: LogicalType, path: str) -> Iterator[tuple[LogicalType, str]]:
    """Those of the children of its column, with their paths."""
    prefix = f"{path}." if path else ""
    if isinstance(field, Collection):
        yield field.item, f"{prefix}0"
    elif isinstance(field, StructType):
        yield from ((each, prefix + field.label(index)) for index, each in enumerate(field.fields))


def fallbacks_in(field: LogicalType, path: str = "") -> dict[str, list[str]]:
    """By the path of a value that may be refused: the formats to try in turn."""
    found = {}
    if _may_have_null_key(field):
        found[path] = [LIST]
    elif isinstance(field, ConvertedType) and (quantity := field.quantity()) and quantity.radix:
        usual = field.arrow_type().format
        if usual.startswith("tsn"):
            found[path] = [usual.replace("tsn", "tsu"), "u"]
    for each in fields_below(field, path):
        found |= fallbacks_in(*each)
    return found


def with_fallbacks(field: LogicalType, column: ArrowType, formats: Mapping[str, str], path: str = "") -> ArrowType:
    if not column.children:
        return column._replace(format=formats.get(path, column.format))
    below = zip(fields_below(field, path), column.children, strict=True)
    children = tuple(with_fallbacks(each, child, formats, its_path) for (each, its_path), child in below)
    if isinstance(field, MapType) and path in formats:
        pair = tuple(each._replace(nullable=True) for each in children[0].children)
        return column._replace(format=LIST, children=(ArrowType(children[0].format, "item", pair),))
    return column._replace(children=children)


def _may_have_null_key(field: LogicalType) -> bool:
    if not isinstance(field, MapType):
        return False
    return isinstance(field, NullableMap) or isinstance(field.fields[0].layout(), _NULLABLE)
