from spill.records.forms._form cimport Form
from spill.records.forms._objects cimport ObjectForm
from spill.records.forms._text cimport Text


cdef class JsonForm(Form):
    cdef Text out
    cdef ObjectForm stored
    cdef bint named
