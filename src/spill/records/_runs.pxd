from libc.stdint cimport uint8_t, uint32_t

from spill.records._cursors cimport RUN_LENGTH
from spill.records._nodes cimport Program


cdef struct Run:
    Py_ssize_t count
    # Record `i` is the bytes from `starts[i]` to `starts[i + 1]`.
    const uint8_t* starts[RUN_LENGTH + 1]
    # Hash codes at first, and then key groups.
    uint32_t keys[RUN_LENGTH]


cdef void find_records(const Program* program, const uint8_t* at, const uint8_t* end, Run* run) noexcept nogil
cdef void group_keys(const Program* program, Run* run, uint32_t groups, uint32_t first, uint32_t stop) noexcept nogil
