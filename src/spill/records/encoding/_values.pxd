from libc.stdint cimport int64_t, uint64_t

from spill.records._nodes cimport Node
from spill.records.encoding._output cimport Output
from spill.runtime._machine cimport Wide


cdef int number_of(const Node* node, object value, uint64_t* bits) except -1
cdef int real_bits(double real, int width, uint64_t* bits) except -1
cdef bint count_of(const Node* node, object value, Wide* count) except -1
cdef int put_str(Output out, object value) except -1
cdef int put_buffer(Output out, const Node* node, object value) except -1
cdef tuple fields_of(const Node* node, object value)
cdef tuple items_of(const Node* node, object value)
cdef int64_t timestamp_from(object value) except? -1
