from libc.stdint cimport uint8_t, uint32_t

from spill.records._nodes cimport Node, Program


cdef enum:
    KEY_SLOTS = 64


cdef struct Walk:
    uint32_t hash
    uint32_t empty_values
    # Where the binary row with the key starts, or else each key field. NULL stands for null.
    const uint8_t* key_row
    const uint8_t* found[KEY_SLOTS]
    const Node* failed
    const char* why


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


cdef bint fits(const Program* program, Walk* walk, const uint8_t* value, const uint8_t* end) noexcept nogil
cdef uint32_t key_hash(const Program* program, const Walk* walk) noexcept nogil
