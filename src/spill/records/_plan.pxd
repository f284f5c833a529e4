from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from spill.runtime._machine cimport load_le32


cpdef enum Kind:
    BOOLEAN, BYTE, SHORT, CHAR, INT, ENUM, LONG, FLOAT, DOUBLE, STRING, BYTES, REST
    TUPLE, ROW, POJO, LIST, MAP
    # A flag byte, then the one child unless the flag says null: 1 for NULLABLE, 0 for PRESENT.
    NULLABLE, PRESENT
    # A length and a binary row. The kinds after it are its columns.
    SQL
    SQL_BOOLEAN, SQL_TINYINT, SQL_SMALLINT, SQL_INT, SQL_BIGINT, SQL_FLOAT, SQL_DOUBLE
    SQL_STRING, SQL_BYTES, SQL_WIDE_DECIMAL, SQL_FINE_TIMESTAMP, SQL_ROW, SQL_ANY


cpdef enum KeyForm:
    NO_KEY, AS_FIELD, AS_TUPLE, AS_ROW, AS_SQL


cdef enum:
    MAX_KEY_FIELDS = 64


cdef struct Node:
    # Nodes lie in pre-order: the first child is `node + 1`, and the next sibling `node + node.span`.
    Kind kind
    int32_t count
    # How many fields a row has in the job, which is more than `count` where its last child stands for several.
    int32_t arity
    int32_t span
    # The width of a subtree that is fixed, holds no key and needs no check; otherwise -1.
    int32_t size
    # Which key field this is, or -1.
    int32_t slot
    # Whether a child is `rest` or `any`, so that the count of fields may be too low.
    bint partial


cdef struct Layout:
    Node* nodes
    KeyForm key_form
    int32_t key_count
    Node** key_nodes
    # For AS_SQL: the binary row that holds the key, and the key's column numbers in it.
    Node* key_row
    int32_t* key_columns
    # A value of `head` fixed bytes, the key, and `tail` fixed bytes has a shortcut. Otherwise both are -1.
    int32_t head
    int32_t tail


cdef struct Walk:
    # Where each key field starts, or NULL if it is null.
    const uint8_t* found[MAX_KEY_FIELDS]
    const Node* failed
    const char* why


cdef class Plan:
    cdef Layout program
    cdef readonly str name
    cdef list paths
    cdef list extras
    cdef bint has_rest

    cdef str misfit(self, const uint8_t* value, const uint8_t* end)
    cdef bint may_be_sound(self, const uint8_t* value, const uint8_t* end) noexcept


cdef bint fits(const Layout* layout, Walk* walk, const uint8_t* value, const uint8_t* end) noexcept nogil
cdef uint32_t key_hash(const Layout* layout, const Walk* walk) noexcept nogil
cdef const uint8_t* walk_string(const uint8_t* at, const uint8_t* end, uint32_t* code) noexcept nogil


# What follows reads bytes that `fits` has accepted, and so checks no bounds.

cdef inline uint32_t next_varint(const uint8_t** at) noexcept nogil:
    cdef uint32_t value = 0
    cdef int shift = 0
    cdef uint8_t byte = 0x80
    while byte & 0x80:
        byte = at[0][0]
        at[0] += 1
        value |= <uint32_t>(byte & 0x7F) << shift
        shift += 7
    return value


cdef inline Py_ssize_t row_mask_size(Py_ssize_t fields) noexcept nogil:
    return (fields + 9) >> 3


cdef inline bint row_is_null(const uint8_t* mask, Py_ssize_t field) noexcept nogil:
    return mask[(field + 2) >> 3] & (0x80 >> ((field + 2) & 7)) != 0


cdef inline int row_kind(const uint8_t* mask) noexcept nogil:
    return (mask[0] >> 7) | (mask[0] >> 5 & 2)


cdef inline int record_kind(const Node* root, const uint8_t* value) noexcept nogil:
    if root.kind == ROW:
        return row_kind(value)
    return value[4] if root.kind == SQL else 0


cdef inline Py_ssize_t sql_header_size(Py_ssize_t columns) noexcept nogil:
    return (columns + 71) >> 6 << 3


cdef inline bint sql_is_null(const uint8_t* row, Py_ssize_t column) noexcept nogil:
    return row[1 + (column >> 3)] >> (column & 7) & 1


cdef inline const uint8_t* sql_slot(const uint8_t* row, Py_ssize_t columns, Py_ssize_t column) noexcept nogil:
    return row + sql_header_size(columns) + 8 * column


cdef inline const uint8_t* key_row(const Layout* layout, const Walk* walk) noexcept nogil:
    """The binary row that holds an SQL key, or NULL if that is null."""
    cdef const uint8_t* at = walk.found[0]
    return at + 4 if at != NULL and layout.key_row.kind == SQL else at


cdef inline const uint8_t* key_slot(const Layout* layout, const uint8_t* row, Py_ssize_t index) noexcept nogil:
    if row == NULL or sql_is_null(row, layout.key_columns[index]):
        return NULL
    return sql_slot(row, layout.key_row.arity, layout.key_columns[index])


cdef inline const uint8_t* sql_item(const uint8_t* row, const uint8_t* slot, int64_t* size) noexcept nogil:
    """The bytes of a string, a wide decimal or a nested row, whether they sit in the slot or behind a pointer."""
    if slot[7] & 0x80:
        size[0] = slot[7] & 0x7F
        return slot
    size[0] = load_le32(slot)
    return row + load_le32(slot + 4)
