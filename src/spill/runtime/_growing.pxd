from cpython.mem cimport PyMem_Realloc


cdef inline int make_room(void* items, Py_ssize_t* capacity, Py_ssize_t count, size_t item_size) except -1:
    """Let the array whose pointer lies at `items` hold `count` items. Its owner frees it with `PyMem_Free`."""
    if count <= capacity[0]:
        return 0
    count = max(count, capacity[0] + capacity[0] // 2)
    cdef void* grown = PyMem_Realloc((<void**>items)[0], count * item_size)
    if not grown:
        raise MemoryError
    (<void**>items)[0] = grown
    capacity[0] = count
    return 0
