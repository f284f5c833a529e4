cimport cython
from libc.stdint cimport int64_t

from spill.records.forms.arrow._abi cimport ArrowArray, ArrowSchema


cdef struct Shared:
    int64_t holders
    ArrowArray array


@cython.final
cdef class BuiltArray:
    cdef Shared* shared


cdef void* zeroed(Py_ssize_t count, size_t size) except NULL
cdef int fill_schema(ArrowSchema* schema, object arrow_type) except -1
cdef int fill_view(ArrowArray* view, const ArrowArray* array, Shared* shared) except -1
