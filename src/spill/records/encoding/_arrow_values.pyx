"""What the encoder needs of an Arrow cell that is not null. The common cases are inline, in the `.pxd`."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._counts cimport fits_width
from spill.records._nodes cimport Format, Node
from spill.records._unicode cimport (
    AFTER_ONE_UNIT,
    check_utf8,
    is_all_ascii,
    is_utf8,
    put_units,
    put_varint,
    units_size,
    varint_size,
)
from spill.records.encoding._output cimport Output
from spill.records.encoding._values cimport real_bits
from spill.records.forms._form cimport as_real
from spill.records.forms.arrow._cells cimport Cell, Span, bit_at, real_at, span_at, wide_at
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide

cdef str NOT_UTF8 = "it is not UTF-8"


cdef int converted_number_at(const Node* node, const Cell* cell, uint64_t* bits) except -1:
    cdef Wide number
    cdef double real
    if node.format == Format.INTEGER:
        wide_at(cell, &number)
        if not fits_width(number, node.width) or (node.is_bounded and not node.low <= number <= node.high):
            raise ValueError("it is out of range")
        bits[0] = <uint64_t>number
    elif node.format == Format.REAL:
        real = real_at(cell)
        real_bits(real, node.width, bits)
        if cell.column.storage != Storage.REALS and as_real(bits[0], node.width) != real:
            raise ValueError("it would have to be rounded")
    elif node.format == Format.BOOLEAN:
        bits[0] = bit_at(cell.column.values, cell.row)
    else:
        bits[0] = char_at(cell)
    return 0


cdef int char_at(const Cell* cell) except -1:
    cdef Span span
    cdef uint32_t code = AFTER_ONE_UNIT
    span_at(cell, &span)
    cdef const uint8_t* end = span.start + span.size
    if not span.size or check_utf8(span.start, end, &code) != end or code >= AFTER_ONE_UNIT:
        raise ValueError("it is not one char")
    return code


cdef int put_any_text(Output out, const Span* span) except -1:
    cdef const uint8_t* text = span.start
    cdef const uint8_t* end = text + span.size
    cdef Py_ssize_t units = 0, size = 0
    cdef uint32_t code = 0
    cdef uint8_t* at
    if is_all_ascii(text, span.size):
        at = put_varint(out.room(varint_size(span.size + 1) + span.size), span.size + 1)
        memcpy(at, text, span.size)
        out.cursor = at + span.size
        return 0
    while text < end:
        text = check_utf8(text, end, &code)
        if text == NULL:
            raise ValueError(NOT_UTF8)
        units += 1 + (code >= AFTER_ONE_UNIT)
        size += units_size(code)
    at = put_varint(out.room(varint_size(units + 1) + size), units + 1)
    # The bytes are checked again, and the room too, in case another thread writes to them.
    cdef const uint8_t* limit = at + size
    text = span.start
    while text != NULL and text < end and at < limit:
        text = check_utf8(text, end, &code)
        at = put_units(at, code)
    out.cursor = <uint8_t*>limit
    return 0


cdef int put_span(Output out, const Node* node, const Cell* cell) except -1:
    """Bytes or UTF-8, with no length."""
    cdef Span span
    span_at(cell, &span)
    if node.format == Format.TEXT and not is_utf8(span.start, span.size):
        raise ValueError(NOT_UTF8)
    return out.raw(span.start, span.size)
