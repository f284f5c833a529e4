"""The trusting walk: it goes through a value that `fits` has accepted, and tells a form what it finds.

A form is what a value can become. It derives from `Form`, and needs to know nothing of flags, masks or pointers.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from spill.records._nodes cimport NULL_POJO, Format, Kind, Node, Program, is_sentinel, load_number
from spill.records._plan cimport Walk
from spill.records._rows cimport (
    COUNT_SIZE,
    SLOT_SIZE,
    item_of,
    key_slot,
    mask_says_null,
    mask_size,
    pointed_to,
    slot_of,
)
from spill.records._strings cimport next_varint
from spill.runtime._machine cimport load_be32, load_le32, load_le64

# For what the walk gives that has no node of its own: the tuple of a key's fields, and the halves of a pair.
cdef Node TUPLE_NODE, LONG_NODE
TUPLE_NODE.format = Format.TUPLE
LONG_NODE.format, LONG_NODE.width = Format.INTEGER, 8


cdef class Form:
    """Each value is one call of the first four methods, or `open`, then `item` before each of its values, and `close`.

    The node's `format` says what is meant.
    """

    cdef int null(self) except -1:
        raise NotImplementedError

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        """An integer, a real, a boolean or a char, in the lowest `node.width` bytes."""
        raise NotImplementedError

    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1:
        """Bytes, or text in UTF-8."""
        raise NotImplementedError

    cdef const uint8_t* java_string(self, const uint8_t* at, Py_ssize_t units) except NULL:
        """Take that many varints of UTF-16, and return their end."""
        raise NotImplementedError

    cdef int open(self, const Node* node) except -1:
        return 0

    cdef int item(self, const Node* node, Py_ssize_t index) except -1:
        return 0

    cdef int close(self, const Node* node, Py_ssize_t count) except -1:
        return 0

    cdef Form before_conversion(self):
        """The form that is to get what a converted type has stored. `convert` follows."""
        raise NotImplementedError

    cdef int convert(self, object converter) except -1:
        raise NotImplementedError


cdef int feed_value(Form form, const Program* program, const uint8_t* value, const uint8_t* end) except -1:
    feed(form, program.nodes, NULL, value, end)
    return 0


cdef int feed_key(Form form, const Program* program, const Walk* walk, const uint8_t* end) except -1:
    """The key that `fits` found: one field's value, or a tuple of several."""
    cdef Py_ssize_t index
    if program.key_count == 1:
        return feed_key_field(form, program, walk, 0, end)
    form.open(&TUPLE_NODE)
    for index in range(program.key_count):
        form.item(&TUPLE_NODE, index)
        feed_key_field(form, program, walk, index, end)
    return form.close(&TUPLE_NODE, program.key_count)


cdef int feed_key_field(
    Form form, const Program* program, const Walk* walk, Py_ssize_t index, const uint8_t* end
) except -1:
    if program.key_row != NULL:
        return feed_column(form, program.key_nodes[index], walk.key_row, key_slot(program, walk.key_row, index))
    if walk.found[index] == NULL:
        return form.null()
    feed(form, program.key_nodes[index], NULL, walk.found[index], end)
    return 0


cdef inline const uint8_t* feed(
    Form form, const Node* node, const uint8_t* mask, const uint8_t* at, const uint8_t* end
) except NULL:
    """Return the end of the node's bytes. `mask` is that of the row around it."""
    cdef bint is_null = False
    while not is_null:
        if node.kind == Kind.MASK_BIT:
            is_null = mask_says_null(mask, node.arity)
        elif node.kind == Kind.FLAG:
            is_null = at[0] == node.null[0]
            at += 1
        elif node.kind == Kind.CLASS_TAG:
            is_null = at[0] == NULL_POJO
            at += 1
        elif node.kind == Kind.SENTINEL:
            is_null = is_sentinel(node, at, end)
            at += node.width if is_null else 0
        elif node.converter == NULL:
            return feed_stored(form, node, at, end)
        else:
            return feed_converted(form, node, at, end)
        node += 1
    form.null()
    return at


cdef const uint8_t* feed_converted(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    at = feed_stored(form.before_conversion(), node, at, end)
    form.convert(<object>node.converter)
    return at


cdef inline const uint8_t* feed_stored(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    """Only numbers and strings are here, which keeps it small enough to be inlined in the loops over fields."""
    cdef Py_ssize_t count
    if node.kind == Kind.FIXED:
        if node.format == Format.BYTES:
            form.data(node, at, node.width)
        else:
            form.number(node, load_number(at, node.width))
        return at + node.width
    if node.kind == Kind.JAVA_STRING:
        count = next_varint(&at)
        if count:
            return form.java_string(at, count - 1)
        form.null()
        return at
    return feed_composite(form, node, at, end)


cdef const uint8_t* feed_composite(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    cdef Kind kind = node.kind
    if kind == Kind.STRUCT:
        return feed_fields(form, node, NULL, at, end)
    if kind == Kind.MASKED_STRUCT:
        return feed_fields(form, node, at, at + mask_size(node.arity), end)
    if kind == Kind.REPEATED:
        return feed_items(form, node, load_be32(at), at + COUNT_SIZE, end)
    if kind == Kind.COUNTED:
        form.data(node, at + COUNT_SIZE, load_be32(at))
        return at + COUNT_SIZE + load_be32(at)
    if kind == Kind.BINARY_ROW:
        feed_columns(form, node, at + COUNT_SIZE)
        return at + COUNT_SIZE + load_be32(at)
    if kind == Kind.UNREAD:
        form.data(node, at, end - at)
        return end
    raise NotImplementedError(f"kind {<int>kind} has no place outside a binary row")


cdef const uint8_t* feed_fields(
    Form form, const Node* node, const uint8_t* mask, const uint8_t* at, const uint8_t* end
) except NULL:
    cdef const Node* field = node + 1
    cdef Py_ssize_t index
    form.open(node)
    for index in range(node.count):
        form.item(node, index)
        at = feed(form, field, mask, at, end)
        field += field.span
    form.close(node, node.count)
    return at


cdef const uint8_t* feed_items(
    Form form, const Node* node, Py_ssize_t count, const uint8_t* at, const uint8_t* end
) except NULL:
    cdef Py_ssize_t index
    form.open(node)
    for index in range(count):
        form.item(node, index)
        at = feed(form, node + 1, NULL, at, end)
    form.close(node, count)
    return at


cdef int feed_columns(Form form, const Node* node, const uint8_t* row) except -1:
    cdef const Node* column = node + 1
    cdef Py_ssize_t index
    form.open(node)
    for index in range(node.count):
        form.item(node, index)
        feed_column(form, column, row, slot_of(node, row, index))
        column += column.span
    return form.close(node, node.count)


cdef inline int feed_column(Form form, const Node* column, const uint8_t* row, const uint8_t* slot) except -1:
    if slot == NULL:
        return form.null()
    if column.converter == NULL:
        return feed_slot(form, column, row, slot)
    feed_slot(form.before_conversion(), column, row, slot)
    return form.convert(<object>column.converter)


cdef int feed_slot(Form form, const Node* column, const uint8_t* row, const uint8_t* slot) except -1:
    cdef Kind kind = column.kind
    cdef int64_t size
    cdef const uint8_t* item
    if kind == Kind.FIXED:
        if column.format == Format.BYTES:
            return form.data(column, slot, column.width)
        return form.number(column, load_le64(slot))
    if kind == Kind.COUNTED or kind == Kind.RESERVED_BYTES:
        item = item_of(row, slot, &size)
        return form.data(column, item, size)
    if kind == Kind.BINARY_ROW:
        return feed_columns(form, column, pointed_to(row, slot))
    if kind == Kind.UNREAD:
        return form.data(column, slot, SLOT_SIZE)
    if kind == Kind.RESERVED_LONG:
        form.open(column)
        form.item(column, 0)
        form.number(&LONG_NODE, load_le64(pointed_to(row, slot)))
        form.item(column, 1)
        form.number(&LONG_NODE, load_le32(slot))
        return form.close(column, 2)
    raise NotImplementedError(f"kind {<int>kind} has no place in a binary row")
