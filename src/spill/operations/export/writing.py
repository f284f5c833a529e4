"""The two passes of an export: one that settles the columns, and one that writes the rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO

import pyarrow.parquet as pq

from spill.operations.export.gates import GateColumns, NativeColumns, UntypedColumns
from spill.operations.export.job_gates import JobColumns
from spill.operations.export.table import FileTable, Part
from spill.operations.reading.batches import job_code_of
from spill.operations.reading.selectors import Selectors
from spill.operations.reading.unread import UnreadRecords
from spill.scan.progress import Meter, Progress
from spill.sources.inputs import AnyInput
from spill.sources.resolved import ResolvedGate
from spill.sources.source import Source

# A row group is held in memory until it has any of these. A part takes some, however few its rows.
_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_GROUP_PARTS = 1024


def write_parquet(source: Source, selectors: Selectors, file: BinaryIO, progress: Progress | None) -> int:
    gates = {
        each: {
            gate.number: _columns_of(gate)
            for gate in each.gates_in_flight
            if selectors.where.searches(each, gate.number)
        }
        for each in selectors.prepare(source)
    }
    meter = Meter(progress, lambda: 2 * sum(each.channels.size() for each in gates))
    for operator_input, columns in gates.items():
        _survey(source, selectors, operator_input, columns, meter)
    table = FileTable(
        source, [each for columns in gates.values() for each in columns.values() if each.place or each.fields]
    )
    unread = UnreadRecords("there are no values for", "Their rows have the cause in _error, and the bytes in _element")

    def parts() -> Iterator[Part]:
        for operator_input, columns in gates.items():
            for batch in selectors.batches(source, operator_input, on_read=meter):
                own = columns[batch.gate.number]
                rows = own.rows_of(batch)
                for index, cause in rows.errors.items():
                    address = batch.origins[index].address(batch.offsets[index], batch.elements[index])
                    unread.add(batch.gate, address, cause)
                yield table.part(own, batch, rows)

    count = _write_groups(file, table, parts())
    meter.finish()
    selectors.finish(source.path, found=count > 0)
    unread.warn()
    return count


def _columns_of(gate: ResolvedGate) -> GateColumns:
    if job_code_of(gate):
        return JobColumns(gate)
    return NativeColumns(gate, gate.typed_spec) if gate.typed_spec else UntypedColumns(gate)


def _survey(
    source: Source,
    selectors: Selectors,
    operator_input: AnyInput,
    columns: Mapping[int, GateColumns],
    on_read: Callable[[int], None],
) -> None:
    """Of all records and not just the matches, so that a file without rows has its columns too."""
    unsettled = dict(columns)
    while unsettled:
        for batch in selectors.unsearched_batches(source, operator_input, on_read=on_read):
            if own := unsettled.get(batch.gate.number):
                own.place = batch.origins[0].place
                own.survey(batch)
        unsettled = {number: each for number, each in unsettled.items() if not each.settle()}


def _write_groups(file: BinaryIO, table: FileTable, parts: Iterable[Part]) -> int:
    held: list[Part] = []
    count = rows = size = 0
    with pq.ParquetWriter(file, table.schema, compression="zstd") as writer:
        for part in parts:
            held.append(part)
            count += part.length
            rows, size = rows + part.length, size + part.size
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES or len(held) >= _GROUP_PARTS:
                writer.write_table(table.joined(held))
                held, rows, size = [], 0, 0
        if held:
            writer.write_table(table.joined(held))
    return count
