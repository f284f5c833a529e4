from libc.stdint cimport uint8_t, uint32_t

from spill.records._nodes cimport Node, Program
from spill.records._walk cimport Walk


cdef const uint8_t* check_nodes(
    Walk* walk, const Node* node, const Node* stop, const uint8_t* mask, const uint8_t* at, const uint8_t* end
) noexcept nogil
cdef const uint8_t* check_value(
    const Program* program, Walk* walk, const uint8_t* value, const uint8_t* end
) noexcept nogil
cdef bint fits(const Program* program, Walk* walk, const uint8_t* value, const uint8_t* end) noexcept nogil
cdef uint32_t key_hash(const Program* program, const Walk* walk) noexcept nogil
cdef bint failed_at_subclass(const Walk* walk) noexcept nogil
