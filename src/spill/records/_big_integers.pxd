# Java's BigInteger: big-endian bytes with a sign, and the int that Flink writes before them.

from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t

from spill.runtime._machine cimport Wide, load_be32, store_be64


cdef enum:
    # What is added to the count of bytes. The numbers below it stand for null, 0, 1 and 10.
    SIZE_BIAS = 4


cdef inline const uint8_t* big_integer_at(const uint8_t** at, int64_t* size) noexcept nogil:
    """Return its bytes, and move past them. For one that `fits` has accepted."""
    cdef const uint8_t* constants = b"\0\0\1\12"
    cdef uint32_t head = load_be32(at[0])
    at[0] += 4
    size[0] = 1 if head < SIZE_BIAS else head - SIZE_BIAS
    if head < SIZE_BIAS:
        return constants + head
    at[0] += size[0]
    return at[0] - size[0]


cdef inline int big_integer_bytes(Wide number, uint8_t* sixteen) noexcept nogil:
    """Write all 16, and return how many of the last ones are enough to hold the sign too."""
    cdef int size = 1
    while number >> (8 * size - 1) not in (0, -1):
        size += 1
    store_be64(sixteen, number >> 64)
    store_be64(sixteen + 8, number)
    return size


cdef inline bint wide_of(const uint8_t* at, int64_t size, Wide* number) noexcept nogil:
    """Return whether it fits. No bytes are 0."""
    cdef int64_t index
    number[0] = <int8_t>at[0] if size else 0
    for index in range(1, size):
        if number[0] >> 119 not in (0, -1):
            return False
        number[0] = number[0] * 256 + at[index]
    return True
