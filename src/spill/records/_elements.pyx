"""Joins one channel's elements across buffers. Every kernel that reads elements derives from this.

An element is a big-endian int32 length, a tag byte and a body; the length counts the tag. A buffer may end
anywhere, even inside the length.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy

from spill.runtime._machine cimport load_be32
from spill.records._hashes cimport NO_GROUP, group_of_code
from spill.records._plan cimport Plan, Walk, fits, key_hash

from spill.errors import ElementError, UsageError

MAX_ELEMENT_SIZE = LONGEST

# By tag: the length of a control element, and the least length of a record.
cdef int[7] LENGTHS = [9, 1, 9, 29, 5, 2, 13]


cdef int extend(bytearray target, const uint8_t* data, Py_ssize_t size) except -1:
    cdef Py_ssize_t old = len(target)
    PyByteArray_Resize(target, old + size)
    memcpy(PyByteArray_AS_STRING(target) + old, data, size)
    return 0


cdef class ElementStream:
    """On its own it only checks the framing. `offset` is where the next element starts in the channel."""

    def __cinit__(self):
        self.remainder = bytearray()

    cdef Py_ssize_t frame(self, const uint8_t* at, Py_ssize_t available) except -1:
        """Check as much of an element's start as is there. Return its size with the length field, at least 5."""
        if available < 4:
            return 5
        cdef int32_t length = <int32_t>load_be32(at)
        if not 0 < length <= LONGEST:
            cause = f"an element declares {length} bytes; the least is 1, and the limit {LONGEST}"
            raise ElementError(ElementError.DAMAGE, self.offset, cause)
        if available > 4:
            if at[4] > INTERNAL_WATERMARK:
                raise ElementError(ElementError.DAMAGE, self.offset, f"an element has the unknown tag {at[4]}")
            if length < LENGTHS[at[4]] or (at[4] > RECORD and length > LENGTHS[at[4]]):
                cause = f"an element with tag {at[4]} cannot have {length} bytes"
                raise ElementError(ElementError.DAMAGE, self.offset, cause)
            if at[4] == WATERMARK_STATUS and available >= 9 and <int32_t>load_be32(at + 5) not in (0, -1):
                raise ElementError(ElementError.DAMAGE, self.offset, "a watermark status is neither active nor idle")
        return 4 + length

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        """Take one whole element, with its length field."""
        return 0

    cdef Py_ssize_t consume(self, const uint8_t* at, Py_ssize_t size) except -1:
        """Take the whole elements at the start of the bytes, and return how many bytes those were."""
        cdef Py_ssize_t done = 0
        cdef Py_ssize_t total = self.frame(at, size)
        while total <= size - done:
            self.element(at + done, total)
            done += total
            self.offset += total
            total = self.frame(at + done, size - done)
        return done

    cdef Py_ssize_t join(self, const uint8_t* at, Py_ssize_t size) except -1:
        """Add to the remainder until it is whole. It grows as bytes arrive, never by a declared length."""
        cdef Py_ssize_t done = 0
        cdef Py_ssize_t missing
        cdef const uint8_t* held
        while True:
            held = <const uint8_t*>PyByteArray_AS_STRING(self.remainder)
            missing = self.frame(held, len(self.remainder)) - len(self.remainder)
            if not missing:
                self.consume(held, len(self.remainder))
                PyByteArray_Resize(self.remainder, 0)
                return done
            if done == size:
                return done
            missing = min(missing, size - done)
            extend(self.remainder, at + done, missing)
            done += missing

    cdef int check(self, Plan plan, Walk* walk, const uint8_t* at, Py_ssize_t size) except -1:
        """Raise unless the record is exactly one value of the plan's type."""
        if not fits(&plan.program, walk, value_of(at), at + size):
            raise ElementError(ElementError.TYPE, self.offset, plan.misfit(value_of(at), at + size))
        return 0

    cdef Py_ssize_t group_of(self, Plan plan, const Walk* walk, uint32_t groups) except -1:
        """The key group of the record that `check` has just accepted."""
        cdef uint32_t group = group_of_code(&plan.program, key_hash(&plan.program, walk), groups)
        if group == NO_GROUP:
            raise ElementError(ElementError.KEY, self.offset, plan.why_no_group(groups))
        return group

    cdef int check_group(self, uint32_t group, uint32_t first, uint32_t stop) except -1:
        """Raise unless the record's key group is one of those from `first` to before `stop`."""
        if not first <= group < stop:
            owned = f"the subtask that held it owned groups {first} to {stop - 1}"
            raise ElementError(ElementError.KEY, self.offset, f"the record's key is in key group {group}, but {owned}")
        return 0

    def feed(self, buffer):
        """Take the channel's next bytes. After an error the stream takes no more."""
        cdef Py_buffer view
        cdef Py_ssize_t done = 0
        if self.busy:
            raise UsageError("the channel has failed, or is being read by another thread")
        PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
        self.busy = True
        try:
            if len(self.remainder):
                done = self.join(<const uint8_t*>view.buf, view.len)
            if done < view.len:
                done += self.consume(<const uint8_t*>view.buf + done, view.len - done)
                extend(self.remainder, <const uint8_t*>view.buf + done, view.len - done)
        finally:
            PyBuffer_Release(&view)
        self.busy = False

    @property
    def held(self):
        """The head of an element that has not arrived in full."""
        return bytes(self.remainder)

    def end(self):
        """Raise if the channel stops inside an element."""
        cdef Py_ssize_t held = len(self.remainder)
        if held >= 4:
            total = self.frame(<const uint8_t*>PyByteArray_AS_STRING(self.remainder), held)
            cause = f"the channel ends inside an element: only {held} of its {total} bytes are there"
            raise ElementError(ElementError.DAMAGE, self.offset, cause)
        if held:
            raise ElementError(ElementError.DAMAGE, self.offset, "the channel ends inside an element's length")


cdef class Splitter(ElementStream):
    """Appends (offset, element with its length field) to `found`, for work that is done record by record."""

    cdef list found

    def __init__(self, list found not None):
        self.found = found

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        self.found.append((self.offset, at[:size]))
        return 0
