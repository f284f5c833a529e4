"""Sorts chunk offsets in place. `sorted` would make an object of each, so memory would grow with a checkpoint."""

from libc.stdint cimport int64_t
from libc.stdlib cimport qsort


cdef int compare(const void* first, const void* second) noexcept nogil:
    cdef int64_t a = (<const int64_t*>first)[0]
    cdef int64_t b = (<const int64_t*>second)[0]
    return (a > b) - (a < b)


def sort_offsets(int64_t[::1] offsets not None):
    if offsets.shape[0] > 1:
        qsort(&offsets[0], offsets.shape[0], sizeof(int64_t), compare)
