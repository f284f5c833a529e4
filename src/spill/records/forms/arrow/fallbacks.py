"""Other columns for the sound values that Java has, and that a field's usual Arrow column cannot hold.

Those are a map's null key; an instant outside the years 1677 to 2262, which are all that a long of nanoseconds
reaches; a date such as `LocalDate.MAX`; a time that is finer than its column; and a decimal in bytes that has more
digits than its schema says. A field is known by its path, as a refusal names it.
"""

from collections.abc import Iterator, Mapping

from spill.records._nodes import Kind, Measure
from spill.records.arrow_types import LIST, MAP, ArrowType
from spill.records.forms.arrow.formats import physical_of, tick_of
from spill.records.names import quoted
from spill.records.nodes import GUARDS, Node, is_integer, members_of, node_of, unguarded
from spill.records.types.base import LogicalType

_NULLABLE = {Kind.JAVA_STRING, Kind.UNION, *GUARDS}


def columns_below(node: Node, column: ArrowType, path: str) -> Iterator[tuple[Node, ArrowType, str]]:
    """The children of its column, each with its node and its path."""
    prefix = f"{path}." if path else ""
    for index, (member, child) in enumerate(zip(members_of(node), column.children, strict=True)):
        yield unguarded(member), child, f"{prefix}{quoted(node.labels[index]) if node.labels else index}"


def whole_node(root: LogicalType) -> Node:
    return unguarded(node_of(root.layout(), ""))


def fallbacks_in(root: LogicalType) -> dict[str, list[str]]:
    """By the path of a value that may be refused: the formats to try in turn."""
    return dict(_fallbacks(whole_node(root), root.arrow_type(), ""))


def _fallbacks(node: Node, column: ArrowType, path: str) -> Iterator[tuple[str, list[str]]]:
    if column.format == MAP:
        if node.kind == Kind.BINARY_MAP or node.children[0].children[0].kind in _NULLABLE:
            yield path, [LIST]
    elif node.quantity and node.quantity.radix and column.format.startswith("tsn"):
        yield path, [column.format.replace("tsn", "tsu"), "u"]
    elif _may_not_fit(node, column):
        yield path, ["u"]
    for each in columns_below(node, column, path):
        yield from _fallbacks(*each)


def _may_not_fit(node: Node, column: ArrowType) -> bool:
    physical = physical_of(column.format)
    if not node.quantity or physical.family == "string":
        return False
    if node.kind == Kind.JAVA_TIME:
        return node.quantity.measure != Measure.CLOCK
    if is_integer(node):
        return physical.tick > tick_of(node.quantity) or physical.width < node.width
    return node.kind in (Kind.COUNTED, Kind.FIXED)


def with_fallbacks(node: Node, column: ArrowType, formats: Mapping[str, str], path: str = "") -> ArrowType:
    if not column.children:
        return column._replace(format=formats.get(path, column.format))
    below = columns_below(node, column, path)
    children = tuple(with_fallbacks(each, child, formats, its_path) for each, child, its_path in below)
    if column.format == MAP and path in formats:
        pair = tuple(each._replace(nullable=True) for each in children[0].children)
        return column._replace(format=LIST, children=(ArrowType(children[0].format, "item", pair),))
    return column._replace(children=children)
