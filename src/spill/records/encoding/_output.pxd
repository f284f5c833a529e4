cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from spill.records._elements cimport LONGEST, RECORD, TIMED_RECORD
from spill.records._nodes cimport Node
from spill.runtime._machine cimport store_be32, store_be64


cdef enum:
    # So many bytes past what `room` gave may be written too, by a store of fixed width.
    SPARE = 64


@cython.final
cdef class Output:
    cdef PyObject* held
    cdef uint8_t* start
    cdef uint8_t* cursor
    cdef uint8_t* limit
    # Where the record starts that is being written, and the node that it has come to.
    cdef Py_ssize_t record
    cdef const Node* node
    # How many values of no bytes that record has in its lists.
    cdef Py_ssize_t empty_values

    cdef int grow(self, Py_ssize_t more) except -1
    cdef int reserve(self, Py_ssize_t more) except -1
    cdef int refuse_record(self, Py_ssize_t size) except -1
    cdef bytes take(self)

    cdef inline Py_ssize_t size(self) noexcept:
        return self.cursor - self.start

    cdef inline uint8_t* room(self, Py_ssize_t most) except NULL:
        """Where the next `most` bytes may go. The caller moves `cursor`. Earlier pointers are no longer valid."""
        if most >= self.limit - self.cursor:
            self.grow(most)
        return self.cursor

    cdef inline int number(self, uint64_t bits, int width) except -1:
        """The lowest `width` bytes, big-endian."""
        cdef uint8_t* at = self.room(width)
        self.cursor = at + width
        store_be64(at, bits << (64 - 8 * width))
        return 0

    cdef inline int raw(self, const uint8_t* data, Py_ssize_t size) except -1:
        if size:
            memcpy(self.room(size), data, size)
            self.cursor += size
        return 0

    cdef inline int zeros(self, Py_ssize_t size) except -1:
        memset(self.room(size), 0, size)
        self.cursor += size
        return 0

    cdef inline int begin_record(self, bint is_timed, int64_t timestamp) except -1:
        self.record, self.empty_values = self.size(), 0
        cdef uint8_t* at = self.room(13)
        self.cursor = at + (13 if is_timed else 5)
        at[4] = TIMED_RECORD if is_timed else RECORD
        store_be64(at + 5, <uint64_t>timestamp)
        return 0

    cdef inline int end_record(self) except -1:
        cdef Py_ssize_t length = self.size() - self.record - 4
        if length > LONGEST:
            self.refuse_record(length)
        store_be32(self.start + self.record, length)
        return 0
