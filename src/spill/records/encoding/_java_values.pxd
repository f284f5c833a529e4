from spill.records._nodes cimport Node
from spill.records.encoding._output cimport Output
from spill.runtime._machine cimport Wide


cdef int put_time(Output out, const Node* node, Wide first, Wide nanoseconds) except -1
cdef int put_digits(Output out, const Node* node, Wide digits) except -1
cdef int finish_big_integer(Output out, Py_ssize_t start) except -1
