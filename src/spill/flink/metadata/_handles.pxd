cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from spill.runtime._machine cimport load_be64


cdef enum:
    INLINE = -1
    NO_ROW = -1
    # A stream starts with its format version, and each chunk with its length.
    STREAM_HEAD = 4
    CHUNK_HEAD = 4
    OFFSET_SIZE = 8
    # A subtask's number fits in so many bits.
    SUBTASK_BITS = 16


cdef struct Stream:
    int64_t start, size, path_at
    # An index into `ChannelStreams.files`, or INLINE.
    int32_t file
    # The form of the handles that name it.
    bint is_merged


cdef struct Row:
    int64_t at
    int32_t stream
    uint16_t receiver, sender


cdef struct Side:
    # What one row says. The `count` offsets are big-endian, and lie in `_metadata`.
    const Stream* stream
    const uint8_t* offsets
    Py_ssize_t count
    int64_t size


@cython.final
cdef class ChannelStreams:
    cdef bytes data
    cdef bint is_tagged
    cdef Stream* streams
    cdef Py_ssize_t count, capacity
    cdef readonly list files
    cdef dict file_numbers

    cdef Py_ssize_t add(self, const Stream* stream, file) except -1


@cython.final
cdef class HandleTable:
    cdef ChannelStreams streams
    cdef Row* rows
    # The rows' numbers, by receiver and then by sender.
    cdef uint32_t* order
    cdef Py_ssize_t count, capacity, last_found
    cdef readonly object size, inlined_size, payload_size
    cdef readonly int highest_receiver, highest_sender

    cdef int add(self, int64_t at, Py_ssize_t stream, int receiver, int sender) except -1
    cdef Py_ssize_t seal(self) except -2
    cdef Py_ssize_t row_of(self, uint32_t channel) noexcept
    cdef Side side(self, Py_ssize_t row) noexcept


cdef inline uint32_t channel_of(const Row* row) noexcept nogil:
    return <uint32_t>row.receiver << SUBTASK_BITS | row.sender


cdef inline int64_t offset_of(const Side* side, Py_ssize_t chunk) noexcept nogil:
    return <int64_t>load_be64(side.offsets + OFFSET_SIZE * chunk)


cdef inline int64_t payload_of(const Side* side) noexcept nogil:
    """Without the chunks' length fields. An inlined channel's size may count its stream's header too."""
    return max(0, min(side.size, side.stream.size - STREAM_HEAD) - CHUNK_HEAD * side.count)
