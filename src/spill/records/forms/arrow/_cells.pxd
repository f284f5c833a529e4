cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records.forms.arrow._abi cimport ArrowArray
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide


cdef enum:
    VIEW_SIZE = 16
    LONGEST_IN_VIEW = 12


cdef struct Column:
    Storage storage
    # Of a number, an offset, or a value of fixed size; for fixed lists, the count of items.
    int64_t width
    # Whether its numbers are exactly those of the field that it is bound to, bit for bit.
    bint is_verbatim
    Wide multiplier
    Wide divisor
    bint rounds_down
    # In the order of the type's fields.
    Column** children
    Column* dictionary
    # The rest is of the array at hand. `validity` is NULL if it has no nulls.
    int64_t offset
    int64_t length
    const uint8_t* validity
    const uint8_t* values
    const uint8_t* data
    int64_t data_size
    const ArrowArray* array


cdef struct Cell:
    # One value. `row` counts the column's offset too. A null has no column.
    const Column* column
    int64_t row


cdef struct Span:
    # The bytes up to `readable` may be loaded too.
    const uint8_t* start
    Py_ssize_t size
    const uint8_t* readable


@cython.final
cdef class BoundColumn:
    cdef Column column
    cdef BoundColumn dictionary
    cdef list children, places
    cdef Py_ssize_t child_count

    cdef int attach(self, const ArrowArray* array) except -1


cdef int look_up(Cell* cell) except -1
cdef int refuse_array(const char* cause) except -1
cdef int wide_at(const Cell* cell, Wide* number) except -1
cdef double real_at(const Cell* cell) except? -1
cdef Py_ssize_t items_at(const Cell* cell, int64_t* first) except -1
cdef int long_view_at(const Cell* cell, Span* span) except -1


cdef inline bint bit_at(const uint8_t* bits, int64_t index) noexcept:
    return bits[index >> 3] >> (index & 7) & 1


cdef inline int cell_at(Cell* cell, const Column* column, int64_t index) except -1:
    """The caller has checked that the index lies inside the column."""
    cell.row = column.offset + index
    cell.column = column
    if (column.validity and not bit_at(column.validity, cell.row)) or column.storage == Storage.NULLS:
        cell.column = NULL
    elif column.dictionary:
        return look_up(cell)
    return 0


cdef inline uint64_t bits_at(const uint8_t* values, int64_t row, int64_t width) noexcept:
    """In the machine's byte order, as all of Arrow's numbers are. A buffer need not be aligned."""
    cdef uint64_t eight
    cdef uint32_t four
    cdef uint16_t two
    if width == 8:
        memcpy(&eight, values + 8 * row, 8)
        return eight
    if width == 4:
        memcpy(&four, values + 4 * row, 4)
        return four
    if width == 2:
        memcpy(&two, values + 2 * row, 2)
        return two
    return values[row]


cdef inline int64_t offset_at(const uint8_t* offsets, int64_t row, int64_t width) noexcept:
    return <int64_t>bits_at(offsets, row, 8) if width == 8 else <int32_t>bits_at(offsets, row, 4)


cdef inline int span_at(const Cell* cell, Span* span) except -1:
    cdef const Column* column = cell.column
    cdef int64_t start, end
    if column.storage == Storage.VIEWS:
        span.size = offset_at(column.values, 4 * cell.row, 4)
        if not 0 <= span.size <= LONGEST_IN_VIEW:
            return long_view_at(cell, span)
        span.start = column.values + VIEW_SIZE * cell.row + 4
    elif column.storage == Storage.SPANS:
        start = offset_at(column.values, cell.row, column.width)
        end = offset_at(column.values, cell.row + 1, column.width)
        if not 0 <= start <= end <= column.data_size:
            return refuse_array(b"its offsets are out of order")
        span.start, span.size = column.data + start, end - start
    else:
        span.start, span.size = column.data + column.width * cell.row, column.width
    span.readable = column.data + column.data_size
    return 0
