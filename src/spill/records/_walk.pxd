# What the checked walk notes as it goes.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from spill.records._nodes cimport Node


cdef extern from *:
    const char* TOO_SHORT '"needs more bytes than remain"'
    const char* TOO_MANY '"declares more than the bytes that remain"'
    # The node has its own words for this.
    const char* OUT_OF_BOUNDS "NULL"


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


cdef inline const uint8_t* fail(Walk* walk, const Node* node, const char* why) noexcept nogil:
    walk.failed = node
    walk.why = why
    return NULL


cdef inline bint is_within_bounds(const Node* node, int64_t number) noexcept nogil:
    return not node.is_bounded or node.low <= number <= node.high
