from libc.stdint cimport uint8_t

from spill.records._elements cimport ElementStream
from spill.records._plan cimport Plan


cdef class RunStream(ElementStream):
    cdef Plan plan

    cdef Py_ssize_t take(self, const uint8_t** starts, Py_ssize_t count) except -1
    cdef int control(self, const uint8_t* at) except -1
    cdef int take_all(self, const uint8_t** starts, Py_ssize_t count) except -1
