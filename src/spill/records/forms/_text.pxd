cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, strlen


@cython.final
cdef class Text:
    cdef uint8_t* data
    cdef Py_ssize_t size, capacity

    cdef int grow(self, Py_ssize_t most) except -1
    cdef int integer(self, int64_t value) except -1
    cdef int real(self, double value, bint single) except -1
    cdef int character(self, uint32_t code) except -1
    cdef int string(self, str text) except -1
    cdef int hex(self, const uint8_t* data, Py_ssize_t size) except -1
    cdef int base64(self, const uint8_t* data, Py_ssize_t size) except -1

    # These are here so that other kernels can inline them: most of a line is a few bytes at a time.

    cdef inline uint8_t* room(self, Py_ssize_t most) except NULL:
        """Where the next `most` bytes may go. The caller adds what it wrote to `size`."""
        if most >= self.capacity - self.size:
            self.grow(most)
        return self.data + self.size

    cdef inline int raw(self, const char* data, Py_ssize_t size) except -1:
        memcpy(self.room(size), data, size)
        self.size += size
        return 0

    cdef inline int literal(self, const char* text) except -1:
        return self.raw(text, strlen(text))
