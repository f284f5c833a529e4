"""What was counted in each channel, as a table, and as the objects that a caller gets in the end."""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject_GenericSetAttr
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t

from spill.runtime._growing cimport make_room


cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* instance)
    bint PyObject_GC_IsTracked(object instance)


cdef enum:
    # Numbers below this are shared between the objects.
    MOST_SHARED = 1 << 16


cdef inline object number(int64_t value, list shared):
    if not 0 <= value < len(shared):
        return value
    if shared[value] is None:
        shared[value] = value
    return shared[value]


@cython.final
cdef class ChannelCounts:
    def __dealloc__(self):
        PyMem_Free(self.rows)

    cdef int append(self, Counts row) except -1:
        make_room(&self.rows, &self.capacity, self.count + 1, sizeof(Counts))
        self.rows[self.count] = row
        self.count += 1
        return 0

    def __len__(self):
        return self.count

    def add(self, int32_t subtask, int32_t gate, int32_t channel, int64_t size, int64_t unsent, tally):
        """`tally` is None where the bytes are no elements."""
        cdef Counts row = Counts(subtask, gate, channel, size, unsent, NOT_COUNTED, 0, INT64_MAX, INT64_MIN)
        if tally is not None:
            row.records, row.watermarks = tally.records, tally.watermarks
            oldest, newest = tally.times
            if oldest is not None:
                row.oldest, row.newest = oldest, newest
        self.append(row)

    def totals(self):
        """The (bytes, records, watermarks, oldest timestamp, newest timestamp) of all."""
        cdef int64_t records = 0, watermarks = 0, oldest = INT64_MAX, newest = INT64_MIN
        cdef Counts row
        size = 0  # no C number, since a damaged channel may declare any size
        for row in self.rows[:self.count]:
            size += row.size
            records += max(row.records, 0)
            watermarks += row.watermarks
            oldest, newest = min(oldest, row.oldest), max(newest, row.newest)
        return (size, records, watermarks, *((oldest, newest) if oldest <= newest else (None, None)))

    def as_objects(self, type kind not None):
        """One for each channel, of a frozen class whose nine slots are in the order of `Counts`.

        Its `__init__` is passed over, which would take longer than the counting did.
        """
        cdef Counts row
        cdef list shared = [None] * min(self.count, <Py_ssize_t>MOST_SHARED), made = []
        subtask, gate, channel, size, unsent, records, watermarks, oldest, newest = kind.__slots__
        new = kind.__new__
        for row in self.rows[:self.count]:
            each = new(kind)
            PyObject_GenericSetAttr(each, subtask, number(row.subtask, shared))
            PyObject_GenericSetAttr(each, gate, number(row.gate, shared))
            PyObject_GenericSetAttr(each, channel, number(row.channel, shared))
            PyObject_GenericSetAttr(each, size, number(row.size, shared))
            PyObject_GenericSetAttr(each, unsent, number(row.unsent, shared))
            PyObject_GenericSetAttr(each, records, number(row.records, shared) if row.records >= 0 else None)
            PyObject_GenericSetAttr(each, watermarks, number(row.watermarks, shared) if row.records >= 0 else None)
            PyObject_GenericSetAttr(each, oldest, row.oldest if row.oldest <= row.newest else None)
            PyObject_GenericSetAttr(each, newest, row.newest if row.oldest <= row.newest else None)
            if PyObject_GC_IsTracked(each):  # it holds only numbers, so the collector would visit it in vain
                PyObject_GC_UnTrack(<void*>each)
            made.append(each)
        return made
