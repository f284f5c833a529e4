from spill.records._cursors cimport Cursors
from spill.records._nodes cimport Node


cdef bint suits_columns(const Cursors* cursors, const Node* node) noexcept nogil
cdef void check_binary_rows(Cursors* cursors, const Node* node) noexcept nogil
