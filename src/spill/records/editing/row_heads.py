"""What a row's first bytes say and its value does not: its kind, and which of its unread fields are null."""

from collections.abc import Iterator
from typing import NamedTuple

from spill.records import layouts
from spill.records._plan import Plan
from spill.records.editing.stored import plan_of
from spill.records.forms._objects import decode
from spill.records.layouts import Layout

_KIND_BITS = 2
# A binary row's kind is the byte behind its size.
_BINARY_KIND = b"\0\0\0\0\xff"
_THE_REST = layouts.Struct((layouts.Unread(),))


class RowHeads:
    """For a stored layout. It reaches each row that lies in no collection, union or subclass."""

    def __init__(self, layout: Layout) -> None:
        self._rows = [_Row(plan_of(before), bits) for before, bits in _rows_in(layout)]

    def carried_over(self, old: bytes, new: bytes) -> bytes:
        """`old` need fit the type only up to a row."""
        result = bytearray(new)
        for row in self._rows:
            if (old_at := row.start_in(old)) is not None and (new_at := row.start_in(new)) is not None:
                for index, (bits, byte) in enumerate(zip(row.bits, old[old_at:], strict=False)):
                    result[new_at + index] |= bits & byte
        return bytes(result)


class _Row(NamedTuple):
    # It reads all before the row, and leaves the rest unread.
    plan: Plan
    bits: bytes

    def start_in(self, value: bytes) -> int | None:
        try:
            rest = decode(self.plan, value)
        except ValueError:
            return None
        while isinstance(rest, tuple | dict):
            rest = rest[-1] if isinstance(rest, tuple) else next(reversed(rest.values()))
        return None if rest is None else len(value) - len(rest)


def _rows_in(layout: Layout) -> Iterator[tuple[Layout, bytes]]:
    """For each row, the layout cut off before it, and the bits to keep."""
    if isinstance(layout, layouts.BinaryRow):
        yield _THE_REST, _BINARY_KIND
    if isinstance(layout, layouts.MaskedStruct):
        yield _THE_REST, _unspoken_bits(layout)
    if isinstance(layout, layouts.Flagged):
        yield from ((layout._replace(inner=before), bits) for before, bits in _rows_in(layout.inner))
    if isinstance(layout, layouts.ClassTagged):
        yield from ((layouts.ClassTagged(before), bits) for before, bits in _rows_in(layout.inner))
    if isinstance(layout, layouts.Struct | layouts.MaskedStruct):
        whole = layout._replace(hash=None) if isinstance(layout, layouts.Struct) else layout
        for index, field in enumerate(layout.fields):
            for before, bits in _rows_in(field):
                yield whole._replace(fields=(*layout.fields[:index], before), labels=layout.labels[: index + 1]), bits


def _unspoken_bits(row: layouts.MaskedStruct) -> bytes:
    size = (_KIND_BITS + row.arity + 7) // 8
    read = len(row.fields) - isinstance(row.fields[-1], layouts.Unread)
    return int(("1" * _KIND_BITS + "0" * read).ljust(8 * size, "1"), 2).to_bytes(size)
