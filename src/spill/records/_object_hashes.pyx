"""The columns of a binary row, hashed as the Java objects that they become when a table turns into a DataStream."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

from spill.records._big_integers cimport big_integer_bytes
from spill.records._counts cimport floor_divided, joined_count, power_of_ten
from spill.records._hashes cimport big_integer_hash, bytes_hash, long_hash, number_hash, utf8_hash
from spill.records._nodes cimport Format, Kind, Measure, Node, Program, sign_extended
from spill.records._rows cimport item_of, key_slot, pointed_to, slot_of
from spill.records._times cimport DATE_SIZE, SECOND, SECONDS_OF_DAY, date_hash, store_date
from spill.runtime._machine cimport Wide, load_le32, load_le64


cdef uint32_t objects_hash(const Program* program, const uint8_t* row) noexcept nogil:
    """The key's hash code. `row` may be NULL."""
    cdef uint32_t code = program.hash_start
    cdef Py_ssize_t index
    for index in range(program.key_count):
        code += share_of(program.key_nodes[index], row, key_slot(program, row, index))
    return code


cdef uint32_t share_of(const Node* column, const uint8_t* row, const uint8_t* slot) noexcept nogil:
    """What the column adds to the key's hash code."""
    cdef const Node* inner = column + 1
    cdef uint32_t share
    cdef Py_ssize_t index
    if slot == NULL:
        return 0
    if column.kind != Kind.BINARY_ROW:
        return column.factor * object_hash(column, row, slot) + column.bias
    row = pointed_to(row, slot)
    share = column.factor * 31U * row[0] + column.bias
    for index in range(column.count):
        share += share_of(inner, row, slot_of(column, row, index))
        inner += inner.span
    return share


cdef inline uint32_t object_hash(const Node* column, const uint8_t* row, const uint8_t* slot) noexcept nogil:
    cdef int64_t size
    cdef const uint8_t* item
    if column.kind == Kind.FIXED:
        if column.measure == Measure.NOTHING:
            return number_hash(column, load_le64(slot))
        return count_hash(column, sign_extended(load_le64(slot), column.width))
    if column.kind == Kind.RESERVED_LONG:
        item = pointed_to(row, slot)
        return count_hash(column, joined_count(column.radix, <int64_t>load_le64(item), load_le32(slot)))
    item = item_of(row, slot, &size)
    if column.kind == Kind.RESERVED_BYTES:
        return 31 * big_integer_hash(item, size) + column.scale
    return utf8_hash(item, size) if column.format == Format.TEXT else bytes_hash(item, size)


cdef uint32_t count_hash(const Node* column, Wide count) noexcept nogil:
    """As a `BigDecimal`, `LocalDate`, `LocalTime`, `LocalDateTime`, `Instant` or `Duration`."""
    cdef uint8_t digits[16]
    if column.measure == Measure.DIGITS:
        big_integer_bytes(count, digits)
        return 31 * big_integer_hash(digits, 16) + column.scale
    if column.measure == Measure.DAYS:
        return day_hash(<int64_t>count)
    count *= power_of_ten(9 - column.scale)
    if column.measure == Measure.CLOCK:
        return long_hash(<int64_t>count)
    cdef bint is_local = column.measure == Measure.MOMENT and not column.is_instant
    cdef int64_t unit = <int64_t>SECOND * (SECONDS_OF_DAY if is_local else 1)
    cdef Wide whole = floor_divided(count, unit)
    cdef int64_t nanoseconds = <int64_t>(count - whole * unit)
    if is_local:
        return day_hash(<int64_t>whole) ^ long_hash(nanoseconds)
    return long_hash(<int64_t>whole) + 51U * <uint32_t>nanoseconds


cdef inline uint32_t day_hash(int64_t days) noexcept nogil:
    cdef uint8_t date[DATE_SIZE]
    store_date(date, days)
    return date_hash(date)
