"""One Arrow array as it grows. A batch is too small for its offsets to pass 32 bits, even with the largest record."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset

from spill.records._counts cimport rescale
from spill.records.forms.arrow._abi cimport ArrowArray
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide


class NoArrowValue(ValueError):
    """A sound value that its column cannot hold."""

    def __init__(self, path, cause):
        super().__init__(f"Arrow cannot hold {f'field {path}' if path else 'the value'}: {cause}")


cdef int resize(uint8_t** block, Py_ssize_t size) except -1:
    cdef uint8_t* resized = <uint8_t*>realloc(block[0], size)
    if not resized:
        raise MemoryError
    block[0] = resized
    return 0


cdef inline Py_ssize_t bitmap_size(Py_ssize_t bits) noexcept:
    return bits // 8 + 1


@cython.final
cdef class Builder:
    """Made from a `ColumnPlan`. Its buffers are C's, so that any thread can free them without the GIL.

    With `misfits`, it is only tried out: the path of a quantity or a map that does not fit is added there.
    """

    def __cinit__(self, plan, set misfits=None):
        self.misfits = misfits
        self.storage, self.width, self.path, self.key_of, count, children = plan
        if count is not None:
            self.is_count = True
            self.is_verbatim, self.radix, self.multiplier, self.divisor, self.low, self.high = count
        self.children = [Builder(child, misfits) for child in children]

    def __dealloc__(self):
        free(self.validity)
        free(self.values)
        free(self.data)

    cdef int grow(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t before = bitmap_size(self.capacity)
        cdef Py_ssize_t capacity = max(self.length + more, 2 * self.capacity, self.likely_length)
        if self.storage == Storage.BITS:
            resize(&self.values, bitmap_size(capacity))
            memset(self.values + bitmap_size(self.length), 0, bitmap_size(capacity) - bitmap_size(self.length))
        elif self.storage != Storage.FIELDS and self.storage != Storage.NULLS:
            resize(&self.values, (capacity + 1) * self.width)
        if self.values and not self.length:
            memset(self.values, 0, max(self.width, 1))  # the first offset
        if self.validity:
            resize(&self.validity, bitmap_size(capacity))
            memset(self.validity + before, 0xFF, bitmap_size(capacity) - before)
        self.capacity = capacity
        return 0

    cdef int grow_data(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t capacity = max(self.data_size + more + 1, 2 * self.data_capacity, self.likely_data_size)
        resize(&self.data, capacity + SPARE)
        self.data_capacity = capacity
        return 0

    cdef int misfit(self, str path, str cause) except -1:
        if self.misfits is None:
            raise NoArrowValue(path, cause)
        self.misfits.add(path)
        return 0

    cdef int refuse(self, str cause) except -1:
        raise NoArrowValue(self.path, cause)

    cdef int mark_null(self, Py_ssize_t row) except -1:
        """For a row that was added."""
        if not self.validity:
            resize(&self.validity, bitmap_size(self.capacity))
            memset(self.validity, 0xFF, bitmap_size(self.capacity))
        self.validity[row >> 3] &= ~(1 << (row & 7))
        self.null_count += 1
        return 0

    cdef int add_null(self) except -1:
        cdef Builder child
        self.room(1)
        if self.storage == Storage.NULLS:  # which has no buffers
            self.length += 1
            return 0
        if self.storage == Storage.FIELDS:
            for child in self.children:
                child.add_null()
            self.length += 1
        elif self.storage == Storage.SPANS or self.storage == Storage.LISTS:
            self.end_item((<int32_t*>self.values)[self.length])
        elif self.storage == Storage.BITS:
            self.values[self.length >> 3] &= ~(1 << (self.length & 7))
            self.length += 1
        else:
            memset(self.values + self.length * self.width, 0, self.width)
            self.length += 1
        return self.mark_null(self.length - 1)

    cdef int add_count(self, Wide count) except -1:
        cdef const char* why_not = rescale(&count, self.multiplier, self.divisor)
        cdef uint64_t bits = <uint64_t>count
        if why_not or not self.low <= count <= self.high:
            self.misfit(self.path, why_not.decode("ascii") if why_not else "it is out of the column's range")
        if self.width <= 8:
            return self.add_numbers(&bits, NULL, 1)
        self.room(1)
        memcpy(self.values + sizeof(Wide) * self.length, &count, sizeof(Wide))
        self.length += 1
        return 0

    cdef int add_numbers(self, const uint64_t* bits, const uint8_t* nulls, Py_ssize_t count) except -1:
        """`nulls`, if given, marks those that are null."""
        self.room(count)
        cdef Py_ssize_t index, row, first = self.length
        cdef uint8_t* values = self.values + first * self.width
        if self.storage == Storage.BITS:
            for index in range(count):
                row = first + index
                values[row >> 3] = values[row >> 3] & ~(1 << (row & 7)) | (bits[index] & 1) << (row & 7)
        elif self.width == 8:
            memcpy(values, bits, 8 * count)
        elif self.width == 4:
            for index in range(count):
                (<uint32_t*>values)[index] = <uint32_t>bits[index]
        elif self.width == 2:
            for index in range(count):
                (<uint16_t*>values)[index] = <uint16_t>bits[index]
        else:
            for index in range(count):
                values[index] = <uint8_t>bits[index]
        self.length += count
        for index in range(count if nulls else 0):
            if nulls[index]:
                self.mark_null(first + index)
        return 0

    cdef int add_bytes(self, const uint8_t* at, Py_ssize_t size) except -1:
        memcpy(self.data_room(size), at, size)
        self.data_size += size
        return self.end_item(self.data_size)

    cdef void truncate(self, Py_ssize_t length) noexcept:
        """Also drops what was added of an item that was not finished."""
        cdef Builder child
        cdef Py_ssize_t row, inner = length
        for row in range(length, self.length if self.validity else 0):
            self.null_count -= not self.validity[row >> 3] >> (row & 7) & 1
            self.validity[row >> 3] |= 1 << (row & 7)
        self.length = length
        if self.storage == Storage.SPANS or self.storage == Storage.LISTS:
            inner = (<int32_t*>self.values)[length] if length else 0
        if self.storage == Storage.SPANS:
            self.data_size = inner
        for child in self.children:
            child.truncate(inner)

    cdef Py_ssize_t size(self) noexcept:
        """In bytes, and at least one for each value."""
        cdef Builder child
        cdef Py_ssize_t size = self.length * max(self.width, 1) + self.data_size
        for child in self.children:
            size += child.size()
        return size

    cdef int move_to(self, ArrowArray* array) except -1:
        """Give all to an array of zeros, and start anew. Its `release` frees it, also if this fails."""
        cdef Py_ssize_t index
        array.release = release_built
        array.buffers = <const void**>calloc(3, sizeof(void*))
        array.children = <ArrowArray**>calloc(len(self.children) + 1, sizeof(ArrowArray*))
        if not (array.buffers and array.children):
            raise MemoryError
        if not self.capacity:  # not every consumer takes a NULL for a buffer of nothing
            self.likely_length = 0
            self.grow(1)
        if self.storage == Storage.SPANS and not self.data:
            self.likely_data_size = 0
            self.grow_data(0)
        array.length, array.null_count = self.length, self.null_count
        array.n_buffers = 1 if self.storage == Storage.FIELDS else 3 if self.storage == Storage.SPANS else 2
        if self.storage == Storage.NULLS:
            array.n_buffers, array.null_count = 0, self.length
        array.buffers[0], array.buffers[1], array.buffers[2] = self.validity, self.values, self.data
        self.validity = self.values = self.data = NULL
        self.likely_length, self.likely_data_size = self.length, self.data_size + self.data_size // 16
        self.length = self.capacity = self.null_count = self.data_size = self.data_capacity = 0
        for index in range(len(self.children)):
            array.children[index] = <ArrowArray*>calloc(1, sizeof(ArrowArray))
            if not array.children[index]:
                raise MemoryError
            array.n_children += 1
            (<Builder>self.children[index]).move_to(array.children[index])
        return 0


cdef void release_built(ArrowArray* array) noexcept nogil:
    cdef int64_t index
    for index in range(array.n_children):
        release_built(array.children[index])
        free(array.children[index])
    for index in range(array.n_buffers):
        free(<void*>array.buffers[index])
    free(array.buffers)
    free(array.children)
    array.release = NULL
