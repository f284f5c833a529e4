"""Compiles a type and a key into the nodes that the kernels run."""

from dataclasses import dataclass, fields
from operator import attrgetter

from spill.errors import UsageError
from spill.records._plan import KeyForm, Kind, Plan
from spill.records.keys import FieldPath, field_at
from spill.records.meanings import meaning_of
from spill.records.types import OPAQUE, RECORDS, SCALARS, Type

KEY_FORMS = {"row": KeyForm.AS_ROW, "tuple": KeyForm.AS_TUPLE}
_MAX_KEY_FIELDS = 64
_WIDTHS = {
    Kind.BYTE: 1, Kind.SHORT: 2, Kind.CHAR: 2, Kind.INT: 4, Kind.ENUM: 4, Kind.LONG: 8, Kind.FLOAT: 4, Kind.DOUBLE: 8,
    Kind.SQL_BOOLEAN: 1, Kind.SQL_TINYINT: 1, Kind.SQL_SMALLINT: 2, Kind.SQL_INT: 4, Kind.SQL_BIGINT: 8,
    Kind.SQL_FLOAT: 4, Kind.SQL_DOUBLE: 8,
}  # fmt: skip


@dataclass(slots=True)
class _Node:
    kind: Kind
    count: int = 0
    arity: int = 0
    span: int = 1
    size: int = -1
    slot: int = -1
    partial: bool = False


_values_of = attrgetter(*(field.name for field in fields(_Node)))


def column_kind(column: Type) -> Kind:
    """How an SQL column is stored."""
    if column.kind == "decimal":
        return Kind.SQL_BIGINT if column.parameters[0] <= 18 else Kind.SQL_WIDE_DECIMAL
    if column.kind.startswith("timestamp"):
        return Kind.SQL_BIGINT if column.parameters[0] <= 3 else Kind.SQL_FINE_TIMESTAMP
    return Kind.SQL_INT if column.kind in ("date", "time") else Kind[f"SQL_{column.kind.upper()}"]


def flags_of(parent: Type) -> list[Kind | None]:
    """The flag byte, if any, that stands before each field or item."""
    if parent.kind == "pojo":
        # A flagged collection in a POJO has two flags: the field's, and its own.
        return [None if item.kind == "rest" else Kind.NULLABLE for item in parent.fields]
    flags: dict[str, list[Kind | None]] = {
        "array": [Kind.PRESENT],
        "map": [None, Kind.NULLABLE],
        "nullable_list": [Kind.NULLABLE],
        "nullable_map": [Kind.NULLABLE, Kind.NULLABLE],
    }
    return flags.get(parent.kind, [None] * len(parent.fields))


def compile_plan(root: Type, key: tuple[FieldPath, ...] = (), key_as: str | None = None) -> Plan:
    form = _key_form(root, key, key_as)
    slots = {key[0][:-1]: 0} if form == KeyForm.AS_SQL else {path: slot for slot, path in enumerate(key)}
    builder = _Builder(slots)
    builder.add(root, (), "", in_sql=False)
    key_nodes = [(builder.numbers[path], path[-1] if path else 0) for path in key]
    key_row = builder.numbers[key[0][:-1]] if form == KeyForm.AS_SQL else 0
    nodes = [(*_values_of(node), *rest) for node, rest in zip(builder.nodes, builder.descriptions, strict=True)]
    head, tail = _fixed_around(builder.nodes, key_nodes[0][0]) if form == KeyForm.AS_FIELD else (-1, -1)
    return Plan(str(root), nodes, form, key_nodes, key_row, head, tail)


def _key_form(root: Type, key: tuple[FieldPath, ...], key_as: str | None) -> KeyForm:
    if not key:
        return KeyForm.NO_KEY
    if any(field_at(root, path[:depth]).kind == "sql" for path in key for depth in range(len(path))):
        if len({path[:-1] for path in key}) > 1 or () in key:
            raise UsageError("the columns of an SQL key must all come from one row")
        if key_as == "tuple":
            raise UsageError('an SQL key always hashes as a binary row, so key_as = "tuple" does not apply')
        return KeyForm.AS_SQL
    if len(key) > _MAX_KEY_FIELDS:
        raise UsageError(f"a key has at most {_MAX_KEY_FIELDS} fields")
    if key_as:
        return KEY_FORMS[key_as]
    if len(key) == 1:
        return KeyForm.AS_FIELD
    return KeyForm.AS_ROW if root.kind == "row" else KeyForm.AS_TUPLE


class _Builder:
    def __init__(self, slots: dict[FieldPath, int]) -> None:
        self._slots = slots
        self.nodes: list[_Node] = []
        self.descriptions: list[tuple[str, object]] = []
        self.numbers: dict[FieldPath, int] = {}

    def _append(self, node: _Node, name: str, extra: object = None) -> _Node:
        self.nodes.append(node)
        self.descriptions.append((name, extra))
        return node

    def add(self, field: Type, path: FieldPath, name: str, *, in_sql: bool, flag: Kind | None = None) -> _Node:
        """`name` is the path as text."""
        first = len(self.nodes)
        flags = [flag] if flag is not None else []
        if field.kind.startswith("nullable_"):
            flags.append(Kind.NULLABLE)
        for kind in flags:
            self._append(_Node(kind, 1), name)

        bare = field.kind.removeprefix("nullable_")
        kind = column_kind(field) if in_sql else Kind.LIST if bare == "array" else Kind[bare.upper()]
        self.numbers[path] = number = len(self.nodes)
        node = _Node(kind, len(field.fields), field.arity, size=_WIDTHS.get(kind, -1), slot=self._slots.get(path, -1))
        self._append(node, name, _extra(field, kind))
        prefix, in_sql = f"{name}." if path else "", in_sql or kind == Kind.SQL
        children = [
            self.add(item, (*path, index), prefix + field.label(index), in_sql=in_sql, flag=item_flag)
            for index, (item, item_flag) in enumerate(zip(field.fields, flags_of(field), strict=True))
        ]
        partial = field.kind in OPAQUE or any(child.partial for child in children)
        if kind == Kind.TUPLE and all(child.size >= 0 and child.slot < 0 for child in children):
            node.size = sum(child.size for child in children)
        for index in range(first, number + 1):
            self.nodes[index].span = len(self.nodes) - index
            self.nodes[index].partial = partial
        return self.nodes[first]


def _extra(field: Type, kind: Kind) -> object:
    """What decoding needs beyond the bytes: a POJO's names, whether a map can be a dict, a column's meaning."""
    if kind == Kind.MAP:
        return field.fields[0].kind in SCALARS
    return field.names if field.kind in RECORDS else meaning_of(field)


def _fixed_around(nodes: list[_Node], key: int) -> tuple[int, int]:
    """The bytes before and after the key, if the value is nothing but tuples, that key and fixed widths."""
    others = [node for number, node in enumerate(nodes) if number != key and node.kind != Kind.TUPLE]
    if nodes[key].kind not in (Kind.LONG, Kind.INT, Kind.STRING) or any(node.size < 0 for node in others):
        return -1, -1
    head = sum(node.size for node in nodes[:key] if node.kind != Kind.TUPLE)
    return head, sum(node.size for node in others) - head
