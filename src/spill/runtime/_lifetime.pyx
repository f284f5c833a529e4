"""Things that end when the last reference to them goes.

`weakref.finalize` ends them too early: at exit before other exit handlers, and in a cycle before the `finally` blocks
and `__del__` methods that may still use them. These end only once nothing can.
"""

cimport cython
from cpython.pylifecycle cimport Py_IsInitialized
from posix.unistd cimport close

import os


@cython.no_gc  # or the collector could clear what the clean-up needs
cdef class Finalizer:
    """Calls `clean_up`, which must not refer to this object's holder, unless the interpreter is shutting down."""

    cdef object clean_up

    def __cinit__(self, clean_up):
        self.clean_up = clean_up

    def cancel(self):
        self.clean_up = None

    def __dealloc__(self):
        if self.clean_up is not None and Py_IsInitialized():
            self.clean_up()


cdef class Descriptor:
    """Opens a file and owns it in one step, so that no interrupt can leak it. `number` is -1 once it is closed."""

    cdef readonly int number

    def __cinit__(self):
        self.number = -1

    def __init__(self, path, int flags):
        self.number = os.open(path, flags, 0o666)

    def close(self):
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    def __dealloc__(self):
        if self.number >= 0:
            close(self.number)
