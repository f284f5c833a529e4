from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t


cdef enum:
    BINARY_ROW_SEED = 42


cdef uint32_t murmur_padded(uint32_t state, const uint8_t* data, int64_t size, int64_t total) noexcept nogil


cdef inline uint32_t murmur_step(uint32_t state, uint32_t word) noexcept nogil:
    word *= 0xCC9E2D51U
    word = (word << 15 | word >> 17) * 0x1B873593U
    state ^= word
    return (state << 13 | state >> 19) * 5 + 0xE6546B64U


cdef inline uint32_t murmur_long(uint32_t state, uint64_t word) noexcept nogil:
    return murmur_step(murmur_step(state, <uint32_t>word), <uint32_t>(word >> 32))


cdef inline uint32_t murmur_finish(uint32_t state, uint32_t size) noexcept nogil:
    state ^= size
    state = (state ^ state >> 16) * 0x85EBCA6BU
    state = (state ^ state >> 13) * 0xC2B2AE35U
    return state ^ state >> 16


cdef inline uint32_t spread(uint32_t code) noexcept nogil:
    """What Flink takes modulo the max parallelism: the absolute murmur hash, with -2**31 as 0."""
    cdef uint32_t mixed = murmur_finish(murmur_step(0, code), 4)
    return (0U - mixed if mixed >> 31 else mixed) & 0x7FFFFFFFU


cdef inline uint32_t long_hash(uint64_t value) noexcept nogil:
    return <uint32_t>(value ^ value >> 32)


cdef inline uint32_t fold_eight(uint32_t code, uint64_t letters) noexcept nogil:
    """Go on with Java's hash over eight ASCII letters, the first in the lowest byte: by pairs, fours, then all."""
    letters = (letters & 0x00FF00FF00FF00FFULL) * 31 + (letters >> 8 & 0x00FF00FF00FF00FFULL)
    letters = (letters & 0x0000FFFF0000FFFFULL) * 961 + (letters >> 16 & 0x0000FFFF0000FFFFULL)
    return code * 2487512833U + <uint32_t>letters * 923521U + <uint32_t>(letters >> 32)  # 31 ** 8, and 31 ** 4
