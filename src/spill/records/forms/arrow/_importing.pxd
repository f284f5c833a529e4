from spill.records.forms.arrow._abi cimport ArrowArray, ArrowArrayStream


cdef class Chunks:
    cdef readonly object type
    cdef object capsule
    cdef ArrowArrayStream* stream
    cdef ArrowArray array
    cdef bint is_waiting

    cdef int advance(self) except -1
    cdef int check(self, int code) except -1
