"""Compiles a type and a key into the nodes that the kernels run. `_nodes.pxd` says what a node's fields mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, assert_never

from spill.errors import UnsupportedError, UsageError
from spill.records import layouts
from spill.records._nodes import Format, Hashing, Kind
from spill.records._plan import MAX_KEY_FIELDS, Plan
from spill.records.fields import FieldGetters
from spill.records.keys import HASHES, FieldPath, field_at
from spill.records.layouts import (
    Bounds,
    Converter,
    HashRule,
    Layout,
    Quantity,
    lombok_hash,
    objects_hash,
    row_hash,
    tuple_hash,
)
from spill.records.names import quoted
from spill.records.types.base import LogicalType
from spill.records.types.sql import SqlRow
from spill.records.types.structs import Row

KEY_FORMS = {
    "field": tuple_hash,
    "row": row_hash,
    "tuple": tuple_hash,
    "record": tuple_hash,
    "objects": objects_hash,
    "lombok": lombok_hash,
}

# They stand before their one child, and say whether it is there.
_GUARDS = {Kind.FLAG, Kind.SENTINEL, Kind.MASK_BIT, Kind.CLASS_TAG}
_COLUMN_KINDS = {Kind.FIXED, Kind.COUNTED, Kind.UNREAD, Kind.BINARY_ROW, Kind.RESERVED_BYTES, Kind.RESERVED_LONG}
_STREAM_KINDS = set(Kind) - {Kind.RESERVED_BYTES, Kind.RESERVED_LONG}
_MASK_KIND_BITS = 2
_FALSE_CODE, _TRUE_CODE = 1237, 1231
_WIDTHS = {Format.INTEGER: (1, 2, 4, 8), Format.REAL: (4, 8), Format.BOOLEAN: (1,), Format.CHAR: (2,)}


class Shortcut(NamedTuple):
    head: int = -1
    tail: int = -1
    width: int = 0
    mask_size: int = 0


@dataclass(eq=False, slots=True)
class Node:
    """`path` names its field in messages."""

    kind: Kind
    path: str
    children: list["Node"] = field(default_factory=list)
    format: Format = Format.BYTES
    width: int = 0
    arity: int = 0
    bounds: Bounds | None = None
    null: bytes = b""
    labels: tuple[str, ...] = ()
    converter: Converter | None = None
    quantity: Quantity | None = None
    getters: FieldGetters | None = None
    hash: HashRule | None = None
    span: int = 1
    skip: int = -1
    slot: int = -1
    factor: int = 0
    bias: int = 0
    is_partial: bool = False
    has_sql_key: bool = False
    has_pairs: bool = False

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def compile_plan(
    root: LogicalType, key: tuple[FieldPath, ...] = (), key_as: str | None = None, hash: str = "flink"
) -> Plan:
    return _compile(root, key, key_as, hash, key_alone=False)


def compile_key_plan(root: LogicalType, key: tuple[FieldPath, ...], key_as: str | None, hash: str) -> Plan:
    """The plan of a value that has lost all fields but the key's. Its encoder takes whole values, and picks those."""
    return _compile(root, key, key_as, hash, key_alone=True)


def _compile(root: LogicalType, key: tuple[FieldPath, ...], key_as: str | None, hash: str, *, key_alone: bool) -> Plan:
    tree = _node(root.layout(), "")
    key_nodes = [_node_at(tree, path) for path in key]
    key_row = _node_at(tree, key[0][:-1]) if _is_sql_key(root, key, key_as) else None
    if key_alone:
        _keep_only(tree, key)
    hash_start, key_columns = 0, []
    hashing = HASHES[hash] if key else Hashing.FLINK
    if hashing != Hashing.FLINK:
        _check_own_key(hash, key_nodes, key_as)
    if key_row:
        key_row.has_sql_key = True
        key_columns = list(map(key_row.children.index, key_nodes))
        if any(node.is_partial for key_node in key_nodes for node in key_node.walk()):
            raise _cannot("hash a column that is not read", key_nodes[0].path)
    elif hashing != Hashing.FLINK:
        key_nodes[0].slot = 0
    elif key:
        rule = _key_rule(root, len(key), key_as)
        hash_start = rule.start
        _weigh_fields(key_nodes, rule, 1)
        for slot, node in enumerate(key_nodes):
            node.slot = slot
    _finish(tree, _STREAM_KINDS)
    nodes = list(tree.walk())
    numbers = {node: number for number, node in enumerate(nodes)}
    is_bare_field = len(key) == 1 and key_as in (None, "field", "tuple", "record")
    shortcut = _shortcut(tree, key_nodes[0] if key else None) if is_bare_field or not key else Shortcut()
    return Plan(str(root), nodes, [numbers[node] for node in key_nodes], key_columns, hashing, hash_start, shortcut)


def _keep_only(node: Node, paths: Sequence[FieldPath]) -> None:
    if () in paths:
        return
    node = _unguarded(node)
    assert node.getters is not None
    picks = tuple(sorted({path[0] for path in paths}))
    node.getters.picks = picks
    node.children = [node.children[index] for index in picks]
    node.labels = node.labels and tuple(node.labels[index] for index in picks)
    node.arity = len(picks)
    for place, (index, child) in enumerate(zip(picks, node.children, strict=True)):
        if child.kind == Kind.MASK_BIT:
            child.arity = place
        _keep_only(child, [path[1:] for path in paths if path[0] == index])


def _check_own_key(hash: str, key: list[Node], key_as: str | None) -> None:
    node = key[0]
    is_integer = _is_integer(node)
    if hash == "kafka":
        wanted = "a string, bytes, a short, an int or a long"
        can_hash = node.kind in (Kind.JAVA_STRING, Kind.COUNTED) or (is_integer and node.width > 1)
    else:
        wanted, can_hash = "an integer", is_integer
    if len(key) > 1 or key_as or node.converter or not can_hash:
        raise UsageError(f"the hash {hash} takes a key of one field, without key_as, that is {wanted}")


def _is_sql_key(root: LogicalType, key: tuple[FieldPath, ...], key_as: str | None) -> bool:
    parents = (field_at(root, path[:depth]) for path in key for depth in range(len(path)))
    if not any(isinstance(parent, SqlRow) for parent in parents):
        return False
    if len({path[:-1] for path in key}) > 1 or () in key:
        raise UsageError("the columns of an SQL key must all come from one row")
    if key_as == "tuple":
        raise UsageError('an SQL key always hashes as a binary row, so key_as = "tuple" does not apply')
    return True


def _key_rule(root: LogicalType, count: int, key_as: str | None) -> HashRule:
    """A tuple of one field hashes as that field does."""
    if count > MAX_KEY_FIELDS:
        raise UsageError(f"a key has at most {MAX_KEY_FIELDS} fields")
    if key_as:
        return KEY_FORMS[key_as](count)
    return row_hash(count) if count > 1 and isinstance(root, Row) else tuple_hash(count)


def _node(layout: Layout, path: str) -> Node:
    match layout:
        case layouts.Fixed(width, format, bounds):
            is_number = width in _WIDTHS.get(format, ())
            if not is_number and (format != Format.BYTES or width < 1 or bounds):
                raise _cannot(f"read {layout}", path)
            return Node(Kind.FIXED, path, format=format, width=width, bounds=bounds)
        case layouts.JavaString():
            return Node(Kind.JAVA_STRING, path, format=Format.TEXT)
        case layouts.Counted(is_text):
            return Node(Kind.COUNTED, path, format=Format.TEXT if is_text else Format.BYTES)
        case layouts.Unread():
            return Node(Kind.UNREAD, path, is_partial=True)
        case layouts.Flagged(inner, null):
            return Node(Kind.FLAG, path, [_node(inner, path)], null=bytes([null]))
        case layouts.Sentinel(inner, null):
            child = _node(inner, path)
            if not null or _fixed_width(child) not in (None, len(null)):
                raise _cannot(f"take {len(null)} bytes for the null of a value of another width", path)
            return Node(Kind.SENTINEL, path, [child], width=len(null), null=null)
        case layouts.ClassTagged(inner):
            return Node(Kind.CLASS_TAG, path, [_node(inner, path)])
        case layouts.Struct(fields, labels, rule, as_dict):
            if as_dict and not labels:
                raise _cannot("make a dict of fields without labels", path)
            if rule and len(rule.weights) != len(fields):
                raise _cannot(f"hash {len(fields)} fields with {len(rule.weights)} weights", path)
            node = _struct(Kind.STRUCT, _field_nodes(fields, labels, path), labels, path, as_dict=as_dict)
            return replace(node, hash=rule)
        case layouts.MaskedStruct(fields, labels, arity):
            children = [_masked(child, index) for index, child in enumerate(_field_nodes(fields, labels, path))]
            return replace(_struct(Kind.MASKED_STRUCT, children, labels, path), arity=arity, hash=row_hash(len(fields)))
        case layouts.Repeated(item):
            return Node(Kind.REPEATED, path, _field_nodes((item,), (), path), Format.LIST)
        case layouts.Pairs(key, value, as_dict):
            pair = _node(layouts.Struct((key, value)), path)
            return Node(Kind.REPEATED, path, [pair], Format.MAPPING if as_dict else Format.LIST, has_pairs=True)
        case layouts.BinaryRow(fields, labels, arity):
            return replace(_struct(Kind.BINARY_ROW, _field_nodes(fields, labels, path), labels, path), arity=arity)
        case layouts.ReservedBytes(lengths):
            if lengths.high % 8:
                raise _cannot(f"read {layout}, which is no whole words", path)
            return Node(Kind.RESERVED_BYTES, path, width=lengths.high, bounds=lengths)
        case layouts.ReservedLong(numbers):
            return Node(Kind.RESERVED_LONG, path, format=Format.TUPLE, width=8, bounds=numbers)
        case layouts.Converted(inner, converter, quantity):
            node = _node(inner, path)
            if _unguarded(node).converter:
                raise _cannot("convert one value twice", path)
            if quantity and not _holds_a_count(_unguarded(node)):
                raise _cannot(f"take {inner} for one whole number", path)
            _unguarded(node).converter, _unguarded(node).quantity = converter, quantity and quantity[:4]  # type: ignore[assignment]
            return node
        case (
            layouts.BigInteger()
            | layouts.JavaTime()
            | layouts.Enumerated()
            | layouts.Null()
            | layouts.Union()
            | layouts.BinaryArray()
            | layouts.BinaryMap()
        ):
            raise _cannot(f"read {layout}", path)
        case _:
            assert_never(layout)


def _struct(kind: Kind, children: list[Node], labels: tuple[str, ...], path: str, *, as_dict: bool = False) -> Node:
    getters = FieldGetters(len(children), labels, by_name_only=as_dict)
    return Node(kind, path, children, Format.DICT if as_dict else Format.TUPLE, labels=labels, getters=getters)


def _is_integer(node: Node) -> bool:
    return node.kind == Kind.FIXED and node.format == Format.INTEGER


def _holds_a_count(node: Node) -> bool:
    if node.kind == Kind.STRUCT:
        return len(node.children) == 2 and all(map(_is_integer, node.children))
    return _is_integer(node) or node.kind == Kind.RESERVED_LONG or (node.kind, node.width) == (Kind.RESERVED_BYTES, 16)


def _field_nodes(fields: tuple[Layout, ...], labels: tuple[str, ...], path: str) -> list[Node]:
    if not fields or len(labels) not in (0, len(fields)):
        raise _cannot(f"read {len(fields)} fields with {len(labels)} labels", path)
    prefix = f"{path}." if path else ""
    return [_node(each, f"{prefix}{quoted(labels[index]) if labels else index}") for index, each in enumerate(fields)]


def _fixed_width(node: Node) -> int | None:
    if all(each.kind in (Kind.FIXED, Kind.STRUCT) for each in node.walk()):
        return sum(each.width for each in node.walk())
    return None


def _masked(node: Node, index: int) -> Node:
    """Unread bytes may stand for several fields, so the first one's null bit says nothing of them."""
    return node if node.kind == Kind.UNREAD else Node(Kind.MASK_BIT, node.path, [node], arity=index)


def _unguarded(node: Node) -> Node:
    """The value's own node, behind whatever says that it is not null."""
    while node.kind in _GUARDS:
        node = node.children[0]
    return node


def _node_at(node: Node, path: FieldPath) -> Node:
    for index in path:
        node = _unguarded(node).children[index]
    return _unguarded(node)


def _weigh_fields(nodes: list[Node], rule: HashRule, factor: int) -> None:
    for node, weight in zip(nodes, rule.weights, strict=True):
        slope, shift = 1, 0
        if _unguarded(node).format == Format.BOOLEAN:  # the rule's two codes lie on a line through Java's two
            slope = (rule.booleans[0] - rule.booleans[1]) // (_FALSE_CODE - _TRUE_CODE)
            shift = rule.booleans[1] - slope * _TRUE_CODE
        _weigh(node, factor * weight * slope % 2**32, factor * weight * (rule.presence + shift))


def _weigh(node: Node, factor: int, bias: int) -> None:
    """Have the node add `factor * its hash code + bias` to the key's hash code, unless it is null.

    Each rule is a sum, so the rules of all the structs around a field come to one factor for that field.
    """
    node = _unguarded(node)
    start = 0
    if node.hash:
        start = node.hash.start
        _weigh_fields(node.children, node.hash, factor)
    elif not _has_own_hash(node):
        raise _cannot(f"hash a {node.kind.name} without a rule", node.path)
    node.factor = (node.factor + factor) % 2**32
    node.bias = (node.bias + bias + factor * start) % 2**32


def _has_own_hash(node: Node) -> bool:
    if node.kind == Kind.FIXED:
        return node.format != Format.BYTES
    if node.kind == Kind.COUNTED:
        return node.format == Format.BYTES
    return node.kind in (Kind.JAVA_STRING, Kind.BINARY_ROW)


def _finish(node: Node, allowed: set[Kind]) -> None:
    """Work out what follows from a node's children, and refuse a node that cannot stand where it does."""
    in_slot = allowed is _COLUMN_KINDS
    if node.kind not in allowed or (in_slot and node.kind == Kind.FIXED and node.width > 8):
        raise _cannot(f"read this {node.kind.name} {'in' if in_slot else 'outside'} a binary row", node.path)
    for child in node.children:
        _finish(child, _COLUMN_KINDS if node.kind == Kind.BINARY_ROW else _STREAM_KINDS)
        node.span += child.span
        node.is_partial |= child.is_partial
    if node.slot >= 0 or node.factor or node.bias or node.bounds:
        return
    if node.kind == Kind.FIXED:
        node.skip = node.width
    elif node.kind == Kind.STRUCT and all(child.skip >= 0 for child in node.children):
        node.skip = sum(child.skip for child in node.children)


def _shortcut(root: Node, key: Node | None) -> Shortcut:
    """There is one if the key is an int, a long or a string, and all else can be skipped.

    Without a key, any such field will do.
    """
    is_row = root.kind == Kind.MASKED_STRUCT
    fields = [each.children[0] if each.kind == Kind.MASK_BIT else each for each in root.children] if is_row else [root]
    leaves = [node for field in fields for node in field.walk() if node.kind != Kind.STRUCT]
    pivot = key or next((node for node in leaves if node.skip < 0), None) or max(leaves, key=lambda node: node.width)
    is_number = _is_integer(pivot) and pivot.width >= 4 and not pivot.bounds
    others = [node for node in leaves if node is not pivot]
    if not (is_number or pivot.kind == Kind.JAVA_STRING) or any(node.skip < 0 for node in others):
        return Shortcut()
    place = leaves.index(pivot)
    mask_size = (_MASK_KIND_BITS + root.arity + 7) // 8 if is_row else 0
    head, tail = (sum(node.skip for node in part) for part in (others[:place], others[place:]))
    return Shortcut(mask_size + head, tail, pivot.width, mask_size)


def _cannot(what: str, path: str) -> UnsupportedError:
    return UnsupportedError(f"no kernel can {what}, as the layout of {f'field {path}' if path else 'the value'} asks")
