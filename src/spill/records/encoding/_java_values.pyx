"""Writes Java's times and large numbers from the counts that they come to."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from spill.records._big_integers cimport SIZE_BIAS, big_integer_bytes
from spill.records._counts cimport fits_width
from spill.records._nodes cimport Kind, Node, TimeClass
from spill.records._rows cimport COUNT_SIZE
from spill.records._times cimport (
    DATE_SIZE,
    LAST_YEAR,
    MILLISECOND,
    SECOND,
    SECONDS_OF_DAY,
    days_since_1970,
    store_clock,
    store_date,
)
from spill.records.encoding._output cimport Output
from spill.runtime._machine cimport Wide, store_be32


cdef inline int require(bint is_in_range) except -1:
    if not is_in_range:
        raise ValueError("it is out of range")
    return 0


cdef int put_time(Output out, const Node* node, Wide first, Wide nanoseconds) except -1:
    """From what a JAVA_TIME gives: one number, or a pair."""
    cdef TimeClass kind = node.time_class
    cdef uint8_t* at = out.room(node.width)
    if kind == TimeClass.TIMESTAMP:
        require(fits_width(first, 8) and 0 <= nanoseconds < SECOND)
        first = 1000 * first + nanoseconds // MILLISECOND
        require(fits_width(first, 8))
        out.number(<uint64_t>first, 8)
        return out.number(<uint64_t>nanoseconds, 4)
    if kind == TimeClass.LOCAL_TIME:
        nanoseconds = first
    else:
        require(days_since_1970(-LAST_YEAR, 1, 1) <= first <= days_since_1970(LAST_YEAR, 12, 31))
        store_date(at, first)
        at += DATE_SIZE
    if kind != TimeClass.LOCAL_DATE:
        require(0 <= nanoseconds < <Wide>SECONDS_OF_DAY * SECOND)
        store_clock(at, nanoseconds)
    out.cursor += node.width
    return 0


cdef int put_digits(Output out, const Node* node, Wide digits) except -1:
    """As big-endian bytes: the fewest behind their count, or as many as a FIXED has."""
    cdef uint8_t data[16]
    cdef int size = big_integer_bytes(digits, data)
    if node.kind == Kind.COUNTED:
        out.number(size, COUNT_SIZE)
    else:
        require(size <= node.width)
        memset(out.room(node.width), 0xFF if digits < 0 else 0, node.width - size)
        out.cursor += node.width - size
    return out.raw(data + 16 - size, size)


cdef int finish_big_integer(Output out, Py_ssize_t start) except -1:
    """Its bytes are those from `start` on, behind room for their count."""
    cdef Py_ssize_t size = out.size() - start
    cdef uint32_t head = size + SIZE_BIAS
    if not size:
        raise ValueError("a number has at least one byte")
    if size == 1 and out.start[start] in (0, 1, 10):
        head = 1 + min(out.start[start], 2)
        out.cursor -= 1
    store_be32(out.start + start - COUNT_SIZE, head)
    return 0
