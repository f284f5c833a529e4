from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from spill.records._nodes cimport Format, Hashing, Node, Program, sign_extended


cdef extern from *:
    # In the place of a key group, or of the code of a key that has none.
    const uint32_t NO_GROUP "UINT32_MAX"


cdef enum:
    BINARY_ROW_SEED = 42


cdef uint32_t bytes_hash(const uint8_t* data, int64_t size) noexcept nogil
cdef uint32_t utf8_hash(const uint8_t* text, int64_t size) noexcept nogil
cdef uint32_t big_integer_hash(const uint8_t* data, int64_t size) noexcept nogil
cdef uint32_t binary_row_hash(const uint8_t* row, int64_t size) noexcept nogil
cdef uint32_t projected_row_hash(const Program* program, const uint8_t* row) noexcept nogil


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


cdef inline uint32_t group_of_code(const Program* program, uint32_t code, uint32_t groups) noexcept nogil:
    """The key group for what `key_hash` gave, or `NO_GROUP`."""
    if program.hashing == Hashing.FLINK:
        return spread(code) % groups
    if program.hashing == Hashing.KAFKA and code != NO_GROUP:
        return code % groups
    return code if code < groups else NO_GROUP


cdef inline uint32_t long_hash(uint64_t value) noexcept nogil:
    return <uint32_t>(value ^ value >> 32)


cdef inline uint32_t number_hash(const Node* node, uint64_t bits) noexcept nogil:
    """As Java hashes the primitive. All NaNs count as one: without its sign, a NaN's bits are above infinity's."""
    if node.format == Format.INTEGER:
        return long_hash(bits) if node.width == 8 else <uint32_t>sign_extended(bits, node.width)
    if node.format == Format.BOOLEAN:
        return 1231 if bits else 1237
    if node.format == Format.CHAR:
        return <uint32_t>bits
    if node.width == 4:
        return 0x7FC00000U if bits & 0x7FFFFFFFU > 0x7F800000U else <uint32_t>bits
    return long_hash(0x7FF8000000000000ULL if bits & 0x7FFFFFFFFFFFFFFFULL > 0x7FF0000000000000ULL else bits)


cdef inline uint32_t fold_eight(uint32_t code, uint64_t letters) noexcept nogil:
    """Go on with Java's hash over eight ASCII letters, the first in the lowest byte: by pairs, fours, then all."""
    letters = (letters & 0x00FF00FF00FF00FFULL) * 31 + (letters >> 8 & 0x00FF00FF00FF00FFULL)
    letters = (letters & 0x0000FFFF0000FFFFULL) * 961 + (letters >> 16 & 0x0000FFFF0000FFFFULL)
    return code * 2487512833U + <uint32_t>letters * 923521U + <uint32_t>(letters >> 32)  # 31 ** 8, and 31 ** 4
