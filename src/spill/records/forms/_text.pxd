from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef class Text:
    cdef uint8_t* data
    cdef Py_ssize_t size, capacity

    cdef uint8_t* room(self, Py_ssize_t most) except NULL
    cdef int raw(self, const char* data, Py_ssize_t size) except -1
    cdef int literal(self, const char* text) except -1
    cdef int integer(self, int64_t value) except -1
    cdef int real(self, double value, bint single) except -1
    cdef int character(self, uint32_t code) except -1
    cdef int string(self, str text) except -1
    cdef int hex(self, const uint8_t* data, Py_ssize_t size) except -1
    cdef int base64(self, const uint8_t* data, Py_ssize_t size) except -1
