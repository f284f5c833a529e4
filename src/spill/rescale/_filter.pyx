"""Routes a channel's records to the segments of their new owners, without deserialising them.

Records go through in runs, in three passes: find each record and its key's hash code, turn the codes into
outputs, and copy. Each pass is a short loop with no branch that depends on the key. Whatever is not a sound,
whole record ends the run, and is looked at alone.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from spill.records._runs cimport RUN_LENGTH, Run, find_records, group_keys
from spill.records._elements cimport (
    INTERNAL_WATERMARK,
    RECORD,
    WATERMARK,
    WATERMARK_STATUS,
    ElementStream,
    timestamp_of,
    value_of,
)
from spill.runtime._machine cimport load_be32, prefetch, store_be32
from spill.records._plan cimport Plan, Walk
from spill._segment cimport SLACK, OpenSegment, SegmentEncoder, channel_key

from spill.errors import ElementError, QuotaError

cdef enum:
    NOWHERE = -1
    # For less than this, giving up the GIL and taking it back costs more than it lets others do.
    WORTH_THE_GIL = 8192
    # An element is its length, a tag, and what the tag calls for.
    LENGTH_SIZE = 4
    TAG_AT = 4
    STATUS_AT = 5
    STATUS_SIZE = 9
    LONGEST_WATERMARK = 17
    # The two values of a watermark status.
    IDLE = -1
    ACTIVE = 0


cdef inline uint8_t* copy_record(
    uint8_t* target, const uint8_t* at, Py_ssize_t size, const uint8_t* end
) noexcept nogil:
    """A copy of fixed width is a few moves. Blocks have `SLACK` for its excess; the source is checked for it."""
    if size > SLACK or end - at < SLACK:
        memcpy(target, at, size)
    elif size <= 32:
        memcpy(target, at, 32)
    elif size <= 64:
        memcpy(target, at, 64)
    else:
        memcpy(target, at, 128)
        if size > 128:
            memcpy(target + 128, at + 128, 64)
    return target + size


@cython.final
cdef class Router:
    """The outputs that all lanes share. `outputs` gives, for each key group, an index into `encoders` or -1.

    `holders`, if given, has the old subtask of each key group.
    """

    cdef list encoders
    cdef OpenSegment** segments
    cdef int32_t* outputs
    cdef int32_t* holders
    cdef int64_t* counts
    cdef uint32_t groups
    cdef bint single
    cdef int64_t written, max_bytes

    def __cinit__(self, list encoders not None, list outputs not None, int64_t max_bytes, tuple holders=None):
        cdef SegmentEncoder encoder
        if not outputs or not all([NOWHERE <= output < len(encoders) for output in outputs]):
            raise ValueError("each key group needs an encoder's index, or -1")
        self.encoders = list(encoders)
        self.groups = len(outputs)
        self.single = len(encoders) == 1
        self.max_bytes = max_bytes
        self.segments = <OpenSegment**>PyMem_Calloc(len(encoders) + 1, sizeof(OpenSegment*))
        self.outputs = <int32_t*>PyMem_Calloc(self.groups, sizeof(int32_t))
        self.counts = <int64_t*>PyMem_Calloc(len(encoders) + 1, sizeof(int64_t))
        if not (self.segments and self.outputs and self.counts):
            raise MemoryError
        for index, encoder in enumerate(self.encoders):
            self.segments[index] = &encoder.open
        for index, output in enumerate(outputs):
            self.outputs[index] = output
        if holders is not None:
            if len(holders) != len(outputs):
                raise ValueError("each key group needs a holder")
            self.holders = <int32_t*>PyMem_Calloc(self.groups, sizeof(int32_t))
            if not self.holders:
                raise MemoryError
            for index, holder in enumerate(holders):
                self.holders[index] = holder

    def __dealloc__(self):
        PyMem_Free(self.segments)
        PyMem_Free(self.outputs)
        PyMem_Free(self.holders)
        PyMem_Free(self.counts)

    def records(self):
        """How many records each output has had."""
        return [self.counts[index] for index in range(len(self.encoders))]

    cdef int append(self, Py_ssize_t output, int64_t channel, const uint8_t* at, Py_ssize_t size) except -1:
        if size > self.max_bytes - self.written:
            raise QuotaError(f"{size} more bytes after {self.written} would pass max_bytes={self.max_bytes}")
        self.written += size
        if not 0 <= output < len(self.encoders):
            raise IndexError(output)
        if at[TAG_AT] <= RECORD:
            self.counts[output] += 1
        return (<SegmentEncoder>self.encoders[output]).append_element(channel, at, size)

    cdef int deliver(self, int64_t channel, const Run* run, const uint8_t* end) except -1 nogil:
        """Copy a run's records to their outputs. Its buffer goes on to `end`."""
        cdef uint16_t kept[RUN_LENGTH]
        cdef Py_ssize_t index, size, count = 0
        # In locals, because the compiler must assume that each copy may have changed any field.
        cdef const int32_t* outputs = self.outputs
        cdef OpenSegment** segments = self.segments
        cdef int64_t* counts = self.counts
        cdef int64_t allowed = self.max_bytes - self.written
        cdef const uint8_t* at
        cdef uint8_t* cursor
        cdef int32_t output
        cdef OpenSegment* segment = segments[0]
        # Whether a record is kept is a coin toss, so it moves a count and is never branched on.
        for index in range(run.count):
            kept[count] = index
            count += outputs[run.keys[index]] != NOWHERE

        size = run.starts[run.count] - run.starts[0]
        if self.single and segment.channel == channel and size <= min(allowed, segment.limit - segment.cursor):
            cursor = segment.cursor
            for index in range(count):
                at = run.starts[kept[index]]
                prefetch(cursor, 2048)
                cursor = copy_record(cursor, at, run.starts[kept[index] + 1] - at, end)
            self.written += cursor - segment.cursor
            segment.cursor = cursor
            counts[0] += count
            return 0

        for index in range(count):
            at = run.starts[kept[index]]
            size = run.starts[kept[index] + 1] - at
            output = outputs[run.keys[kept[index]]]
            segment = segments[output]
            cursor = segment.cursor
            if segment.channel == channel and size <= min(allowed, segment.limit - cursor):
                prefetch(cursor, 256)
                segment.cursor = copy_record(cursor, at, size, end)
                counts[output] += 1
            else:
                self.written = self.max_bytes - allowed
                with gil:
                    self.append(output, channel, at, size)
            allowed -= size
        self.written = self.max_bytes - allowed
        return 0


cdef struct ChannelStatus:
    # The latest watermark: its time, and the whole element.
    int64_t time
    uint8_t watermark[LONGEST_WATERMARK]
    bint seen, idle


@cython.final
cdef class WatermarkValve:
    """Merges the watermarks and statuses of the `count` old channels that make up one new channel of one subtask."""

    cdef ChannelStatus* inputs
    cdef Py_ssize_t count, seen, idle
    # A tree of the inputs' numbers. Input `n` is at `count + n`, and place `p` has the lower of `2p` and `2p + 1`.
    cdef int32_t* lowest

    def __cinit__(self, int32_t count):
        self.count = count
        self.inputs = <ChannelStatus*>PyMem_Calloc(count, sizeof(ChannelStatus))
        self.lowest = <int32_t*>PyMem_Calloc(count, 2 * sizeof(int32_t))
        if not (self.inputs and self.lowest):
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.inputs)
        PyMem_Free(self.lowest)

    cdef const uint8_t* watermark(self, Py_ssize_t number, const uint8_t* at, Py_ssize_t size) noexcept:
        """Note an input's watermark. Return the lowest of all inputs' latest, or NULL until each has had one."""
        cdef ChannelStatus* status = self.inputs + number
        cdef Py_ssize_t place = self.count + number
        if not status.seen:
            status.seen = True
            self.seen += 1
        status.time = timestamp_of(at)
        memcpy(status.watermark, at, size)
        self.lowest[place] = number
        while place > 1:
            place >>= 1
            self.lowest[place] = self.lower(self.lowest[2 * place], self.lowest[2 * place + 1])
        return self.inputs[self.lowest[1]].watermark if self.seen == self.count else NULL

    cdef inline int32_t lower(self, int32_t one, int32_t other) noexcept:
        """Of two that tie, it is the first."""
        cdef int64_t time = self.inputs[one].time, other_time = self.inputs[other].time
        return one if time < other_time or (time == other_time and one < other) else other

    cdef int32_t status(self, Py_ssize_t number, bint idle) noexcept:
        """Note an input's status. The new channel is idle only while all inputs are."""
        if idle != self.inputs[number].idle:
            self.inputs[number].idle = idle
            self.idle += 1 if idle else -1
        return IDLE if self.idle == self.count else ACTIVE


cdef class Lane(ElementStream):
    """One old channel of one old subtask. On its own it sends every record to `output`, or to none for -1.

    `find_valves()` gives (output, valve, input number) for each new channel that this one is part of. If it is
    None, nothing is rescaled, and control elements pass as they are.
    """

    cdef Router router
    cdef Plan plan
    cdef int64_t channel
    cdef Py_ssize_t output
    cdef object find_valves
    cdef list valves

    def __init__(self, Router router not None, Plan plan, channel, Py_ssize_t output, find_valves):
        self.router = router
        self.plan = plan
        self.channel = channel_key(channel)
        self.output = output
        self.find_valves = find_valves

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Walk walk
        cdef Py_ssize_t output = self.output
        if at[TAG_AT] <= RECORD:
            if self.plan is not None:
                self.check(self.plan, &walk, at, size)
            output = self.route(&walk, at, size)
        elif self.find_valves is not None:
            return self.merge(at, size)
        if output != NOWHERE:
            self.router.append(output, self.channel, at, size)
        return 0

    cdef Py_ssize_t route(self, Walk* walk, const uint8_t* at, Py_ssize_t size) except -2:
        return self.output

    cdef int merge(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef WatermarkValve valve
        cdef Py_ssize_t output, number
        cdef const uint8_t* passed
        cdef uint8_t status[STATUS_SIZE]
        cdef uint8_t tag = at[TAG_AT]
        if tag != WATERMARK and tag != INTERNAL_WATERMARK and tag != WATERMARK_STATUS:
            return 0  # Flink drops latency markers and record attributes on a rescale
        if self.valves is None:
            self.valves = self.find_valves()
        for output, valve, number in self.valves:
            if not 0 <= number < valve.count:
                raise IndexError(number)
            if tag == WATERMARK_STATUS:
                memcpy(status, at, STATUS_AT)
                store_be32(status + STATUS_AT, <uint32_t>valve.status(number, load_be32(at + STATUS_AT) != ACTIVE))
                passed = status
            else:
                passed = valve.watermark(number, at, size)
            if passed != NULL:
                self.router.append(output, self.channel, passed, LENGTH_SIZE + load_be32(passed))
        return 0


cdef inline void end_at_stray(Run* run, const int32_t* holders, int32_t holder) noexcept nogil:
    """End the run before the first record of a key group that another old subtask owned."""
    cdef Py_ssize_t index
    for index in range(run.count):
        if holders[run.keys[index]] != holder:
            run.count = index
            return


cdef class KeyedLane(Lane):
    """Sends each record to its key group's output. The old subtask owned the groups from `first` to before `stop`.

    If the router has holders, it owned only those of them that are given to `holder` there.
    `key_group(value bytes)`, if given, stands in for the plan's key.
    """

    cdef uint32_t first, stop
    cdef int32_t holder
    cdef object key_group

    def __init__(self, router, Plan plan not None, channel, output, find_valves, first, stop, holder, key_group):
        Lane.__init__(self, router, plan, channel, output, find_valves)
        if not 0 <= first <= stop <= self.router.groups:
            raise ValueError("the key groups lie outside the router's")
        self.first = first
        self.stop = stop
        self.holder = holder
        self.key_group = key_group

    cdef Py_ssize_t route(self, Walk* walk, const uint8_t* at, Py_ssize_t size) except -2:
        cdef uint32_t group
        if self.key_group is None:
            group = self.group_of(self.plan, walk, self.router.groups)
        else:
            group = self.key_group(value_of(at)[:at + size - value_of(at)])
        self.check_group(group, self.first, self.stop)
        if self.router.holders and self.router.holders[group] != self.holder:
            owner = f"which the table of owners gave to subtask {self.router.holders[group]}"
            raise ElementError(ElementError.KEY, self.offset, f"the record's key is in key group {group}, {owner}")
        return self.router.outputs[group]

    cdef Py_ssize_t consume(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef const uint8_t* start = at
        cdef const uint8_t* end = at + size
        cdef const uint8_t* reached
        cdef Py_ssize_t total
        while True:
            if self.key_group is None:
                if end - at < WORTH_THE_GIL:
                    reached = self.route_runs(at, end)
                else:
                    with nogil:
                        reached = self.route_runs(at, end)
                self.offset += reached - at
                at = reached
            total = self.frame(at, end - at)
            if total > end - at:
                return at - start
            self.element(at, total)
            self.offset += total
            at += total

    cdef const uint8_t* route_runs(self, const uint8_t* at, const uint8_t* end) except NULL nogil:
        """Route sound records up to the first thing that is not one, and return where that starts."""
        cdef Run run
        run.count = RUN_LENGTH
        while run.count == RUN_LENGTH:
            find_records(&self.plan.program, at, end, &run)
            group_keys(&self.plan.program, &run, self.router.groups, self.first, self.stop)
            if self.router.holders:
                end_at_stray(&run, self.router.holders, self.holder)
            self.router.deliver(self.channel, &run, end)
            at = run.starts[run.count]
        return at
