from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._nodes cimport Node, Program
from spill.records._plan cimport Walk


cdef class Form:
    # Whether `numbers` takes the stored numbers of a quantity, which otherwise go through a conversion.
    cdef bint takes_counts
    # Whether a union is to come as a struct of all its members, of which most are null.
    cdef bint takes_members

    cdef int null(self) except -1
    cdef int number(self, const Node* node, uint64_t bits) except -1
    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1
    cdef const uint8_t* java_string(self, const uint8_t* at, Py_ssize_t units) except NULL
    cdef int name(self, const Node* node, Py_ssize_t index) except -1
    cdef int open(self, const Node* node) except -1
    cdef int item(self, const Node* node, Py_ssize_t index) except -1
    cdef int close(self, const Node* node, Py_ssize_t count) except -1
    cdef Form before_conversion(self)
    cdef int convert(self, object converter) except -1
    cdef int column(self, Py_ssize_t index) except -1
    cdef int numbers(self, const Node* node, const uint64_t* bits, const uint8_t* nulls, Py_ssize_t count) except -1
    cdef int java_strings(
        self, const uint8_t** places, const uint8_t* nulls, Py_ssize_t count, const uint8_t* end
    ) except -1


cdef int feed_value(Form form, const Program* program, const uint8_t* value, const uint8_t* end) except -1
cdef int feed_run(
    Form form, const Program* program, bint has_fields, const uint8_t** starts, Py_ssize_t count
) except -1
cdef int feed_key(Form form, const Program* program, const Walk* walk, const uint8_t* end) except -1


cdef inline double as_real(uint64_t bits, int width) noexcept nogil:
    cdef uint32_t low = <uint32_t>bits
    cdef float single
    cdef double value
    if width == 4:
        memcpy(&single, &low, 4)
        return single
    memcpy(&value, &bits, 8)
    return value
