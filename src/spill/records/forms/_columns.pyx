"""Records as columns: each top-level field's values side by side, in buffers that NumPy takes without a copy."""

from cpython.bytearray cimport PyByteArray_AS_STRING
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from spill.records cimport _plan as p
from spill.records._elements cimport RECORD, ElementStream, timestamp_of, value_of
from spill.runtime._machine cimport load_be16, load_be32, load_be64, load_le64
from spill.records._plan cimport Node, Plan, Walk
from spill.records.forms._objects cimport decode_column, decode_value


cdef inline void store(uint8_t* data, Py_ssize_t row, int width, uint64_t bits) noexcept:
    if width == 8:
        (<uint64_t*>data)[row] = bits
    elif width == 4:
        (<uint32_t*>data)[row] = <uint32_t>bits
    elif width == 2:
        (<uint16_t*>data)[row] = <uint16_t>bits
    else:
        data[row] = <uint8_t>bits


cdef inline uint8_t* bytes_of(object buffer) noexcept:
    return <uint8_t*>PyByteArray_AS_STRING(buffer)


cdef class Columns:
    """Gathers one gate's records. `widths` has each field's width in bytes, or 0 to keep it as objects.

    When it has `most_rows` records or `most_bytes` of them, or on `flush`, it calls
    `emit(rows, channels, timestamps, row kinds, values by field, null marks by field)` and starts anew.
    """

    cdef Plan plan
    cdef bytes widths
    cdef object emit, channels, timestamps, kinds
    cdef list values, nulls
    cdef Py_ssize_t rows, size, most_rows, most_bytes

    def __cinit__(self, Plan plan not None, bytes widths not None, Py_ssize_t most_rows, Py_ssize_t most_bytes, emit):
        cdef const Node* root = plan.program.nodes
        if most_rows < 1 or len(widths) != (root.count if has_fields(root) else 1):
            raise ValueError("each field needs a width, and a batch at least one row")
        self.plan = plan
        self.widths = widths
        self.most_rows, self.most_bytes = most_rows, most_bytes
        self.emit = emit

    def flush(self):
        if self.rows:
            rows, self.rows, self.size = self.rows, 0, 0
            self.emit(rows, self.channels, self.timestamps, self.kinds, self.values, self.nulls)

    cdef int start(self) except -1:
        self.channels = bytearray(4 * self.most_rows)
        self.timestamps = bytearray(8 * self.most_rows)
        self.kinds = bytearray(self.most_rows)
        self.values = [bytearray(width * self.most_rows) if width else [] for width in self.widths]
        self.nulls = [bytearray(self.most_rows) for _ in self.widths]
        return 0

    cdef int add(self, int32_t channel, const uint8_t* at, Py_ssize_t size) except -1:
        cdef const Node* root = self.plan.program.nodes
        if not self.rows:
            self.start()
        (<int32_t*>bytes_of(self.channels))[self.rows] = channel
        (<int64_t*>bytes_of(self.timestamps))[self.rows] = timestamp_of(at)
        bytes_of(self.kinds)[self.rows] = p.record_kind(root, value_of(at))
        if root.kind == p.SQL:
            self.add_columns(root, value_of(at) + 4)
        else:
            self.add_fields(root, value_of(at), at + size)
        self.rows += 1
        self.size += size
        if self.rows == self.most_rows or self.size >= self.most_bytes:
            self.flush()
        return 0

    cdef int add_null(self, Py_ssize_t index) except -1:
        bytes_of(self.nulls[index])[self.rows] = 1
        if not self.widths[index]:
            (<list>self.values[index]).append(None)
        return 0

    cdef int add_columns(self, const Node* root, const uint8_t* row) except -1:
        cdef const Node* column = root + 1
        cdef const uint8_t* widths = self.widths
        cdef Py_ssize_t index
        for index in range(root.count):
            slot = p.sql_slot(row, root.arity, index)
            if p.sql_is_null(row, index):
                self.add_null(index)
            elif widths[index]:
                store(bytes_of(self.values[index]), self.rows, widths[index], load_le64(slot))
            else:
                (<list>self.values[index]).append(decode_column(self.plan, column, row, slot))
            column += column.span
        return 0

    cdef int add_fields(self, const Node* root, const uint8_t* value, const uint8_t* end) except -1:
        cdef const Node* field = root + 1 if has_fields(root) else root
        cdef const uint8_t* widths = self.widths
        cdef const uint8_t* at = value
        cdef Py_ssize_t index
        cdef uint64_t bits
        cdef bint null
        cdef int width
        at += p.row_mask_size(root.arity) if root.kind == p.ROW else root.kind == p.POJO
        for index in range(len(self.widths)):
            width = widths[index]
            null = root.kind == p.POJO and value[0] == 1
            null |= root.kind == p.ROW and field.kind != p.REST and p.row_is_null(value, index)
            if not null and width and field.kind == p.NULLABLE:
                null = at[0]
                at += 1
            if null:
                self.add_null(index)
            elif width:
                bits = load_be64(at) if width == 8 else load_be32(at) if width == 4 else at[0]
                store(bytes_of(self.values[index]), self.rows, width, load_be16(at) if width == 2 else bits)
                at += width
            else:
                (<list>self.values[index]).append(decode_value(self.plan, field, &at, end))
            field += field.span
        return 0


cdef inline bint has_fields(const Node* root) noexcept:
    return root.kind == p.TUPLE or root.kind == p.ROW or root.kind == p.POJO or root.kind == p.SQL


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
