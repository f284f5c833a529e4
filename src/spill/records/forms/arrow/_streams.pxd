from spill.records.forms.arrow._abi cimport ArrowArrayStream


cdef int raise_own_error(const ArrowArrayStream* stream) except -1
