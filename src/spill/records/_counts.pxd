# A decimal or a time as one whole number. `layouts.Quantity` says how those are stored.

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint64_t

from spill.records._nodes cimport Node
from spill.runtime._machine cimport Wide, product_overflows


cdef inline Wide power_of_ten(int exponent) noexcept nogil:
    """Up to the 38th."""
    cdef Wide power = 1, square = 10
    while exponent:
        if exponent & 1:
            power *= square
        exponent >>= 1
        if exponent:
            square *= square
    return power


cdef inline bint fits_width(Wide number, int width) noexcept nogil:
    cdef int64_t highest = INT64_MAX >> (64 - 8 * width)
    return -highest - 1 <= number <= highest


cdef inline Wide floor_divided(Wide number, int64_t divisor) noexcept nogil:
    """Most numbers fit 64 bits, whose division is several times as fast."""
    cdef Wide quotient = <int64_t>number // divisor if INT64_MIN <= number <= INT64_MAX else number // divisor
    return quotient - (quotient * divisor > number)


cdef inline const char* rescale(Wide* number, Wide multiplier, Wide divisor) noexcept nogil:
    """Divide, and then multiply. Return why that cannot be done exactly, or NULL."""
    cdef Wide quotient
    if divisor != 1:
        quotient = floor_divided(number[0], <int64_t>divisor) if divisor <= INT64_MAX else number[0] // divisor
        if quotient * divisor != number[0]:
            return b"it would have to be rounded"
        number[0] = quotient
    if multiplier != 1 and product_overflows(number[0], multiplier, number):
        return b"it is out of range"
    return NULL


cdef inline Wide split_count(const Node* node, Wide count, uint64_t* remainder) noexcept nogil:
    """Return the first of the pair that is stored."""
    cdef Wide quotient = floor_divided(count, node.radix) if node.radix else count >> 64
    remainder[0] = <uint64_t>(count - quotient * node.radix)
    return quotient


cdef inline Wide joined_count(int64_t radix, int64_t quotient, uint64_t remainder) noexcept nogil:
    return quotient * (<Wide>radix if radix else <Wide>1 << 64) + remainder
