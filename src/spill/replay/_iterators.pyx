"""The last step of an iterator, in native code: no interrupt and no other thread can split it."""

from cpython.exc cimport PyErr_CheckSignals

from spill.store._cutting cimport PlacedBuffer

import os

from spill.errors import SpillError, UsageError

# Cheaper than asking the system for the process's id at each buffer.
cdef Py_ssize_t forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


cdef class QueueIterator:
    """Hands out the items of a `BufferQueue`, and keeps the last one's offset.

    A subclass gives `_wait` and `_wait_async`, which return when there may be an item, and raise at the end.
    """

    cdef object queue, queued, room, low_water
    cdef PlacedBuffer last
    cdef Py_ssize_t forks

    def _attach(self, queue, start):
        """The queue's lock `room` is released each time that half of its capacity is left."""
        self.queue, self.queued, self.room, self.low_water = queue, queue.buffers, queue.room, queue.capacity // 2
        self.last, self.forks = PlacedBuffer((), start), forks

    @property
    def _offset(self):
        return self.last.end

    def __iter__(self):
        return self

    def __next__(self):
        while True:
            if not self.queued or self.queue.closed or forks != self.forks:
                self._wait()
            if (item := self.take()) is not None:
                return item

    def __aiter__(self):
        return self

    async def __anext__(self):
        while True:
            await self._wait_async()
            if (item := self.take()) is not None:
                return item

    cdef object take(self):
        # A signal that is pending now would be raised in the caller, after the item has left.
        PyErr_CheckSignals()
        if not self.queued:  # another consumer was faster
            return None
        self.last = self.queued.popleft()
        # Only the caller is to keep the bytes alive.
        item, self.last.buffer = self.last.buffer, None
        # Waking the producer for every single item would cost more than making it.
        if len(self.queued) == self.low_water and self.room.locked():
            self.room.release()
        return item


cdef class GuardedGenerator:
    """A generator that never passes for complete after an interrupt has ended it. In all else it stands in for it."""

    cdef object generator
    cdef object __weakref__
    cdef type interrupted_by

    def __cinit__(self, generator):
        self.generator = generator

    def __iter__(self):
        return self

    def __next__(self):
        if self.interrupted_by is not None:
            raise UsageError(f"the reading cannot go on after its {self.interrupted_by.__name__}: start it again")
        try:
            return next(self.generator)
        except (StopIteration, SpillError):
            raise
        except BaseException as error:
            if not self.generator.gi_running:  # if it is, this call was refused, and took nothing
                self.interrupted_by = type(error)
            raise

    def send(self, value):
        return next(self)

    def __getattr__(self, name):
        return getattr(self.generator, name)

    @property
    def __class__(self):
        return type(self.generator)
