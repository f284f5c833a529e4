from libc.stdint cimport int64_t

from spill.records._plan cimport Plan
from spill.records.encoding._output cimport Output


cdef class Times:
    cdef int next(self, int64_t row, int64_t* timestamp) except -1
    cdef bint has_more(self) except -1


cdef class Supply:
    cdef Plan plan
    cdef Times times
    cdef int row_kind
    # How many records were encoded, and how many more are known to follow.
    cdef int64_t row, expected

    cdef Py_ssize_t fill(self, Output out, Py_ssize_t most_records, Py_ssize_t enough_bytes) except -1
    cdef int finish(self) except -1
