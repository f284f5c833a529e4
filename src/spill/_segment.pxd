cimport cython
from libc.stdint cimport int64_t, uint8_t


cdef enum:
    HEADER_SIZE = 12
    # Bytes past a block's limit that a fixed-width copy may scribble on.
    SLACK = 192
    NO_CHANNEL = -1


cdef struct OpenSegment:
    # A writer may copy to `cursor`, and advance it up to `limit`, while `channel` is the one that it wants.
    uint8_t* cursor
    uint8_t* limit
    int64_t channel


cdef inline int64_t pack_channel(int64_t gate, int64_t channel) noexcept nogil:
    return gate << 32 | channel


cdef int64_t channel_key(object channel) except -1


@cython.final
cdef class SegmentEncoder:
    cdef OpenSegment open
    cdef uint8_t* start
    cdef uint8_t* header
    cdef object block
    cdef object sink
    cdef Py_ssize_t block_size
    cdef int64_t max_file_size
    cdef int64_t file_size

    cdef int append_bytes(self, int64_t channel, const uint8_t* data, Py_ssize_t size) except -1
    cdef int append_element(self, int64_t channel, const uint8_t* data, Py_ssize_t size) except -1
    cdef int begin(self, int64_t channel, Py_ssize_t room) except -1
    cdef bint begin_in_block(self, int64_t channel, Py_ssize_t room) noexcept
    cdef void write_header(self, int64_t channel) noexcept
    cdef void seal(self) noexcept
    cdef int use_block(self, object block) except -1
    cdef int flush(self) except -1
