"""Checked values as Python objects."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.unicode cimport PyUnicode_DecodeASCII, PyUnicode_DecodeUTF8, PyUnicode_DecodeUTF16
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t

from spill.records cimport _plan as p
from spill.records._elements cimport (
    INTERNAL_WATERMARK,
    RECORD,
    WATERMARK,
    WATERMARK_STATUS,
    ElementStream,
    timestamp_of,
    value_of,
)
from spill.runtime._machine cimport load_be16, load_be32, load_be64, load_le16, load_le32, load_le64
from spill.records._plan cimport Node, Plan, Walk

ROW_KINDS = ("insert", "update_before", "update_after", "delete")


cdef object decode_string(const uint8_t** cursor):
    cdef Py_ssize_t units = <Py_ssize_t>p.next_varint(cursor) - 1
    cdef Py_ssize_t index
    cdef uint8_t seen = 0
    cdef uint32_t unit
    cdef int little_endian = -1
    if units < 0:
        return None
    for index in range(units):
        seen |= cursor[0][index]
    if seen < 0x80:
        cursor[0] += units
        return PyUnicode_DecodeASCII(<const char*>cursor[0] - units, units, NULL)
    cdef uint8_t* utf16 = <uint8_t*>PyMem_Malloc(2 * units)
    if not utf16:
        raise MemoryError
    try:
        for index in range(units):
            unit = p.next_varint(cursor)
            utf16[2 * index] = unit & 0xFF
            utf16[2 * index + 1] = unit >> 8
        return PyUnicode_DecodeUTF16(<char*>utf16, 2 * units, "surrogatepass", &little_endian)
    finally:
        PyMem_Free(utf16)


cdef object decode_value(Plan plan, const Node* node, const uint8_t** cursor, const uint8_t* end):
    """Decode the value at the cursor, and move past it."""
    cdef const uint8_t* at = cursor[0]
    cdef const Node* child = node + 1
    cdef p.Kind kind = node.kind
    cdef Py_ssize_t index, count, _
    cdef list items
    if kind == p.BOOLEAN:
        cursor[0] += 1
        return at[0] != 0
    if kind <= p.DOUBLE:
        cursor[0] += node.size
        if kind == p.LONG:
            return <int64_t>load_be64(at)
        if kind == p.DOUBLE:
            return as_double(load_be64(at))
        if kind == p.FLOAT:
            return as_float(load_be32(at))
        if kind == p.CHAR:
            return chr(load_be16(at))
        if kind == p.SHORT:
            return <int16_t>load_be16(at)
        return <int8_t>at[0] if kind == p.BYTE else <int32_t>load_be32(at)
    if kind == p.STRING:
        return decode_string(cursor)
    if kind == p.REST:
        cursor[0] = end
        return at[:end - at]
    if kind == p.NULLABLE or kind == p.PRESENT:
        cursor[0] += 1
        return None if at[0] == (kind == p.NULLABLE) else decode_value(plan, child, cursor, end)

    items = []
    if kind == p.TUPLE or kind == p.ROW or kind == p.POJO:
        cursor[0] += p.row_mask_size(node.arity) if kind == p.ROW else 1 if kind == p.POJO else 0
        if kind == p.POJO and at[0] == 1:
            return None
        for index in range(node.count):
            if kind == p.ROW and p.row_is_null(at, index) and child.kind != p.REST:
                items.append(None)
            else:
                items.append(decode_value(plan, child, cursor, end))
            child += child.span
        return dict(zip(plan.extras[node - plan.program.nodes], items)) if kind == p.POJO else tuple(items)

    count = load_be32(at)
    cursor[0] += 4
    if kind == p.BYTES or kind == p.SQL:
        cursor[0] += count
        return at[4:4 + count] if kind == p.BYTES else decode_binary_row(plan, node, at + 4)
    for _ in range(count):
        item = decode_value(plan, child, cursor, end)
        items.append((item, decode_value(plan, child + child.span, cursor, end)) if kind == p.MAP else item)
    if kind == p.MAP and plan.extras[node - plan.program.nodes]:
        mapping = dict(items)
        # Java tells apart some keys that Python merges: 0.0 and -0.0, and arrays of equal bytes.
        return mapping if len(mapping) == count else items
    return items


cdef tuple decode_binary_row(Plan plan, const Node* node, const uint8_t* row):
    cdef const Node* column = node + 1
    cdef Py_ssize_t index
    cdef list items = []
    for index in range(node.count):
        if p.sql_is_null(row, index):
            items.append(None)
        else:
            items.append(decode_column(plan, column, row, p.sql_slot(row, node.arity, index)))
        column += column.span
    return tuple(items)


cdef object decode_column(Plan plan, const Node* column, const uint8_t* row, const uint8_t* slot):
    cdef p.Kind kind = column.kind
    cdef int64_t size
    cdef const uint8_t* item
    if kind == p.SQL_STRING or kind == p.SQL_BYTES or kind == p.SQL_ROW:
        item = p.sql_item(row, slot, &size)
        if kind == p.SQL_ROW:
            return decode_binary_row(plan, column, item)
        return item[:size] if kind == p.SQL_BYTES else PyUnicode_DecodeUTF8(<char*>item, size, "replace")
    if kind == p.SQL_DOUBLE:
        return as_double(load_le64(slot))
    if kind == p.SQL_FLOAT:
        return as_float(load_le32(slot))
    if kind == p.SQL_BOOLEAN:
        return slot[0] != 0
    if kind == p.SQL_TINYINT:
        return <int8_t>slot[0]
    if kind == p.SQL_SMALLINT:
        return <int16_t>load_le16(slot)
    if kind == p.SQL_ANY:
        return slot[:8]
    meaning = plan.extras[column - plan.program.nodes]
    number = column_number(column, row, slot)
    return number if meaning is None else meaning.value(number)


cdef object decode_key(Plan plan, const Walk* walk, const uint8_t* end):
    """The key that `fits` found: one field's value, or a tuple of several."""
    cdef const p.Layout* layout = &plan.program
    cdef const uint8_t* row = p.key_row(layout, walk) if layout.key_form == p.AS_SQL else NULL
    cdef const uint8_t* at
    cdef Py_ssize_t index
    cdef list fields = []
    for index in range(layout.key_count):
        at = p.key_slot(layout, row, index) if layout.key_form == p.AS_SQL else walk.found[index]
        if at == NULL:
            fields.append(None)
        elif layout.key_form == p.AS_SQL:
            fields.append(decode_column(plan, layout.key_nodes[index], row, at))
        else:
            fields.append(decode_value(plan, layout.key_nodes[index], &at, end))
    return fields[0] if layout.key_count == 1 else tuple(fields)


def decode(Plan plan not None, bytes value not None):
    """One serialised value as an object."""
    cdef Walk walk
    cdef const uint8_t* at = value
    cdef const uint8_t* end = at + len(value)
    if not p.fits(&plan.program, &walk, at, end):
        raise ValueError(plan.misfit(at, end))
    return decode_value(plan, plan.program.nodes, &at, end)


cdef class ValueStream(ElementStream):
    """Appends each record to `found`, and each watermark and status too if their classes are given."""

    cdef Plan plan
    cdef list found
    cdef object gate, channel, record, watermark, status

    def __init__(self, Plan plan not None, list found not None, gate, channel, record, watermark, status):
        self.plan = plan
        self.found = found
        self.gate, self.channel = gate, channel
        self.record, self.watermark, self.status = record, watermark, status

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Walk walk
        cdef const uint8_t* cursor
        cdef int64_t time = timestamp_of(at)
        if at[4] <= RECORD:
            self.check(self.plan, &walk, at, size)
            cursor = value_of(at)
            kind = ROW_KINDS[p.record_kind(self.plan.program.nodes, cursor)]
            value = decode_value(self.plan, self.plan.program.nodes, &cursor, at + size)
            fields = (self.gate, self.channel, None if time == INT64_MIN else time, value, kind)
            self.found.append(tuple.__new__(self.record, fields))
        elif self.watermark is not None and (at[4] == WATERMARK or at[4] == INTERNAL_WATERMARK):
            self.found.append(self.watermark(self.gate, self.channel, time))
        elif self.status is not None and at[4] == WATERMARK_STATUS:
            self.found.append(self.status(self.gate, self.channel, load_be32(at + 5) != 0))
        return 0
