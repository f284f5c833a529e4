"""A channel as runs of checked records, for the forms that make columns."""

from libc.stdint cimport uint8_t

from spill.records._elements cimport RECORD, ElementStream
from spill.records._plan cimport Walk
from spill.records._runs cimport Run, find_records

cdef enum:
    # A run is gone through once for each column, so it should stay in the cache.
    RUN_BYTES = 1 << 16


cdef class RunStream(ElementStream):
    """A subclass sets `plan`."""

    cdef Py_ssize_t take(self, const uint8_t** starts, Py_ssize_t count) except -1:
        """Take some of the records, at least the first, and return how many. The last ends at `starts[count]`."""
        raise NotImplementedError

    cdef int control(self, const uint8_t* at) except -1:
        """Take an element that is no record."""
        return 0

    cdef int take_all(self, const uint8_t** starts, Py_ssize_t count) except -1:
        cdef Py_ssize_t taken
        while count:
            taken = self.take(starts, count)
            self.offset += starts[taken] - starts[0]
            starts += taken
            count -= taken
        return 0

    cdef Py_ssize_t consume(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef const uint8_t* start = at
        cdef const uint8_t* end = at + size
        cdef Py_ssize_t total
        cdef Walk walk
        cdef Run run
        while True:
            find_records(&self.plan.program, at, at + min(end - at, RUN_BYTES), &run)
            if not run.count:  # a control element, or a record that is large, cut or bad
                total = self.frame(at, end - at)
                if total > end - at:
                    return at - start
                if at[4] > RECORD:
                    self.control(at)
                    self.offset += total
                    at += total
                    continue
                self.check(self.plan, &walk, at, total)
                run.count, run.starts[1] = 1, at + total
            self.take_all(run.starts, run.count)
            at = run.starts[run.count]
