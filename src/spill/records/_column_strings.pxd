from spill.records._cursors cimport Cursors
from spill.records._nodes cimport Node


cdef void check_java_strings(Cursors* cursors, const Node* node) noexcept nogil
cdef void check_counted_strings(Cursors* cursors, const Node* node) noexcept nogil
