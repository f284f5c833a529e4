"""Encodes all of a supply's records: into one buffer, or into one for each subtask.

A partition goes in runs that stay in the cache. Each run is encoded, and then hashed by the very code that a rescale
uses, so the two cannot disagree about a record's owner.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from spill.records._elements cimport value_of
from spill.records._runs cimport RUN_LENGTH, Run, find_records, group_keys
from spill.records.encoding._output cimport SPARE, Output
from spill.records.encoding._supplies cimport Supply
from spill.runtime._machine cimport load_be32, prefetch

from spill.errors import UsageError

cdef enum:
    RUN_BYTES = 1 << 15
    # The first records may be far larger than the others, so no more is set aside on their word.
    MOST_RESERVED = 1 << 26


cdef Py_ssize_t likely_size(Supply supply, Py_ssize_t so_far) noexcept:
    """Of the records that are still to come, with a margin."""
    return <Py_ssize_t>min(1.08 * so_far / supply.row * max(supply.expected, 0), MOST_RESERVED)


def encode_all(Supply supply not None):
    cdef Output out = Output()
    if supply.fill(out, RUN_LENGTH, RUN_BYTES):
        out.reserve(likely_size(supply, out.size()))
        while supply.fill(out, RUN_LENGTH, out.size() + RUN_BYTES):
            PyErr_CheckSignals()
    supply.finish()
    return out.take()


@cython.final
cdef class Partition:
    """Sends each record to its key group's owner: that in `owners`, or for None that by Flink's ranges.

    `key_group(value bytes)`, if given, stands in for the plan's key. With no `groups`, the subtasks take turns.
    """

    cdef Supply supply
    cdef list outputs
    cdef uint32_t groups
    cdef const int32_t[::1] owners
    cdef object key_group
    cdef int64_t row

    def __cinit__(self, Supply supply not None, uint32_t parallelism, uint32_t groups, owners, key_group):
        if not parallelism or (owners is not None and len(owners) != groups):
            raise ValueError("each key group needs a subtask")
        self.supply = supply
        self.outputs = [Output() for _ in range(parallelism)]
        self.groups = groups
        self.owners = owners
        for group in range(groups if owners is not None else 0):
            if <uint32_t>self.owners[group] >= parallelism:
                raise IndexError(self.owners[group])
        self.key_group = key_group

    def buffers(self):
        cdef Output out, encoded = Output()
        cdef const uint8_t* at
        cdef Run run
        while self.supply.fill(encoded, RUN_LENGTH, RUN_BYTES):
            if not self.row and self.supply.expected > len(self.outputs):
                share = (encoded.size() + likely_size(self.supply, encoded.size())) // len(self.outputs)
                for out in self.outputs:
                    out.reserve(share)
            at = encoded.start
            while at < encoded.cursor:
                if self.groups and self.key_group is None:
                    self.hash_run(&run, at, encoded.cursor)
                else:
                    self.ask_for_one(&run, at)
                self.deliver(&run)
                at = run.starts[run.count]
            encoded.cursor = encoded.start
            PyErr_CheckSignals()
        self.supply.finish()
        return [out.take() for out in self.outputs]

    cdef int hash_run(self, Run* run, const uint8_t* at, const uint8_t* end) except -1:
        find_records(&self.supply.plan.program, at, end, run)
        group_keys(&self.supply.plan.program, run, self.groups, 0, self.groups)
        if not run.count:
            try:
                self.supply.plan.key_group(value_at(at), self.groups)
            except ValueError as error:
                raise UsageError(f"row {self.row} has no key group: {error}") from None
            raise AssertionError("a sound record was not found")
        return 0

    cdef int ask_for_one(self, Run* run, const uint8_t* at) except -1:
        run.count, run.starts[0], run.starts[1] = 1, at, at + 4 + load_be32(at)
        if not self.groups:
            run.keys[0] = self.row % len(self.outputs)
            return 0
        try:
            run.keys[0] = self.key_group(value_at(at))
        except UsageError as error:
            raise UsageError(f"row {self.row}: {error}") from None
        except Exception as error:
            error.add_note(f"The gate's function was given the value of row {self.row}, as a Decoder gives it.")
            raise
        if run.keys[0] >= self.groups:
            raise IndexError(run.keys[0])
        return 0

    cdef int deliver(self, Run* run) except -1:
        cdef uint32_t parallelism = len(self.outputs), groups = self.groups
        cdef Py_ssize_t index
        if self.owners is not None:
            for index in range(run.count):
                run.keys[index] = self.owners[run.keys[index]]
        elif groups:
            for index in range(run.count):
                run.keys[index] = run.keys[index] * parallelism // groups
        for index in range(run.count):
            copy_record(
                <Output>PyList_GET_ITEM(self.outputs, run.keys[index]),
                run.starts[index],
                run.starts[index + 1] - run.starts[index],
            )
        self.row += run.count
        return 0


cdef bytes value_at(const uint8_t* at):
    return value_of(at)[:at + 4 + load_be32(at) - value_of(at)]


cdef inline int copy_record(Output out, const uint8_t* at, Py_ssize_t size) except -1:
    """Both sides have `SPARE` bytes to take a copy of fixed width, which is a few moves."""
    if size >= out.limit - out.cursor:
        out.reserve(max(size, out.size()))
    cdef uint8_t* target = out.cursor
    out.cursor = target + size
    prefetch(target, 256)
    if size <= SPARE:
        memcpy(target, at, SPARE)
    else:
        memcpy(target, at, size)
    return 0
