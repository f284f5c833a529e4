"""Lists a checkpoint's channels, and packs the small ones with a few long reads.

Their chunks are read in the order of the files, whatever the order of the channels. A channel is packed only if
`Checkpoint.pieces` would give the same bytes without an error, and as many as its handles declare.
"""

cimport cython
from cpython cimport array
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.flink.metadata._handles cimport (
    CHUNK_HEAD,
    INLINE,
    NO_ROW,
    STREAM_HEAD,
    SUBTASK_BITS,
    ChannelStreams,
    HandleTable,
    Row,
    Side,
    offset_of,
    payload_of,
)
from spill.flink.metadata._sorting cimport sort_wide
from spill.records._elements cimport ElementStream
from spill.runtime._growing cimport make_room
from spill.runtime._machine cimport load_be32
from spill.scan._packs cimport Pack, Packed

from spill.errors import ElementError
from spill.files import prefetch

cdef enum:
    # Of one side of a channel. Beyond this, Python's work for the channel costs less than packing's copies.
    LARGEST_SIDE = 1 << 16
    # A pack ends with the channel that reaches one of these.
    MOST_BYTES = 1 << 22
    MOST_CHANNELS = 1 << 15
    MOST_CHUNKS = 1 << 17
    # Chunks are sorted by one number: their file's, their rank in that file, and their own.
    CHUNK_BITS = 18
    RANK_BITS = 26
    # So much between two chunks is read with them.
    LONGEST_GAP = 1024
    # A channel is listed as one number too: its subtask, the place of its gate in the list, and its sender.
    SUBTASK_SHIFT = 48

cdef int64_t LONGEST_READ = prefetch.STEP


@cython.final
cdef class GateSides:
    """A gate's number, the handles of its inputs and of the outputs that feed it, and `Bundle.complete`."""

    cdef int32_t number
    cdef HandleTable received, unsent
    cdef bint complete

    def __cinit__(self, int32_t number, HandleTable received not None, HandleTable unsent not None, bint complete):
        self.number, self.received, self.unsent, self.complete = number, received, unsent, complete


cdef inline int32_t subtask_in(uint64_t key) noexcept:
    return key >> SUBTASK_SHIFT


cdef inline int32_t sender_in(uint64_t key) noexcept:
    return <uint16_t>key


cdef inline Py_ssize_t row_in(HandleTable table, uint64_t key) noexcept:
    return table.row_of(subtask_in(key) << SUBTASK_BITS | sender_in(key))


cdef int64_t declared_size(HandleTable table, uint64_t key) noexcept:
    cdef Py_ssize_t row = row_in(table, key)
    if row == NO_ROW:
        return 0
    cdef Side side = table.side(row)
    return payload_of(&side)


@cython.final
cdef class ChannelList:
    """The channels of `gates` that `wanted(subtask, (gate, sender))` picks, by subtask, gate and sender.

    With `by_gate`, its answer for one channel holds for all of that subtask and gate.
    With `as_stored`, they are in the order of `_metadata` instead.
    """

    cdef list gates
    cdef uint64_t* keys
    cdef Py_ssize_t count, capacity

    def __cinit__(self, list gates not None, wanted=None, bint by_gate=False, bint as_stored=False):
        cdef GateSides gate
        cdef Py_ssize_t place
        self.gates = list(gates)
        for place in range(len(self.gates)):
            gate = <GateSides?>self.gates[place]
            self.add(gate.received, place, None)
            self.add(gate.unsent, place, gate.received)
        if not as_stored:
            sort_wide(self.keys, self.count)
        if wanted is not None:
            self.keep(wanted, by_gate)

    def __dealloc__(self):
        PyMem_Free(self.keys)

    cdef int add(self, HandleTable table, uint64_t place, HandleTable listed) except -1:
        """Add the table's channels, except for those of `listed`."""
        cdef Py_ssize_t index
        cdef const Row* row
        cdef uint64_t key
        make_room(&self.keys, &self.capacity, self.count + table.count, sizeof(uint64_t))
        for index in range(table.count):
            # In the order in which `listed` finds them quickest.
            row = table.rows + (table.order[index] if listed is not None and listed.count and table.order else index)
            key = <uint64_t>row.receiver << SUBTASK_SHIFT | place << SUBTASK_BITS | row.sender
            if listed is None or row_in(listed, key) == NO_ROW:
                self.keys[self.count] = key
                self.count += 1
        return 0

    cdef int keep(self, wanted, bint by_gate) except -1:
        cdef Py_ssize_t index, kept = 0
        cdef uint64_t key, asked = 0
        cdef bint is_wanted = False
        for index in range(self.count):
            key = self.keys[index]
            if not (by_gate and index and key >> SUBTASK_BITS == asked >> SUBTASK_BITS):
                is_wanted, asked = wanted(subtask_in(key), (self.gate_at(index).number, sender_in(key))), key
            if is_wanted:
                self.keys[kept] = key
                kept += 1
        self.count = kept
        return 0

    cdef inline GateSides gate_at(self, Py_ssize_t index):
        if not 0 <= index < self.count:
            raise IndexError(index)
        return <GateSides>self.gates[<uint32_t>(self.keys[index] >> SUBTASK_BITS)]

    def __len__(self):
        return self.count

    def place(self, Py_ssize_t index):
        """The channel's (subtask, gate, sender)."""
        cdef GateSides gate = self.gate_at(index)
        return subtask_in(self.keys[index]), gate.number, sender_in(self.keys[index])

    def sizes(self, Py_ssize_t index):
        """What the channel's handles declare: the bytes that were received, and those that were not yet sent."""
        cdef GateSides gate = self.gate_at(index)
        return declared_size(gate.received, self.keys[index]), declared_size(gate.unsent, self.keys[index])


cdef struct Chunk:
    int64_t offset
    # `file` may be INLINE, and `offset` then counts in `_metadata`. `target` is where its payload goes in the pack.
    int32_t file, length, target, channel


cdef struct Read:
    int64_t offset, end
    int32_t file
    # Its chunks, as a range of `ChunkPack.order`.
    Py_ssize_t first, stop


cdef inline int64_t start_at(array.array starts, Py_ssize_t rank) noexcept:
    if starts.ob_descr.itemsize == sizeof(uint32_t):
        return (<uint32_t*>starts.data.as_voidptr)[rank]
    return (<uint64_t*>starts.data.as_voidptr)[rank]


cdef inline Py_ssize_t rank_of(array.array starts, Py_ssize_t count, int64_t offset, Py_ssize_t guess) noexcept:
    """Where the offset is among the starts, or -1 unless it is there exactly once."""
    cdef Py_ssize_t middle, low = 0, high = count
    if guess < count and start_at(starts, guess) == offset:
        low = high = guess
    while low < high:
        middle = (low + high) // 2
        if start_at(starts, middle) < offset:
            low = middle + 1
        else:
            high = middle
    if low == count or start_at(starts, low) != offset:
        return -1
    if (low and start_at(starts, low - 1) == offset) or (low + 1 < count and start_at(starts, low + 1) == offset):
        return -1
    return low


@cython.final
cdef class ChunkPack(Pack):
    """Plans a pack of the list's channels from `first` on. Inlined chunks are there at once, and others after `fill`.

    `starts` has, for each of the streams' files, what `chunk_starts` gives for it.
    """

    cdef readonly Py_ssize_t first
    cdef ChannelStreams streams
    cdef list starts
    cdef Chunk* chunks
    cdef uint64_t* order
    cdef Read* reads
    cdef Py_ssize_t size, chunk_count, read_count, last_rank
    cdef Py_ssize_t channel_capacity, chunk_capacity, order_capacity, read_capacity

    def __cinit__(self, ChannelList listed not None, Py_ssize_t first, ChannelStreams streams not None, list starts):
        self.first, self.streams, self.starts = first, streams, starts
        if len(starts) != len(streams.files):
            raise ValueError("each file needs its starts")
        while first + self.count < listed.count and not self.is_full():
            self.add_channel(listed.gate_at(first + self.count), listed.keys[first + self.count])
        self.data = <uint8_t*>PyMem_Malloc(self.size)
        if not self.data:
            raise MemoryError
        sort_wide(self.order, self.chunk_count)
        self.plan_reads()

    def __dealloc__(self):
        PyMem_Free(self.chunks)
        PyMem_Free(self.order)
        PyMem_Free(self.reads)

    cdef bint is_full(self) noexcept:
        return self.size >= MOST_BYTES or self.count >= MOST_CHANNELS or self.chunk_count >= MOST_CHUNKS

    cdef int add_channel(self, GateSides gate, uint64_t key) except -1:
        cdef Py_ssize_t start = self.size, first_chunk = self.chunk_count
        make_room(&self.channels, &self.channel_capacity, self.count + 1, sizeof(Packed))
        cdef bint fits = self.add_side(gate.received, key)
        cdef Py_ssize_t middle = self.size
        fits = fits and self.add_side(gate.unsent, key)
        if not fits:
            self.size, self.chunk_count, middle = start, first_chunk, start
        cdef int32_t missing = self.chunk_count - first_chunk if fits else 1
        self.channels[self.count] = Packed(
            subtask_in(key), gate.number, sender_in(key),
            start, self.size - start, self.size - middle, missing, gate.complete,
        )
        self.count += 1
        return 0

    cdef bint add_side(self, HandleTable table, uint64_t key) except -1:
        """Add the chunks that the table has of the channel, and return whether they can be packed."""
        cdef Py_ssize_t start = self.size, row = row_in(table, key)
        if row == NO_ROW:
            return True
        if table.streams is not self.streams:
            raise ValueError("a table is another checkpoint's")
        cdef Side side = table.side(row)
        if side.size > LARGEST_SIDE or side.count > LARGEST_SIDE // CHUNK_HEAD:
            return False
        make_room(&self.chunks, &self.chunk_capacity, self.chunk_count + side.count, sizeof(Chunk))
        make_room(&self.order, &self.order_capacity, self.chunk_count + side.count, sizeof(uint64_t))
        cdef bint fits = self.add_inlined(&side) if side.stream.file == INLINE else self.add_from_file(&side)
        return fits and self.size - start == payload_of(&side)

    cdef bint add_inlined(self, const Side* side) noexcept:
        cdef const uint8_t* stream = <const uint8_t*>self.streams.data + side.stream.start
        cdef int64_t offset, end = STREAM_HEAD, total = 0
        cdef int32_t length
        cdef Py_ssize_t chunk
        if side.stream.size < STREAM_HEAD or load_be32(stream):
            return False
        for chunk in range(side.count):
            offset = offset_of(side, chunk)
            if not end <= offset <= side.stream.size - CHUNK_HEAD:
                return False
            length = load_be32(stream + offset)
            if not 0 <= length <= min(side.stream.size - offset, side.size - total) - CHUNK_HEAD:
                return False
            end = offset + CHUNK_HEAD + length
            total += CHUNK_HEAD + length
            self.add_chunk(INLINE, 0, side.stream.start + offset, length)
        return total == side.size or total == side.size - STREAM_HEAD

    cdef bint add_from_file(self, const Side* side) except -1:
        """Each chunk must reach to the next one of any channel, which `fill` checks against its length field."""
        cdef array.array starts = <array.array?>self.starts[side.stream.file]
        cdef int64_t offset, end = STREAM_HEAD, total = 0
        cdef Py_ssize_t chunk, rank = self.last_rank, count = len(starts)
        for chunk in range(side.count):
            offset = offset_of(side, chunk)
            rank = rank_of(starts, count, offset, rank + 1)
            if offset < end or rank < 0:
                return False
            end = min(start_at(starts, rank + 1), side.stream.size) if rank + 1 < count else side.stream.size
            if not CHUNK_HEAD <= end - offset <= side.size - total:
                return False
            total += end - offset
            self.add_chunk(side.stream.file, rank, offset, end - offset - CHUNK_HEAD)
        self.last_rank = rank
        return total == side.size

    cdef inline void add_chunk(self, int32_t file, uint64_t rank, int64_t offset, int32_t length) noexcept:
        # Where a file's number or a rank is too large for its bits, the reads are only shorter.
        cdef uint64_t place = <uint64_t>(file + 1) << RANK_BITS | rank % (1 << RANK_BITS)
        self.order[self.chunk_count] = place << CHUNK_BITS | self.chunk_count
        self.chunks[self.chunk_count] = Chunk(offset, file, length, self.size, self.count)
        self.chunk_count += 1
        self.size += length

    cdef inline const Chunk* chunk_in_order(self, Py_ssize_t index) noexcept:
        return self.chunks + self.order[index] % (1 << CHUNK_BITS)

    cdef int plan_reads(self) except -1:
        cdef const Chunk* chunk
        cdef Read* read = NULL
        cdef Py_ssize_t index
        cdef int64_t end
        for index in range(self.chunk_count):
            chunk = self.chunk_in_order(index)
            end = chunk.offset + CHUNK_HEAD + chunk.length
            if chunk.file == INLINE:
                self.copy(chunk, <const uint8_t*>self.streams.data + chunk.offset)
                read = NULL
            elif (
                read
                and read.file == chunk.file
                and 0 <= chunk.offset - read.end <= LONGEST_GAP
                and end - read.offset <= LONGEST_READ
            ):
                read.end, read.stop = end, index + 1
            else:
                make_room(&self.reads, &self.read_capacity, self.read_count + 1, sizeof(Read))
                read = self.reads + self.read_count
                read[0] = Read(chunk.offset, end, chunk.file, index, index + 1)
                self.read_count += 1
        return 0

    cdef inline void copy(self, const Chunk* chunk, const uint8_t* stored) noexcept:
        if <int32_t>load_be32(stored) == chunk.length:
            memcpy(self.data + chunk.target, stored + CHUNK_HEAD, chunk.length)
            self.channels[chunk.channel].missing -= 1

    def planned_reads(self):
        """Each is a file's `StreamHandle`, an offset in that stream, and a size."""
        files = self.streams.files
        return [(files[read.file], read.offset, read.end - read.offset) for read in self.reads[:self.read_count]]

    def fill(self, Py_ssize_t number, bytes data not None):
        """Take the bytes of one of the planned reads, which may fall short."""
        if not 0 <= number < self.read_count:
            raise IndexError(number)
        cdef Read* read = self.reads + number
        cdef const Chunk* chunk
        cdef Py_ssize_t index
        for index in range(read.first, read.stop):
            chunk = self.chunk_in_order(index)
            if chunk.offset - read.offset + CHUNK_HEAD + chunk.length <= len(data):
                self.copy(chunk, <const uint8_t*>data + (chunk.offset - read.offset))
        read.stop = read.first  # no chunk counts twice

    def left_out(self):
        """The indexes of the channels that no read will bring."""
        cdef Py_ssize_t index, chunk = 0
        found = []
        for index in range(self.count):
            if chunk == self.chunk_count or self.chunks[chunk].channel != index:
                found.append(index)
            while chunk < self.chunk_count and self.chunks[chunk].channel == index:
                chunk += 1
        return found

    def chunks_of(self, Py_ssize_t index):
        """The payload of each of the channel's chunks, or None if the pack does not have them."""
        if self.packed(index).missing:
            return None
        cdef Py_ssize_t middle, low = 0, high = self.chunk_count
        while low < high:
            middle = (low + high) // 2
            if self.chunks[middle].channel < index:
                low = middle + 1
            else:
                high = middle
        found = []
        while low < self.chunk_count and self.chunks[low].channel == index:
            found.append(self.data[self.chunks[low].target:self.chunks[low].target + self.chunks[low].length])
            low += 1
        return found

    def not_whole(self):
        """The indexes of all channels but those that it has, and that are sound, whole elements."""
        cdef ElementStream elements = ElementStream()
        cdef const Packed* packed
        cdef Py_ssize_t index
        found = []
        for index in range(self.count):
            packed = self.channels + index
            try:
                if packed.missing or elements.consume(self.data + packed.start, packed.size) < packed.size:
                    found.append(index)
            except ElementError:
                found.append(index)
        return found
