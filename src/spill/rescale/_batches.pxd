from libc.stdint cimport uint8_t, uint32_t

from spill.records._plan cimport Layout


cdef enum:
    BATCH = 256


cdef struct Batch:
    Py_ssize_t count
    # Record `i` is the bytes from `starts[i]` to `starts[i + 1]`.
    const uint8_t* starts[BATCH + 1]
    # Hash codes at first, and then key groups.
    uint32_t keys[BATCH]


cdef void find_records(const Layout* layout, const uint8_t* at, const uint8_t* end, Batch* batch) noexcept nogil
cdef void group_keys(Batch* batch, uint32_t groups, uint32_t first, uint32_t stop) noexcept nogil
