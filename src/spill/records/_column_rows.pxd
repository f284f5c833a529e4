from spill.records._cursors cimport Cursors
from spill.records._nodes cimport Node


cdef void check_binary_rows(Cursors* cursors, const Node* node) noexcept nogil
