"""Parses the subtasks' lists of channel handles into tables. `docs/flink-format.md` has their layout.

The parser in Python is left the streams that name a file, which repeat, and the wording of what is cut short.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcmp

from spill.flink.metadata._handles cimport NO_ROW, OFFSET_SIZE, ChannelStreams, HandleTable, Row, Stream
from spill.runtime._machine cimport load_be16, load_be32, load_be64

from spill.flink.cursor import Cursor
from spill.flink.metadata import tags
from spill.flink.metadata.model import StreamKind
from spill.records import keys


cdef extern from *:
    bint sum_overflows "__builtin_add_overflow"(int64_t left, int64_t right, int64_t* total)


cdef enum:
    TAG = 1
    SHORT = 2
    INT = 4
    LONG = 8
    PLAIN_HEAD = 12
    MERGED_HEAD = 12
    ROW_HEAD = 16
    # The fewest bytes that an entry of each list takes.
    LEAST_HANDLE = 18  # tag, merged head, stream, table's length
    LEAST_ROW = 20  # head, count of offsets
    NOT_ADDED = -1

cdef int INLINE_TAG = StreamKind.INLINE, MOST_SUBTASKS = keys.MAX_PARALLELISM
cdef tuple INPUT_TAGS = (tags.INPUT_CHANNEL_STATE_HANDLE, tags.MERGED_INPUT_CHANNEL_STATE_HANDLE)
cdef tuple OUTPUT_TAGS = (tags.RESULT_SUBPARTITION_STATE_HANDLE, tags.MERGED_RESULT_SUBPARTITION_STATE_HANDLE)


cdef struct Channel:
    int64_t at, size
    int32_t index, peer
    Py_ssize_t chunks


@cython.final
cdef class HandleLists:
    """The lists of one operator's inputs, or of its outputs. `parser` is the `StateHandleParser` of the same bytes."""

    cdef object parser
    cdef ChannelStreams streams
    cdef const uint8_t* data
    cdef Py_ssize_t at, end
    cdef bint is_input
    cdef int plain_tag, merged_tag, subtask
    # By gate or partition.
    cdef dict tables
    # The latest stream: what it is, its `StreamHandle` if it is a file, its number, and where its bytes lie.
    cdef bint has_stream
    cdef Stream stream
    cdef object file
    cdef Py_ssize_t stream_number, stream_at, stream_length

    def __cinit__(self, parser, ChannelStreams streams not None, bint is_input):
        self.parser = parser
        self.streams = streams
        self.data = streams.data
        self.is_input = is_input
        self.plain_tag, self.merged_tag = INPUT_TAGS if is_input else OUTPUT_TAGS
        self.tables = {}

    def read(self, int subtask):
        """Read the subtask's list, which is where the parser stands, and move the parser past it."""
        cdef Py_ssize_t start
        cdef int tag
        self.at, self.end, self.subtask = self.parser.at, len(self.streams.data), subtask
        if not (0 <= self.at <= self.end and 0 <= subtask < MOST_SUBTASKS):
            raise ValueError("there is no such place or subtask")
        for _ in range(self.count(LEAST_HANDLE, "channel handles")):
            start = self.at
            tag = self.take(TAG, "a channel handle")[0] if self.streams.is_tagged else self.plain_tag
            if tag == self.plain_tag:
                self.plain_handle(start)
            elif tag == self.merged_tag:
                self.merged_handle(start)
            else:
                self.parser.at = self.at
                raise self.parser.unknown(f"an {'input' if self.is_input else 'output'} channel handle", tag)
        self.parser.at = self.at

    def finish(self):
        """The tables, by gate or partition."""
        cdef HandleTable table
        cdef Py_ssize_t repeated
        cdef Row row
        for index, table in self.tables.items():
            repeated = table.seal()
            if repeated != NO_ROW:
                row = table.rows[repeated]
                subtask, peer = (row.receiver, row.sender) if self.is_input else (row.sender, row.receiver)
                raise self.parser.damage(f"channel ({index}, {peer}) of subtask {subtask} comes twice", row.at)
        return dict(self.tables)

    cdef int plain_handle(self, Py_ssize_t start) except -1:
        cdef Channel channel
        cdef const uint8_t* head = self.take(PLAIN_HEAD, "a channel handle")
        channel.at, channel.index, channel.peer = start, load_be32(head + INT), load_be32(head + 2 * INT)
        channel.chunks = self.skip_offsets()
        channel.size = load_be64(self.take(LONG, "a channel's size"))
        self.read_stream(False)
        self.check_owner(load_be32(head), start)
        return self.add(&channel)

    cdef int merged_handle(self, Py_ssize_t start) except -1:
        cdef Channel channel
        cdef int64_t total = 0
        cdef bint overflows = False
        cdef const uint8_t* head = self.take(MERGED_HEAD, "a merged channel handle")
        self.read_stream(True)
        cdef Py_ssize_t length = self.count(1, "bytes of a table of channels")
        cdef Py_ssize_t table_at = self.at, whole_end = self.end
        self.end = table_at + length
        cdef Py_ssize_t rows = self.count(LEAST_ROW, "channels")
        for _ in range(rows):
            self.merged_row(&channel)
            overflows |= sum_overflows(total, channel.size, &total)
        cdef int64_t declared = load_be64(head + INT)
        if self.at < self.end or overflows or total != declared:
            cause = f"the table of channels does not add up to its length, or to {declared} bytes"
            raise self.parser.damage(cause, table_at)
        self.check_owner(load_be32(head), start)
        self.at = table_at + INT
        for _ in range(rows):
            self.merged_row(&channel)
            self.add(&channel)
        self.end = whole_end
        return 0

    cdef int merged_row(self, Channel* channel) except -1:
        channel.at = self.at
        cdef const uint8_t* head = self.take(ROW_HEAD, "a channel")
        channel.index, channel.peer, channel.size = load_be32(head), load_be32(head + INT), load_be64(head + 2 * INT)
        channel.chunks = self.skip_offsets()
        return 0

    cdef int check_owner(self, int32_t owner, Py_ssize_t start) except -1:
        if owner != self.subtask:
            raise self.parser.damage(f"a channel handle of subtask {owner} stands under subtask {self.subtask}", start)
        return 0

    cdef int add(self, const Channel* channel) except -1:
        if not channel.chunks and not channel.size:
            return 0
        cdef bint is_sound = channel.index >= 0 and 0 <= channel.peer < MOST_SUBTASKS and channel.size >= 0
        if not (is_sound and self.has_stream and channel.chunks):
            cause = f"the handle of channel ({channel.index}, {channel.peer}) has no stream, chunks or sound numbers"
            raise self.parser.damage(cause, channel.at)
        if self.stream_number == NOT_ADDED:
            self.stream_number = self.streams.add(&self.stream, self.file)
        cdef HandleTable table = self.tables.get(channel.index)
        if table is None:
            table = self.tables[channel.index] = HandleTable(self.streams)
        if self.is_input:
            return table.add(channel.at, self.stream_number, self.subtask, channel.peer)
        return table.add(channel.at, self.stream_number, channel.peer, self.subtask)

    cdef int read_stream(self, bint is_merged) except -1:
        if self.file is not None and self.stream.is_merged == is_merged and self.stream_repeats():
            self.at += self.stream_length
            return 0
        self.stream_at, self.stream_number, self.file = self.at, NOT_ADDED, None
        self.stream.is_merged = is_merged
        self.has_stream = self.read_plainly_inlined() or self.read_any_stream()
        self.stream_length = self.at - self.stream_at
        return 0

    cdef bint stream_repeats(self) noexcept:
        return (
            self.stream_length <= self.end - self.at
            and memcmp(self.data + self.at, self.data + self.stream_at, self.stream_length) == 0
        )

    cdef bint read_plainly_inlined(self) noexcept:
        """Read the stream if it is inlined, whole, and named in ASCII, and return whether it was so."""
        cdef Py_ssize_t index, name_at = self.at + TAG + SHORT
        if self.end - self.at < TAG + SHORT or self.data[self.at] != INLINE_TAG:
            return False
        cdef Py_ssize_t name_length = load_be16(self.data + self.at + TAG)
        if self.end - name_at < name_length + INT:
            return False
        cdef uint8_t all_bits = 0
        for index in range(name_length):
            all_bits |= self.data[name_at + index]
        cdef Py_ssize_t start = name_at + name_length + INT
        cdef int32_t size = load_be32(self.data + start - INT)
        if all_bits > 0x7F or not 0 <= size <= self.end - start:
            return False
        self.stream.start, self.stream.size, self.stream.path_at = start, size, self.at + TAG
        self.at = start + size
        return True

    cdef bint read_any_stream(self) except -1:
        """Return whether there is one."""
        self.parser.at = self.at
        stream = self.parser.stream()
        self.at = self.parser.at
        if stream is None:
            return False
        self.stream.start, self.stream.size, self.stream.path_at = stream.start, stream.size, stream.path_at
        self.file = None if stream.kind == INLINE_TAG else stream
        return True

    cdef Py_ssize_t skip_offsets(self) except -1:
        cdef Py_ssize_t count = self.count(OFFSET_SIZE, "chunk offsets")
        self.at += count * OFFSET_SIZE
        return count

    cdef inline const uint8_t* take(self, Py_ssize_t size, str what) except NULL:
        if size > self.end - self.at:
            raise self.cursor().shortage(size, what)
        self.at += size
        return self.data + self.at - size

    cdef inline Py_ssize_t count(self, int64_t least_size, str what) except -1:
        """A count of things that take at least `least_size` bytes each."""
        if INT > self.end - self.at:
            raise self.cursor().shortage(INT, f"the count of {what}")
        cdef int32_t count = load_be32(self.data + self.at)
        self.at += INT
        if not 0 <= count * least_size <= self.end - self.at:
            raise self.cursor().excess(count, what, self.at - INT)
        return count

    cdef object cursor(self):
        return Cursor(self.streams.data, self.parser.file, self.at, self.end)
