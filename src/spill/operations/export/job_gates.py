"""The columns of a gate that the job's code reads, which are inferred from its values."""

import pyarrow as pa

from spill.operations.export.gates import GateColumns, Rows
from spill.operations.export.shapes import Column, Shape
from spill.operations.job_values import without_row_kind
from spill.operations.reading.batches import Batch
from spill.records.job_code import Thrown
from spill.sources.resolved import ResolvedGate

_NO_UTF8 = "a text has half a surrogate pair, which UTF-8 has no bytes for"


class JobColumns(GateColumns):
    def __init__(self, gate: ResolvedGate) -> None:
        super().__init__(gate)
        self.has_errors = True  # so that a query for them need not know whether there are any
        self._shape = Shape()
        self._column = Column(pa.null())

    def survey(self, batch: Batch) -> None:
        for value in batch.objects():
            if not isinstance(value, Thrown):
                fields, row_kind = without_row_kind(value)
                self.has_row_kind |= row_kind != "insert"
                self._shape.add(fields)

    def settle(self) -> bool:
        self._column = self._shape.column()
        if pa.types.is_struct(self._column.type):
            self.fields = list(self._column.type)
        elif not pa.types.is_null(self._column.type):
            self.fields = [pa.field("value", self._column.type)]
        return True

    def rows_of(self, batch: Batch) -> Rows:
        errors = {index: each.cause for index, each in enumerate(batch.objects()) if isinstance(each, Thrown)}
        pairs = [(None, None) if isinstance(each, Thrown) else without_row_kind(each) for each in batch.objects()]
        cells = [self._column.cell(value) for value, _ in pairs]
        try:
            array = pa.array(cells, self._column.type)
        except UnicodeEncodeError:
            errors |= {index: _NO_UTF8 for index, cell in enumerate(cells) if not self._can_hold(cell)}
            array = pa.array([None if index in errors else cell for index, cell in enumerate(cells)], self._column.type)
        columns = array.flatten() if pa.types.is_struct(array.type) else [array] * len(self.fields)
        return Rows(columns, errors, pa.array([kind for _, kind in pairs], pa.string()) if self.has_row_kind else None)

    def _can_hold(self, cell: object) -> bool:
        try:
            pa.array([cell], self._column.type)
        except UnicodeEncodeError:
            return False
        return True
