cimport cython
from libc.stdint cimport int64_t

from spill.records.forms.arrow._abi cimport ArrowArray


cdef struct Shared:
    int64_t holders
    ArrowArray array


@cython.final
cdef class BuiltArray:
    cdef Shared* shared
