"""Appends blocks to files on a second thread, in order, while the caller fills the next.

Copying into the page cache costs about as much as filtering does. The thread is native and never takes the GIL: a
Python thread would have to win it back from the caller several times for each block.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.errno cimport EINTR, ENOSPC, errno
from libc.stdio cimport SEEK_END
from posix.fcntl cimport O_APPEND, O_CLOEXEC, O_CREAT, O_EXCL, O_WRONLY, open as open_file
from posix.signal cimport sigfillset, sigset_t
from posix.types cimport pid_t
from posix.unistd cimport close, getpid, lseek, write

from spill.runtime._machine cimport reserve_space

import os

from spill.errors import UsageError

cdef str STOPPED = "the handler was closed while it wrote"


cdef extern from "pthread.h" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)


cdef extern from "signal.h" nogil:
    int SIG_SETMASK
    int pthread_sigmask(int, const sigset_t*, sigset_t*)


cdef enum:
    SLOTS = 64
    # On ext4, space that is reserved in one call is written about a third faster than space found page by page.
    WORTH_RESERVING = 1 << 19


cdef struct Job:
    const char* path
    Py_buffer data
    Py_ssize_t size
    bint create
    int error


cdef struct Ring:
    # Job `n` is in slot `n % SLOTS`. The mutex guards the two counts and `stopping`.
    Job jobs[SLOTS]
    Py_ssize_t submitted, finished
    bint stopping
    pthread_mutex_t mutex
    pthread_cond_t changed


cdef int append(const Job* job) noexcept nogil:
    """Return 0, or an errno."""
    cdef int error = 0
    cdef Py_ssize_t written, done = 0
    cdef int flags = O_WRONLY | O_APPEND | O_CLOEXEC | (O_CREAT | O_EXCL if job.create else 0)
    cdef int file = open_file(job.path, flags, 0o666)
    if file < 0:
        return errno
    if job.size >= WORTH_RESERVING:
        reserve_space(file, lseek(file, 0, SEEK_END), job.size)
    while done < job.size and not error:
        written = write(file, <const char*>job.data.buf + done, job.size - done)
        if written > 0:
            done += written
        elif written == 0 or errno != EINTR:
            error = errno if written else ENOSPC
    return errno if close(file) and not error else error


cdef void* work(void* argument) noexcept nogil:
    cdef Ring* ring = <Ring*>argument
    cdef Job* job
    cdef int error = 0
    pthread_mutex_lock(&ring.mutex)
    while not ring.stopping:
        if ring.finished == ring.submitted:
            pthread_cond_wait(&ring.changed, &ring.mutex)
            continue
        job = ring.jobs + ring.finished % SLOTS
        pthread_mutex_unlock(&ring.mutex)
        # After a failure nothing more is written, so that no file has a hole in its middle.
        job.error = error = error or append(job)
        pthread_mutex_lock(&ring.mutex)
        ring.finished += 1
        pthread_cond_broadcast(&ring.changed)
    pthread_mutex_unlock(&ring.mutex)
    return NULL


@cython.no_gc_clear  # the thread reads the paths until `__dealloc__` has stopped it
cdef class Appender:
    """`len()` counts the blocks that were submitted and not yet taken back. One thread at a time may call it."""

    cdef Ring ring
    cdef pthread_t thread
    cdef pid_t pid
    cdef bint running
    cdef Py_ssize_t returned
    cdef list paths

    def __cinit__(self):
        cdef sigset_t blocked, before
        self.paths = [None] * SLOTS
        self.pid = getpid()
        pthread_mutex_init(&self.ring.mutex, NULL)
        pthread_cond_init(&self.ring.changed, NULL)
        # The thread inherits this mask, so that signals keep going to Python's own threads.
        sigfillset(&blocked)
        pthread_sigmask(SIG_SETMASK, &blocked, &before)
        cdef int error = pthread_create(&self.thread, NULL, work, &self.ring)
        pthread_sigmask(SIG_SETMASK, &before, NULL)
        if error:
            raise OSError(error, os.strerror(error))
        self.running = True

    def __len__(self):
        return self.ring.submitted - self.returned

    def submit(self, path, block, Py_ssize_t size, bint create):
        """Append the first `size` bytes of `block`, which must not change until `take_back` has returned it."""
        cdef Job* job = self.ring.jobs + self.ring.submitted % SLOTS
        if not self.running:
            raise UsageError(STOPPED)
        if len(self) == SLOTS or not 0 <= size <= len(block):
            raise ValueError("the appender is full, or the block is too short")
        cdef bytes encoded = os.fsencode(path)
        PyObject_GetBuffer(block, &job.data, PyBUF_SIMPLE)
        self.paths[self.ring.submitted % SLOTS] = encoded
        job.path, job.size, job.create = encoded, size, create
        pthread_mutex_lock(&self.ring.mutex)
        self.ring.submitted += 1
        pthread_cond_broadcast(&self.ring.changed)
        pthread_mutex_unlock(&self.ring.mutex)

    def take_back(self):
        """Wait for the oldest block to be written, and return it, or raise why it was not."""
        cdef Py_ssize_t number = self.returned
        cdef Job* job = self.ring.jobs + number % SLOTS
        if not len(self):
            raise ValueError("no block is out")
        with nogil:
            pthread_mutex_lock(&self.ring.mutex)
            while self.ring.finished <= number and not self.ring.stopping:
                pthread_cond_wait(&self.ring.changed, &self.ring.mutex)
            pthread_mutex_unlock(&self.ring.mutex)
        if not self.running:
            raise UsageError(STOPPED)
        block = <object>job.data.obj
        self.release()
        if job.error:
            raise OSError(job.error, os.strerror(job.error), os.fsdecode(self.paths[number % SLOTS]))
        return block

    cdef void release(self) noexcept:
        PyBuffer_Release(&self.ring.jobs[self.returned % SLOTS].data)
        self.returned += 1

    cdef void halt(self) noexcept:
        # A forked child has no such thread, and the mutex may have been held at the fork.
        if self.running and getpid() == self.pid:
            pthread_mutex_lock(&self.ring.mutex)
            self.ring.stopping = True
            pthread_cond_broadcast(&self.ring.changed)
            pthread_mutex_unlock(&self.ring.mutex)
            pthread_join(self.thread, NULL)
        self.running = False
        while self.returned < self.ring.submitted:
            self.release()

    def stop(self):
        """End the thread after the block that it is writing. The others are not written."""
        self.halt()

    def __dealloc__(self):
        self.halt()
