"""The checksum of the index: XXH64 for fewer than 1,024 bytes, and XXH3-64 for more.

XXH3 comes from its library, which can only be called through Python. That call would cost more than it takes to write
a short segment, so those get XXH64, which is small enough to have here.
"""

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport uint8_t, uint64_t

from spill.runtime._machine cimport load_le32, load_le64

import xxhash

cdef object xxh3 = xxhash.xxh3_64_intdigest


cdef enum:
    SHORT = 1024
    STRIPE = 32

SHORT_PIECE = SHORT


cdef extern from *:
    const uint64_t PRIME_1 "0x9E3779B185EBCA87ULL"
    const uint64_t PRIME_2 "0xC2B2AE3D27D4EB4FULL"
    const uint64_t PRIME_3 "0x165667B19E3779F9ULL"
    const uint64_t PRIME_4 "0x85EBCA77C2B2AE63ULL"
    const uint64_t PRIME_5 "0x27D4EB2F165667C5ULL"


cdef inline uint64_t rotated(uint64_t value, int bits) noexcept nogil:
    return value << bits | value >> (64 - bits)


cdef inline uint64_t mixed(uint64_t state, uint64_t word) noexcept nogil:
    return rotated(state + word * PRIME_2, 31) * PRIME_1


cdef inline uint64_t merged(uint64_t total, uint64_t state) noexcept nogil:
    return (total ^ mixed(0, state)) * PRIME_1 + PRIME_4


cdef inline uint64_t xxh64(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef const uint8_t* end = data + size
    cdef uint64_t first = PRIME_1 + PRIME_2, second = PRIME_2, third = 0, fourth = 0 - PRIME_1
    cdef uint64_t total = PRIME_5
    if size >= STRIPE:
        while end - data >= STRIPE:
            first = mixed(first, load_le64(data))
            second = mixed(second, load_le64(data + 8))
            third = mixed(third, load_le64(data + 16))
            fourth = mixed(fourth, load_le64(data + 24))
            data += STRIPE
        total = rotated(first, 1) + rotated(second, 7) + rotated(third, 12) + rotated(fourth, 18)
        total = merged(merged(merged(merged(total, first), second), third), fourth)
    total += size
    while end - data >= 8:
        total = rotated(total ^ mixed(0, load_le64(data)), 27) * PRIME_1 + PRIME_4
        data += 8
    if end - data >= 4:
        total = rotated(total ^ load_le32(data) * PRIME_1, 23) * PRIME_2 + PRIME_3
        data += 4
    while data < end:
        total = rotated(total ^ data[0] * PRIME_5, 11) * PRIME_1
        data += 1
    total = (total ^ total >> 33) * PRIME_2
    total = (total ^ total >> 29) * PRIME_3
    return total ^ total >> 32


cdef uint64_t checksum_at(const uint8_t* data, Py_ssize_t size) except? 0:
    if size < SHORT:
        return xxh64(data, size)
    return xxh3(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ))
