cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from spill.records.forms.arrow._abi cimport ArrowArray
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide


cdef enum:
    # So many bytes past what `data_room` gave may be written too, by a store of fixed width.
    SPARE = 16


@cython.final
cdef class Builder:
    cdef Storage storage
    cdef int width
    cdef bint is_count, is_verbatim
    cdef int64_t radix
    cdef Wide multiplier, divisor, low, high
    cdef str path, key_of
    cdef list children
    cdef set misfits
    cdef Py_ssize_t length, capacity, null_count, data_size, data_capacity
    # The sizes of the last array, which the next is likely to have too.
    cdef Py_ssize_t likely_length, likely_data_size
    # `values` has numbers, bits or offsets. `validity` is NULL until the first null.
    cdef uint8_t* validity
    cdef uint8_t* values
    cdef uint8_t* data

    cdef int grow(self, Py_ssize_t more) except -1
    cdef int grow_data(self, Py_ssize_t more) except -1
    cdef int mark_null(self, Py_ssize_t row) except -1
    cdef int add_null(self) except -1
    cdef int add_count(self, Wide count) except -1
    cdef int add_numbers(self, const uint64_t* bits, const uint8_t* nulls, Py_ssize_t count) except -1
    cdef int add_bytes(self, const uint8_t* at, Py_ssize_t size) except -1
    cdef int misfit(self, str path, str cause) except -1
    cdef int refuse(self, str cause) except -1
    cdef void truncate(self, Py_ssize_t length) noexcept
    cdef Py_ssize_t size(self) noexcept
    cdef int move_to(self, ArrowArray* array) except -1

    cdef inline int room(self, Py_ssize_t more) except -1:
        return self.grow(more) if more > self.capacity - self.length else 0

    cdef inline uint8_t* data_room(self, Py_ssize_t most) except NULL:
        if most >= self.data_capacity - self.data_size:
            self.grow_data(most)
        return self.data + self.data_size

    cdef inline int end_item(self, Py_ssize_t offset) except -1:
        """Add a string or a list, which ends at that offset of the data or the child."""
        self.room(1)
        self.length += 1
        (<int32_t*>self.values)[self.length] = offset
        return 0
