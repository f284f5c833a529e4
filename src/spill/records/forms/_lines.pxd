from libc.stdint cimport uint8_t

from spill.records._plan cimport Plan, Walk
from spill.records.forms._text cimport Text


cdef int write_key(Text out, Plan plan, const Walk* walk, const uint8_t* end) except -1
