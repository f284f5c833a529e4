"""The handles of channels as tables, since a checkpoint may have millions.

A row holds only a handle's channel, its stream and its place. Its size and its offsets stay in `_metadata`, where
`_handle_lists` has checked that they lie:

    plain:   [tag] subtask:i32 index:i32 peer:i32  count:i32 offsets:i64...  size:i64  stream
    merged:  index:i32 peer:i32  size:i64  count:i32 offsets:i64...
"""

cimport cython
from cpython cimport array
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT32_MAX, UINT32_MAX, int64_t, uint8_t, uint32_t, uint64_t

from spill.flink.metadata._sorting cimport sort_narrow, sort_wide
from spill.runtime._growing cimport make_room
from spill.runtime._machine cimport load_be32, load_be64

import array

cdef enum:
    PLAIN_COUNT_AT = 12
    MERGED_SIZE_AT = 8
    MERGED_COUNT_AT = 16
    COUNT_SIZE = 4

cdef array.array LONGS = array.array("q")
# With this bit flipped, signed numbers sort as unsigned ones.
cdef uint64_t SIGN = <uint64_t>1 << 63


cdef struct Sum:
    # In halves, since damage may make each size as large as a long.
    uint64_t high, low


cdef inline void add_to(Sum* total, int64_t size) noexcept:
    total.high += size >> 32
    total.low += <uint32_t>size


cdef object value_of(Sum total):
    return (<object>total.high << 32) + total.low


@cython.final
cdef class ChannelStreams:
    """The streams that the channels of one `_metadata` lie in. `files` has each that is not inlined, once."""

    def __cinit__(self, bytes data not None, bint is_tagged):
        self.data = data
        self.is_tagged = is_tagged
        self.files, self.file_numbers = [], {}

    def __dealloc__(self):
        PyMem_Free(self.streams)

    cdef Py_ssize_t add(self, const Stream* stream, file) except -1:
        """Return its number. `file` is its `StreamHandle`, or None if it is inlined."""
        if self.count == INT32_MAX:
            raise MemoryError
        make_room(&self.streams, &self.capacity, self.count + 1, sizeof(Stream))
        cdef Stream* added = self.streams + self.count
        added[0] = stream[0]
        added.file = INLINE if file is None else self.file_numbers.setdefault(file.identity, len(self.files))
        if added.file == len(self.files):
            self.files.append(file)
        self.count += 1
        return self.count - 1


@cython.final
cdef class HandleTable:
    """The handles of one gate or partition, in the order of `_metadata`. A channel is (receiver, sender)."""

    def __cinit__(self, ChannelStreams streams not None):
        self.streams = streams
        self.size = self.inlined_size = self.payload_size = 0

    def __dealloc__(self):
        PyMem_Free(self.rows)
        PyMem_Free(self.order)

    cdef int add(self, int64_t at, Py_ssize_t stream, int receiver, int sender) except -1:
        if self.order:
            raise ValueError("the table is sealed")
        if self.count == INT32_MAX:
            raise MemoryError
        make_room(&self.rows, &self.capacity, self.count + 1, sizeof(Row))
        self.rows[self.count] = Row(at, stream, receiver, sender)
        self.count += 1
        return 0

    cdef Py_ssize_t seal(self) except -2:
        """After the last `add`. Return the first row whose channel an earlier row has too, or NO_ROW."""
        cdef Py_ssize_t row, place, repeated = self.count
        cdef Sum size = Sum(0, 0), inlined = Sum(0, 0), payload = Sum(0, 0)
        cdef Side side
        cdef uint64_t* keys = <uint64_t*>PyMem_Malloc(self.count * sizeof(uint64_t))
        PyMem_Free(self.order)
        self.order = <uint32_t*>PyMem_Malloc(self.count * sizeof(uint32_t)) if keys else NULL
        if not self.order:
            PyMem_Free(keys)
            raise MemoryError
        for row in range(self.count):
            keys[row] = <uint64_t>channel_of(self.rows + row) << 32 | row
            self.highest_receiver = max(self.highest_receiver, self.rows[row].receiver)
            self.highest_sender = max(self.highest_sender, self.rows[row].sender)
            side = self.side(row)
            add_to(&size, side.size)
            add_to(&inlined, side.size if side.stream.file == INLINE else 0)
            add_to(&payload, payload_of(&side))
        sort_wide(keys, self.count)
        for place in range(self.count):
            self.order[place] = <uint32_t>keys[place]
            if place and keys[place] >> 32 == keys[place - 1] >> 32:
                repeated = min(repeated, <Py_ssize_t>self.order[place])
        PyMem_Free(keys)
        self.size, self.inlined_size, self.payload_size = value_of(size), value_of(inlined), value_of(payload)
        return repeated if repeated < self.count else NO_ROW

    cdef Py_ssize_t row_of(self, uint32_t channel) noexcept:
        """Or NO_ROW. It is quickest for channels that are asked for in their order."""
        cdef Py_ssize_t middle, low = 0, high = self.count
        if not self.order:
            return NO_ROW
        for middle in range(self.last_found, min(self.last_found + 2, self.count)):
            if channel_of(self.rows + self.order[middle]) == channel:
                low = high = middle
        while low < high:
            middle = (low + high) // 2
            if channel_of(self.rows + self.order[middle]) < channel:
                low = middle + 1
            else:
                high = middle
        if low == self.count or channel_of(self.rows + self.order[low]) != channel:
            return NO_ROW
        self.last_found = low
        return self.order[low]

    cdef Side side(self, Py_ssize_t row) noexcept:
        cdef const Stream* stream = self.streams.streams + self.rows[row].stream
        cdef const uint8_t* at = <const uint8_t*>self.streams.data + self.rows[row].at
        cdef const uint8_t* counted = at + (
            MERGED_COUNT_AT if stream.is_merged else PLAIN_COUNT_AT + self.streams.is_tagged
        )
        cdef Py_ssize_t count = load_be32(counted)
        cdef const uint8_t* offsets = counted + COUNT_SIZE
        cdef int64_t size = load_be64(at + MERGED_SIZE_AT if stream.is_merged else offsets + OFFSET_SIZE * count)
        return Side(stream, offsets, count, size)

    def __len__(self):
        return self.count

    def channels(self, Py_ssize_t step=1):
        """Those of every `step`th row."""
        for row in range(0, self.count, step):
            yield self.rows[<Py_ssize_t>row].receiver, self.rows[<Py_ssize_t>row].sender

    def payload_sizes(self):
        """A (sender, receiver, size) for each row."""
        cdef Side side
        cdef Py_ssize_t row
        sizes = []
        for row in range(self.count):
            side = self.side(row)
            sizes.append((self.rows[row].sender, self.rows[row].receiver, payload_of(&side)))
        return sizes

    def find(self, int64_t receiver, int64_t sender):
        """The channel's (stream, rising offsets, size, place, payload's size), or None if it has no row.

        An inlined stream is (start, size, path_at), and any other a `StreamHandle`.
        """
        if not (0 <= receiver < 1 << SUBTASK_BITS and 0 <= sender < 1 << SUBTASK_BITS):
            return None
        cdef Py_ssize_t chunk, row = self.row_of(receiver << SUBTASK_BITS | sender)
        if row == NO_ROW:
            return None
        cdef Side side = self.side(row)
        cdef array.array offsets = array.clone(LONGS, side.count, False)
        cdef uint64_t* numbers = <uint64_t*>offsets.data.as_voidptr
        for chunk in range(side.count):
            numbers[chunk] = offset_of(&side, chunk) ^ SIGN
        sort_wide(numbers, side.count)
        for chunk in range(side.count):
            numbers[chunk] ^= SIGN
        if side.stream.file == INLINE:
            stream = side.stream.start, side.stream.size, side.stream.path_at
        else:
            stream = self.streams.files[side.stream.file]
        return stream, offsets, side.size, self.rows[row].at, payload_of(&side)


@cython.final
cdef class Starts:
    """The chunk offsets of one stretch of a file, while they are collected. They take 4 bytes if they fit in that."""

    cdef int64_t highest
    cdef Py_ssize_t count
    cdef array.array offsets

    cdef inline void add(self, int64_t offset) noexcept:
        if self.offsets is not None:
            if self.highest <= UINT32_MAX:
                (<uint32_t*>self.offsets.data.as_voidptr)[self.count] = offset
            else:
                (<uint64_t*>self.offsets.data.as_voidptr)[self.count] = offset
        self.count += 1


def chunk_starts(ChannelStreams streams not None, list tables not None):
    """By (path, start) of each of the `files`, the rising offsets that the tables' rows have inside that stream."""
    cdef Starts starts
    by_place = {(file.path, file.start): Starts() for file in streams.files}
    by_file = [by_place[file.path, file.start] for file in streams.files]
    for starts, file in zip(by_file, streams.files):
        starts.highest = max(starts.highest, <int64_t>file.size)
    collect_starts(streams, tables, by_file)
    for starts in by_place.values():
        starts.offsets = array.clone(array.array("I" if starts.highest <= UINT32_MAX else "Q"), starts.count, False)
        starts.count = 0
    collect_starts(streams, tables, by_file)
    for starts in by_place.values():
        if starts.highest <= UINT32_MAX:
            sort_narrow(<uint32_t*>starts.offsets.data.as_voidptr, starts.count)
        else:
            sort_wide(<uint64_t*>starts.offsets.data.as_voidptr, starts.count)
    return {place: (<Starts>found).offsets for place, found in by_place.items()}


cdef int collect_starts(ChannelStreams streams, list tables, list by_file) except -1:
    cdef HandleTable table
    cdef Starts starts
    cdef Side side
    cdef Py_ssize_t row, chunk
    for table in tables:
        if table is None or table.streams is not streams:
            raise ValueError("a table is another checkpoint's")
        for row in range(table.count):
            side = table.side(row)
            if side.stream.file != INLINE:
                starts = <Starts>by_file[side.stream.file]
                for chunk in range(side.count):
                    if 0 <= offset_of(&side, chunk) <= starts.highest:
                        starts.add(offset_of(&side, chunk))
    return 0
