cdef class NativeHandler:
    cdef public object _writer
    cdef str ended
    cdef bint busy, committed

    cdef int refuse(self) except -1
    cdef int confirm(self) except -1
    cdef int fail(self, object error) except -1
    cdef int take(self, object channel, object buffer, object old_subtask) except -1
    cdef int take_guarded(self, object channel, object buffer, object old_subtask) except -1
