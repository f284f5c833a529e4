"""Makes the index by channel, one chunk at a time, so that its memory does not grow with the spill.

A piece is a segment's header with the first 32 KiB of its body, or up to 32 KiB more. It never crosses a block. A
chunk lists consecutive pieces, sorted by channel and then by place. All numbers are big-endian:

    entry: int32 gate, int32 channel, int64 end, int32 size, uint64 checksum
    chunk: its entries in pages of 128, and then for each page the first 16 bytes of its last entry, and its checksum
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from spill._segment cimport HEADER_SIZE, NO_CHANNEL, channel_key
from spill.runtime._machine cimport load_be32, load_be64, store_be32, store_be64
from spill.store._checksum cimport checksum_at


cdef enum:
    BODY_SIZE = 32 << 10
    PER_PAGE = 128
    # Offsets in an entry, and then in a page's row.
    END_AT = 8
    SIZE_AT = 16
    CHECKSUM_AT = 20
    ENTRY_SIZE = 28
    PAGE_CHECKSUM_AT = 16
    ROW_SIZE = 24
    # In a segment's header.
    LENGTH_AT = 8

PIECE_BODY = BODY_SIZE
PAGE_ENTRIES = PER_PAGE


cdef struct Entry:
    int64_t channel
    int64_t end
    uint64_t checksum
    uint32_t size


cdef Entry* sorted_by_channel(Entry* entries, Entry* spare, Py_ssize_t count) noexcept nogil:
    """A radix sort, which keeps each channel's order. It returns whichever of the two arrays has the result."""
    cdef Py_ssize_t places[256]
    cdef Py_ssize_t number, digit, total
    cdef uint64_t varying = 0
    cdef int shift = 0
    for number in range(count):
        varying |= entries[number].channel ^ entries[0].channel
    while varying:
        if varying & 255:
            memset(places, 0, sizeof(places))
            for number in range(count):
                places[entries[number].channel >> shift & 255] += 1
            total = 0
            for digit in range(256):
                places[digit], total = total, total + places[digit]
            for number in range(count):
                digit = entries[number].channel >> shift & 255
                spare[places[digit]] = entries[number]
                places[digit] += 1
            entries, spare = spare, entries
        varying >>= 8
        shift += 8
    return entries


cdef bytes packed(const Entry* entries, Py_ssize_t count):
    cdef Py_ssize_t number, size, pages = (count + PER_PAGE - 1) // PER_PAGE
    cdef bytes chunk = PyBytes_FromStringAndSize(NULL, count * ENTRY_SIZE + pages * ROW_SIZE)
    cdef uint8_t* page = <uint8_t*>PyBytes_AS_STRING(chunk)
    cdef uint8_t* at = page
    for number in range(count):
        store_be64(at, entries[number].channel)
        store_be64(at + END_AT, entries[number].end)
        store_be32(at + SIZE_AT, entries[number].size)
        store_be64(at + CHECKSUM_AT, entries[number].checksum)
        at += ENTRY_SIZE
    for number in range(pages):
        size = min(PER_PAGE, count - number * PER_PAGE) * ENTRY_SIZE
        memcpy(at, page + size - ENTRY_SIZE, PAGE_CHECKSUM_AT)
        store_be64(at + PAGE_CHECKSUM_AT, checksum_at(page, size))
        page += size
        at += ROW_SIZE
    return chunk


@cython.final
cdef class Indexer:
    """Calls `sink(chunk, entries, end)` with each chunk. A place counts the plain bytes of all files before it."""

    cdef object sink
    cdef Entry* entries
    cdef Py_ssize_t count, capacity, chunk_entries
    cdef set channels
    cdef int64_t end
    # The channel of the last piece, and how much of its segment is still to come.
    cdef int64_t channel, unfinished
    cdef bint has_several_channels

    def __cinit__(self, sink, Py_ssize_t chunk_entries):
        if chunk_entries < 1:
            raise ValueError("a chunk needs an entry")
        self.sink = sink
        self.chunk_entries = chunk_entries
        self.channels = set()
        self.channel = NO_CHANNEL

    def __dealloc__(self):
        PyMem_Free(self.entries)

    def add_block(self, const uint8_t[::1] block not None):
        """Take the encoder's next block, in which no header is cut."""
        cdef Py_ssize_t size, header, at = 0
        cdef int64_t channel
        while at < block.shape[0]:
            header = 0
            if not self.unfinished:
                if block.shape[0] - at < HEADER_SIZE:
                    raise ValueError("the block ends inside a header")
                header = HEADER_SIZE
                channel = load_be64(&block[at])
                self.has_several_channels |= channel != self.channel != NO_CHANNEL
                self.channel = channel
                self.unfinished = load_be32(&block[at + LENGTH_AT])
            size = header + min(self.unfinished, block.shape[0] - at - header)
            if size == block.shape[0] > HEADER_SIZE + BODY_SIZE and not self.has_several_channels:
                # The block's own checksum serves, so that a spill of one channel is not hashed twice.
                self.add(size, 0)
            else:
                size = min(size, header + BODY_SIZE)
                self.add(size, checksum_at(&block[at], size))
            self.unfinished -= size - header
            at += size

    def add_piece(self, channel, int64_t start, const uint8_t[::1] piece not None):
        if not 0 < piece.shape[0] <= HEADER_SIZE + BODY_SIZE or start < self.end:
            raise ValueError("the piece is empty, too long, or out of order")
        self.channel = channel_key(channel)
        self.end = start
        self.add(piece.shape[0], checksum_at(&piece[0], piece.shape[0]))

    cdef inline int add(self, Py_ssize_t size, uint64_t checksum) except -1:
        if self.count == self.capacity:
            self.grow()
        self.end += size
        self.entries[self.count] = Entry(self.channel, self.end, checksum, <uint32_t>size)
        self.count += 1
        if self.count == self.chunk_entries:
            self.flush()
        return 0

    cdef int grow(self) except -1:
        cdef Py_ssize_t capacity = min(max(2 * self.capacity, 16), self.chunk_entries)
        cdef Entry* entries = NULL
        if capacity > self.capacity:  # it is not after a flush that failed
            entries = <Entry*>PyMem_Realloc(self.entries, capacity * sizeof(Entry))
        if entries == NULL:
            raise MemoryError
        self.entries, self.capacity = entries, capacity
        return 0

    cdef int flush(self) except -1:
        cdef Py_ssize_t number, count = self.count
        cdef Entry* entries
        cdef Entry* spare = <Entry*>PyMem_Malloc(count * sizeof(Entry))
        if spare == NULL:
            raise MemoryError
        try:
            entries = sorted_by_channel(self.entries, spare, count)
            for number in range(count):
                if number == 0 or entries[number].channel != entries[number - 1].channel:
                    self.channels.add(entries[number].channel)
            chunk = packed(entries, count)
        finally:
            PyMem_Free(spare)
        self.count = 0
        self.sink(chunk, count, self.end)
        return 0

    def finish(self):
        """Hand over the last chunk, and return the (gate, channel) pairs that have a piece, sorted."""
        if self.count:
            self.flush()
        PyMem_Free(self.entries)
        self.entries, self.capacity = NULL, 0
        return [divmod(key, 1 << 32) for key in sorted(self.channels)]
