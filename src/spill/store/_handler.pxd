cdef class NativeHandler:
    cdef public object _writer
    cdef str ended
    cdef bint busy, sealed

    cdef int refuse(self) except -1
    cdef int confirm(self) except -1
    cdef int fail(self, object error) except -1
    cdef int take(self, object channel, object buffer, object old_subtask) except -1
    cdef int take_alone(self, object channel, object buffer, object old_subtask) except -1
