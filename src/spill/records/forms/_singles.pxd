cdef double shortest_single(double value) except? -1
