"""Where the records of a batch come from, and their timestamps: an iterable, or Arrow data."""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject, PyObject_LengthHint
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from spill.records._counts cimport fits_width
from spill.records._nodes cimport Node
from spill.records._plan cimport Plan
from spill.records.encoding._encoder cimport misfit, put_cell, put_object, row_kind_number
from spill.records.encoding._flat_rows cimport is_flat, put_flat_row
from spill.records.encoding._output cimport Output
from spill.records.encoding._values cimport timestamp_from
from spill.records.forms._objects cimport KINDS
from spill.records.forms.arrow._cells cimport BoundColumn, Cell, Column, Span, cell_at, span_at, wide_at
from spill.records.forms.arrow._importing cimport Chunks
from spill.runtime._machine cimport Wide, prefetch

from spill.errors import UsageError
from spill.records.encoding import _encoder

cdef enum:
    RECORDS_AHEAD = 6

cdef tuple MISFITS = _encoder.MISFITS
cdef object END = object()
cdef list KIND_NAMES = [kind.encode() for kind in KINDS]


cdef class Times:
    """One timestamp for each record."""

    cdef int next(self, int64_t row, int64_t* timestamp) except -1:
        """Return whether the record has one."""
        raise NotImplementedError

    cdef bint has_more(self) except -1:
        raise NotImplementedError


cdef int too_few_times(int64_t row) except -1:
    raise UsageError(f"`timestamps=` has {row} items, and there are more records")


cdef class ListedTimes(Times):
    cdef object items

    def __cinit__(self, items):
        self.items = iter(items)

    cdef int next(self, int64_t row, int64_t* timestamp) except -1:
        item = next(self.items, END)
        if item is END:
            return too_few_times(row)
        if item is not None:
            try:
                timestamp[0] = timestamp_from(item)
            except UsageError as error:
                raise UsageError(f"row {row}: {error}") from None
        return item is not None

    cdef bint has_more(self) except -1:
        return next(self.items, END) is not END


cdef int time_at(const Column* column, int64_t index, int64_t row, int64_t* timestamp, str name) except -1:
    """`name` is None for a column that is not among the records' own."""
    cdef Cell cell
    cdef Wide number = 0
    try:
        cell_at(&cell, column, index)
        if cell.column:
            wide_at(&cell, &number)
        if not fits_width(number, 8):
            raise ValueError("it is out of range")
    except ValueError as error:
        cause = f"row {row}: a timestamp is a 64-bit count of whole milliseconds, and {error}"
        if name is not None:
            cause += f". It comes from the column {name:.80}: round that, or make it a field of the type"
        raise UsageError(cause) from None
    timestamp[0] = <int64_t>number
    return cell.column != NULL


cdef class Rows:
    """Goes through the rows of all chunks. The one at hand is `index` of `bound`, if `has_more` says so."""

    cdef Chunks chunks
    cdef BoundColumn bound
    cdef int64_t index, length

    def __cinit__(self, Chunks chunks not None, binding):
        self.chunks = chunks
        self.bound = BoundColumn(binding)

    cdef inline bint has_more(self) except -1:
        while self.index == self.length:
            self.index = self.length = 0
            if not self.chunks.advance():
                return False
            try:
                self.bound.attach(&self.chunks.array)
            except ValueError as error:
                raise UsageError(str(error)) from None
            self.length = self.bound.column.length
        return True


cdef class ArrowTimes(Times):
    cdef Rows rows

    def __cinit__(self, chunks, binding):
        self.rows = Rows(chunks, binding)

    cdef int next(self, int64_t row, int64_t* timestamp) except -1:
        if not self.rows.has_more():
            return too_few_times(row)
        self.rows.index += 1
        return time_at(&self.rows.bound.column, self.rows.index - 1, row, timestamp, None)

    cdef bint has_more(self) except -1:
        return self.rows.has_more()


cdef class Supply:
    """It serves one call."""

    def __init__(self, Plan plan not None, Times times, row_kind):
        self.plan = plan
        self.times = times
        self.row_kind = row_kind_number(plan, row_kind)

    cdef Py_ssize_t fill(self, Output out, Py_ssize_t most_records, Py_ssize_t enough_bytes) except -1:
        """Append records until `out` has enough bytes, and return how many. Only the end gives none."""
        raise NotImplementedError

    cdef int finish(self) except -1:
        if self.times is not None and self.times.has_more():
            raise UsageError(f"`timestamps=` has more items than the {self.row} records")
        return 0


cdef inline void fetch_ahead(list values, Py_ssize_t place) noexcept:
    """Python's objects lie all over the heap, where the processor cannot foresee them."""
    cdef PyObject* near
    cdef Py_ssize_t index
    if place + 2 * RECORDS_AHEAD >= len(values):
        return
    prefetch(PyList_GET_ITEM(values, place + 2 * RECORDS_AHEAD), 16)
    near = PyList_GET_ITEM(values, place + RECORDS_AHEAD)
    if type(<object>near) is tuple:
        for index in range(len(<tuple>near)):
            prefetch(PyTuple_GET_ITEM(<object>near, index), 0)
            prefetch(PyTuple_GET_ITEM(<object>near, index), 64)


cdef class ObjectSupply(Supply):
    cdef object values
    cdef list listed

    def __init__(self, plan, times, row_kind, values):
        Supply.__init__(self, plan, times, row_kind)
        self.values = iter(values)
        self.listed = values if type(values) is list else []
        self.expected = PyObject_LengthHint(self.values, 0)

    cdef Py_ssize_t fill(self, Output out, Py_ssize_t most_records, Py_ssize_t enough_bytes) except -1:
        cdef Py_ssize_t count = 0
        cdef int64_t timestamp = 0
        cdef bint is_timed, is_encoding = False
        try:
            for value in self.values:
                fetch_ahead(self.listed, self.row + count)
                is_timed = self.times is not None and self.times.next(self.row + count, &timestamp)
                out.begin_record(is_timed, timestamp)
                is_encoding = True
                put_object(out, &self.plan.program, value, self.row_kind)
                out.end_record()
                is_encoding = False
                count += 1
                if count == most_records or out.size() >= enough_bytes:
                    break
            else:
                self.values = ()  # not every iterator stays at its end
        except MISFITS as error:
            if not is_encoding:  # it is the iterator's own
                raise
            raise misfit(self.plan, out, f"row {self.row + count}, {value!r:.200},", error) from None
        self.row += count
        self.expected -= count
        return count


cdef class ArrowSupply(Supply):
    """`table` is a `TableBinding`."""

    cdef Rows rows
    # These count among the children of the table's binding, and are -1 for none.
    cdef Py_ssize_t value_place, time_place, kind_place
    cdef str time_column

    def __init__(self, plan, times, row_kind, chunks, table):
        Supply.__init__(self, plan, times, row_kind)
        self.rows = Rows(chunks, table.binding)
        self.value_place, self.time_place, self.kind_place = table.value, table.timestamp, table.row_kind
        self.time_column = table.time_column

    cdef Py_ssize_t fill(self, Output out, Py_ssize_t most_records, Py_ssize_t enough_bytes) except -1:
        if not self.rows.has_more():
            return 0
        cdef const Column* table = &self.rows.bound.column
        cdef const Node* record = self.plan.program.nodes
        cdef bint has_shortcut = is_flat(record, table)
        cdef int64_t first = self.rows.index, timestamp = 0
        cdef Py_ssize_t count = 0
        cdef int row_kind = self.row_kind
        cdef bint is_timed = False, is_encoding = False
        cdef Cell cell
        most_records = min(most_records, self.rows.length - first)
        try:
            while count < most_records and (not count or out.size() < enough_bytes):
                if self.time_place >= 0:
                    clock = table.children[self.time_place]
                    is_timed = time_at(
                        clock, table.offset + first + count, self.row + count, &timestamp, self.time_column
                    )
                elif self.times is not None:
                    is_timed = self.times.next(self.row + count, &timestamp)
                out.begin_record(is_timed, timestamp)
                out.node, is_encoding = NULL, True
                if self.kind_place >= 0:
                    row_kind = self.kind_at(table.children[self.kind_place], table.offset + first + count)
                if not (has_shortcut and not row_kind and put_flat_row(out, record, table, first + count)):
                    cell_at(&cell, table, first + count)
                    if self.value_place >= 0 and cell.column:
                        cell_at(&cell, table.children[self.value_place], cell.row)
                    put_cell(out, &self.plan.program, &cell, row_kind)
                out.end_record()
                is_encoding = False
                count += 1
        except MISFITS as error:
            if not is_encoding:
                raise
            raise misfit(self.plan, out, f"row {self.row + count}", error) from None
        self.row += count
        self.rows.index += count
        self.expected = self.rows.length - self.rows.index
        return count

    cdef int kind_at(self, const Column* column, int64_t index) except -1:
        cdef Cell cell
        cdef Span span
        cdef bytes name
        cdef int kind
        cell_at(&cell, column, index)
        if cell.column:
            span_at(&cell, &span)
            for kind in range(len(KIND_NAMES) if self.plan.has_row_kind() else 1):
                name = KIND_NAMES[kind]
                if span.size == len(name) and memcmp(span.start, <const char*>name, span.size) == 0:
                    return kind
        raise ValueError(f"its _row_kind must be insert, or for a row or sql type one of {', '.join(KINDS[1:])}")
