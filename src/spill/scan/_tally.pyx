"""Counts what a channel holds, for `inspect` and `verify`."""

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint32_t

from spill.records._elements cimport INTERNAL_WATERMARK, RECORD, WATERMARK, ElementStream, timestamp_of, value_of
from spill.records._plan cimport Plan, Walk, fits
from spill.scan._channel_counts cimport ChannelCounts, Counts
from spill.scan._key_counts cimport KeyCounts
from spill.scan._packs cimport Pack, Packed

from spill.errors import ElementError
from spill.scan.owned import describe_groups

cdef enum:
    MOST_BAD_TAGS = 100
    MOST_MISFITS = 5


cdef class Tally(ElementStream):
    """Checks records against `plan`, if given, and their keys against the `owned` ones of `groups` key groups.

    A bad element whose length is sound goes to `reports`, and the next is read, until there are too many.
    A record that the type cannot describe, such as one of a subclass, is not bad: it counts as `unreadable`.
    """

    cdef readonly int64_t records, record_bytes, watermarks, unreadable
    cdef readonly list reports
    cdef int64_t lowest, highest
    cdef Plan plan
    cdef KeyCounts counts
    cdef uint32_t groups, first, stop
    cdef frozenset scattered
    cdef object key_group
    cdef int misfits

    def __init__(self, Plan plan=None, uint32_t groups=0, owned=range(0), key_group=None, KeyCounts counts=None):
        if groups and (plan is None or (not plan.program.key_count and key_group is None)):
            raise ValueError("key groups need a key")
        if isinstance(owned, frozenset):
            self.scattered, owned = owned, range(groups)
        if not 0 <= owned.start <= owned.stop <= groups or (counts is not None and not counts.takes(groups)):
            raise ValueError("the counts of key groups differ")
        self.plan = plan
        self.groups, self.first, self.stop = groups, owned.start, owned.stop
        self.key_group = key_group
        self.counts = counts
        self.lowest, self.highest = INT64_MAX, INT64_MIN
        self.reports = []

    @property
    def times(self):
        """The oldest and the newest timestamp of the records, or two Nones."""
        return (self.lowest, self.highest) if self.lowest <= self.highest else (None, None)

    def count_pack(self, Pack pack not None, Py_ssize_t index, ChannelCounts rows):
        """Take the pack's channels from `index` on, while it has them and they are of one subtask and one gate.

        Return how many were sound, their size, and whether the one after them was taken too, and found not to be.
        The counts are then those of the sound ones together, and `rows`, if given, has got each one's own.
        """
        cdef const Packed* first = pack.packed(index)
        cdef const Packed* packed = first
        cdef int64_t size = 0, records = 0, record_bytes = 0, watermarks = 0, unreadable = 0
        cdef bint is_sound = True
        while packed < pack.channels + pack.count:
            if packed.missing or packed.subtask != first.subtask or packed.gate != first.gate:
                break
            is_sound = self.take_channel(pack.data + packed.start, packed)
            if not is_sound:
                break
            if rows is not None:
                rows.append(Counts(
                    packed.subtask, packed.gate, packed.channel, packed.size, packed.unsent,
                    self.records - records, self.watermarks - watermarks, self.lowest, self.highest,
                ))
            size += packed.size
            records, record_bytes = self.records, self.record_bytes
            watermarks, unreadable = self.watermarks, self.unreadable
            packed += 1
        self.records, self.record_bytes = records, record_bytes
        self.watermarks, self.unreadable = watermarks, unreadable
        return packed - first, size, not is_sound

    cdef bint take_channel(self, const uint8_t* at, const Packed* packed) except -1:
        """Return whether it is sound."""
        self.offset, self.lowest, self.highest = 0, INT64_MAX, INT64_MIN
        try:
            is_whole = self.consume(at, packed.size) == packed.size
        except ElementError:
            return False
        return not self.reports and (is_whole or not packed.complete)

    cdef Py_ssize_t frame(self, const uint8_t* at, Py_ssize_t available) except -1:
        return ElementStream.frame(self, at, min(available, 4))  # the tag is judged once, in `count`

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        try:
            self.count(at, size)
        except ElementError as report:
            self.misfits += report.kind != ElementError.DAMAGE
            if self.misfits >= MOST_MISFITS or len(self.reports) + 1 >= MOST_BAD_TAGS:
                raise ElementError(report.kind, report.offset, f"{report.cause} (the channel is read no further)")
            self.reports.append(report)
        return 0

    cdef int count(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Walk walk
        cdef uint32_t group
        ElementStream.frame(self, at, size)
        if at[4] > RECORD:
            self.watermarks += at[4] == WATERMARK or at[4] == INTERNAL_WATERMARK
            return 0
        self.records += 1
        self.record_bytes += size
        cdef int64_t time = timestamp_of(at)
        if time != INT64_MIN:
            self.lowest, self.highest = min(self.lowest, time), max(self.highest, time)
        if self.plan is not None and not fits(&self.plan.program, &walk, value_of(at), at + size):
            if self.plan.may_be_sound(value_of(at), at + size):
                self.unreadable += 1
                return 0
            self.check(self.plan, &walk, at, size)
        if not self.groups:
            return 0
        if self.key_group is None:
            group = self.group_of(self.plan, &walk, self.groups)
        else:
            group = self.key_group(value_of(at)[:at + size - value_of(at)])
        self.check_group(group, self.first, self.stop)
        if self.scattered is not None and group not in self.scattered:
            owned = f"the subtask that held it owned {describe_groups(self.scattered)}"
            raise ElementError(ElementError.KEY, self.offset, f"the record's key is in key group {group}, but {owned}")
        if self.counts is not None:
            if self.counts.loads is not None:
                self.counts.loads.add(group, size)
            if self.key_group is None:
                self.counts.add_key(self.plan, &walk, at + size)
        return 0
