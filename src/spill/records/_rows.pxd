# Flink's two kinds of row, and SQL's arrays.
# Nothing here checks bounds: the caller has, or `fits` has accepted the bytes.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from spill.records._nodes cimport BINARY_ROW, FIXED, MASKED_STRUCT, Node, Program
from spill.runtime._machine cimport load_le32, load_le64


cdef enum:
    COUNT_SIZE = 4
    # A mask starts with the row's kind, and so does a binary row.
    MASK_KIND_BITS = 2
    LAST_ROW_KIND = 3
    SLOT_SIZE = 8
    # In a slot's last byte: the item lies in the slot itself, and the other bits have its size.
    INLINE = 0x80


cdef inline Py_ssize_t mask_size(Py_ssize_t fields) noexcept nogil:
    return (MASK_KIND_BITS + fields + 7) >> 3


cdef inline bint mask_says_null(const uint8_t* mask, Py_ssize_t field) noexcept nogil:
    cdef Py_ssize_t bit = MASK_KIND_BITS + field
    return mask[bit >> 3] & (0x80 >> (bit & 7)) != 0


cdef inline int mask_row_kind(const uint8_t* mask) noexcept nogil:
    """The kind's low bit comes first."""
    return (mask[0] >> 7) | (mask[0] >> 5 & 2)


cdef inline int row_kind_of(const Node* root, const uint8_t* value) noexcept nogil:
    if root.kind == MASKED_STRUCT:
        return mask_row_kind(value)
    return value[COUNT_SIZE] if root.kind == BINARY_ROW else 0


cdef inline int64_t padded(int64_t size) noexcept nogil:
    return (size + 7) >> 3 << 3


cdef inline Py_ssize_t header_size(Py_ssize_t columns) noexcept nogil:
    """A byte for the kind and a bit for each column, in whole words."""
    return padded(1 + ((columns + 7) >> 3))


cdef inline int64_t fixed_size(Py_ssize_t columns) noexcept nogil:
    """The header and the slots."""
    return header_size(columns) + SLOT_SIZE * <int64_t>columns


cdef inline bint row_says_null(const uint8_t* row, Py_ssize_t column) noexcept nogil:
    return row[1 + (column >> 3)] >> (column & 7) & 1


cdef inline const uint8_t* slot_of(const Node* node, const uint8_t* row, Py_ssize_t column) noexcept nogil:
    """NULL if the column is null."""
    if row_says_null(row, column):
        return NULL
    return row + header_size(node.arity) + SLOT_SIZE * column


cdef inline const uint8_t* key_slot(const Program* program, const uint8_t* row, Py_ssize_t index) noexcept nogil:
    if row == NULL:
        return NULL
    return slot_of(program.key_row, row, program.key_columns[index])


cdef inline const uint8_t* pointed_to(const uint8_t* row, const uint8_t* slot) noexcept nogil:
    return row + load_le32(slot + 4)


cdef inline const uint8_t* item_of(const uint8_t* row, const uint8_t* slot, int64_t* size) noexcept nogil:
    """The bytes of a column that varies in size, whether they sit in the slot or behind a pointer."""
    if slot[7] & INLINE:
        size[0] = slot[7] - INLINE
        return slot
    size[0] = load_le32(slot)
    return pointed_to(row, slot)


cdef inline int64_t array_header_size(int64_t count) noexcept nogil:
    """The count, and a bit for each item in words of 4 bytes."""
    return COUNT_SIZE + 4 * ((count + 31) >> 5)


cdef inline int array_slot_size(const Node* item) noexcept nogil:
    return item.width if item.kind == FIXED else SLOT_SIZE


cdef inline bint array_says_null(const uint8_t* array, int64_t index) noexcept nogil:
    return array[COUNT_SIZE + (index >> 3)] >> (index & 7) & 1


cdef inline uint64_t array_slot(const Node* item, const uint8_t* array, int64_t index) noexcept nogil:
    """As wide as that of a row."""
    cdef int size = array_slot_size(item)
    cdef const uint8_t* at = array + array_header_size(load_le32(array)) + size * index
    cdef uint64_t slot = 0
    if size == SLOT_SIZE:
        return load_le64(at)
    while size:
        size -= 1
        slot = slot << 8 | at[size]
    return slot
