"""The hashes other than Flink's: Kafka's default partitioner, and a key that is its own key group."""

from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint32_t, uint64_t

from spill.records._hashes cimport NO_GROUP
from spill.records._nodes cimport Hashing, Kind, Node, Program, load_number, sign_extended
from spill.records._rows cimport COUNT_SIZE, item_of, key_slot
from spill.records._strings cimport next_varint
from spill.records._unicode cimport is_all_ascii, is_surrogate, next_code_point, put_utf8, utf8_size
from spill.runtime._machine cimport load_be32, load_le32, load_le64, store_be64

cdef uint32_t KAFKA_SEED = 0x9747B28CU
cdef uint32_t MIX = 0x5BD1E995U


cdef inline uint32_t murmur2_step(uint32_t state, uint32_t word) noexcept nogil:
    word *= MIX
    return state * MIX ^ (word ^ word >> 24) * MIX


cdef inline uint32_t murmur2_finish(uint32_t state, const uint8_t* tail, Py_ssize_t size) noexcept nogil:
    """Take the last 0 to 3 bytes. Kafka drops the sign bit of the result."""
    cdef Py_ssize_t index
    for index in range(size):
        state ^= <uint32_t>tail[index] << 8 * index
    if size:
        state *= MIX
    state = (state ^ state >> 13) * MIX
    return (state ^ state >> 15) & 0x7FFFFFFFU


cdef uint32_t murmur2(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint32_t state = KAFKA_SEED ^ <uint32_t>size
    while size >= 4:
        state = murmur2_step(state, load_le32(data))
        data += 4
        size -= 4
    return murmur2_finish(state, data, size)


cdef inline uint32_t next_encodable(const uint8_t** at, Py_ssize_t* units) noexcept nogil:
    """Java's UTF-8 has a question mark for half a surrogate pair."""
    cdef uint32_t code = next_code_point(at, units)
    return c"?" if is_surrogate(code) else code


cdef uint32_t murmur2_of_string(const uint8_t* text, Py_ssize_t units) noexcept nogil:
    """Hash the UTF-8 of a Flink string without building it."""
    cdef const uint8_t* at = text
    cdef Py_ssize_t index, size = 0, left = units
    cdef uint8_t pending[8]
    if is_all_ascii(text, units):
        return murmur2(text, units)
    while left:
        size += utf8_size(next_encodable(&at, &left))
    cdef uint32_t state = KAFKA_SEED ^ <uint32_t>size
    size = 0
    while units:
        size = put_utf8(pending + size, next_encodable(&text, &units)) - pending
        if size >= 4:
            state = murmur2_step(state, load_le32(pending))
            size -= 4
            for index in range(size):
                pending[index] = pending[4 + index]
    return murmur2_finish(state, pending, size)


cdef uint32_t number_code(const Program* program, uint64_t bits, int width) noexcept nogil:
    cdef int64_t number = sign_extended(bits, width)
    cdef uint8_t serialised[8]
    if program.hashing == Hashing.IDENTITY:
        return <uint32_t>number if 0 <= number <= INT32_MAX else NO_GROUP
    store_be64(serialised, bits)
    return murmur2(serialised + 8 - width, width)


cdef uint32_t own_hash(const Program* program, const uint8_t* field, const uint8_t* row) noexcept nogil:
    """The code of the one key field, which is at `field` or in the binary `row`. A null has `NO_GROUP`."""
    cdef const Node* key = program.key_nodes[0]
    cdef int64_t size
    if program.key_row != NULL:
        field = key_slot(program, row, 0)
    if field == NULL:
        return NO_GROUP
    if key.kind == Kind.FIXED:
        return number_code(program, load_le64(field) if program.key_row else load_number(field, key.width), key.width)
    if key.kind == Kind.JAVA_STRING:
        size = next_varint(&field)
        return murmur2_of_string(field, size - 1) if size else NO_GROUP
    if program.key_row == NULL:
        return murmur2(field + COUNT_SIZE, load_be32(field))
    field = item_of(row, field, &size)
    return murmur2(field, size)
