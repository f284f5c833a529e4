# Flink's strings: a varint of the length plus one, or 0 for null, and then a varint for each UTF-16 unit.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from spill.records._hashes cimport fold_eight
from spill.runtime._machine cimport load_le64


cdef inline uint32_t next_varint(const uint8_t** at) noexcept nogil:
    """For bytes that `fits` has accepted."""
    cdef uint32_t value = 0
    cdef int shift = 0
    cdef uint8_t byte = 0x80
    while byte & 0x80:
        byte = at[0][0]
        at[0] += 1
        value |= <uint32_t>(byte & 0x7F) << shift
        shift += 7
    return value


cdef inline const uint8_t* check_varint(
    const uint8_t* at, const uint8_t* end, int most_bytes, uint64_t* value
) noexcept nogil:
    cdef int index
    value[0] = 0
    for index in range(min(most_bytes, end - at)):
        value[0] |= <uint64_t>(at[index] & 0x7F) << 7 * index
        if at[index] < 0x80:
            return at + index + 1
    return NULL


cdef inline bint is_ascii(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    """For eight bytes or more. Overlapping words spare the loop whose length no branch predictor can guess."""
    cdef uint64_t seen = load_le64(at) | load_le64(at + size - 8)
    cdef Py_ssize_t index
    for index in range(8, size - 8, 8):
        seen |= load_le64(at + index)
    return not seen & 0x8080808080808080ULL


cdef inline uint32_t ascii_hash(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    """For eight letters or more. The odd ones at the start are shifted behind zeros, which hash to nothing."""
    cdef Py_ssize_t index, odd = (size - 1) % 8 + 1
    cdef uint32_t code = fold_eight(0, load_le64(at) << 8 * (8 - odd))
    for index in range(odd, size, 8):
        code = fold_eight(code, load_le64(at + index))
    return code


cdef inline const uint8_t* check_string(const uint8_t* at, const uint8_t* end, uint32_t* code) noexcept nogil:
    """Return the end of a string, or NULL. Unless `code` is NULL, it receives Java's hash code."""
    cdef uint64_t units, unit
    cdef uint32_t folded = 0
    at = check_varint(at, end, 5, &units)
    if at == NULL or units > <uint64_t>(end - at) + 1:
        return NULL
    if units > 8 and is_ascii(at, units - 1):
        if code != NULL:
            code[0] = ascii_hash(at, units - 1)
        return at + units - 1
    while units > 1:
        if at < end and at[0] < 0x80:
            unit = at[0]
            at += 1
        else:
            at = check_varint(at, end, 3, &unit)
            if at == NULL or unit > 0xFFFF:
                return NULL
        folded = 31 * folded + <uint32_t>unit
        units -= 1
    if code != NULL:
        code[0] = folded
    return at
