from libc.stdint cimport uint8_t, uint32_t

from spill.records._checks cimport fits, key_hash
from spill.records._nodes cimport Program
from spill.records._walk cimport Walk


cdef class Plan:
    cdef Program program
    cdef readonly str name
    cdef list kept
    cdef list paths
    cdef list complaints
    cdef bint has_rest

    cdef str misfit(self, const uint8_t* value, const uint8_t* end)
    cdef bint has_row_kind(self) noexcept
    cdef str why_no_group(self, uint32_t groups)
    cdef bint may_be_sound(self, const uint8_t* value, const uint8_t* end) noexcept
