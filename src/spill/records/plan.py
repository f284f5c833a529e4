"""Compiles a type and a key into the plan that the kernels run."""

from collections.abc import Sequence
from typing import NamedTuple

from spill.errors import UsageError
from spill.records._nodes import Hashing, Kind
from spill.records._plan import MAX_KEY_FIELDS, Plan
from spill.records.key_hashes import weigh_fields
from spill.records.keys import HASHES, FieldPath, field_at
from spill.records.layouts import HashRule, lombok_hash, objects_hash, row_hash, tuple_hash
from spill.records.nodes import Node, cannot, is_integer, node_of, unguarded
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

_ONLY_IN_SLOTS = {Kind.RESERVED_BYTES, Kind.RESERVED_LONG, Kind.BINARY_ARRAY, Kind.BINARY_MAP}
_ITEM_KINDS = {Kind.FIXED, Kind.COUNTED, Kind.VOID, Kind.BINARY_ROW, *_ONLY_IN_SLOTS}
_COLUMN_KINDS = {Kind.UNREAD, *_ITEM_KINDS}
_STREAM_KINDS = set(Kind) - _ONLY_IN_SLOTS
_KINDS_INSIDE = {Kind.BINARY_ROW: _COLUMN_KINDS, Kind.BINARY_ARRAY: _ITEM_KINDS}


class Shortcut(NamedTuple):
    head: int = 0
    width: int = 0
    tail: int = 0


def compile_plan(
    root: LogicalType, key: tuple[FieldPath, ...] = (), key_as: str | None = None, hash: str = "flink"
) -> Plan:
    return _compile(root, key, key_as, hash, key_alone=False)


def compile_key_plan(root: LogicalType, key: tuple[FieldPath, ...], key_as: str | None, hash: str) -> Plan:
    """The plan of a value that has lost all fields but the key's. Its encoder takes whole values, and picks those."""
    return _compile(root, key, key_as, hash, key_alone=True)


def _compile(root: LogicalType, key: tuple[FieldPath, ...], key_as: str | None, hash: str, *, key_alone: bool) -> Plan:
    tree = node_of(root.layout(), "")
    # Each class of a POJO has its own nodes for a field that it inherits. The declared class's come first.
    copies = [_nodes_at(tree, path) for path in key]
    key_nodes = [each[0] for each in copies]
    key_rows = _nodes_at(tree, key[0][:-1]) if _is_sql_key(root, key) else []
    if key_alone:
        _keep_only(tree, key)
    hashing = HASHES[hash] if key else Hashing.FLINK
    if hashing != Hashing.FLINK:
        _check_own_key(hash, key_nodes, key_as)
    hash_start = None
    if key and hashing == Hashing.FLINK and (key_as or not key_rows):
        rule = _key_rule(root, len(key), key_as)
        hash_start = rule.start
        for nodes, weight in zip(copies, rule.weights, strict=True):
            weigh_fields(nodes, rule._replace(weights=(weight,) * len(nodes)), are_columns=bool(key_rows))
    for row in key_rows:
        row.has_sql_key = True
    for slot, nodes in enumerate([] if key_rows else copies):
        for node in nodes:
            node.slot = slot
    key_columns = [key_rows[0].children.index(node) for node in key_nodes] if key_rows else []
    if key_rows and any(node.is_partial for key_node in key_nodes for node in key_node.walk()):
        raise cannot("hash a column that is not read", key_nodes[0].path)
    _finish(tree, _STREAM_KINDS)
    nodes = list(tree.walk())
    numbers = {node: number for number, node in enumerate(nodes)}
    is_bare_field = len(key) == 1 and hashing == Hashing.FLINK and key_as in (None, "field", "tuple", "record")
    shortcut = _shortcut(tree, key_nodes[0] if key else None) if is_bare_field or not key else Shortcut()
    return Plan(str(root), nodes, [numbers[node] for node in key_nodes], key_columns, hashing, hash_start, shortcut)


def _nodes_at(node: Node, path: FieldPath) -> list[Node]:
    node = unguarded(node)
    if not path:
        return [node]
    if node.kind != Kind.CLASSES:
        return _nodes_at(node.children[path[0]], path[1:])
    member = node.children[0].children[path[0]].member
    fields = [each for branch in node.children for each in branch.children if each.member == member]
    if len(fields) < len(node.children):
        raise cannot("find the key in a subclass that does not inherit it", fields[0].path)
    return [found for each in fields for found in _nodes_at(each, path[1:])]


def _keep_only(node: Node, paths: Sequence[FieldPath]) -> None:
    if () in paths:
        return
    node = unguarded(node)
    if node.kind == Kind.CLASSES:  # the declared class's fields are picked from a value of any class
        node.children, node.choose = node.children[:1], lambda value: (0,)
        node = node.children[0]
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
    is_whole = is_integer(node)
    if hash == "kafka":
        wanted = "a string, bytes, a short, an int or a long"
        can_hash = node.kind in (Kind.JAVA_STRING, Kind.COUNTED) or (is_whole and node.width > 1)
    else:
        wanted, can_hash = "an integer", is_whole
    if len(key) > 1 or key_as or node.converter or not can_hash:
        raise UsageError(f"the hash {hash} takes a key of one field, without key_as, that is {wanted}")


def _is_sql_key(root: LogicalType, key: tuple[FieldPath, ...]) -> bool:
    parents = (field_at(root, path[:depth]) for path in key for depth in range(len(path)))
    if not any(isinstance(parent, SqlRow) for parent in parents):
        return False
    if len({path[:-1] for path in key}) > 1 or () in key:
        raise UsageError("the columns of an SQL key must all come from one row")
    return True


def _key_rule(root: LogicalType, count: int, key_as: str | None) -> HashRule:
    """A tuple of one field hashes as that field does."""
    if count > MAX_KEY_FIELDS:
        raise UsageError(f"a key has at most {MAX_KEY_FIELDS} fields")
    if key_as == "field" and count > 1:
        raise UsageError(f'key_as = "field" takes a key of one field, not of {count}')
    if key_as:
        return KEY_FORMS[key_as](count)
    return row_hash(count) if count > 1 and isinstance(root, Row) else tuple_hash(count)


def _finish(node: Node, allowed: set[Kind]) -> None:
    """Work out what follows from a node's children, and refuse a node that cannot stand where it does."""
    in_slot = allowed is not _STREAM_KINDS
    if node.kind not in allowed or (in_slot and node.kind == Kind.FIXED and node.width > 8):
        raise cannot(f"read this {node.kind.name} {'in' if in_slot else 'outside'} a binary row", node.path)
    if node.kind == Kind.BINARY_MAP:  # its pair has no bytes of its own
        _finish_children(node.children[0], _ITEM_KINDS)
        _add_up_children(node)
    else:
        _finish_children(node, _KINDS_INSIDE.get(node.kind, _STREAM_KINDS))
    if node.slot >= 0 or node.factor or node.bias or node.bounds:
        return
    if node.kind in (Kind.FIXED, Kind.VOID):
        node.skip = node.width
    elif node.kind == Kind.STRUCT and all(child.skip >= 0 for child in node.children):
        node.skip = sum(child.skip for child in node.children)


def _finish_children(node: Node, allowed: set[Kind]) -> None:
    for child in node.children:
        _finish(child, allowed)
    _add_up_children(node)


def _add_up_children(node: Node) -> None:
    node.span += sum(child.span for child in node.children)
    node.is_partial |= any(child.is_partial for child in node.children)


def _shortcut(root: Node, key: Node | None) -> Shortcut:
    """There is one if the key is an int or a long, and all else can be skipped.

    Without a key, any such field will do.
    """
    leaves = [node for node in root.walk() if node.kind != Kind.STRUCT]
    pivot = key or max(leaves, key=lambda node: node.width, default=root)
    others = [node for node in leaves if node is not pivot]
    if not is_integer(pivot) or pivot.width < 4 or pivot.bounds or any(node.skip < 0 for node in others):
        return Shortcut()
    place = leaves.index(pivot)
    return Shortcut(sum(node.skip for node in others[:place]), pivot.width, sum(node.skip for node in others[place:]))
