from spill.records._nodes cimport Node
from spill.records.encoding._any_values cimport Value
from spill.records.encoding._output cimport Output


cdef int put_binary_row(Output out, const Node* node, Value value, int row_kind) except -1
