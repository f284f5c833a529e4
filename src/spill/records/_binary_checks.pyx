"""The checked walk inside SQL's binary rows, arrays and maps. Each function returns NULL for bytes that do not fit."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from spill.records._nodes cimport Kind, Node, sign_extended
from spill.records._rows cimport (
    COUNT_SIZE,
    INLINE,
    LAST_ROW_KIND,
    SLOT_SIZE,
    array_header_size,
    array_says_null,
    array_slot,
    array_slot_size,
    fixed_size,
    header_size,
    padded,
    slot_of,
)
from spill.records._walk cimport OUT_OF_BOUNDS, TOO_MANY, TOO_SHORT, Walk, fail, is_within_bounds
from spill.runtime._machine cimport load_le32, load_le64


cdef const uint8_t* check_binary_row(Walk* walk, const Node* node, const uint8_t* row, int64_t size) noexcept nogil:
    cdef int64_t used = fixed_size(node.arity)
    cdef const Node* column = node + 1
    cdef Py_ssize_t index
    if size < used:
        return fail(walk, node, b"is too short for that many columns")
    if row[0] > LAST_ROW_KIND:
        return fail(walk, node, b"has an unknown row kind")
    if node.has_sql_key:
        walk.key_row = row

    for index in range(node.count):
        if check_column(walk, node, column, index, row, size, &used) == NULL:
            return NULL
        column += column.span
    if used > size or size % 8 or (used < size and not node.is_partial):
        return fail(walk, node, b"has a size that its columns do not account for")
    return row + size


cdef const uint8_t* check_column(
    Walk* walk, const Node* node, const Node* column, Py_ssize_t index, const uint8_t* row, int64_t size, int64_t* used
) noexcept nogil:
    """For a row that has room for all slots. The column's item is added to `used`."""
    cdef uint64_t slot = load_le64(row + header_size(node.arity) + SLOT_SIZE * index)
    if slot_of(node, row, index) != NULL:
        return check_slot(walk, column, slot, row, fixed_size(node.arity), size, used)
    used[0] += room_of_null(column, slot)
    return row


cdef inline bint is_reserved(const Node* column) noexcept nogil:
    return column.kind == Kind.RESERVED_BYTES or column.kind == Kind.RESERVED_LONG


cdef inline int64_t room_of_null(const Node* column, uint64_t slot) noexcept nogil:
    """Some of Flink's writers reserve the item of a null, and some do not."""
    return column.width if is_reserved(column) and slot >> 32 else 0


cdef inline const uint8_t* check_slot(
    Walk* walk, const Node* column, uint64_t slot, const uint8_t* row, int64_t fixed, int64_t size, int64_t* used
) noexcept nogil:
    """For one that is not null, in a row or an array whose items start at `fixed`. Its item is added to `used`."""
    cdef int64_t item_size = slot & 0xFFFFFFFFU, offset = slot >> 32
    if column.kind == Kind.FIXED:
        if column.width < SLOT_SIZE and slot >> 8 * column.width:
            return fail(walk, column, b"holds a wider value")
        if not is_within_bounds(column, sign_extended(slot, column.width)):
            return fail(walk, column, OUT_OF_BOUNDS)
        return row
    if column.may_be_inline and slot >> 56 & INLINE:
        item_size = (slot >> 56) - INLINE
        if item_size >= SLOT_SIZE or (slot << 8 >> 8) >> 8 * item_size:
            return fail(walk, column, b"holds neither a short string nor a pointer")
        return row
    if is_reserved(column):
        if not is_within_bounds(column, item_size):
            return fail(walk, column, OUT_OF_BOUNDS)
        item_size = column.width
    elif column.kind == Kind.UNREAD:
        return row
    elif column.kind == Kind.VOID:
        return fail(walk, column, b"is not null")
    if not fixed <= offset <= size or padded(item_size) > size - offset:
        return fail(walk, column, b"points outside its row")
    used[0] += padded(item_size)
    # Items that overlap are left to the caller to refuse, unread: each level of them could multiply the work.
    if column.kind == Kind.COUNTED or is_reserved(column) or used[0] > size:
        return row
    return check_nested(walk, column, row + offset, item_size)


cdef const uint8_t* check_nested(Walk* walk, const Node* node, const uint8_t* at, int64_t size) noexcept nogil:
    if node.kind == Kind.BINARY_ROW:
        return check_binary_row(walk, node, at, size)
    if node.kind == Kind.BINARY_ARRAY:
        return check_binary_array(walk, node, node + 1, at, size)
    if node.kind == Kind.BINARY_MAP:
        return check_binary_map(walk, node, at, size)
    return fail(walk, node, b"is of a kind that has no place in a binary row")


cdef const uint8_t* check_binary_array(
    Walk* walk, const Node* node, const Node* item, const uint8_t* array, int64_t size
) noexcept nogil:
    if size < COUNT_SIZE:
        return fail(walk, node, TOO_SHORT)
    cdef int64_t index, count = load_le32(array)
    cdef int64_t fixed = padded(array_header_size(count) + array_slot_size(item) * count)
    cdef int64_t used = fixed
    cdef uint64_t slot
    if fixed > size:
        return fail(walk, node, TOO_MANY)
    for index in range(count if item.skip < 0 or item.kind != Kind.FIXED else 0):
        slot = array_slot(item, array, index)
        if array_says_null(array, index):
            used += room_of_null(item, slot)
        elif check_slot(walk, item, slot, array, fixed, size, &used) == NULL:
            return NULL
    return array + size if used == size else fail(walk, node, b"has a size that its items do not account for")


cdef const uint8_t* check_binary_map(Walk* walk, const Node* node, const uint8_t* at, int64_t size) noexcept nogil:
    cdef const Node* key = node + 2
    if size < COUNT_SIZE or load_le32(at) > size - COUNT_SIZE:
        return fail(walk, node, TOO_SHORT if size < COUNT_SIZE else TOO_MANY)
    cdef const uint8_t* values = check_binary_array(walk, node, key, at + COUNT_SIZE, load_le32(at))
    if values == NULL or check_binary_array(walk, node, key + key.span, values, at + size - values) == NULL:
        return NULL
    if load_le32(values) != load_le32(at + COUNT_SIZE):
        return fail(walk, node, b"has not as many values as keys")
    return at + size
