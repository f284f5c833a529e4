"""The most frequent keys of a gate, in memory that grows neither with their number nor with their length."""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.mem cimport PyMem_Free
from cpython.memoryview cimport PyMemoryView_FromMemory

from spill.records.forms._form cimport feed_key
from spill.runtime._growing cimport make_room

import json
from array import array

from xxhash import xxh3_128_intdigest

cdef enum:
    MOST_KEYS = 100000
    # A key with more JSON than this is known by a digest of 128 bits.
    LONGEST_KEPT = 64
    NO_KEY = -1


@cython.final
cdef class GroupLoads:
    """Records and bytes by key group. The gates of an operator can share one."""

    def __cinit__(self, Py_ssize_t groups):
        self.record_counts = self.records = array("q", [0]) * groups
        self.byte_counts = self.bytes = array("q", [0]) * groups


@cython.final
cdef class KeyCounts:
    """A tally that counts keys here also adds to `loads`, if given.

    A key is known by its JSON, since Python's equality differs from Java's: NaN is not itself, and 0.0 is -0.0.

    When there are too many keys, every count is lowered by the median and those that reach zero go, as in the
    Misra-Gries summary. A count is therefore too low by at most `undercount`.

    Only the keys that lead are kept whole. That is enough: a key passes another only at one of its own records.
    """

    def __cinit__(self, GroupLoads loads=None):
        self.loads = loads
        self.numbers, self.shown = {}, []
        self.text = Text()
        self.json, self.objects = JsonForm(self.text), ObjectForm()

    def __dealloc__(self):
        PyMem_Free(self.counted)

    @property
    def different(self):
        """How many keys have a count."""
        return len(self.numbers)

    def hottest(self):
        """Up to ten of (JSON, value, records), by their records and then by which came first."""
        cdef Py_ssize_t place
        ranked = []
        for place in range(len(self.shown)):
            ranked.append((-self.counted[self.leaders[place]].records, self.leaders[place], self.shown[place]))
        return [(*shown, -negated) for negated, _, shown in sorted(ranked)]

    cdef bint takes(self, uint32_t groups) except -1:
        return self.loads is None or self.loads.record_counts.shape[0] == groups

    cdef int add_key(self, Plan plan, const Walk* walk, const uint8_t* end) except -1:
        self.text.size = 0
        feed_key(self.json, &plan.program, walk, end)
        cdef Py_ssize_t risen = self.count(self.text.data, self.text.size)
        if risen != NO_KEY:
            feed_key(self.objects, &plan.program, walk, end)
            self.lead(risen, (self.text.data[:self.text.size], self.objects.take()))
        return self.lower_counts() if len(self.numbers) > MOST_KEYS else 0

    def add_text(self, bytes key not None):
        """For a key that is known only as JSON."""
        cdef Py_ssize_t risen = self.count(key, len(key))
        if risen != NO_KEY:
            self.lead(risen, (key, json.loads(key)))
        if len(self.numbers) > MOST_KEYS:
            self.lower_counts()

    cdef Py_ssize_t count(self, const uint8_t* text, Py_ssize_t size) except -2:
        """Count one record. Return the key's number if it is to lead from now on, or else NO_KEY."""
        cdef Py_ssize_t number
        if size <= LONGEST_KEPT:
            key = text[:size]
        else:
            key = xxh3_128_intdigest(PyMemoryView_FromMemory(<char*>text, size, PyBUF_READ))
        known = self.numbers.get(key)
        if known is None:
            number = len(self.numbers)
            make_room(&self.counted, &self.capacity, number + 1, sizeof(Counted))
            self.counted[number] = Counted(0, False)
            self.numbers[key] = number
        else:
            number = known
        self.counted[number].records += 1
        if self.counted[number].leads:
            if number == self.leaders[self.last]:
                self.find_last()
            return NO_KEY
        return number if len(self.shown) < HOTTEST or self.outranks(number, self.leaders[self.last]) else NO_KEY

    cdef bint outranks(self, Py_ssize_t number, Py_ssize_t other) noexcept:
        cdef int64_t ahead = self.counted[number].records - self.counted[other].records
        return ahead > 0 or (ahead == 0 and number < other)

    cdef int lead(self, Py_ssize_t number, tuple shown) except -1:
        cdef Py_ssize_t place = len(self.shown)
        if place < HOTTEST:
            self.shown.append(shown)
        else:
            place = self.last
            self.shown[place] = shown
            self.counted[self.leaders[place]].leads = False
        self.leaders[place] = number
        self.counted[number].leads = True
        self.find_last()
        return 0

    cdef void find_last(self) noexcept:
        cdef Py_ssize_t place
        self.last = 0
        for place in range(1, len(self.shown)):
            if self.outranks(self.leaders[self.last], self.leaders[place]):
                self.last = place

    cdef int lower_counts(self) except -1:
        cdef Py_ssize_t number, place, kept = 0
        cdef int64_t median = sorted([each.records for each in self.counted[:len(self.numbers)]])[MOST_KEYS // 2]
        cdef dict numbers = {}, shown = {self.leaders[place]: self.shown[place] for place in range(len(self.shown))}
        self.shown = []
        for key, number in self.numbers.items():
            if self.counted[number].records > median:
                self.counted[kept] = Counted(self.counted[number].records - median, False)
                numbers[key] = kept
                if number in shown:
                    self.lead(kept, shown[number])
                kept += 1
        self.numbers = numbers
        self.undercount += median
        return 0
