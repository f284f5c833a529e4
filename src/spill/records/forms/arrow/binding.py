"""Matches Arrow columns to a type's fields, once for all rows. Whatever cannot match is refused here."""

from functools import lru_cache
from typing import NamedTuple

from spill.errors import UsageError
from spill.records.arrow_types import ArrowType
from spill.records.forms.arrow._storage import Storage
from spill.records.forms.arrow.formats import Physical, physical_of, tick_of
from spill.records.forms.arrow.tables import ROW_KIND, TIMESTAMP, is_own
from spill.records.layouts import Fixed, Layout
from spill.records.names import quoted
from spill.records.types.base import ConvertedType, LogicalType
from spill.records.types.collections import Collection, MapType
from spill.records.types.counts import Timestamp64
from spill.records.types.java import Long, String
from spill.records.types.structs import StructType, Tuple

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


@lru_cache(maxsize=256)
def bind_table(root: LogicalType, given: ArrowType, time_column: str | None) -> TableBinding:
    """`time_column` has the records' timestamps. It may be a field too."""
    try:
        if given.format == "+s":
            return _bind_table(root, given, time_column)
        if time_column is not None:
            raise ValueError("it is one array, and has no column for `timestamps=` to name")
        return TableBinding(_bind(root, given, ""))
    except ValueError as error:
        raise UsageError(f"the Arrow data does not fit {root!s:.400}: {error}") from None


def bind_times(given: ArrowType) -> Binding:
    try:
        return _bind_times(given, "")
    except ValueError as error:
        raise UsageError(f"`timestamps=` takes milliseconds or an Arrow timestamp, in one array: {error}") from None


def _bind_table(root: LogicalType, table: ArrowType, time_column: str | None) -> TableBinding:
    own_names = root.names if isinstance(root, StructType) else ()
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
        children = _bind_fields(root, table, columns, "")
    elif len(columns) == 1:
        children = [(columns[0], _bind(root, table.children[columns[0]], ""))]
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
        children.append((ours[ROW_KIND], _bind(String(), table.children[ours[ROW_KIND]], ROW_KIND)))
    binding = Binding(Storage.FIELDS, children=tuple(children), child_count=len(table.children))
    return TableBinding(binding, -1 if isinstance(root, StructType) else 0, timestamp, row_kind, time_name)


def _count_of_fields(root: LogicalType) -> int:
    return len(root.fields) if isinstance(root, StructType) else 0


def _bind_times(given: ArrowType, path: str) -> Binding:
    is_timestamp = (given.dictionary or given).format.startswith("ts")
    return _bind(Timestamp64(parameters=(3,)) if is_timestamp else Long(), given, path)


def _bind(field: LogicalType, given: ArrowType, path: str) -> Binding:
    column = f"column {path:.200}" if path else "the column"
    try:
        physical = physical_of(given.format)
    except ValueError as error:
        raise ValueError(f"{column} {error}") from None
    binding = Binding(physical.storage, physical.width, child_count=len(given.children))
    if given.dictionary and physical.family == "integer":
        return binding._replace(dictionary=_bind(field, given.dictionary, path))
    if physical.family == "null":
        return binding
    if physical.family == "string" and isinstance(field, ConvertedType):
        return binding
    wanted = physical_of(field.arrow_type().format)
    if physical.family not in (wanted.family, _ALSO_TAKEN.get(wanted.family)):
        raise ValueError(f"{column} has {physical.family} values, which are no {field!s:.200}")
    if isinstance(field, StructType):
        return binding._replace(children=tuple(_bind_fields(field, given, list(range(len(given.children))), path)))
    if isinstance(field, Collection):
        (item,) = given.children
        is_by_name = isinstance(field, MapType) and {each.name for each in item.children} == {"key", "value"}
        item_type = Tuple(field.fields, names=("key", "value")) if is_by_name else field.item
        return binding._replace(children=((0, _bind(item_type, item, f"{path}.0" if path else "0")),))
    if isinstance(field, ConvertedType) and (quantity := field.quantity()):
        # By way of the field's own column, which may be coarser than what is stored, and must hold the value later.
        ratio, finer = physical.tick / wanted.tick, int(wanted.tick / tick_of(quantity))
        if max(ratio.numerator * finer, ratio.denominator) >= _WIDEST:
            raise ValueError(f"{column} has a scale too far from that of {field}")
        is_verbatim = (
            ratio == finer == 1 and not quantity.precision and _is_as_stored(field.stored_layout(), physical, wanted)
        )
        return binding._replace(is_verbatim=is_verbatim, multiplier=ratio.numerator * finer, divisor=ratio.denominator)
    return binding._replace(is_verbatim=_is_as_stored(field.layout(), physical, wanted))


def _is_as_stored(layout: Layout, physical: Physical, wanted: Physical) -> bool:
    return physical == wanted and isinstance(layout, Fixed) and (layout.width, layout.bounds) == (physical.width, None)


def _bind_fields(struct: StructType, given: ArrowType, columns: list[int], path: str) -> list[tuple[int, Binding]]:
    """`columns` has the places of those that must each be a field."""
    owner, prefix = (f"column {path:.200}", f"{path}.") if path else ("it", "")
    if struct.names:
        places = _places_by_name(given, prefix)
        if missing := [name for name in struct.names if name not in places]:
            present = ", ".join(map(quoted, places))
            raise ValueError(f"{owner} has no column {quoted(missing[0]):.80}, only {present:.400}")
        if extra := sorted(set(columns) - {places[name] for name in struct.names}):
            name = quoted(given.children[extra[0]].name)
            remedy = "reset_index(drop=True) drops it" if name.startswith("__index_level_") else "leave it out"
            raise ValueError(f"column {prefix:.200}{name:.80} is no field of the type, and would be lost: {remedy}")
        columns = [places[name] for name in struct.names]
    elif len(columns) != len(struct.fields):
        raise ValueError(f"{owner} has {len(columns)} columns for {len(struct.fields)} fields")
    return [
        (place, _bind(field, given.children[place], prefix + quoted(given.children[place].name)))
        for place, field in zip(columns, struct.fields, strict=True)
    ]


def _places_by_name(struct: ArrowType, prefix: str) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, column in enumerate(struct.children):
        if places.setdefault(column.name, place) != place:
            raise ValueError(f"two columns are named {prefix:.200}{quoted(column.name):.80}")
    return places
