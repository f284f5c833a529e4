from libc.stdint cimport uint32_t, uint64_t


cdef void sort_narrow(uint32_t* numbers, Py_ssize_t count) noexcept nogil
cdef void sort_wide(uint64_t* numbers, Py_ssize_t count) noexcept nogil
