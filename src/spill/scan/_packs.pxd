from libc.stdint cimport int32_t, uint8_t


cdef struct Packed:
    int32_t subtask, gate, channel
    # Where its bytes lie in the pack, and how many of them the sender still held.
    int32_t start, size, unsent
    # While this is not 0, the pack does not have the channel's bytes.
    int32_t missing
    # As `Bundle.complete`.
    bint complete


cdef class Pack:
    cdef Packed* channels
    cdef Py_ssize_t count
    cdef uint8_t* data

    cdef const Packed* packed(self, Py_ssize_t index) except NULL
    cpdef bytes bytes_of(self, Py_ssize_t index)
