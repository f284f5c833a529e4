from libc.stdint cimport int64_t, uint8_t

from spill.records._nodes cimport Node
from spill.records._walk cimport Walk


cdef const uint8_t* check_binary_row(Walk* walk, const Node* node, const uint8_t* row, int64_t size) noexcept nogil
cdef const uint8_t* check_column(
    Walk* walk, const Node* node, const Node* column, Py_ssize_t index, const uint8_t* row, int64_t size, int64_t* used
) noexcept nogil
