"""Java's and Flink's hash functions. `docs/flink-format.md` has the rules that use them."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._nodes cimport Kind, Node, Program
from spill.records._rows cimport INLINE, SLOT_SIZE, header_size, item_of, key_slot, padded, pointed_to
from spill.records._strings cimport ascii_hash, is_ascii
from spill.records._unicode cimport AFTER_ONE_UNIT, HIGH_SURROGATES, LOW_SURROGATES, check_utf8
from spill.runtime._machine cimport load_le64


cdef enum:
    REPLACEMENT = 0xFFFD


cdef uint32_t murmur_padded(uint32_t state, const uint8_t* data, int64_t size, int64_t total) noexcept nogil:
    """Hash `size` bytes followed by zeros, `total` in all, which is a multiple of 8."""
    cdef int64_t at
    cdef uint64_t word
    for at in range(0, total, 8):
        word = 0
        if size - at >= 8:
            word = load_le64(data + at)
        elif size > at:
            memcpy(&word, data + at, size - at)
            word = load_le64(<const uint8_t*>&word)
        state = murmur_long(state, word)
    return state


cdef uint32_t bytes_hash(const uint8_t* data, int64_t size) noexcept nogil:
    """Java's `Arrays.hashCode`."""
    cdef uint32_t code = 1
    cdef int64_t index
    for index in range(size):
        code = 31 * code + <uint32_t><int8_t>data[index]
    return code


cdef uint32_t utf8_hash(const uint8_t* text, int64_t size) noexcept nogil:
    """That of the `String` that Java makes of the bytes."""
    cdef const uint8_t* end = text + size
    cdef const uint8_t* after
    cdef uint32_t letter = 0, code = 0
    if size >= 8 and is_ascii(text, size):
        return ascii_hash(text, size)
    while text < end:
        after = check_utf8(text, end, &letter)
        if after == NULL:
            after, letter = text + malformed_size(text, end), REPLACEMENT
        elif letter >= AFTER_ONE_UNIT:
            code = 31 * code + HIGH_SURROGATES + ((letter - AFTER_ONE_UNIT) >> 10)
            letter = LOW_SURROGATES + (letter & 0x3FF)
        code = 31 * code + letter
        text = after
    return code


cdef int malformed_size(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """How many bytes Java replaces by one character: as many as could start a code point, or a surrogate."""
    cdef int size = 1, most = 3 if 0xE0 <= at[0] <= 0xF4 else 1
    cdef uint8_t low = 0xA0 if at[0] == 0xE0 else 0x90 if at[0] == 0xF0 else 0x80
    cdef uint8_t high = 0x8F if at[0] == 0xF4 else 0xBF
    while size < min(most, end - at) and low <= at[size] <= high:
        size, low, high = size + 1, 0x80, 0xBF
    return size


cdef uint32_t big_integer_hash(const uint8_t* data, int64_t size) noexcept nogil:
    """Java's sum over the 32-bit words of the magnitude, with the sign. It is taken from the lowest byte up."""
    cdef bint is_negative = data[0] >> 7
    cdef uint32_t code = 0, weight = 1, byte, carry = is_negative
    cdef int64_t place
    for place in range(size):
        byte = (data[size - 1 - place] ^ (0xFF if is_negative else 0)) + carry
        carry = byte >> 8
        code += weight * ((byte & 0xFF) << 8 * (place & 3))
        if place & 3 == 3:
            weight *= 31
    return 0U - code if is_negative else code


cdef uint32_t binary_row_hash(const uint8_t* row, int64_t size) noexcept nogil:
    return murmur_finish(murmur_padded(BINARY_ROW_SEED, row, size, size), <uint32_t>size)


cdef uint32_t projected_row_hash(const Program* program, const uint8_t* row) noexcept nogil:
    """Hash the binary row of the key's columns alone, without building it: its header, its slots, then its items."""
    cdef int64_t header = header_size(program.key_count)
    cdef int64_t fixed = header + SLOT_SIZE * <int64_t>program.key_count
    cdef int64_t total = fixed
    cdef uint32_t state = BINARY_ROW_SEED
    cdef uint64_t nulls
    cdef Py_ssize_t index, first
    # The first word's lowest byte is the row kind, which is always 0 here.
    for first in range(-8, 8 * header - 8, 64):
        nulls = 0
        for index in range(max(first, 0), min(first + 64, program.key_count)):
            nulls |= <uint64_t>(key_slot(program, row, index) == NULL) << (index - first)
        state = murmur_long(state, nulls)
    for index in range(program.key_count):
        state = murmur_long(state, projected_slot(program.key_nodes[index], row, key_slot(program, row, index), &total))
    if total > fixed:
        for index in range(program.key_count):
            state = murmur_item(state, program.key_nodes[index], row, key_slot(program, row, index))
    return murmur_finish(state, <uint32_t>total)


cdef inline uint64_t projected_slot(
    const Node* column, const uint8_t* row, const uint8_t* slot, int64_t* total
) noexcept nogil:
    """The column's slot in a row that has `total` bytes so far. Its item, if it has one, is added to those."""
    cdef uint64_t word = 0 if slot == NULL else load_le64(slot)
    cdef uint64_t offset = total[0]
    cdef int64_t size, index
    cdef const uint8_t* item
    if column.kind == Kind.RESERVED_BYTES or column.kind == Kind.RESERVED_LONG:
        total[0] += column.width
        return offset << 32 | word & 0xFFFFFFFFU
    if slot == NULL or column.kind == Kind.FIXED or slot[7] & INLINE:
        return word
    item = item_of(row, slot, &size)
    if size >= SLOT_SIZE or not column.may_be_inline:
        total[0] += padded(size)
        return offset << 32 | size
    word = <uint64_t>(INLINE | size) << 56
    for index in range(size):
        word |= <uint64_t>item[index] << 8 * index
    return word


cdef inline uint32_t murmur_item(
    uint32_t state, const Node* column, const uint8_t* row, const uint8_t* slot
) noexcept nogil:
    cdef int64_t size
    cdef const uint8_t* item
    if column.kind == Kind.FIXED:
        return state
    if slot == NULL:
        return murmur_padded(state, NULL, 0, column.width)  # the room that it reserves, if any
    if column.kind == Kind.RESERVED_LONG:
        return murmur_long(state, load_le64(pointed_to(row, slot)))
    item = item_of(row, slot, &size)
    if column.kind == Kind.RESERVED_BYTES:
        return murmur_padded(state, item, size, column.width)
    return murmur_padded(state, item, size, padded(size)) if size >= SLOT_SIZE or not column.may_be_inline else state


def string_hash(bytes utf8 not None):
    return utf8_hash(utf8, len(utf8))


def key_group(int32_t hash_code, uint32_t max_parallelism):
    if not max_parallelism:
        raise ValueError("the max parallelism must be positive")
    return spread(<uint32_t>hash_code) % max_parallelism
