"""Reads single values from Arrow arrays, with no Python object for any.

The interface does not give the size of a buffer, so a producer is trusted for that. Each offset and index is checked.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from spill.records._counts cimport floor_divided, rescale
from spill.records._nodes cimport sign_extended
from spill.records.forms._form cimport as_real
from spill.records.forms.arrow._abi cimport ArrowArray
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide


cdef extern from "Python.h":
    double unpack_half "PyFloat_Unpack2"(const char* at, int little_endian) except? -1
    enum:
        PY_LITTLE_ENDIAN


# Stands in for a buffer of no bytes, which may be NULL.
cdef const uint8_t* NOTHING = b""


@cython.final
cdef class BoundColumn:
    """Made from a `Binding`, for one call: `attach` points it at each array in turn."""

    def __cinit__(self, binding):
        cdef Column* column = &self.column
        column.storage, column.width, column.is_verbatim = binding.storage, binding.width, binding.is_verbatim
        column.multiplier, column.divisor, column.rounds_down = binding.multiplier, binding.divisor, binding.rounds_down
        if binding.dictionary is not None:
            self.dictionary = BoundColumn(binding.dictionary)
            column.dictionary = &self.dictionary.column
        self.child_count = binding.child_count
        self.places = [place for place, _ in binding.children]
        self.children = [BoundColumn(child) for _, child in binding.children]
        column.children = <Column**>PyMem_Calloc(len(self.children) + 1, sizeof(Column*))
        if not column.children:
            raise MemoryError
        for index in range(len(self.children)):
            column.children[index] = &(<BoundColumn>self.children[index]).column

    def __dealloc__(self):
        PyMem_Free(self.column.children)

    cdef int attach(self, const ArrowArray* array) except -1:
        cdef Column* column = &self.column
        cdef Storage storage = column.storage
        cdef BoundColumn child
        if array.length < 0 or not 0 <= array.offset <= INT64_MAX // max(column.width, VIEW_SIZE) - array.length:
            return refuse_array(b"its length or its offset is impossible")
        if array.n_children != self.child_count or (column.dictionary and not array.dictionary):
            return refuse_array(b"it does not match its schema")
        cdef int64_t end = array.offset + array.length
        column.array, column.offset, column.length = array, array.offset, array.length
        if storage != Storage.NULLS:
            attach_buffers(column, array, end)
        if column.dictionary:
            self.dictionary.attach(array.dictionary)
        for child, place in zip(self.children, self.places):
            child.attach(array.children[<Py_ssize_t>place])
            if storage == Storage.FIELDS and array.length and child.column.length < end:
                return refuse_array(b"a column is shorter than its table")
        return 0


cdef int attach_buffers(Column* column, const ArrowArray* array, int64_t end) except -1:
    cdef Storage storage = column.storage
    cdef int needed = 2
    if storage == Storage.FIELDS or storage == Storage.FIXED_LISTS:
        needed = 1
    elif storage == Storage.SPANS or storage == Storage.VIEWS or storage == Storage.LIST_VIEWS:
        needed = 3
    if array.n_buffers < needed:
        return refuse_array(b"it lacks a buffer")
    column.validity = <const uint8_t*>array.buffers[0] if array.null_count else NULL
    column.values = <const uint8_t*>array.buffers[1] if needed > 1 else NULL
    column.data, column.data_size = NOTHING, 0
    if needed == 1 or not array.length or (storage == Storage.FIXED_SPANS and not column.width):
        return 0
    if not column.values:
        return refuse_array(b"it lacks a buffer")
    if storage == Storage.SPANS:
        column.data_size = offset_at(column.values, end, column.width)
    elif storage == Storage.VIEWS or storage == Storage.FIXED_SPANS:
        column.data, column.data_size = column.values, column.width * end
    if storage == Storage.LIST_VIEWS or (storage == Storage.SPANS and column.data_size):
        column.data = <const uint8_t*>array.buffers[2]
    return 0 if column.data else refuse_array(b"it lacks a buffer")


cdef int refuse_array(const char* cause) except -1:
    raise ValueError(f"the Arrow array is not valid: {cause.decode('ascii')}")


cdef inline Wide small_integer_at(const Cell* cell) noexcept:
    cdef uint64_t bits = bits_at(cell.column.values, cell.row, cell.column.width)
    if cell.column.storage == Storage.UNSIGNED:
        return bits
    return sign_extended(bits, cell.column.width)


cdef int look_up(Cell* cell) except -1:
    """Go from an index to its value in the dictionary."""
    cdef Wide index = small_integer_at(cell)
    if not 0 <= index < cell.column.dictionary.length:
        return refuse_array(b"an index lies outside its dictionary")
    return cell_at(cell, cell.column.dictionary, <int64_t>index)


cdef int wide_at(const Cell* cell, Wide* number) except -1:
    """An integer, a decimal or a time, in the unit that the column is bound to."""
    cdef const Column* column = cell.column
    cdef Wide halves[2]
    if column.width <= 8:
        number[0] = small_integer_at(cell)
    else:
        memcpy(halves, column.values + column.width * cell.row, column.width)
        number[0] = halves[column.width == 32 and not PY_LITTLE_ENDIAN]
        if column.width == 32 and halves[PY_LITTLE_ENDIAN] != number[0] >> 127:
            raise ValueError("it is out of range")
    if column.rounds_down:
        number[0] = floor_divided(number[0], <int64_t>column.divisor) * column.divisor
    cdef const char* why_not = rescale(number, column.multiplier, column.divisor)
    if why_not:
        raise ValueError(why_not.decode("ascii"))
    return 0


cdef double real_at(const Cell* cell) except? -1:
    cdef const Column* column = cell.column
    cdef Wide integer
    if column.storage != Storage.REALS:
        integer = small_integer_at(cell)
        if <Wide><double>integer != integer:
            raise ValueError("it would have to be rounded")
        return <double>integer
    if column.width == 2:
        return unpack_half(<const char*>column.values + 2 * cell.row, PY_LITTLE_ENDIAN)
    return as_real(bits_at(column.values, cell.row, column.width), column.width)


cdef Py_ssize_t items_at(const Cell* cell, int64_t* first) except -1:
    """Return the count of a list's items, which start at index `first` of its child."""
    cdef const Column* column = cell.column
    cdef Wide count = column.width
    if column.storage == Storage.FIXED_LISTS:
        first[0] = column.width * cell.row
    else:
        first[0] = offset_at(column.values, cell.row, column.width)
        if column.storage == Storage.LISTS:
            count = <Wide>offset_at(column.values, cell.row + 1, column.width) - first[0]
        else:
            count = offset_at(column.data, cell.row, column.width)
    if first[0] < 0 or count < 0 or first[0] + count > column.children[0].length:
        return refuse_array(b"a list lies outside its items")
    return <Py_ssize_t>count


cdef int long_view_at(const Cell* cell, Span* span) except -1:
    """The view names a buffer and an offset in it. The array's last buffer has the sizes of those."""
    cdef const ArrowArray* array = cell.column.array
    cdef int64_t number = offset_at(cell.column.values, 4 * cell.row + 2, 4)
    cdef int64_t offset = offset_at(cell.column.values, 4 * cell.row + 3, 4)
    if not 0 <= number < array.n_buffers - 3:
        return refuse_array(b"a view names a buffer that is not there")
    cdef int64_t size = offset_at(<const uint8_t*>array.buffers[array.n_buffers - 1], number, 8)
    if span.size < 0 or offset < 0 or offset + span.size > size:
        return refuse_array(b"a view lies outside its buffer")
    span.start = <const uint8_t*>array.buffers[2 + number] + offset
    span.readable = span.start - offset + size
    return 0
