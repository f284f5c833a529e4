from cpython.ref cimport PyObject

from spill.records.forms._form cimport Form


cdef class ObjectForm(Form):
    cdef PyObject** stack
    cdef Py_ssize_t depth, capacity

    cdef int push(self, object value) except -1
    cdef object take(self)
