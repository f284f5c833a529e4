"""Turns a layout into a tree of nodes. `_nodes.pxd` says what a node's fields mean."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, assert_never

from spill.errors import UnsupportedError
from spill.records import layouts
from spill.records._nodes import Format, Kind, TimeClass
from spill.records.choices import branch_by_class, branch_by_label, branches_by_kind, index_by_name
from spill.records.fields import FieldGetters
from spill.records.layouts import CLASS_LABEL, Bounds, Converter, HashRule, Layout, Quantity, row_hash
from spill.records.names import quoted

# They stand before their one child, and say whether it is there.
GUARDS = {Kind.FLAG, Kind.WIDE_FLAG, Kind.SENTINEL, Kind.MASK_BIT, Kind.CLASS_TAG}
_WIDTHS = {Format.INTEGER: (1, 2, 4, 8), Format.REAL: (4, 8), Format.BOOLEAN: (1,), Format.CHAR: (2,)}
_TIME_CLASSES = {
    "LocalDate": (TimeClass.LOCAL_DATE, 6, Format.INTEGER),
    "LocalTime": (TimeClass.LOCAL_TIME, 7, Format.INTEGER),
    "LocalDateTime": (TimeClass.LOCAL_DATE_TIME, 13, Format.TUPLE),
    "Timestamp": (TimeClass.TIMESTAMP, 12, Format.TUPLE),
}
_NULL_POJO, _DECLARED_CLASS, _NAMED_SUBCLASS, _REGISTERED_SUBCLASS = b"\1", b"\2", b"\4", b"\10"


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
    choose: Callable[[Any], Any] | None = None
    hash: HashRule | None = None
    time_class: TimeClass = TimeClass.NO_TIME
    tag: bytes = b""
    codes: bytes = b""
    member: int = -1
    may_be_inline: bool = False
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


def node_of(layout: Layout, path: str) -> Node:
    match layout:
        case layouts.Fixed(width, format, bounds):
            is_number = width in _WIDTHS.get(format, ())
            if not is_number and (format != Format.BYTES or width < 1 or bounds):
                raise cannot(f"read {layout}", path)
            return Node(Kind.FIXED, path, format=format, width=width, bounds=bounds)
        case layouts.JavaString():
            return Node(Kind.JAVA_STRING, path, format=Format.TEXT)
        case layouts.Counted(is_text, may_be_inline):
            return Node(
                Kind.COUNTED, path, format=Format.TEXT if is_text else Format.BYTES, may_be_inline=may_be_inline
            )
        case layouts.BigInteger():
            return Node(Kind.BIG_INTEGER, path)
        case layouts.JavaTime(java_class):
            time_class, width, format = _TIME_CLASSES[java_class]
            return Node(Kind.JAVA_TIME, path, format=format, width=width, time_class=time_class)
        case layouts.Enumerated(names):
            return _enum(names, path)
        case layouts.Null():
            return Node(Kind.VOID, path)
        case layouts.Unread():
            return Node(Kind.UNREAD, path, is_partial=True)
        case layouts.Flagged(inner, null, width):
            kind = Kind.FLAG if width == 1 else Kind.WIDE_FLAG
            return Node(kind, path, [node_of(inner, path)], width=width, null=bytes([null]))
        case layouts.Union():
            return _union(layout, path)
        case layouts.Sentinel(inner, null):
            child = node_of(inner, path)
            if not null or _fixed_width(child) not in (None, len(null)):
                raise cannot(f"take {len(null)} bytes for the null of a value of another width", path)
            return Node(Kind.SENTINEL, path, [child], width=len(null), null=null)
        case layouts.ClassTagged(inner, subclasses):
            if subclasses:
                return _classes(layout, path)
            return Node(Kind.CLASS_TAG, path, [node_of(inner, path)], width=1, null=_NULL_POJO)
        case layouts.Struct((), (), None, True):
            return _struct(Kind.STRUCT, [], (), path, as_dict=True)
        case layouts.Struct(fields, labels, rule, as_dict):
            if as_dict and not labels:
                raise cannot("make a dict of fields without labels", path)
            if rule and len(rule.weights) != len(fields):
                raise cannot(f"hash {len(fields)} fields with {len(rule.weights)} weights", path)
            node = _struct(Kind.STRUCT, _field_nodes(fields, labels, path), labels, path, as_dict=as_dict)
            return replace(node, hash=rule)
        case layouts.MaskedStruct(fields, labels, arity):
            children = [_masked(child, index) for index, child in enumerate(_field_nodes(fields, labels, path))]
            return replace(_struct(Kind.MASKED_STRUCT, children, labels, path), arity=arity, hash=row_hash(len(fields)))
        case layouts.Repeated(item, in_blocks):
            return _repeated(_field_nodes((item,), (), path)[0], path, Format.LIST, in_blocks=in_blocks)
        case layouts.Pairs(key, value, as_dict, in_blocks):
            pair = node_of(layouts.Struct((key, value)), path)
            node = _repeated(pair, path, Format.MAPPING if as_dict else Format.LIST, in_blocks=in_blocks)
            return replace(node, has_pairs=True)
        case layouts.BinaryArray(item):
            return Node(Kind.BINARY_ARRAY, path, _field_nodes((item,), (), path), Format.LIST)
        case layouts.BinaryMap(key, value, as_dict):
            pair = node_of(layouts.Struct((key, value)), path)
            return Node(Kind.BINARY_MAP, path, [pair], Format.MAPPING if as_dict else Format.LIST, has_pairs=True)
        case layouts.BinaryRow(fields, labels, arity):
            return replace(_struct(Kind.BINARY_ROW, _field_nodes(fields, labels, path), labels, path), arity=arity)
        case layouts.ReservedBytes(lengths):
            if lengths.high % 8:
                raise cannot(f"read {layout}, which is no whole words", path)
            return Node(Kind.RESERVED_BYTES, path, width=lengths.high, bounds=lengths)
        case layouts.ReservedLong(numbers):
            return Node(Kind.RESERVED_LONG, path, format=Format.TUPLE, width=8, bounds=numbers)
        case layouts.Converted(inner, converter, quantity):
            node = node_of(inner, path)
            if unguarded(node).converter:
                raise cannot("convert one value twice", path)
            if quantity and not _holds_a_count(unguarded(node)):
                raise cannot(f"take {inner} for one whole number", path)
            unguarded(node).converter, unguarded(node).quantity = converter, quantity
            return node
        case _:
            assert_never(layout)


def _enum(names: tuple[str, ...], path: str, width: int = 4) -> Node:
    """Without a width, it is always its one name."""
    if not names or len(set(names)) < len(names):
        raise cannot("read an enum whose names are missing or not all different", path)
    bounds = Bounds(0, len(names) - 1, f"is not the index of one of its {len(names)} names")
    node = Node(Kind.ENUM, path, format=Format.TEXT, width=width, bounds=bounds, labels=names)
    return replace(node, choose=index_by_name(names))


def _union(union: layouts.Union, path: str) -> Node:
    """Each branch with a value becomes a dict of that one field."""
    if not len(union.branches) == len(union.labels) == len(set(union.labels)) == len(set(union.tags)):
        raise cannot("read a union without a label and a tag of its own for each branch", path)
    node = Node(Kind.UNION, path, format=Format.BARE if union.is_bare else Format.DICT)
    values: dict[int, Node] = {}
    for number, (layout, label, tag) in enumerate(zip(union.branches, union.labels, union.tags, strict=True)):
        branch = Node(Kind.VOID, path)
        if not isinstance(layout, layouts.Null):
            branch = node_of(layouts.Struct((layout,), (label,), as_dict=True), path)
            branch.children[0].member = len(values)
            node.labels += (label,)
            values[number] = unguarded(branch.children[0])
        node.children.append(replace(branch, tag=tag.to_bytes(union.width)))
    node.arity = len(values)
    if union.is_bare:
        kinds = {number: (None if each.converter else each.format, each.width) for number, each in values.items()}
        return replace(node, choose=branches_by_kind(kinds))
    return replace(node, choose=branch_by_label(dict(zip(node.labels, values, strict=True))))


def _classes(pojo: layouts.ClassTagged, path: str) -> Node:
    """A subclass's own serializer starts with a flag too, which counts here as the end of the tag."""
    branches = [replace(node_of(pojo.inner, path), tag=_DECLARED_CLASS)]
    for name, struct, number in pojo.subclasses:
        written = _modified_utf8(name)
        if len(written) > 0xFFFF or not 0 <= (number or 0) <= 0xFF:
            raise cannot(f"read the tag of the subclass {quoted(name):.80}", path)
        tag = _NAMED_SUBCLASS + len(written).to_bytes(2) + written
        if number is not None:
            tag = _REGISTERED_SUBCLASS + bytes([number])
        named = replace(_enum((name,), f"{path}.{CLASS_LABEL}" if path else CLASS_LABEL, width=0), member=0)
        fields = [named, *_field_nodes(struct.fields, struct.labels, path)]
        branch = _struct(Kind.STRUCT, fields, (CLASS_LABEL, *struct.labels), path, as_dict=True)
        branches.append(replace(branch, tag=tag + _DECLARED_CLASS))
    columns = layouts.class_columns(pojo)
    for member, column in enumerate(columns, 1):
        for number, index in column.places:
            branches[number].children[index + bool(number)].member = member
    for branch in branches:
        members = [each.member for each in branch.children]
        if members != sorted(set(members)):
            raise cannot("read a class whose fields are not sorted by name", path)
    names = [each.name for each in pojo.subclasses]
    if len({each.tag for each in branches}) < len(branches) or len(set(names)) < len(names):
        raise cannot("tell apart two subclasses of one name or tag", path)
    labels = (CLASS_LABEL, *(column.name for column in columns))
    classes = Node(Kind.CLASSES, path, branches, Format.DICT, arity=len(labels), labels=labels)
    return Node(Kind.SENTINEL, path, [replace(classes, choose=branch_by_class(names))], width=1, null=_NULL_POJO)


def _modified_utf8(text: str) -> bytes:
    """As Java's `writeUTF` has it."""
    data = text.encode("utf-16-be", "surrogatepass")
    units = (chr(int.from_bytes(data[at : at + 2])) for at in range(0, len(data), 2))
    return b"".join(unit.encode(errors="surrogatepass") for unit in units).replace(b"\0", b"\xc0\x80")


def _repeated(item: Node, path: str, format: Format, *, in_blocks: bool) -> Node:
    if not in_blocks and all(each.kind in (Kind.VOID, Kind.STRUCT) for each in item.walk()):
        raise cannot("count items of no bytes outside blocks", path)
    return Node(Kind.BLOCKS if in_blocks else Kind.REPEATED, path, [item], format)


def _struct(kind: Kind, children: list[Node], labels: tuple[str, ...], path: str, *, as_dict: bool = False) -> Node:
    getters = FieldGetters(len(children), labels, by_name_only=as_dict)
    return Node(kind, path, children, Format.DICT if as_dict else Format.TUPLE, labels=labels, getters=getters)


def is_integer(node: Node) -> bool:
    return node.kind == Kind.FIXED and node.format == Format.INTEGER


def _holds_a_count(node: Node) -> bool:
    if node.kind == Kind.STRUCT:
        return len(node.children) == 2 and all(map(is_integer, node.children))
    if node.kind in (Kind.FIXED, Kind.COUNTED):
        return node.format in (Format.INTEGER, Format.BYTES)
    return node.kind in (Kind.RESERVED_LONG, Kind.JAVA_TIME) or (node.kind, node.width) == (Kind.RESERVED_BYTES, 16)


def _field_nodes(fields: tuple[Layout, ...], labels: tuple[str, ...], path: str) -> list[Node]:
    if not fields or len(labels) not in (0, len(fields)):
        raise cannot(f"read {len(fields)} fields with {len(labels)} labels", path)
    prefix = f"{path}." if path else ""
    return [node_of(each, f"{prefix}{quoted(labels[index]) if labels else index}") for index, each in enumerate(fields)]


def _fixed_width(node: Node) -> int | None:
    if all(each.kind in (Kind.FIXED, Kind.STRUCT) for each in node.walk()):
        return sum(each.width for each in node.walk())
    return None


def _masked(node: Node, index: int) -> Node:
    """Unread bytes may stand for several fields, so the first one's null bit says nothing of them."""
    return node if node.kind == Kind.UNREAD else Node(Kind.MASK_BIT, node.path, [node], arity=index)


def unguarded(node: Node) -> Node:
    """The value's own node, behind whatever says that it is not null."""
    while node.kind in GUARDS:
        node = node.children[0]
    return node


def members_of(node: Node) -> list[Node]:
    """The nodes of the children of its Arrow column. Where the classes of a POJO share a member, it is the first's."""
    if node.converter:
        return []
    if node.kind not in (Kind.UNION, Kind.CLASSES):
        return node.children
    found = {each.member: each for branch in reversed(node.children) for each in branch.children}
    return [found[member] for member in range(node.arity)]


def cannot(what: str, path: str) -> UnsupportedError:
    return UnsupportedError(f"no kernel can {what}, as the layout of {f'field {path}' if path else 'the value'} asks")
