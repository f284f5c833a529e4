cimport cython
from libc.stdint cimport int64_t


@cython.final
@cython.no_gc
cdef class PlacedBuffer:
    cdef readonly tuple buffer
    cdef int64_t file, header, consumed
