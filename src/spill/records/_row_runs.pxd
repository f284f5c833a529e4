# A run's binary rows, one column at a time. The column is copied side by side, so that loops over it can use vectors.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from spill.records._cursors cimport RUN_LENGTH
from spill.records._rows cimport SLOT_SIZE
from spill.runtime._machine cimport load_le32, load_le64


cdef struct Rows:
    Py_ssize_t count
    const uint8_t* data
    # Each row's slots lie from `header` to `fixed`. They can be read even in a row that has failed.
    int32_t header, fixed
    int32_t starts[RUN_LENGTH]
    int32_t sizes[RUN_LENGTH]
    uint32_t has_failed[RUN_LENGTH]
    # The column at hand, or -1. Its null bit is in word `word` of the header.
    int32_t column, word
    uint64_t slots[RUN_LENGTH]
    uint32_t words[RUN_LENGTH]


cdef inline int load_nulls(Rows* rows, int32_t column) noexcept nogil:
    """Fill `words`, and return which of their bits says that the column is null."""
    cdef int32_t bit = 8 + column
    cdef const uint8_t* data = rows.data + 4 * (bit >> 5)
    cdef Py_ssize_t index
    for index in range(0 if rows.word == bit >> 5 else rows.count):
        rows.words[index] = load_le32(data + rows.starts[index])
    rows.word = bit >> 5
    return bit & 31


cdef inline int load_column(Rows* rows, int32_t column) noexcept nogil:
    """Fill `slots` too."""
    cdef const uint8_t* data = rows.data + rows.header + SLOT_SIZE * column
    cdef Py_ssize_t index
    for index in range(0 if rows.column == column else rows.count):
        rows.slots[index] = load_le64(data + rows.starts[index])
    rows.column = column
    return load_nulls(rows, column)
