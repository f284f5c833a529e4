from spill.records.forms._form cimport Form


cdef class ObjectForm(Form):
    cdef list stack

    cdef object take(self)
