# Code points in UTF-8, and in the varints of UTF-16 that Flink's strings are.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from spill.records._strings cimport is_ascii, next_varint
from spill.runtime._machine cimport load_le64


cdef enum:
    HIGH_SURROGATES = 0xD800
    LOW_SURROGATES = 0xDC00
    AFTER_SURROGATES = 0xE000
    AFTER_ONE_UNIT = 0x10000
    AFTER_UNICODE = 0x110000


cdef inline bint is_surrogate(uint32_t code) noexcept nogil:
    return HIGH_SURROGATES <= code < AFTER_SURROGATES


cdef inline uint32_t next_code_point(const uint8_t** at, Py_ssize_t* units) noexcept nogil:
    """Take one from a string that `fits` has accepted. Half a pair comes as the surrogate that it is."""
    cdef uint32_t low, code = next_varint(at)
    cdef const uint8_t* after = at[0]
    units[0] -= 1
    if units[0] and HIGH_SURROGATES <= code < LOW_SURROGATES:
        low = next_varint(&after)
        if LOW_SURROGATES <= low < AFTER_SURROGATES:
            at[0] = after
            units[0] -= 1
            return AFTER_ONE_UNIT + ((code - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES)
    return code


cdef inline int varint_size(uint64_t number) noexcept nogil:
    return 1 + (number >= 1 << 7) + (number >= 1 << 14) + (number >= 1 << 21) + (number >= 1 << 28)


cdef inline int units_size(uint32_t code) noexcept nogil:
    return varint_size(code) if code < AFTER_ONE_UNIT else 6


cdef inline uint8_t* put_varint(uint8_t* at, uint32_t number) noexcept nogil:
    while number >= 0x80:
        at[0] = <uint8_t>number | 0x80
        at += 1
        number >>= 7
    at[0] = <uint8_t>number
    return at + 1


cdef inline uint8_t* put_units(uint8_t* at, uint32_t code) noexcept nogil:
    if code < AFTER_ONE_UNIT:
        return put_varint(at, code)
    code -= AFTER_ONE_UNIT
    return put_varint(put_varint(at, HIGH_SURROGATES + (code >> 10)), LOW_SURROGATES + (code & 0x3FF))


cdef inline int utf8_size(uint32_t code) noexcept nogil:
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= AFTER_ONE_UNIT)


cdef inline uint8_t* put_utf8(uint8_t* at, uint32_t code) noexcept nogil:
    cdef int index, size = utf8_size(code)
    for index in range(size - 1, 0, -1):
        at[index] = 0x80 | code & 0x3F
        code >>= 6
    at[0] = <uint8_t>(code if size == 1 else code | 0xF00 >> size)
    return at + size


cdef inline const uint8_t* check_utf8(const uint8_t* at, const uint8_t* end, uint32_t* code) noexcept nogil:
    """Return the end of the code point at `at`, which is before `end`, or NULL if that is not UTF-8."""
    cdef int index, size = 2 + (at[0] >= 0xE0) + (at[0] >= 0xF0)
    if at[0] < 0x80:
        code[0] = at[0]
        return at + 1
    if not 0xC0 <= at[0] < 0xF8 or size > end - at:
        return NULL
    code[0] = at[0] & 0x7F >> size
    for index in range(1, size):
        if at[index] & 0xC0 != 0x80:
            return NULL
        code[0] = code[0] << 6 | at[index] & 0x3F
    if utf8_size(code[0]) != size or is_surrogate(code[0]) or code[0] >= AFTER_UNICODE:
        return NULL
    return at + size


cdef inline bint is_all_ascii(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    cdef uint8_t seen = 0
    cdef Py_ssize_t index
    if size >= 8:
        return is_ascii(at, size)
    for index in range(size):
        seen |= at[index]
    return seen < 0x80


cdef inline uint64_t first_bytes(uint64_t word, Py_ssize_t count) noexcept nogil:
    """For a count from 0 to 8. Two shifts, since one of 64 is not defined."""
    return word & ~(~0ULL << 4 * count << 4 * count)


cdef inline bint is_short_ascii(const uint8_t* at, Py_ssize_t size, const uint8_t* readable) noexcept nogil:
    """If so, it can be copied as 16 bytes, which spares the loop whose length no branch predictor can guess."""
    if size > 16 or readable - at < 16:
        return False
    cdef Py_ssize_t in_left = min(size, 8)
    cdef uint64_t letters = first_bytes(load_le64(at), in_left) | first_bytes(load_le64(at + 8), size - in_left)
    return not letters & 0x8080808080808080ULL


cdef inline bint is_utf8(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    cdef const uint8_t* end = at + size
    cdef uint32_t code
    if is_all_ascii(at, size):
        return True
    while at != NULL and at < end:
        at = check_utf8(at, end, &code)
    return at != NULL
