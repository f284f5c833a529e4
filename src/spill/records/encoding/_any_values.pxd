# What the encoder's walk asks of a value, whether that is a Python object or a cell of an Arrow column.

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t

from spill.records._counts cimport fits_width, power_of_ten
from spill.records._nodes cimport Measure, Node
from spill.records.encoding._arrow_values cimport number_at, put_span
from spill.records.encoding._output cimport Output
from spill.records.encoding._values cimport count_of, number_of, put_buffer
from spill.records.forms.arrow._cells cimport Cell, Span, span_at, wide_at
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide


cdef extern from *:
    """
    /* Left to itself, the compiler stops inlining in so large a walk, and a call for each field costs 7% more. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """


ctypedef const Cell* CellPointer

ctypedef fused Value:
    object
    CellPointer


cdef inline bint is_null(Value value) noexcept:
    if Value is object:
        return value is None
    else:
        return value.column == NULL


cdef inline int number_in(const Node* node, Value value, uint64_t* bits) except -1:
    if Value is object:
        return number_of(node, value, bits)
    else:
        return number_at(node, value, bits)


cdef inline int put_bare(Output out, const Node* node, Value value) except -1:
    """Bytes or UTF-8, with no length."""
    if Value is object:
        return put_buffer(out, node, value)
    else:
        return put_span(out, node, value)


cdef inline int put_exactly(Output out, const Node* node, Value value, Py_ssize_t width) except -1:
    cdef Py_ssize_t start = out.size()
    put_bare(out, node, value)
    if out.size() - start != width:
        raise ValueError(f"it takes {width} bytes, not {out.size() - start}")
    return 0


cdef inline bint count_in(const Node* node, Value value, Wide* count) except -1:
    """Return whether the value is a quantity that needs no Python."""
    if node.measure == Measure.NOTHING:
        return False
    if Value is object:
        if not count_of(node, value, count):
            return False
    elif value.column.storage != Storage.SIGNED and value.column.storage != Storage.UNSIGNED:
        return False
    else:
        wide_at(value, count)
    cdef Wide limit = power_of_ten(node.precision)
    if node.precision and not -limit < count[0] < limit:
        raise ValueError("it is out of range")
    return True


cdef inline object stored_for(const Node* node, Value value):
    """By the type's own conversion. A cell has the value's text."""
    return (<object>node.converter).stored(object_of(value))


cdef inline object object_of(Value value):
    """A cell must have text."""
    cdef Span span
    if Value is object:
        return value
    else:
        span_at(value, &span)
        return PyUnicode_DecodeUTF8(<const char*>span.start, span.size, NULL)


cdef inline int check_range(const Node* node, Wide number, int width) except -1:
    if not fits_width(number, width) or (node.is_bounded and not node.low <= number <= node.high):
        raise ValueError("it is out of range")
    return 0
