"""The encoder's walk inside SQL's binary rows, arrays and maps."""

from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._big_integers cimport big_integer_bytes
from spill.records._counts cimport fits_width, split_count
from spill.records._nodes cimport Format, Kind, Node
from spill.records._rows cimport COUNT_SIZE, INLINE, SLOT_SIZE, array_header_size, array_slot_size, header_size, padded
from spill.records.encoding._any_values cimport (
    CellPointer,
    Value,
    check_range,
    count_in,
    is_null,
    number_in,
    put_bare,
    put_exactly,
    stored_for,
)
from spill.records.encoding._output cimport Output
from spill.records.encoding._values cimport fields_of, items_of
from spill.records.forms.arrow._cells cimport Cell, cell_at, items_at
from spill.runtime._machine cimport Wide, store_le32, store_le64


cdef int put_binary_row(Output out, const Node* node, Value value, int row_kind) except -1:
    cdef const Node* column = node + 1
    cdef Py_ssize_t index, row = out.size(), header = header_size(node.arity)
    cdef uint64_t slot
    cdef Cell cell
    out.zeros(header + SLOT_SIZE * <Py_ssize_t>node.arity)
    out.start[row] = row_kind
    if Value is object:
        fields = fields_of(node, value)
    for index in range(node.count):
        out.node = column
        if Value is object:
            put_column[object](out, column, <object>PyTuple_GET_ITEM(fields, index), row, index, &slot)
        else:
            cell_at(&cell, value.column.children[index], value.row)
            put_column[CellPointer](out, column, &cell, row, index, &slot)
        store_le64(out.start + row + header + SLOT_SIZE * index, slot)
        column += column.span
    return 0


cdef inline int put_column(
    Output out, const Node* column, Value value, Py_ssize_t row, Py_ssize_t index, uint64_t* slot
) except -1:
    """Append the column's item if it has one, and give its slot."""
    slot[0] = 0
    if is_null(value):
        out.start[row + 1 + (index >> 3)] |= 1 << (index & 7)
        if column.kind == Kind.RESERVED_BYTES or column.kind == Kind.RESERVED_LONG:
            slot[0] = pointer(out.size() - row, 0)
            out.zeros(column.width)
        return 0
    return put_slot(out, column, value, row, slot)


cdef inline int put_slot(Output out, const Node* column, Value value, Py_ssize_t row, uint64_t* slot) except -1:
    """For a value that is not null, in the row or the array that starts at the offset `row`."""
    cdef Wide count
    if column.converter == NULL:
        return put_stored_column(out, column, value, row, slot)
    if count_in(column, value, &count):
        return put_count_column(out, column, count, row, slot)
    return put_stored_column[object](out, column, stored_for(column, value), row, slot)


cdef inline uint64_t pointer(Py_ssize_t offset, uint64_t low_half) noexcept:
    return <uint64_t>offset << 32 | low_half


cdef inline uint64_t lowest_bytes(uint64_t bits, int width) noexcept:
    return bits << (64 - 8 * width) >> (64 - 8 * width)


cdef inline int put_stored_column(
    Output out, const Node* column, Value value, Py_ssize_t row, uint64_t* slot
) except -1:
    cdef Py_ssize_t size, item = out.size()
    cdef uint64_t bits
    if column.kind == Kind.FIXED and column.format != Format.BYTES:
        number_in(column, value, &bits)
        slot[0] = lowest_bytes(bits, column.width)
        return 0
    if column.kind == Kind.FIXED or column.kind == Kind.UNREAD:
        put_exactly(out, column, value, column.width or SLOT_SIZE)
        slot[0] = taken_back(out, item)
        return 0
    if Value is object:
        if column.kind == Kind.RESERVED_LONG:
            return put_reserved_long(out, column, value[0], value[1], row, slot)
    if column.kind == Kind.BINARY_ROW:
        put_binary_row(out, column, value, 0)
    elif column.kind == Kind.COUNTED or column.kind == Kind.RESERVED_BYTES:
        put_bare(out, column, value)
    elif column.kind == Kind.BINARY_ARRAY or column.kind == Kind.BINARY_MAP:
        put_binary_items(out, column, value)
    elif column.kind == Kind.VOID:
        raise TypeError("it can only be null")
    else:
        raise NotImplementedError(f"kind {<int>column.kind} has no place in a binary row")
    size = out.size() - item
    if column.may_be_inline and size < SLOT_SIZE:
        slot[0] = <uint64_t>(INLINE | size) << 56 | taken_back(out, item)
        return 0
    check_range(column, size, 8)
    slot[0] = pointer(item - row, size)
    return out.zeros((column.width or padded(size)) - size)


cdef int put_binary_items(Output out, const Node* node, Value value) except -1:
    cdef Py_ssize_t start = out.size()
    if Value is object:
        value = items_of(node, value)
        if node.has_pairs:
            value = tuple([fields_of(node + 1, pair) for pair in value])
    if not node.has_pairs:
        return put_binary_array(out, node + 1, value, -1)
    out.zeros(COUNT_SIZE)
    put_binary_array(out, node + 2, value, 0)
    store_le32(out.start + start, out.size() - start - COUNT_SIZE)
    return put_binary_array(out, node + 2 + (node + 2).span, value, 1)


cdef int put_binary_array(Output out, const Node* item, Value items, Py_ssize_t half) except -1:
    """Of a list's items, or if `half` is 0 or 1, of that field of each. An object is a tuple."""
    cdef Py_ssize_t index, count, array = out.size(), width = array_slot_size(item)
    cdef int64_t first
    cdef uint64_t slot
    cdef uint8_t stored[SLOT_SIZE]
    cdef Cell cell
    cdef Value each
    if Value is object:
        count = len(<tuple>items)
    else:
        count = items_at(items, &first)
    out.room(count)  # which refuses a count whose sizes could overflow
    cdef Py_ssize_t header = array_header_size(count)
    out.zeros(padded(header + width * count))
    store_le32(out.start + array, count)
    for index in range(count):
        out.node = item
        if Value is object:
            each = (<tuple>items)[index] if half < 0 else (<tuple>items)[index][half]
        else:
            cell_at(&cell, items.column.children[0], first + index)
            if half >= 0:
                if not cell.column:
                    raise TypeError("a map's entry cannot be null")
                cell_at(&cell, cell.column.children[half], cell.row)
            each = &cell
        if is_null(each):
            out.start[array + COUNT_SIZE + (index >> 3)] |= 1 << (index & 7)
        else:
            put_slot(out, item, each, array, &slot)
            store_le64(stored, slot)
            memcpy(out.start + array + header + width * index, stored, width)
    return 0


cdef inline uint64_t taken_back(Output out, Py_ssize_t start) noexcept:
    """The last few bytes, as the slot that holds them."""
    cdef uint64_t slot = 0
    while out.size() > start:
        out.cursor -= 1
        slot = slot << 8 | out.cursor[0]
    return slot


cdef int put_reserved_long(
    Output out, const Node* column, Wide whole, Wide number, Py_ssize_t row, uint64_t* slot
) except -1:
    check_range(column, number, 4)
    if not fits_width(whole, 8):
        raise ValueError("it is out of range")
    slot[0] = pointer(out.size() - row, <uint32_t>number)
    store_le64(out.room(8), <uint64_t>whole)
    out.cursor += 8
    return 0


cdef int put_count_column(Output out, const Node* column, Wide count, Py_ssize_t row, uint64_t* slot) except -1:
    cdef uint64_t remainder
    cdef uint8_t digits[16]
    if column.kind == Kind.FIXED:
        check_range(column, count, column.width)
        slot[0] = lowest_bytes(<uint64_t>count, column.width)
        return 0
    if column.kind == Kind.RESERVED_LONG:
        count = split_count(column, count, &remainder)
        return put_reserved_long(out, column, count, remainder, row, slot)
    cdef int size = big_integer_bytes(count, digits)
    slot[0] = pointer(out.size() - row, size)
    out.zeros(16)
    memcpy(out.cursor - 16, digits + 16 - size, size)
    return 0
