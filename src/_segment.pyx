"""The segment encoder and scanner.

A file is a run of segments: int32 gate, int32 channel, int32 length, body. All are big-endian, the first two
are not negative, and the length is positive. The encoder fills one block in memory at a time, so a length is
backfilled before its header leaves, and no header straddles two blocks.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from spill.runtime._machine cimport load_be32, prefetch, store_be32
from spill.store._handler cimport NativeHandler

from operator import index

from spill.errors import CorruptionError, QuotaError, UsageError


cdef enum:
    # Offsets in a header.
    CHANNEL_AT = 4
    LENGTH_AT = 8


cdef extern from "Python.h":
    # Declared so that a failure raises nothing: even an unused `try` slows the small buffers down.
    int try_to_get_buffer "PyObject_GetBuffer"(object, Py_buffer*, int) noexcept
    long long PyLong_AsLongLongAndOverflow(object, int*) noexcept


cdef inline int64_t plain_number(PyObject* number) noexcept:
    cdef int overflow
    return PyLong_AsLongLongAndOverflow(<object>number, &overflow) if type(<object>number) is int else -1


cdef inline int64_t plain_channel_key(object channel) noexcept:
    """The key of a tuple of two plain integers that are in range, or else NO_CHANNEL."""
    if not isinstance(channel, tuple) or PyTuple_GET_SIZE(channel) != 2:
        return NO_CHANNEL
    cdef int64_t gate = plain_number(PyTuple_GET_ITEM(channel, 0)), number = plain_number(PyTuple_GET_ITEM(channel, 1))
    return pack_channel(gate, number) if 0 <= gate <= INT32_MAX and 0 <= number <= INT32_MAX else NO_CHANNEL


cdef int64_t channel_key(object channel) except -1:
    cdef int64_t gate_number, channel_number
    try:
        gate, number = channel
        gate_number, channel_number = index(gate), index(number)
    except (TypeError, ValueError, OverflowError):
        gate_number = channel_number = -1
    if not (0 <= gate_number <= INT32_MAX and 0 <= channel_number <= INT32_MAX):
        raise UsageError(f"a channel is ChannelInfo(gate, channel), both from 0 to {INT32_MAX}, not {channel!r}")
    return pack_channel(gate_number, channel_number)


cdef tuple unpack_channel(int64_t key):
    return key >> 32, key & 0xFFFFFFFF


def check_channel(channel):
    """Return (gate, channel) as plain integers, or raise if it is no channel."""
    return unpack_channel(channel_key(channel))


@cython.final
cdef class SegmentEncoder:
    """Packs segments into blocks.

    It calls `sink(block, size, starts_file)` with each block. The sink returns the buffer to fill next: the
    same one if it is done with it, otherwise another of that size.
    """

    def __cinit__(self, sink, Py_ssize_t block_size, int64_t max_file_size):
        if block_size <= HEADER_SIZE:
            raise UsageError(f"a block of {block_size} bytes has no room for a segment")
        self.sink = sink
        self.block_size = block_size
        self.max_file_size = max_file_size
        self.open.channel = NO_CHANNEL

    cdef int append_bytes(self, int64_t channel, const uint8_t* data, Py_ssize_t size) except -1:
        """Append bytes that may be cut anywhere."""
        cdef Py_ssize_t count
        while size:
            if self.open.channel != channel or self.open.cursor == self.open.limit:
                self.begin(channel, 1)
            count = min(size, self.open.limit - self.open.cursor)
            memcpy(self.open.cursor, data, count)
            self.open.cursor += count
            data += count
            size -= count
        return 0

    cdef int append_element(self, int64_t channel, const uint8_t* data, Py_ssize_t size) except -1:
        """Append bytes that must stay in one segment."""
        cdef Py_ssize_t count
        if self.open.channel != channel or size > self.open.limit - self.open.cursor:
            self.begin(channel, min(size, self.block_size - HEADER_SIZE))
        if size > self.open.limit - self.open.cursor:
            # Larger than a block: the header leaves before the body ends, so the segment holds this alone.
            store_be32(self.header + LENGTH_AT, <uint32_t>size)
            self.open.channel = NO_CHANNEL
            while size > self.open.limit - self.open.cursor:
                count = self.open.limit - self.open.cursor
                memcpy(self.open.cursor, data, count)
                self.open.cursor += count
                data += count
                size -= count
                self.flush()
        memcpy(self.open.cursor, data, size)
        self.open.cursor += size
        return 0

    cdef int begin(self, int64_t channel, Py_ssize_t room) except -1:
        """Start a segment with room for at least `room` bytes of body."""
        self.seal()
        if self.block is None:
            self.use_block(PyByteArray_FromStringAndSize(NULL, self.block_size + SLACK))
        if self.file_size + (self.open.cursor - self.start) >= self.max_file_size:
            self.flush()
            self.file_size = 0
        elif self.open.limit - self.open.cursor < HEADER_SIZE + room:
            self.flush()
        self.write_header(channel)
        return 0

    cdef bint begin_in_block(self, int64_t channel, Py_ssize_t room) noexcept:
        """`begin`, if that needs no new block. Returns whether it was so."""
        if self.open.limit - self.open.cursor < HEADER_SIZE + room:
            return False
        if self.file_size + (self.open.cursor - self.start) >= self.max_file_size:
            return False
        self.seal()
        self.write_header(channel)
        return True

    cdef void write_header(self, int64_t channel) noexcept:
        self.header = self.open.cursor
        store_be32(self.header, <uint32_t>(channel >> 32))
        store_be32(self.header + CHANNEL_AT, <uint32_t>channel)
        self.open.cursor += HEADER_SIZE
        self.open.channel = channel

    cdef void seal(self) noexcept:
        if self.open.channel != NO_CHANNEL:
            store_be32(self.header + LENGTH_AT, <uint32_t>(self.open.cursor - self.header - HEADER_SIZE))
            self.open.channel = NO_CHANNEL

    cdef int use_block(self, object block) except -1:
        if type(block) is not bytearray or len(block) != self.block_size + SLACK:
            raise ValueError("the sink must return a buffer like the one that it was given")
        self.block = block
        self.start = self.open.cursor = <uint8_t*>PyByteArray_AS_STRING(block)
        self.open.limit = self.start + self.block_size
        return 0

    cdef int flush(self) except -1:
        cdef Py_ssize_t size = self.open.cursor - self.start
        if size:
            self.use_block(self.sink(self.block, size, self.file_size == 0))
            self.file_size += size
        return 0

    def finish(self):
        """Hand over the last block."""
        self.seal()
        self.flush()
        self.block = None
        self.start = self.open.cursor = self.open.limit = NULL


cdef class NativeVerbatimHandler(NativeHandler):
    """The native `recover` of the verbatim handler: for small buffers a Python frame costs more than the copy."""

    cdef SegmentEncoder encoder
    cdef int64_t max_bytes, accepted, last_key
    cdef object last_channel, old_subtask

    def _attach(self, SegmentEncoder encoder not None, int64_t max_bytes):
        self.encoder = encoder
        self.max_bytes = max_bytes
        self.last_channel = object()
        self._begin()

    def _detach(self):
        self.encoder = None

    @cython.binding(False)  # a plain built-in method, which the interpreter calls fastest
    def recover(self, channel, buffer, old_subtask=None):
        """recover($self, channel, buffer, old_subtask=None)\n--\n
        Append a buffer to its channel. Any error ends the handler, and removes what it wrote.

        Args:
            channel: The `(gate, channel)` that the buffer belongs to.
            buffer: Its next bytes, which may be cut anywhere. They are copied, so the caller may reuse the buffer.
            old_subtask: The subtask whose checkpoint held the buffer. If given, it must be the same in each call.
        """
        if not self.take_fast(channel, buffer, old_subtask):
            self.take_guarded(channel, buffer, old_subtask)

    @cython.final
    cdef inline bint take_fast(self, object channel, object buffer, object old_subtask) noexcept:
        """The common case, in which nothing can fail. Whatever must be refused is left to `take`."""
        cdef Py_buffer view
        cdef int64_t key = self.last_key if channel is self.last_channel else plain_channel_key(channel)
        if key == NO_CHANNEL or not (old_subtask is None or old_subtask is self.old_subtask):
            return False
        if try_to_get_buffer(buffer, &view, PyBUF_SIMPLE) < 0:
            PyErr_Clear()
            return False
        cdef bint taken = not self.busy and self.ended is None and self.append_in_block(key, &view)
        PyBuffer_Release(&view)
        if taken and channel is not self.last_channel:
            self.last_key, self.last_channel = key, channel
        return taken

    @cython.final
    cdef inline bint append_in_block(self, int64_t channel, const Py_buffer* view) noexcept:
        """Append the bytes if the open block has room for them, and return whether it was so."""
        cdef Py_ssize_t ahead
        if self.encoder is None:
            return False
        cdef OpenSegment* segment = &self.encoder.open
        if not 0 < view.len <= min(segment.limit - segment.cursor, self.max_bytes - self.accepted):
            return False
        if segment.channel != channel and not self.encoder.begin_in_block(channel, view.len):
            return False
        # The writer's core read this block last, and small stores would each wait for their line to come back.
        for ahead in range(0, min(view.len, 1024), 64):  # a step that is no literal would make this a Python loop
            prefetch(segment.cursor, 4096 + ahead)
            prefetch(view.buf, 2048 + ahead)
        memcpy(segment.cursor, view.buf, view.len)
        segment.cursor += view.len
        self.accepted += view.len
        return True

    cdef int take(self, object channel, object buffer, object old_subtask) except -1:
        cdef Py_buffer view
        cdef SegmentEncoder encoder = self.encoder
        if encoder is None:
            raise UsageError("the handler was not initialised")
        if channel is not self.last_channel:
            self.last_key = channel_key(channel)
            self.last_channel = channel if isinstance(channel, tuple) else object()
        if old_subtask is not None:
            if self.old_subtask is not None and old_subtask != self.old_subtask:
                raise UsageError("buffers of several old subtasks cannot be spilled verbatim: use a filtering handler")
            self.old_subtask = old_subtask
        PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
        try:
            if view.len > self.max_bytes - self.accepted:
                raise QuotaError(f"{view.len} more bytes after {self.accepted} would pass max_bytes={self.max_bytes}")
            if not self.append_in_block(self.last_key, &view):
                self.accepted += view.len
                encoder.append_bytes(self.last_key, <const uint8_t*>view.buf, view.len)
        finally:
            PyBuffer_Release(&view)
        return 0


def scan_header(const uint8_t[::1] header, int64_t remaining, file, int64_t offset):
    """Return (gate, channel, length) from a header at `offset` of a file that has `remaining` bytes from there."""
    if header.shape[0] < HEADER_SIZE or remaining < HEADER_SIZE:
        raise CorruptionError(file, offset, f"the file ends {remaining} bytes into a segment's header")
    cdef int32_t gate = <int32_t>load_be32(&header[0])
    cdef int32_t channel = <int32_t>load_be32(&header[CHANNEL_AT])
    cdef int32_t length = <int32_t>load_be32(&header[LENGTH_AT])
    if gate < 0 or channel < 0 or length <= 0:
        raise CorruptionError(file, offset, f"no segment has gate {gate}, channel {channel} and length {length}")
    if length > remaining - HEADER_SIZE:
        raise CorruptionError(
            file, offset, f"the segment declares {length} bytes, but only {remaining - HEADER_SIZE} remain"
        )
    return gate, channel, length
