"""Mutual exclusion that an interrupt cannot break.

Python code may be interrupted between taking a lock and the `try` that gives it back. Here both happen in one
native call, so no interrupt can fall between them.
"""

from cpython.pythread cimport PyThread_get_thread_ident

from threading import RLock

from spill.errors import UsageError


cdef class Mutex:
    """A second thread waits. The thread that is inside may come in again."""

    cdef object lock
    cdef unsigned long holder

    def __cinit__(self):
        self.lock = RLock()

    def run(self, work, *arguments):
        cdef unsigned long before
        with self.lock:
            before = self.holder
            self.holder = PyThread_get_thread_ident()
            try:
                return work(*arguments)
            finally:
                self.holder = before

    def around(self, steps):
        """A generator that yields what `steps` does, and holds the mutex until it ends, is closed or is dropped."""
        cdef unsigned long before
        with self.lock:
            before = self.holder
            self.holder = PyThread_get_thread_ident()
            try:
                yield from steps
            finally:
                self.holder = before

    @property
    def held(self):
        return self.holder != 0

    @property
    def held_here(self):
        return self.holder == <unsigned long>PyThread_get_thread_ident()


cdef class LateMutex:
    """A mutex once `is_engaged` is set. Until then it lets all threads in at once, and counts them in `unguarded`."""

    cdef Mutex mutex
    cdef public bint is_engaged
    cdef readonly Py_ssize_t unguarded

    def __cinit__(self):
        self.mutex = Mutex()

    def run(self, work, *arguments):
        if self.is_engaged:
            return self.mutex.run(work, *arguments)
        self.unguarded += 1
        try:
            return work(*arguments)
        finally:
            self.unguarded -= 1


cdef class ResourceGuard:
    """A second caller gets a `UsageError` with the text `refusal`, whichever thread it is on."""

    cdef str refusal
    cdef bint taken

    def __cinit__(self, str refusal not None):
        self.refusal = refusal

    def run(self, work, *arguments):
        if self.taken:
            raise UsageError(self.refusal)
        self.taken = True
        try:
            return work(*arguments)
        finally:
            self.taken = False
