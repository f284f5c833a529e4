from spill.records._cursors cimport Cursors


cdef void check_columns(Cursors* cursors) noexcept nogil
