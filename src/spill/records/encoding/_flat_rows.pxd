# The encoder's shortcut for what most tables are: a tuple or a row of strings, and of numbers that need no conversion.
# It has no calls and keeps its place in a register, which the walk cannot.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from spill.records._nodes cimport Kind, Node
from spill.records._rows cimport MASK_KIND_BITS, mask_size
from spill.records._unicode cimport is_short_ascii
from spill.records.encoding._arrow_values cimport put_any_text
from spill.records.encoding._output cimport Output
from spill.records.forms.arrow._cells cimport Cell, Column, Span, bit_at, bits_at, span_at
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport store_be64

cdef enum:
    # A short string with its length.
    WIDEST_FIELD = 17


cdef inline bint is_flat(const Node* record, const Column* table) noexcept:
    """For the array that the table is attached to."""
    cdef const Node* field = record + 1
    cdef const Column* column
    cdef Py_ssize_t index
    if record.kind not in (Kind.STRUCT, Kind.MASKED_STRUCT) or record.converter or table.storage != Storage.FIELDS:
        return False
    for index in range(record.count):
        field += field.kind == Kind.MASK_BIT
        column = table.children[index]
        if field.kind == Kind.FIXED:
            if not column.is_verbatim:
                return False
        elif field.kind != Kind.JAVA_STRING or field.converter or column.storage not in (Storage.SPANS, Storage.VIEWS):
            return False
        field += 1
    return table.validity == NULL


cdef inline bint put_flat_row(Output out, const Node* record, const Column* table, int64_t row) except -1:
    """Write an insert. Return False, with nothing written, for a null in a tuple, which is left to the walk."""
    cdef Py_ssize_t index, bit, count = record.count
    cdef Py_ssize_t masked = mask_size(record.arity) if record.kind == Kind.MASKED_STRUCT else 0
    cdef uint8_t* at = out.room(masked + WIDEST_FIELD * count)
    cdef Py_ssize_t start = out.size()
    cdef Cell cell
    cdef Span span
    store_be64(at, 0)
    if masked > 8:
        memset(at, 0, masked)
    at += masked
    row += table.offset
    for index in range(count):
        cell.column = table.children[index]
        cell.row = cell.column.offset + row
        if cell.column.validity and not bit_at(cell.column.validity, cell.row):
            if not masked:
                out.cursor = out.start + start
                return False
            bit = MASK_KIND_BITS + index
            out.start[start + (bit >> 3)] |= 0x80 >> (bit & 7)
        elif cell.column.is_verbatim:
            at = put_number(at, bits_at(cell.column.values, cell.row, cell.column.width), cell.column.width)
        else:
            out.node = record + (2 * index + 2 if masked else index + 1)
            span_at(&cell, &span)
            if is_short_ascii(span.start, span.size, span.readable):
                at[0] = span.size + 1
                memcpy(at + 1, span.start, 16)
                at += 1 + span.size
            else:
                out.cursor = at
                put_any_text(out, &span)
                at = out.room(WIDEST_FIELD * (count - index))
    out.cursor = at
    return True


cdef inline uint8_t* put_number(uint8_t* at, uint64_t bits, int64_t width) noexcept:
    store_be64(at, bits << (64 - 8 * width))
    return at + width
