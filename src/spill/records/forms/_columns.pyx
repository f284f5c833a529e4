"""Records as columns: each top-level field's values side by side, in buffers that NumPy takes without a copy."""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cython cimport final
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from spill.records._elements cimport timestamp_of, value_of
from spill.records._nodes cimport Kind, Node, is_guard
from spill.records._plan cimport Plan
from spill.records._rows cimport row_kind_of
from spill.records._run_stream cimport RunStream
from spill.records.forms._form cimport feed_run
from spill.records.forms._objects cimport ObjectForm


cdef struct Column:
    # 0 for a field that stays objects, whose `values` is then unused.
    int width
    uint8_t* values
    uint8_t* nulls


cdef inline void store(const Column* column, Py_ssize_t row, uint64_t bits) noexcept:
    if column.width == 8:
        (<uint64_t*>column.values)[row] = bits
    elif column.width == 4:
        (<uint32_t*>column.values)[row] = <uint32_t>bits
    elif column.width == 2:
        (<uint16_t*>column.values)[row] = <uint16_t>bits
    else:
        column.values[row] = <uint8_t>bits


cdef inline uint8_t* bytes_of(object buffer) noexcept:
    return <uint8_t*>PyByteArray_AS_STRING(buffer)


cdef int resize(object buffer, Py_ssize_t size) except -1:
    """What it gains is zeros."""
    cdef Py_ssize_t before = len(buffer)
    PyByteArray_Resize(buffer, size)
    if size > before:
        memset(bytes_of(buffer) + before, 0, size - before)
    return 0


@final
cdef class Columns(ObjectForm):
    """Gathers one gate's records. `widths` has each field's width in bytes, or 0 to keep it as objects.

    Without `has_fields`, the whole value is the one field. When it has `most_rows` records or `most_bytes` of them,
    or on `flush`, it calls `emit(rows, channels, timestamps, row kinds, values by field, null marks by field)` and
    starts anew. Its buffers grow with the records, since a spill may have many gates with few records each.
    """

    cdef Plan plan
    cdef bytes widths
    cdef object emit, channels, timestamps, kinds
    cdef list values, nulls, object_columns
    cdef Py_ssize_t rows, capacity, size, row_size, most_rows, most_bytes
    # The rows of the last batch, which the next is likely to have too.
    cdef Py_ssize_t likely_rows
    cdef bint has_fields
    # These point into `values` and `nulls`. `current` is that of the field that the walk is in.
    cdef Column* columns
    cdef const Column* current

    def __cinit__(
        self, Plan plan not None, bint has_fields, bytes widths not None, Py_ssize_t most_rows, most_bytes, emit
    ):
        cdef const Node* record = plan.program.nodes
        while is_guard(record):
            record += 1
        cdef Py_ssize_t fields = record.arity if record.kind == Kind.CLASSES else record.count
        self.has_fields = has_fields
        if most_rows < 1 or len(widths) != (fields if has_fields else 1):
            raise ValueError("each field needs a width, and a batch at least one row")
        self.columns = <Column*>PyMem_Calloc(len(widths), sizeof(Column))
        if not self.columns:
            raise MemoryError
        self.plan = plan
        self.widths = widths
        self.row_size = 4 + 8 + 1 + sum([1 + (width or sizeof(void*)) for width in widths])
        self.most_rows, self.most_bytes = most_rows, most_bytes
        self.emit = emit

    def __dealloc__(self):
        PyMem_Free(self.columns)

    @property
    def held(self):
        """About how many bytes the next batch takes so far."""
        return self.size + self.capacity * self.row_size

    def flush(self):
        if not self.rows:
            return
        self.set_capacity(self.rows)
        batch = self.rows, self.channels, self.timestamps, self.kinds, self.values, self.nulls
        self.channels = self.timestamps = self.kinds = self.values = self.nulls = self.object_columns = None
        self.likely_rows = self.rows
        self.rows = self.capacity = self.size = 0
        self.emit(*batch)

    cdef int start(self) except -1:
        self.channels, self.timestamps, self.kinds = bytearray(), bytearray(), bytearray()
        self.values = [bytearray() if width else [] for width in self.widths]
        self.nulls = [bytearray() for _ in self.widths]
        self.object_columns = [column for column in reversed(self.values) if isinstance(column, list)]
        self.capacity = 0
        return 0

    cdef int set_capacity(self, Py_ssize_t rows) except -1:
        cdef Py_ssize_t field
        cdef int width
        self.capacity = 0  # until every pointer is valid again
        resize(self.channels, 4 * rows)
        resize(self.timestamps, 8 * rows)
        resize(self.kinds, rows)
        for field, width in enumerate(self.widths):
            resize(self.nulls[field], rows)
            self.columns[field].width = width
            self.columns[field].nulls = bytes_of(self.nulls[field])
            if width:
                resize(self.values[field], width * rows)
                self.columns[field].values = bytes_of(self.values[field])
        self.capacity = rows
        return 0

    cdef Py_ssize_t add(self, int32_t channel, const uint8_t** starts, Py_ssize_t count) except -1:
        """Add as many of the records as the batch has room for, and return how many."""
        cdef list objects
        cdef Py_ssize_t index, _
        count = min(count, self.most_rows - self.rows)
        if not self.rows:
            self.start()
        if count > self.capacity - self.rows:
            self.set_capacity(min(self.most_rows, max(self.rows + count, 2 * self.capacity, self.likely_rows)))
        cdef int32_t* channels = <int32_t*>bytes_of(self.channels) + self.rows
        cdef int64_t* timestamps = <int64_t*>bytes_of(self.timestamps) + self.rows
        cdef uint8_t* kinds = bytes_of(self.kinds) + self.rows
        for index in range(count):
            channels[index] = channel
            timestamps[index] = timestamp_of(starts[index])
            kinds[index] = row_kind_of(self.plan.program.nodes, value_of(starts[index]))
        feed_run(self, &self.plan.program, self.has_fields, starts, count)
        for objects in self.object_columns:
            for index in range(self.depth - count, self.depth):
                objects.append(<object>self.stack[index])
            for _ in range(count):
                self.take()
        self.rows += count
        self.size += starts[count] - starts[0]
        if self.rows == self.most_rows or self.size >= self.most_bytes:
            self.flush()
        return count

    cdef int column(self, Py_ssize_t index) except -1:
        self.current = self.columns + index
        return 0

    cdef int numbers(self, const Node* node, const uint64_t* bits, const uint8_t* nulls, Py_ssize_t count) except -1:
        cdef Column column = self.current[0]
        cdef Py_ssize_t index, first = self.rows
        if not column.width:
            return ObjectForm.numbers(self, node, bits, nulls, count)
        for index in range(count):
            store(&column, first + index, bits[index])
        if nulls:
            memcpy(column.nulls + first, nulls, count)
        return 0


cdef class ColumnStream(RunStream):
    cdef Columns columns
    cdef int32_t channel

    def __init__(self, Columns columns not None, int32_t channel):
        self.columns, self.plan = columns, columns.plan
        self.channel = channel

    cdef Py_ssize_t take(self, const uint8_t** starts, Py_ssize_t count) except -1:
        return self.columns.add(self.channel, starts, count)
