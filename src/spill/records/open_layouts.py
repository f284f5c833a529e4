"""What a type that ends in `rest` or has an `any` leaves open, and the other layouts that its bytes may have.

Other types are proved by filling each record exactly. These fit almost any bytes, and where their fields start
depends on what they leave out: a row's null mask grows with its count of fields, and a POJO stores its fields
sorted by name. So the user states the count, or the data rules the other layouts out, or the keys bear one out.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from spill.records.keys import FieldPath, field_at, path_text
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.java import Double, Opaque, Rest
from spill.records.types.pojos import Pojo
from spill.records.types.sql import AnyColumn, SqlRow
from spill.records.types.structs import Row, StructType

log = logging.getLogger("spill")
_WIDER_LAYOUTS = 32


class OpenRecord(NamedTuple):
    """A row or a POJO whose fields are not all stated. `filler` is what stands for the others."""

    path: FieldPath
    filler: type[Opaque]

    def within(self, root: LogicalType) -> StructType:
        struct = field_at(root, self.path)
        assert isinstance(struct, StructType)
        return struct


def warn_if_open(number: int, gate: GateSpec) -> None:
    """For where there are no stored records that could prove the layout."""
    if gate.has_unread_bytes and (record := next(open_records(gate.value_type), None)):
        log.warning("gate %d: %s", number, cause_and_remedy(gate, record))


def open_records(field: LogicalType, path: FieldPath = ()) -> Iterator[OpenRecord]:
    if isinstance(field, Row | SqlRow | Pojo):
        filler = AnyColumn if isinstance(field, SqlRow) else Rest
        leaves = [leaf for leaf in field.walk() if not leaf.fields]
        has_filler = any(isinstance(leaf, filler) for leaf in leaves)
        reads_something = not all(isinstance(leaf, Opaque) for leaf in leaves)
        is_counted = field.ending or (isinstance(field.fields[-1], filler) and field.fields[-1].parameters)
        if has_filler and reads_something and not is_counted:
            yield OpenRecord(path, filler)
    for index, item in enumerate(field.fields):
        yield from open_records(item, (*path, index))


def reads_past_key(gate: GateSpec, record: OpenRecord) -> bool:
    """A key shows that no field of a POJO is left out before it, and says nothing of those behind."""
    pojo, depth = record.within(gate.value_type), len(record.path)
    if not isinstance(pojo, Pojo):
        return False
    last = max(path[depth] for path in gate.key_paths if path[:depth] == record.path)
    return not all(isinstance(field, Rest) for field in pojo.fields[last + 1 :])


def _next_arities(row: StructType) -> range:
    """The least counts of fields at which the row's null mask is longer than it is now."""
    first, step = (57, 64) if isinstance(row, SqlRow) else (7, 8)
    start = first + step * ((row.arity - first) // step + 1)
    return range(start, start + step * _WIDER_LAYOUTS, step)


def wider_layouts(root: LogicalType, record: OpenRecord, longest: int) -> Iterator[LogicalType]:
    """Up to the first that no record of `longest` bytes has room for."""
    row = record.within(root)
    if isinstance(row, Pojo):
        return
    for arity in _next_arities(row):
        yield _put(root, record.path, _widened(row, record.filler, arity))
        least_size = 8 * arity if isinstance(row, SqlRow) else arity // 8
        if least_size > longest:
            return


def _widened(row: StructType, filler: type[Opaque], arity: int) -> StructType:
    if isinstance(row.fields[-1], filler):
        row = replace(row, fields=row.fields[:-1])
    elif row.names:
        name = filler.name
        if name in row.names:
            name = name.ljust(max(map(len, row.names)) + 1, "_")
        row = replace(row, names=(*row.names, name))
    return replace(row, fields=(*row.fields, filler(parameters=(arity - row.arity,))))


def emptied(root: LogicalType, records: list[OpenRecord]) -> LogicalType:
    """With nothing stated about the fields of `records`, so that it fits whatever their layouts are."""
    # The inner ones first, while their paths still exist.
    for record in sorted(records, key=lambda record: record.path, reverse=True):
        struct = record.within(root)
        root = _put(root, record.path, type(struct)((record.filler(),), names=struct.names[:1]))
    return root


def _put(root: LogicalType, path: FieldPath, field: LogicalType) -> LogicalType:
    if not path:
        return field
    fields = list(root.fields)
    fields[path[0]] = _put(fields[path[0]], path[1:], field)
    return replace(root, fields=tuple(fields))


def cause_and_remedy(gate: GateSpec, record: OpenRecord) -> str:
    filler, struct = record.filler.name, record.within(gate.value_type)
    name = f"field {path_text(gate.value_type, record.path)}" if record.path else "the record"
    if isinstance(struct.fields[-1], record.filler):
        remedy = f"write its last `{filler}` as {filler}(N), where N is how many fields that stands for"
    else:
        remedy = f"end it with {filler}(N), where N is how many fields follow those that you wrote, which may be 0"
    if isinstance(struct, Pojo):
        cause = f"{name} is a POJO, which stores its fields sorted by name, so one that is left out may come first"
        remedy = f"List each field whose name sorts before {struct.names[-1]!r:.80}, and then {remedy}"
    else:
        cause = f"if {name} has {_next_arities(struct)[0]} fields or more, its null mask is longer"
        remedy = remedy[0].upper() + remedy[1:]
    return (
        f"`{filler}` leaves the layout of {gate.type:.200} unproved: {cause}, "
        f"and the values are then read from the wrong bytes. {remedy}"
    )


def hash_survives_shift(gate: GateSpec) -> bool:
    """A whole double ends in four zero bytes, so it has the same hash if it is read four bytes early, from the mask."""
    return any(isinstance(field, Double) for path in gate.key_paths for field in field_at(gate.value_type, path).walk())
