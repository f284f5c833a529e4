cimport cython
from libc.stdint cimport int32_t, int64_t


cdef enum:
    NOT_COUNTED = -1


cdef struct Counts:
    int32_t subtask, gate, channel
    # `records` is NOT_COUNTED where the bytes are no elements, and `oldest` is above `newest` where there is no time.
    int64_t size, unsent, records, watermarks, oldest, newest


@cython.final
cdef class ChannelCounts:
    cdef Counts* rows
    cdef Py_ssize_t count, capacity

    cdef int append(self, Counts row) except -1
