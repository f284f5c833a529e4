from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from spill.records._nodes cimport Node
from spill.records._unicode cimport is_short_ascii
from spill.records.encoding._output cimport Output
from spill.records.forms.arrow._cells cimport Cell, Span, bits_at, span_at


cdef int converted_number_at(const Node* node, const Cell* cell, uint64_t* bits) except -1
cdef int put_any_text(Output out, const Span* span) except -1
cdef int put_span(Output out, const Node* node, const Cell* cell) except -1


cdef inline int number_at(const Node* node, const Cell* cell, uint64_t* bits) except -1:
    if not cell.column.is_verbatim:
        return converted_number_at(node, cell, bits)
    bits[0] = bits_at(cell.column.values, cell.row, node.width)
    return 0


cdef inline int put_text(Output out, const Cell* cell) except -1:
    """As a Flink string."""
    cdef Span span
    span_at(cell, &span)
    if not is_short_ascii(span.start, span.size, span.readable):
        return put_any_text(out, &span)
    cdef uint8_t* at = out.room(1 + span.size)
    out.cursor = at + 1 + span.size
    at[0] = span.size + 1
    memcpy(at + 1, span.start, 16)
    return 0
