"""Proves the layout of a type that ends in `rest` or has an `any`, or says why it stays in doubt.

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
from spill.records.types import OPAQUE, Type

log = logging.getLogger("spill")
_WIDER_LAYOUTS = 32


class OpenRecord(NamedTuple):
    """A row or a POJO whose fields are not all stated. `filler` is what stands for the others."""

    path: FieldPath
    filler: str


def warn_if_open(number: int, gate: GateSpec) -> None:
    """For where there are no stored records that could prove the layout."""
    if record := next(open_records(gate.value_type), None):
        log.warning("gate %d: %s", number, cause_and_remedy(gate, record))


def open_records(field: Type, path: FieldPath = (), *, in_sql: bool = False) -> Iterator[OpenRecord]:
    in_sql = in_sql or field.kind == "sql"
    if field.kind in ("row", "sql", "pojo"):
        filler = "any" if in_sql else "rest"
        leaves = {part.kind for part in field.walk() if not part.fields}
        is_counted = field.ending or (field.fields[-1].kind == filler and field.fields[-1].parameters)
        if filler in leaves and leaves - OPAQUE and not is_counted:
            yield OpenRecord(path, filler)
    for index, item in enumerate(field.fields):
        yield from open_records(item, (*path, index), in_sql=in_sql)


def reads_past_key(gate: GateSpec, record: OpenRecord) -> bool:
    """A key shows that no field of a POJO is left out before it, and says nothing of those behind."""
    pojo, depth = field_at(gate.value_type, record.path), len(record.path)
    if pojo.kind != "pojo":
        return False
    last = max(path[depth] for path in gate.key_paths if path[:depth] == record.path)
    return any(field.kind != "rest" for field in pojo.fields[last + 1 :])


def _next_arities(row: Type, filler: str) -> range:
    """The least counts of fields at which the row's null mask is longer than it is now."""
    first, step = (57, 64) if filler == "any" else (7, 8)
    start = first + step * ((row.arity - first) // step + 1)
    return range(start, start + step * _WIDER_LAYOUTS, step)


def wider_layouts(root: Type, record: OpenRecord, longest: int) -> Iterator[Type]:
    """Up to the first that no record of `longest` bytes has room for."""
    row = field_at(root, record.path)
    for arity in _next_arities(row, record.filler) if row.kind != "pojo" else ():
        yield _put(root, record.path, _widened(row, record.filler, arity))
        if (8 * arity if record.filler == "any" else arity // 8) > longest:
            return


def _widened(row: Type, filler: str, arity: int) -> Type:
    if row.fields[-1].kind == filler:
        row = replace(row, fields=row.fields[:-1])
    elif row.names:
        longest = max(map(len, row.names))
        row = replace(row, names=(*row.names, filler.ljust(longest + 1, "_") if filler in row.names else filler))
    return replace(row, fields=(*row.fields, Type(filler, parameters=(arity - row.arity,))))


def emptied(root: Type, records: list[OpenRecord]) -> Type:
    """With nothing stated about the fields of `records`, so that it fits whatever their layouts are."""
    for path, filler in sorted(records, reverse=True):  # the inner ones first, while their paths still exist
        record = field_at(root, path)
        root = _put(root, path, Type(record.kind, (Type(filler),), record.names[:1]))
    return root


def _put(root: Type, path: FieldPath, field: Type) -> Type:
    if not path:
        return field
    fields = list(root.fields)
    fields[path[0]] = _put(fields[path[0]], path[1:], field)
    return replace(root, fields=tuple(fields))


def cause_and_remedy(gate: GateSpec, record: OpenRecord) -> str:
    filler = record.filler
    field = field_at(gate.value_type, record.path)
    name = f"field {path_text(gate.value_type, record.path)}" if record.path else "the record"
    if field.fields[-1].kind == filler:
        remedy = f"write its last `{filler}` as {filler}(N), where N is how many fields that stands for"
    else:
        remedy = f"end it with {filler}(N), where N is how many fields follow those that you wrote, which may be 0"
    if field.kind == "pojo":
        cause = f"{name} is a POJO, which stores its fields sorted by name, so one that is left out may come first"
        remedy = f"List each field whose name sorts before {field.names[-1]!r:.80}, and then {remedy}"
    else:
        cause = f"if {name} has {_next_arities(field, filler)[0]} fields or more, its null mask is longer"
        remedy = remedy[0].upper() + remedy[1:]
    return (
        f"`{filler}` leaves the layout of {gate.type:.200} unproved: {cause}, "
        f"and the values are then read from the wrong bytes. {remedy}"
    )


def hash_survives_shift(gate: GateSpec) -> bool:
    """A whole double ends in four zero bytes, so it has the same hash if it is read four bytes early, from the mask."""
    return any(part.kind == "double" for path in gate.key_paths for part in field_at(gate.value_type, path).walk())
