"""Notices a repair that takes one half of an update, and leaves the other to change a result alone."""

import logging
from functools import lru_cache

from spill.errors import ElementError
from spill.records._plan import Plan
from spill.records.decoder import Record
from spill.records.forms._objects import ROW_KINDS, ValueStream
from spill.records.gate import Gate, spec_of
from spill.records.plan import compile_plan
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.records.types.java import Byte, Rest
from spill.records.types.structs import Row

log = logging.getLogger("spill")

_INSERT, _BEFORE, _AFTER = ROW_KINDS[:3]
# A binary row shows its kind without a type: hardly any other value fits this.
_ANY_SQL_ROW = spec_of(Gate("sql<any>"))


def row_kind_of(gate: GateSpec | None, element: bytes) -> str | None:
    """None for a record that is no row, or not known to be one."""
    gate = gate or _ANY_SQL_ROW
    if (record := _decoded(gate.plan, element)) is None:
        return None
    if record.row_kind == _INSERT and _is_keyed_row(gate.value_type):
        envelope = _decoded(_up_to_inner_mask(gate.value_type), element)
        if envelope and (mask := envelope.value[1]) is not None:
            number: int = (mask >> 7 & 1) | (mask >> 5 & 2)  # a mask starts with the kind's low bit, then its high one
            return ROW_KINDS[number]
    return record.row_kind


def _is_keyed_row(root: LogicalType) -> bool:
    """PyFlink's `key_by` sends a row inside another, behind its key."""
    return isinstance(root, Row) and len(root.fields) == 2 and isinstance(root.fields[1], Row)


@lru_cache(maxsize=16)
def _up_to_inner_mask(root: LogicalType) -> Plan:
    return compile_plan(Row((root.fields[0], Byte(), Rest())))


def _decoded(plan: Plan, element: bytes) -> Record | None:
    found: list[Record] = []
    try:
        ValueStream(plan, found, 0, 0, Record, None).feed(element)
    except ElementError:
        return None
    return found[0]


class Updates:
    """Is told of the dropped records in their order. The halves of one update follow each other in a channel."""

    def __init__(self) -> None:
        self._waiting: str | None = None
        self._first_half: tuple[str, str] | None = None
        self._halves = 0

    def dropped(self, kind: str | None, address: str) -> None:
        if kind == _AFTER and self._waiting:
            self._waiting = None
            return
        self.gap()
        if kind == _BEFORE:
            self._waiting = address
        elif kind == _AFTER:
            self._count(_AFTER, address)

    def gap(self) -> None:
        """What is dropped next does not follow the last one: a record was kept, or the channel has ended."""
        if self._waiting:
            self._count(_BEFORE, self._waiting)
            self._waiting = None

    def given_up_after(self, kind: str | None, address: str) -> None:
        """Takes the last record that a salvaged channel keeps."""
        if kind == _BEFORE:
            self._count(_AFTER, f"the damage behind {address}")

    def _count(self, kind: str, place: str) -> None:
        self._halves += 1
        self._first_half = self._first_half or (kind, place)

    def warn(self) -> None:
        if self._first_half:
            kind, place = self._first_half
            log.warning(
                "the %s at %s goes without its %s%s. The other half, if the job sends one, then retracts or adds "
                "a row on its own, and results downstream stay wrong: drop both halves, or correct those results",
                kind,
                place,
                _AFTER if kind == _BEFORE else _BEFORE,
                f", and {self._halves - 1:,} more like it" if self._halves > 1 else "",
            )
