"""Elements as the JSON lines of `spill cat`, straight from their bytes."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t

from spill.records cimport _elements as e
from spill.records cimport _plan as p
from spill.records._elements cimport ElementStream
from spill.runtime._machine cimport load_be16, load_be32, load_be64, load_le16, load_le32, load_le64, store_be32
from spill.records._hashes cimport murmur_finish, murmur_step
from spill.records._plan cimport Node, Plan, Walk
from spill.records.forms._text cimport Text
from spill.records.forms._objects cimport as_double, as_float, column_number

from spill.records.forms._objects import ROW_KINDS


cdef extern from "string.h" nogil:
    void* memmem(const void* haystack, size_t size, const void* needle, size_t needle_size)


CONTROL_KINDS = (b"watermark", b"latency_marker", b"watermark_status", b"record_attributes", b"internal_watermark")


cdef int write_string(Text out, const uint8_t** cursor) except -1:
    cdef Py_ssize_t units = <Py_ssize_t>p.next_varint(cursor) - 1
    cdef const uint8_t* peek
    cdef uint32_t unit, low
    if units < 0:
        return out.literal(b"null")
    out.literal(b'"')
    while units:
        unit = p.next_varint(cursor)
        units -= 1
        if units and 0xD800 <= unit < 0xDC00:
            peek = cursor[0]
            low = p.next_varint(&peek)
            if 0xDC00 <= low < 0xE000:
                unit = 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00)
                cursor[0] = peek
                units -= 1
        out.character(unit)
    return out.literal(b'"')


cdef int write_value(Text out, Plan plan, const Node* node, const uint8_t** cursor, const uint8_t* end) except -1:
    cdef const uint8_t* at = cursor[0]
    cdef const Node* child = node + 1
    cdef p.Kind kind = node.kind
    cdef Py_ssize_t index, count
    if kind == p.BOOLEAN:
        cursor[0] += 1
        return out.literal(b"true" if at[0] else b"false")
    if kind <= p.DOUBLE:
        cursor[0] += node.size
        if kind == p.LONG:
            return out.integer(<int64_t>load_be64(at))
        if kind == p.DOUBLE:
            return out.real(as_double(load_be64(at)), False)
        if kind == p.FLOAT:
            return out.real(as_float(load_be32(at)), True)
        if kind == p.CHAR:
            return out.string(chr(load_be16(at)))
        if kind == p.SHORT:
            return out.integer(<int16_t>load_be16(at))
        return out.integer(<int8_t>at[0] if kind == p.BYTE else <int32_t>load_be32(at))
    if kind == p.STRING:
        return write_string(out, cursor)
    if kind == p.REST:
        cursor[0] = end
        return out.base64(at, end - at)
    if kind == p.NULLABLE or kind == p.PRESENT:
        cursor[0] += 1
        return out.literal(b"null") if at[0] == (kind == p.NULLABLE) else write_value(out, plan, child, cursor, end)

    if kind == p.TUPLE or kind == p.ROW or kind == p.POJO:
        cursor[0] += p.row_mask_size(node.arity) if kind == p.ROW else 1 if kind == p.POJO else 0
        if kind == p.POJO and at[0] == 1:
            return out.literal(b"null")
        out.raw(b"{" if kind == p.POJO else b"[", 1)
        for index in range(node.count):
            if index:
                out.raw(b", ", 2)
            if kind == p.POJO:
                out.string(plan.extras[node - plan.program.nodes][index])
                out.raw(b": ", 2)
            if kind == p.ROW and p.row_is_null(at, index) and child.kind != p.REST:
                out.literal(b"null")
            else:
                write_value(out, plan, child, cursor, end)
            child += child.span
        return out.raw(b"}" if kind == p.POJO else b"]", 1)

    count = load_be32(at)
    cursor[0] += 4
    if kind == p.BYTES or kind == p.SQL:
        cursor[0] += count
        return out.base64(at + 4, count) if kind == p.BYTES else write_binary_row(out, plan, node, at + 4)
    out.literal(b"[")
    for index in range(count):
        if index:
            out.literal(b", ")
        if kind == p.MAP:
            out.literal(b"[")
        write_value(out, plan, child, cursor, end)
        if kind == p.MAP:
            out.literal(b", ")
            write_value(out, plan, child + child.span, cursor, end)
            out.literal(b"]")
    return out.literal(b"]")


cdef int write_binary_row(Text out, Plan plan, const Node* node, const uint8_t* row) except -1:
    cdef const Node* column = node + 1
    cdef Py_ssize_t index
    out.literal(b"[")
    for index in range(node.count):
        if index:
            out.literal(b", ")
        if p.sql_is_null(row, index):
            out.literal(b"null")
        else:
            write_column(out, plan, column, row, p.sql_slot(row, node.arity, index))
        column += column.span
    return out.literal(b"]")


cdef int write_column(Text out, Plan plan, const Node* column, const uint8_t* row, const uint8_t* slot) except -1:
    cdef p.Kind kind = column.kind
    cdef int64_t size
    cdef const uint8_t* item
    if kind == p.SQL_STRING or kind == p.SQL_BYTES or kind == p.SQL_ROW:
        item = p.sql_item(row, slot, &size)
        if kind == p.SQL_ROW:
            return write_binary_row(out, plan, column, item)
        if kind == p.SQL_BYTES:
            return out.base64(item, size)
        return out.string(PyUnicode_DecodeUTF8(<char*>item, size, "replace"))
    if kind == p.SQL_DOUBLE:
        return out.real(as_double(load_le64(slot)), False)
    if kind == p.SQL_FLOAT:
        return out.real(as_float(load_le32(slot)), True)
    if kind == p.SQL_BOOLEAN:
        return out.literal(b"true" if slot[0] else b"false")
    if kind == p.SQL_TINYINT:
        return out.integer(<int8_t>slot[0])
    if kind == p.SQL_SMALLINT:
        return out.integer(<int16_t>load_le16(slot))
    if kind == p.SQL_ANY:
        return out.base64(slot, 8)
    meaning = plan.extras[column - plan.program.nodes]
    if meaning is not None:
        return out.string(meaning.text(column_number(column, row, slot)))
    return out.integer(<int32_t>load_le32(slot) if kind == p.SQL_INT else <int64_t>load_le64(slot))


cdef int write_key(Text out, Plan plan, const Walk* walk, const uint8_t* end) except -1:
    """The key that `fits` found: one field's value, or a list of several."""
    cdef const p.Layout* layout = &plan.program
    cdef const uint8_t* row = p.key_row(layout, walk) if layout.key_form == p.AS_SQL else NULL
    cdef const uint8_t* at
    cdef Py_ssize_t index
    if layout.key_count > 1:
        out.literal(b"[")
    for index in range(layout.key_count):
        if index:
            out.literal(b", ")
        at = p.key_slot(layout, row, index) if layout.key_form == p.AS_SQL else walk.found[index]
        if at == NULL:
            out.literal(b"null")
        elif layout.key_form == p.AS_SQL:
            write_column(out, plan, layout.key_nodes[index], row, at)
        else:
            write_value(out, plan, layout.key_nodes[index], &at, end)
    return out.literal(b"]") if layout.key_count > 1 else 0


cdef uint32_t fingerprint_of(const uint8_t* at, Py_ssize_t size) noexcept:
    cdef uint32_t state = 0
    cdef Py_ssize_t index
    for index in range(0, size - 3, 4):
        state = murmur_step(state, load_le32(at + index))
    return murmur_finish(murmur_step(state, load_le32(at + size - 4)), <uint32_t>size) & 0xFFFFFF


def fingerprint(bytes element not None):
    """The 24 bits of an element, with its length field, that end its address."""
    if len(element) < 4:
        raise ValueError("an element has at least its length field")
    return fingerprint_of(element, len(element))


cdef class LineStream(ElementStream):
    """Writes a line for each element to `out`.

    A line starts with `head`. If `address` is given, the element's offset and fingerprint are added to it as
    "at". Without a plan, `readable(value bytes)` gives the texts to show. With `needles`, only a record whose
    bytes or printed value hold one of them is written.
    """

    cdef Text out
    cdef Plan plan
    cdef bytes head, address
    cdef bint raw, control
    cdef tuple needles
    cdef object readable

    def __init__(
        self, Text out not None, Plan plan, bytes head not None, bytes address, raw, control, needles, readable
    ):
        self.out = out
        self.plan = plan
        self.head = head
        self.address = address
        self.raw = raw or plan is None
        self.control = control
        self.needles = tuple(needles)
        self.readable = readable

    cdef bint holds_needle(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef bytes needle
        for needle in self.needles:
            if memmem(at, size, <const char*>needle, len(needle)):
                return True
        return False

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Text out = self.out
        cdef Walk walk
        cdef Py_ssize_t line = out.size
        cdef uint8_t mark[4]
        if at[4] > e.RECORD and (self.needles or not self.control):
            return 0
        if at[4] <= e.RECORD and self.plan is not None:
            self.check(self.plan, &walk, at, size)
        out.raw(self.head, len(self.head))
        if at[4] > e.RECORD:
            self.write_control(at)
        elif not self.write_record(at, at + size):
            out.size = line
            return 0
        if self.raw:
            out.literal(b', "element": "')
            out.hex(at + 4, size - 4)
            out.literal(b'"')
        if self.address is not None:
            out.literal(b', "at": "')
            out.raw(self.address, len(self.address))
            out.integer(self.offset)
            out.literal(b".")
            store_be32(mark, fingerprint_of(at, size))
            out.hex(mark + 1, 3)
            out.literal(b'"')
        return out.raw(b"}\n", 2)

    cdef bint write_record(self, const uint8_t* at, const uint8_t* end) except -1:
        """Return whether the line is wanted."""
        cdef Text out = self.out
        cdef const uint8_t* value = e.value_of(at)
        cdef const uint8_t* cursor = value
        cdef int64_t time = e.timestamp_of(at)
        cdef bint wanted = not self.needles or self.holds_needle(value, end - value)
        cdef Py_ssize_t printed
        if self.control:
            out.literal(b', "kind": "record"')
        out.literal(b', "timestamp": ')
        if time == INT64_MIN:
            out.literal(b"null")
        else:
            out.integer(time)
        if self.plan is None:
            out.literal(b', "text": [')
            for index, text in enumerate(self.readable(value[:end - value]) if wanted else ()):
                out.literal(b", " if index else b"")
                out.string(text)
            out.literal(b"]")
            return wanted
        out.literal(b', "value": ')
        printed = out.size
        write_value(out, self.plan, self.plan.program.nodes, &cursor, end)
        wanted = wanted or self.holds_needle(out.data + printed, out.size - printed)
        if p.record_kind(self.plan.program.nodes, value):
            out.literal(b', "row_kind": ')
            out.string(ROW_KINDS[p.record_kind(self.plan.program.nodes, value)])
        return wanted

    cdef int write_control(self, const uint8_t* at) except -1:
        cdef Text out = self.out
        out.literal(b', "kind": "')
        out.literal(CONTROL_KINDS[at[4] - e.WATERMARK])
        if at[4] == e.WATERMARK_STATUS:
            return out.literal(b'", "idle": true' if load_be32(at + 5) else b'", "idle": false')
        if at[4] == e.RECORD_ATTRIBUTES:
            return out.literal(b'", "backlog": true' if at[5] else b'", "backlog": false')
        out.literal(b'", "timestamp": ')
        out.integer(e.timestamp_of(at))
        if at[4] == e.INTERNAL_WATERMARK:
            out.literal(b', "subpartition": ')
            out.integer(<int32_t>load_be32(at + 5))
        return 0
