"""Many small channels in one buffer, so that a kernel can go through them without Python."""

from cpython.mem cimport PyMem_Free


cdef class Pack:
    """Some channels that follow each other in a table. A class derived from it fills it.

    It has the bytes of each that is small and soundly stored. Any other is to be read as a bundle, which says what
    is wrong with it.
    """

    def __dealloc__(self):
        PyMem_Free(self.channels)
        PyMem_Free(self.data)

    cdef const Packed* packed(self, Py_ssize_t index) except NULL:
        if not 0 <= index < self.count:
            raise IndexError(index)
        return self.channels + index

    def __len__(self):
        return self.count

    def __iter__(self):
        """Each channel's (subtask, (gate, number in the gate), what `bytes_of` gives, whether it is complete)."""
        cdef Packed packed
        cdef Py_ssize_t index
        for index in range(self.count):
            packed = self.channels[index]
            yield packed.subtask, (packed.gate, packed.channel), self.bytes_of(index), packed.complete

    def place(self, Py_ssize_t index):
        """The channel's (subtask, gate, number in the gate)."""
        cdef const Packed* packed = self.packed(index)
        return packed.subtask, packed.gate, packed.channel

    def has(self, Py_ssize_t index):
        return not self.packed(index).missing

    cpdef bytes bytes_of(self, Py_ssize_t index):
        """All the channel's bytes, or None if the pack does not have them."""
        cdef const Packed* packed = self.packed(index)
        return None if packed.missing else self.data[packed.start:packed.start + packed.size]
