from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.runtime._machine cimport load_le32, load_le64
from spill.records._plan cimport SQL_FINE_TIMESTAMP, SQL_INT, SQL_WIDE_DECIMAL, Node, Plan, Walk, sql_item


cdef object decode_value(Plan plan, const Node* node, const uint8_t** cursor, const uint8_t* end)
cdef object decode_column(Plan plan, const Node* column, const uint8_t* row, const uint8_t* slot)
cdef object decode_key(Plan plan, const Walk* walk, const uint8_t* end)


cdef inline float as_float(uint32_t bits) noexcept nogil:
    cdef float value
    memcpy(&value, &bits, 4)
    return value


cdef inline double as_double(uint64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline object column_number(const Node* column, const uint8_t* row, const uint8_t* slot):
    """A decimal, date, time or timestamp as one integer. A fine timestamp counts nanoseconds."""
    cdef int64_t size
    cdef const uint8_t* item
    if column.kind == SQL_WIDE_DECIMAL:
        item = sql_item(row, slot, &size)
        return int.from_bytes(item[:size], "big", signed=True)
    if column.kind == SQL_FINE_TIMESTAMP:
        return <object><int64_t>load_le64(row + load_le32(slot + 4)) * 1000000 + <object>load_le32(slot)
    return <int>load_le32(slot) if column.kind == SQL_INT else <int64_t>load_le64(slot)
