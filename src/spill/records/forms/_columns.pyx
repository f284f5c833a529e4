"""Records as columns: each top-level field's values side by side, in buffers that NumPy takes without a copy."""

from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cython cimport final
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from spill.records._elements cimport RECORD, ElementStream, timestamp_of, value_of
from spill.records._nodes cimport Kind, Node
from spill.records._plan cimport Plan, Walk
from spill.records._rows cimport row_kind_of
from spill.records.forms._form cimport feed_value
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


@final
cdef class Columns(ObjectForm):
    """Gathers one gate's records. `widths` has each field's width in bytes, or 0 to keep it as objects.

    Without `has_fields`, the whole value is the one field. When it has `most_rows` records or `most_bytes` of them,
    or on `flush`, it calls `emit(rows, channels, timestamps, row kinds, values by field, null marks by field)` and
    starts anew.
    """

    cdef Plan plan
    cdef bytes widths
    cdef object emit, channels, timestamps, kinds
    cdef list values, nulls, object_columns
    cdef Py_ssize_t rows, size, most_rows, most_bytes
    # The struct whose fields are the columns.
    cdef const Node* record
    # These point into `values` and `nulls`. `column` is that of the field that the walk is in, if any.
    cdef Column* columns
    cdef const Column* column

    def __cinit__(
        self, Plan plan not None, bint has_fields, bytes widths not None, Py_ssize_t most_rows, most_bytes, emit
    ):
        if has_fields:
            self.record = plan.program.nodes + (plan.program.nodes.kind == Kind.CLASS_TAG)
        if most_rows < 1 or len(widths) != (self.record.count if has_fields else 1):
            raise ValueError("each field needs a width, and a batch at least one row")
        self.columns = <Column*>PyMem_Calloc(len(widths), sizeof(Column))
        if not self.columns:
            raise MemoryError
        self.plan = plan
        self.widths = widths
        self.most_rows, self.most_bytes = most_rows, most_bytes
        self.emit = emit

    def __dealloc__(self):
        PyMem_Free(self.columns)

    def flush(self):
        if self.rows:
            rows, self.rows, self.size = self.rows, 0, 0
            self.emit(rows, self.channels, self.timestamps, self.kinds, self.values, self.nulls)

    cdef int start(self) except -1:
        cdef Py_ssize_t field
        self.channels = bytearray(4 * self.most_rows)
        self.timestamps = bytearray(8 * self.most_rows)
        self.kinds = bytearray(self.most_rows)
        self.values = [bytearray(width * self.most_rows) if width else [] for width in self.widths]
        self.nulls = [bytearray(self.most_rows) for _ in self.widths]
        self.object_columns = [column for column in reversed(self.values) if isinstance(column, list)]
        for field, width in enumerate(self.widths):
            self.columns[field].width = width
            self.columns[field].nulls = bytes_of(self.nulls[field])
            if width:
                self.columns[field].values = bytes_of(self.values[field])
        return 0

    cdef int add(self, int32_t channel, const uint8_t* at, Py_ssize_t size) except -1:
        cdef list objects
        if not self.rows:
            self.start()
        (<int32_t*>bytes_of(self.channels))[self.rows] = channel
        (<int64_t*>bytes_of(self.timestamps))[self.rows] = timestamp_of(at)
        bytes_of(self.kinds)[self.rows] = row_kind_of(self.plan.program.nodes, value_of(at))
        self.column = NULL if self.record else self.columns
        feed_value(self, &self.plan.program, value_of(at), at + size)
        for objects in self.object_columns:
            objects.append(self.take())
        self.rows += 1
        self.size += size
        if self.rows == self.most_rows or self.size >= self.most_bytes:
            self.flush()
        return 0

    cdef int item(self, const Node* node, Py_ssize_t index) except -1:
        if node == self.record:
            self.column = self.columns + index
        return 0

    cdef int close(self, const Node* node, Py_ssize_t count) except -1:
        return 0 if node == self.record else ObjectForm.close(self, node, count)

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        if not self.column.width:
            return ObjectForm.number(self, node, bits)
        store(self.column, self.rows, bits)
        return 0

    cdef int null(self) except -1:
        cdef Py_ssize_t field
        if self.column == NULL:  # the record itself is null, and so is each of its fields
            for field in range(len(self.widths)):
                self.column = self.columns + field
                self.null()
        elif self.column.width:
            self.column.nulls[self.rows] = 1
        else:
            ObjectForm.null(self)
        return 0


cdef class ColumnStream(ElementStream):
    cdef Columns columns
    cdef int32_t channel

    def __init__(self, Columns columns not None, int32_t channel):
        self.columns = columns
        self.channel = channel

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Walk walk
        if at[4] <= RECORD:
            self.check(self.columns.plan, &walk, at, size)
            self.columns.add(self.channel, at, size)
        return 0
