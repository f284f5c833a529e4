from libc.stdint cimport INT64_MIN, int64_t, uint8_t, uint32_t

from spill.runtime._machine cimport load_be64
from spill.records._plan cimport Plan, Walk


cdef enum:
    TIMED_RECORD = 0
    RECORD = 1
    WATERMARK = 2
    LATENCY_MARKER = 3
    WATERMARK_STATUS = 4
    RECORD_ATTRIBUTES = 5
    INTERNAL_WATERMARK = 6


cdef enum:
    LONGEST = 1 << 30


cdef class ElementStream:
    cdef readonly int64_t offset
    cdef bytearray remainder
    cdef bint busy

    cdef Py_ssize_t frame(self, const uint8_t* at, Py_ssize_t available) except -1
    cdef Py_ssize_t join(self, const uint8_t* at, Py_ssize_t size) except -1
    cdef Py_ssize_t consume(self, const uint8_t* at, Py_ssize_t size) except -1
    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1
    cdef int check(self, Plan plan, Walk* walk, const uint8_t* at, Py_ssize_t size) except -1
    cdef Py_ssize_t group_of(self, Plan plan, const Walk* walk, uint32_t groups) except -1
    cdef int check_group(self, uint32_t group, uint32_t first, uint32_t stop) except -1


# These take a whole element, from its length field on.

cdef inline const uint8_t* value_of(const uint8_t* at) noexcept nogil:
    return at + (13 if at[4] == TIMED_RECORD else 5)


cdef inline int64_t timestamp_of(const uint8_t* at) noexcept nogil:
    """INT64_MIN stands for none, as it does in Flink."""
    if at[4] == INTERNAL_WATERMARK:
        return <int64_t>load_be64(at + 9)
    if at[4] == TIMED_RECORD or at[4] == WATERMARK or at[4] == LATENCY_MARKER:
        return <int64_t>load_be64(at + 5)
    return INT64_MIN
