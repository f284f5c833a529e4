from libc.stdint cimport uint32_t

from spill.records._nodes cimport Program
from spill.records._row_runs cimport Rows


cdef void hash_keys(const Program* program, Rows* rows, uint32_t* codes) noexcept nogil
