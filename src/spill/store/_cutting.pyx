"""Cuts a verified block into the buffers of a replay. In Python, each would cost more than its bytes do."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t, uint8_t

from spill._segment cimport HEADER_SIZE
from spill.runtime._machine cimport load_be32

from spill.store.channel import ChannelInfo
from spill.store.position import SpillOffset

# A named tuple's own constructor is a Python function.
cdef object new_tuple = tuple.__new__


@cython.final
@cython.no_gc
cdef class PlacedBuffer:
    """`buffer` is `(channel, data)`, and `end` the offset just past it, which is made only if someone asks."""

    def __init__(self, tuple buffer not None, end):
        self.buffer = buffer
        self.file, self.header, self.consumed = end

    @property
    def end(self):
        return new_tuple(SpillOffset, (self.file, self.header, self.consumed))


def cut_buffers(const uint8_t[::1] block not None, body, int64_t file_size, Py_ssize_t size, Py_ssize_t most):
    """Up to `most` buffers of up to `size` bytes.

    `block` starts at the body's next byte. It stops before what is not whole in the block, and before a bad header.
    """
    cdef int64_t header = body.header, at = body.at, end = body.end, start = at, stop = at + block.shape[0]
    cdef int32_t gate, number, length
    cdef Py_ssize_t count
    cdef list buffers = []
    cdef int64_t file = body.file
    cdef PlacedBuffer placed
    channel = body.channel
    if size < 1 or at > end:
        raise ValueError("a buffer needs a byte, and the body a start before its end")
    while len(buffers) < most:
        if at == end:
            if stop - at < HEADER_SIZE:
                break
            gate = <int32_t>load_be32(&block[at - start])
            number = <int32_t>load_be32(&block[at - start + 4])
            length = <int32_t>load_be32(&block[at - start + 8])
            if gate < 0 or number < 0 or not 0 < length <= file_size - at - HEADER_SIZE:
                break
            channel = new_tuple(ChannelInfo, (gate, number))
            header, at, end = at, at + HEADER_SIZE, at + HEADER_SIZE + length
        count = min(size, end - at)
        if count > stop - at:
            break
        placed = PlacedBuffer.__new__(PlacedBuffer)
        placed.buffer = channel, PyBytes_FromStringAndSize(<const char*>&block[at - start], count)
        at += count
        placed.file = file
        placed.header = end if at == end else header
        placed.consumed = 0 if at == end else at - header - HEADER_SIZE
        buffers.append(placed)
    return buffers
