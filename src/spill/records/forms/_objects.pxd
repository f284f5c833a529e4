from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_SET_ITEM
from libc.stdint cimport uint8_t

from spill.records.forms._form cimport Form

# `ROW_KINDS`, for the kernels.
cdef tuple KINDS


cdef inline void set_item(object items, Py_ssize_t index, object item) noexcept:
    """For a tuple that has just been made."""
    Py_INCREF(item)
    PyTuple_SET_ITEM(items, index, item)


cdef class ObjectForm(Form):
    cdef PyObject** stack
    cdef Py_ssize_t depth, capacity

    cdef int push(self, object value) except -1
    cdef object take(self)


cdef class ControlMaker:
    cdef object gate, channel, watermark, status

    cdef object make(self, const uint8_t* at)
