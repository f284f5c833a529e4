from libc.stdint cimport uint8_t, uint32_t

from spill.records._nodes cimport Program


cdef uint32_t objects_hash(const Program* program, const uint8_t* row) noexcept nogil
