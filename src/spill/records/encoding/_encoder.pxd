from spill.records._nodes cimport Program
from spill.records._plan cimport Plan
from spill.records.encoding._output cimport Output
from spill.records.forms.arrow._cells cimport Cell


cdef int put_object(Output out, const Program* program, object value, int row_kind) except -1
cdef int put_cell(Output out, const Program* program, const Cell* cell, int row_kind) except -1
cdef object misfit(Plan plan, Output out, str subject, object error)
cdef int row_kind_number(Plan plan, object row_kind) except -1
