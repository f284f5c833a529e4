"""Matches Arrow columns to a type's fields, once for all rows. Whatever cannot match is refused here."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from spill.errors import UsageError
from spill.records._nodes import Format, Kind
from spill.records.arrow_types import ArrowType
from spill.records.forms.arrow._storage import Storage
from spill.records.forms.arrow.fallbacks import columns_below, whole_node
from spill.records.forms.arrow.formats import Physical, physical_of, tick_of
from spill.records.forms.arrow.tables import PLACEHOLDER, ROW_KIND, TIMESTAMP, is_own
from spill.records.names import quoted
from spill.records.nodes import Node
from spill.records.types.base import LogicalType
from spill.records.types.counts import Timestamp64
from spill.records.types.java import Long, String
from spill.records.types.structs import StructType

# Beside its own, the families that a field takes.
_ALSO_TAKEN = {"float": "integer", "decimal": "integer", "map": "list"}
_WIDEST = 2**127


class Binding(NamedTuple):
    """How `_cells` reads one array. Each of `children` comes with its place among the array's `child_count`."""

    storage: Storage
    width: int = 0
    is_verbatim: bool = False
    multiplier: int = 1
    divisor: int = 1
    children: tuple[tuple[int, "Binding"], ...] = ()
    child_count: int = 0
    dictionary: "Binding | None" = None
    # Whether a remainder by the divisor is dropped, and not refused.
    rounds_down: bool = False


class TableBinding(NamedTuple):
    """The numbers count among the binding's children, and are -1 for none. Without a `value`, the row is the value."""

    binding: Binding
    value: int = -1
    timestamp: int = -1
    row_kind: int = -1
    time_column: str = ""


class _Field(NamedTuple):
    """A node with the column that its values make. `named` is the nearest type around it, for messages."""

    node: Node
    column: ArrowType
    named: LogicalType

    def members(self) -> list["_Field"]:
        below = list(columns_below(self.node, self.column, ""))
        types = self.named.fields if len(self.named.fields) == len(below) else [self.named] * len(below)
        return [_Field(node, column, named) for (node, column, _), named in zip(below, types, strict=True)]


def _whole(root: LogicalType) -> _Field:
    return _Field(whole_node(root), root.arrow_type(), root)


@lru_cache(maxsize=256)
def bind_table(root: LogicalType, given: ArrowType, time_column: str | None) -> TableBinding:
    """`time_column` has the records' timestamps. It may be a field too."""
    try:
        if given.format == "+s" and not _is_one_union(root, given):
            return _bind_table(root, given, time_column)
        if time_column is not None:
            raise ValueError("it is one array, and has no column for `timestamps=` to name")
        return TableBinding(_bind(_whole(root), given, ""))
    except ValueError as error:
        raise UsageError(f"the Arrow data does not fit {root!s:.400}: {error}") from None


def _is_one_union(root: LogicalType, given: ArrowType) -> bool:
    """Whether the struct has the members of the value, and is no table with one column for it."""
    node = whole_node(root)
    return node.kind == Kind.UNION and sorted(each.name for each in given.children) == sorted(node.labels)


def bind_times(given: ArrowType) -> Binding:
    try:
        return _bind_times(given, "")
    except ValueError as error:
        raise UsageError(f"`timestamps=` takes milliseconds or an Arrow timestamp, in one array: {error}") from None


def _bind_table(root: LogicalType, table: ArrowType, time_column: str | None) -> TableBinding:
    whole = _whole(root)
    own_names = whole.node.labels if isinstance(root, StructType) else ()
    places = _places_by_name(table, "") if own_names else {each.name: n for n, each in enumerate(table.children)}
    ours = {name: place for name, place in places.items() if is_own(table.children[place]) and name not in own_names}
    time_place = ours.get(TIMESTAMP)
    if time_column is not None:
        if time_column not in places:
            raise ValueError(f"it has no column {quoted(time_column):.80} for `timestamps=`")
        if time_place not in (None, places[time_column]):
            raise ValueError(f"it has its own {TIMESTAMP}, which would be lost: give either that, or the argument")
        time_place = places[time_column]
    columns = [place for place in range(len(table.children)) if place not in ours.values()]
    is_extra = time_column not in own_names if own_names else len(columns) > max(1, _count_of_fields(root))
    if is_extra and time_place in columns:
        columns.remove(time_place)

    if isinstance(root, StructType):
        children = _bind_fields(whole, table, columns, "")
    elif len(columns) == 1:
        children = [(columns[0], _bind(whole, table.children[columns[0]], ""))]
    else:
        raise ValueError(f"it has {len(columns)} columns, and the type takes one")
    timestamp, row_kind, time_name = -1, -1, ""
    if time_place is not None:
        timestamp, column = len(children), table.children[time_place]
        time_name = quoted(column.name)
        # Where the column is a field too, the record keeps what its timestamp has no digits for.
        children.append((time_place, _bind_times(column, time_name)._replace(rounds_down=time_place in columns)))
    if ROW_KIND in ours:
        row_kind = len(children)
        children.append((ours[ROW_KIND], _bind(_whole(String()), table.children[ours[ROW_KIND]], ROW_KIND)))
    binding = Binding(Storage.FIELDS, children=tuple(children), child_count=len(table.children))
    return TableBinding(binding, -1 if isinstance(root, StructType) else 0, timestamp, row_kind, time_name)


def _count_of_fields(root: LogicalType) -> int:
    return len(root.fields) if isinstance(root, StructType) else 0


def _bind_times(given: ArrowType, path: str) -> Binding:
    is_timestamp = (given.dictionary or given).format.startswith("ts")
    return _bind(_whole(Timestamp64(parameters=(3,)) if is_timestamp else Long()), given, path)


def _bind(field: _Field, given: ArrowType, path: str) -> Binding:
    column = f"column {path:.200}" if path else "the column"
    try:
        physical = physical_of(given.format)
    except ValueError as error:
        raise ValueError(f"{column} {error}") from None
    node, binding = field.node, Binding(physical.storage, physical.width, child_count=len(given.children))
    if given.dictionary and physical.family == "integer":
        return binding._replace(dictionary=_bind(field, given.dictionary, path))
    if physical.family == "null" or (physical.family == "string" and node.converter):
        return binding
    wanted = physical_of(field.column.format)
    if physical.family not in (wanted.family, _ALSO_TAKEN.get(wanted.family)):
        raise ValueError(f"{column} has {physical.family} values, which are no {field.named!s:.200}")
    if wanted.family == "struct":
        if not field.column.children and [each.name for each in given.children] == [PLACEHOLDER.name]:
            return binding
        return binding._replace(children=tuple(_bind_fields(field, given, list(range(len(given.children))), path)))
    if wanted.storage == Storage.LISTS:
        (item,), (given_item,) = field.members(), given.children
        if node.has_pairs and {each.name for each in given_item.children} == {"key", "value"}:
            item = item._replace(node=replace(item.node, labels=("key", "value")))
        return binding._replace(children=((0, _bind(item, given_item, f"{path}.0" if path else "0")),))
    is_verbatim = physical == wanted and _is_as_stored(node, physical)
    if quantity := node.quantity:
        # By way of the field's own column, which may be coarser than what is stored, and must hold the value later.
        ratio, finer = physical.tick / wanted.tick, int(wanted.tick / tick_of(quantity))
        if max(ratio.numerator * finer, ratio.denominator) >= _WIDEST:
            raise ValueError(f"{column} has a scale too far from that of {field.named}")
        is_verbatim &= ratio == finer == 1 and not quantity.precision
        return binding._replace(is_verbatim=is_verbatim, multiplier=ratio.numerator * finer, divisor=ratio.denominator)
    return binding._replace(is_verbatim=is_verbatim and not node.converter)


def _is_as_stored(node: Node, physical: Physical) -> bool:
    return (
        node.kind == Kind.FIXED and node.format != Format.BYTES and (node.width, node.bounds) == (physical.width, None)
    )


def _bind_fields(struct: _Field, given: ArrowType, columns: list[int], path: str) -> list[tuple[int, Binding]]:
    """`columns` has the places of those that must each be a field."""
    owner, prefix = (f"column {path:.200}", f"{path}.") if path else ("it", "")
    names, fields = struct.node.labels, struct.members()
    if names:
        places = _places_by_name(given, prefix)
        if missing := [name for name in names if name not in places]:
            present = ", ".join(map(quoted, places))
            raise ValueError(f"{owner} has no column {quoted(missing[0]):.80}, only {present:.400}")
        if extra := sorted(set(columns) - {places[name] for name in names}):
            name = quoted(given.children[extra[0]].name)
            remedy = "reset_index(drop=True) drops it" if name.startswith("__index_level_") else "leave it out"
            raise ValueError(f"column {prefix:.200}{name:.80} is no field of the type, and would be lost: {remedy}")
        columns = [places[name] for name in names]
    elif len(columns) != len(fields):
        raise ValueError(f"{owner} has {len(columns)} columns for {len(fields)} fields")
    return [
        (place, _bind(field, given.children[place], prefix + quoted(given.children[place].name)))
        for place, field in zip(columns, fields, strict=True)
    ]


def _places_by_name(struct: ArrowType, prefix: str) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, column in enumerate(struct.children):
        if places.setdefault(column.name, place) != place:
            raise ValueError(f"two columns are named {prefix:.200}{quoted(column.name):.80}")
    return places
