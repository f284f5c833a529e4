cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from spill.records._plan cimport Plan, Walk
from spill.records.forms._json cimport JsonForm
from spill.records.forms._objects cimport ObjectForm
from spill.records.forms._text cimport Text


cdef enum:
    HOTTEST = 10


cdef struct Counted:
    int64_t records
    bint leads


@cython.final
cdef class GroupLoads:
    cdef readonly object records, bytes
    cdef int64_t[::1] record_counts, byte_counts

    cdef inline void add(self, uint32_t group, Py_ssize_t size) noexcept:
        self.record_counts[group] += 1
        self.byte_counts[group] += size


@cython.final
cdef class KeyCounts:
    cdef GroupLoads loads
    cdef readonly int64_t undercount
    # By a key's JSON, or the digest of a long one: its number, which is its place in `counted`.
    cdef dict numbers
    cdef Counted* counted
    cdef Py_ssize_t capacity
    # The keys that lead: their numbers, their JSON and values, and the place of the one that ranks last.
    cdef Py_ssize_t leaders[HOTTEST]
    cdef list shown
    cdef Py_ssize_t last
    cdef Text text
    cdef JsonForm json
    cdef ObjectForm objects

    cdef bint takes(self, uint32_t groups) except -1
    cdef int add_key(self, Plan plan, const Walk* walk, const uint8_t* end) except -1
    cdef Py_ssize_t count(self, const uint8_t* text, Py_ssize_t size) except -2
    cdef bint outranks(self, Py_ssize_t number, Py_ssize_t other) noexcept
    cdef int lead(self, Py_ssize_t number, tuple shown) except -1
    cdef void find_last(self) noexcept
    cdef int lower_counts(self) except -1
