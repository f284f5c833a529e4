"""Bytes that grow as the encoder writes them, and that become a `bytes` without a copy."""

cimport cython
from cpython.ref cimport Py_DECREF, Py_XDECREF, PyObject
from libc.stdint cimport uint8_t

from spill.records._elements cimport LONGEST


cdef extern from "Python.h":
    PyObject* new_bytes "PyBytes_FromStringAndSize"(const char*, Py_ssize_t) except NULL
    char* bytes_of "PyBytes_AS_STRING"(PyObject*)
    int resize_bytes "_PyBytes_Resize"(PyObject**, Py_ssize_t) except -1
    void set_size "Py_SET_SIZE"(PyObject*, Py_ssize_t)


cdef enum:
    LEAST_SIZE = 128
    LENGTH_SIZE = 4


@cython.final
@cython.freelist(8)
cdef class Output:
    def __dealloc__(self):
        Py_XDECREF(self.held)

    cdef int grow(self, Py_ssize_t more) except -1:
        """A record past the limit is refused before there is memory for it."""
        cdef Py_ssize_t so_far = self.size() - self.record - LENGTH_SIZE
        if more > LONGEST - so_far:
            self.refuse_record(so_far + more)
        return self.reserve(max(more, self.size(), LEAST_SIZE))

    cdef int reserve(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t size = self.size()
        if more < self.limit - self.cursor:
            return 0
        self.start = self.cursor = self.limit = NULL  # a failure frees what was held
        if self.held == NULL:
            self.held = new_bytes(NULL, more + 1 + SPARE)
        else:
            resize_bytes(&self.held, size + more + 1 + SPARE)
        self.start = <uint8_t*>bytes_of(self.held)
        self.cursor = self.start + size
        self.limit = self.cursor + more + 1
        return 0

    cdef int refuse_record(self, Py_ssize_t size) except -1:
        raise ValueError(f"the record has {size} bytes or more; the limit is {LONGEST}")

    cdef bytes take(self):
        cdef Py_ssize_t size = self.size()
        if not size:
            return b""
        if size < LEAST_SIZE:
            return self.start[:size]
        # After a block was cut to size, glibc maps the next like it anew, and each of its pages faults.
        cdef bint is_nearly_full = self.limit - self.cursor < size // 4
        self.cursor[0] = 0
        self.start = self.cursor = self.limit = NULL
        if is_nearly_full:
            set_size(self.held, size)
        else:
            resize_bytes(&self.held, size)
        taken = <bytes>self.held
        self.held = NULL
        Py_DECREF(taken)
        return taken
