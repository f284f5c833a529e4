"""Weighs a key's nodes, so that the kernels can add up Java's hash code of the key as they come by its fields."""

from array import array

from spill.records._hashes import string_hash
from spill.records._nodes import Format, Kind
from spill.records.layouts import HashRule, row_hash
from spill.records.nodes import Node, cannot, is_integer, unguarded

_FALSE_CODE, _TRUE_CODE = 1237, 1231


def weigh_fields(nodes: list[Node], rule: HashRule, factor: int = 1, *, are_columns: bool = False) -> None:
    """Columns of a binary row count as the Java objects that they become outside SQL."""
    for node, weight in zip(nodes, rule.weights, strict=True):
        slope, shift = 1, 0
        if unguarded(node).format == Format.BOOLEAN:  # the rule's two codes lie on a line through Java's two
            slope = (rule.booleans[0] - rule.booleans[1]) // (_FALSE_CODE - _TRUE_CODE)
            shift = rule.booleans[1] - slope * _TRUE_CODE
        bias = factor * weight * (rule.presence + shift)
        _weigh(unguarded(node), factor * weight * slope % 2**32, bias, is_column=are_columns)


def _weigh(node: Node, factor: int, bias: int, *, is_column: bool) -> None:
    """Have the node add `factor * its hash code + bias` to the key's hash code, unless it is null.

    Each rule is a sum, so the rules of all the structs around a field come to one factor for that field.
    """
    rule = row_hash(len(node.children)) if is_column and node.kind == Kind.BINARY_ROW else node.hash
    if rule:
        weigh_fields(node.children, rule, factor, are_columns=is_column)
        bias += factor * rule.start
    elif is_column and not _is_known_object(node):
        raise cannot("hash this column as a Java object", node.path)
    elif not is_column and not _has_own_hash(node):
        raise cannot(f"hash a {node.kind.name} without a rule", node.path)
    if node.kind == Kind.ENUM:
        node.codes = array("I", (string_hash(name.encode()) for name in node.labels)).tobytes()
    node.factor = (node.factor + factor) % 2**32
    node.bias = (node.bias + bias) % 2**32


def _has_own_hash(node: Node) -> bool:
    if node.kind == Kind.FIXED:
        return node.format != Format.BYTES
    if node.kind == Kind.COUNTED:
        return not node.quantity
    return node.kind in (Kind.JAVA_STRING, Kind.BINARY_ROW, Kind.BIG_INTEGER, Kind.JAVA_TIME, Kind.ENUM)


def _is_known_object(column: Node) -> bool:
    if column.converter:
        return bool(column.quantity) and (
            is_integer(column) or column.kind in (Kind.RESERVED_BYTES, Kind.RESERVED_LONG)
        )
    return column.may_be_inline or (column.kind == Kind.FIXED and column.format != Format.BYTES)
