"""The file's columns: the fields of all gates, and then our own."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, chain, count, groupby
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from spill.operations.export.casting import as_type, common_type
from spill.operations.export.gates import GateColumns, Rows, UntypedColumns
from spill.operations.reading.batches import Batch, timestamp_of
from spill.records.elements import LENGTH_SIZE, value_bytes
from spill.records.forms._readable import readable_text
from spill.records.forms.arrow.tables import ROW_KIND, TIMESTAMP
from spill.records.names import quoted
from spill.sources.source import Source

log = logging.getLogger("spill")
_ADDRESS, _ERROR, _TEXT, _ELEMENT = "_at", "_error", "_text", "_element"
_OWN_TYPES = {
    "_operator": pa.string(),
    "_sender": pa.string(),
    "_partition": pa.int32(),
    "_subtask": pa.int32(),
    "_gate": pa.int32(),
    "_channel": pa.int32(),
    TIMESTAMP: pa.timestamp("ms", "UTC"),
    ROW_KIND: pa.string(),
    _ADDRESS: pa.string(),
    _ERROR: pa.string(),
    _TEXT: pa.list_(pa.string()),
    _ELEMENT: pa.binary(),
}
# A gate, and the index of one of its fields.
_Member = tuple[GateColumns, int]


class Part(NamedTuple):
    """Some rows of one gate. It has only that gate's `columns`, by their names in the file."""

    length: int
    columns: dict[str, pa.Array | pa.ChunkedArray]

    @property
    def size(self) -> int:
        return sum(column.get_total_buffer_size() for column in self.columns.values())


class FileTable:
    """Fields of one name share a column if one type holds them all. A row is null in the columns of other gates."""

    def __init__(self, source: Source, gates: Sequence[GateColumns]) -> None:
        own = _own_names(source, gates)
        self._names: dict[_Member, str] = {}
        types: dict[str, pa.DataType] = {}
        groups = _grouped_by_name(gates)
        taken = {*groups, *own}
        for name, members in groups.items():
            by_type = _grouped_by_type(members)
            for its_type, places in by_type:
                column = name
                if len(by_type) > 1 or name in own:
                    column = _free_name(f"{name}_{_type_word(its_type)}", taken)
                    taken.add(column)
                    why = "another gate has that field with another type" if len(by_type) > 1 else "that name is ours"
                    for gate, _ in places:
                        log.warning(
                            "%s: %s is in the column %s, since %s", gate.gate.title, quoted(name), quoted(column), why
                        )
                types[column] = its_type
                self._names |= dict.fromkeys(places, column)
        self._types = types | {name: _OWN_TYPES[name] for name in own}
        self.schema = pa.schema(self._types.items())
        self._own = own

    def part(self, gate: GateColumns, batch: Batch, rows: Rows) -> Part:
        columns = {self._names[gate, index]: column for index, column in enumerate(rows.columns)}
        own = _own_columns(gate, batch, rows)
        columns |= {name: make() for name, make in own.items() if name in self._own}
        return Part(len(batch), {name: as_type(each, self._types[name], len(batch)) for name, each in columns.items()})

    def joined(self, parts: Sequence[Part]) -> pa.Table:
        """Among many gates most of it is nulls, so those are all slices of one array for each type."""
        total = sum(part.length for part in parts)
        nulls = cache(partial(pa.nulls, total))
        placed: dict[str, list[tuple[int, pa.Array | pa.ChunkedArray]]] = {name: [] for name in self._types}
        for start, part in zip(accumulate((part.length for part in parts), initial=0), parts, strict=False):
            for name, column in part.columns.items():
                placed[name].append((start, column))

        def whole(name: str) -> pa.ChunkedArray:
            chunks, end = [], 0
            for start, column in placed[name]:
                chunks += [nulls(self._types[name])[end:start]] if end < start else []
                chunks += column.chunks if isinstance(column, pa.ChunkedArray) else [column]
                end = start + len(column)
            chunks += [nulls(self._types[name])[end:]] if end < total else []
            return pa.chunked_array(chunks, self._types[name])

        return pa.Table.from_arrays(list(map(whole, self._types)), schema=self.schema)


def _own_names(source: Source, gates: Sequence[GateColumns]) -> list[str]:
    names = {"_gate", "_channel", TIMESTAMP}
    names |= {"_operator"} if source.has_all_operators else set()
    names |= {"_subtask"} if source.has_all_subtasks else set()
    for gate in gates:
        if gate.place:
            names |= {f"_{fact}" for fact in gate.place.facts}
            names |= {_ADDRESS} if gate.place.address else set()
        names |= {ROW_KIND} if gate.has_row_kind else set()
        names |= {_ERROR, _TEXT, _ELEMENT} if gate.has_errors else set()
        names |= {_TEXT, _ELEMENT} if isinstance(gate, UntypedColumns) else set()
    return [name for name in _OWN_TYPES if name in names]


def _own_columns(gate: GateColumns, batch: Batch, rows: Rows) -> dict[str, Callable[[], object]]:
    """Each gives a list or an array, or None if all are null."""
    runs = [(place.facts, len(list(run))) for place, run in groupby(batch.origins, attrgetter("place"))]

    def facts(name: str) -> Callable[[], object]:
        return lambda: [each for its_facts, length in runs for each in [its_facts.get(name)] * length]

    def where_unread(get: Callable[[bytes], object]) -> Callable[[], object]:
        if isinstance(gate, UntypedColumns):
            return lambda: list(map(get, batch.elements))
        return lambda: [get(each) if at in rows.errors else None for at, each in enumerate(batch.elements)]

    return {f"_{name}": facts(name) for name in batch.origins[0].place.facts} | {
        TIMESTAMP: lambda: list(map(timestamp_of, batch.elements)),
        ROW_KIND: lambda: rows.row_kinds,
        _ADDRESS: lambda: [origin.address(offset, element) for origin, offset, element in batch],
        _ERROR: lambda: [_encodable(rows.errors[at]) if at in rows.errors else None for at in range(len(batch))],
        _TEXT: where_unread(lambda element: readable_text(value_bytes(element))),
        _ELEMENT: where_unread(lambda element: element[LENGTH_SIZE:]),
    }


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _grouped_by_name(gates: Sequence[GateColumns]) -> dict[str, list[_Member]]:
    groups = defaultdict(list)
    for gate in gates:
        for index, field in enumerate(gate.fields):
            groups[field.name].append((gate, index))
    return groups


def _grouped_by_type(members: list[_Member]) -> list[tuple[pa.DataType, list[_Member]]]:
    groups: list[tuple[pa.DataType, list[_Member]]] = []
    for gate, index in members:
        own = gate.fields[index].type
        for place, (its_type, others) in enumerate(groups):
            if (common := common_type(its_type, own)) is not None:
                others.append((gate, index))
                groups[place] = common, others
                break
        else:
            groups.append((own, [(gate, index)]))
    return groups


def _type_word(column: pa.DataType) -> str:
    return re.split(r"\W", str(column))[0]


def _free_name(name: str, taken: set[str]) -> str:
    return next(each for each in chain([name], (f"{name}_{number}" for number in count(2))) if each not in taken)
