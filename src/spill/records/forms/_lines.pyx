"""Elements as the JSON lines of `spill cat`, straight from their bytes."""

from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint8_t, uint32_t

from spill.records cimport _elements as e
from spill.records._elements cimport ElementStream
from spill.records._hashes cimport murmur_finish, murmur_step
from spill.records._plan cimport Plan, Walk
from spill.records._rows cimport row_kind_of
from spill.records.forms._form cimport feed_value
from spill.records.forms._json cimport JsonForm
from spill.records.forms._text cimport Text
from spill.runtime._machine cimport load_be32, load_le32, store_be32

from spill.records.forms._objects import ROW_KINDS
from spill.records.forms._readable import readable_text


cdef extern from "string.h" nogil:
    void* memmem(const void* haystack, size_t size, const void* needle, size_t needle_size)


CONTROL_KINDS = (b"watermark", b"latency_marker", b"watermark_status", b"record_attributes", b"internal_watermark")


cdef uint32_t fingerprint_of(const uint8_t* at, Py_ssize_t size) noexcept:
    cdef uint32_t state = 0
    cdef Py_ssize_t index
    for index in range(0, size - 3, 4):
        state = murmur_step(state, load_le32(at + index))
    return murmur_finish(murmur_step(state, load_le32(at + size - 4)), <uint32_t>size) & 0xFFFFFF


def fingerprint(bytes element not None):
    """The 24 bits of an element, with its length field, that end its address."""
    if len(element) < 4:
        raise ValueError("an element has at least its length field")
    return fingerprint_of(element, len(element))


cdef class LineStream(ElementStream):
    """Writes a line for each element to `out`.

    A line starts with `head`. If `address` is given, the element's offset and fingerprint are added to it as
    "at". Without a plan, a record shows the texts that its bytes seem to hold. With `needles`, only a record whose
    bytes or printed value hold one of them is written. `named` is as for a `JsonForm`.
    """

    cdef Text out
    cdef JsonForm form
    cdef Plan plan
    cdef bytes head, address
    cdef bint raw, control
    cdef tuple needles

    def __init__(
        self, Text out not None, Plan plan, bytes head not None, bytes address, raw, control, needles, named=False
    ):
        self.out = out
        self.form = JsonForm(out, named)
        self.plan = plan
        self.head = head
        self.address = address
        self.raw = raw or plan is None
        self.control = control
        self.needles = tuple(needles)

    cdef bint holds_needle(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef bytes needle
        for needle in self.needles:
            if memmem(at, size, <const char*>needle, len(needle)):
                return True
        return False

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Text out = self.out
        cdef Walk walk
        cdef Py_ssize_t line = out.size
        cdef uint8_t mark[4]
        if at[4] > e.RECORD and (self.needles or not self.control):
            return 0
        if at[4] <= e.RECORD and self.plan is not None:
            self.check(self.plan, &walk, at, size)
        out.raw(self.head, len(self.head))
        if at[4] > e.RECORD:
            self.write_control(at)
        elif not self.write_record(at, at + size):
            out.size = line
            return 0
        if self.raw:
            out.literal(b', "element": "')
            out.hex(at + 4, size - 4)
            out.literal(b'"')
        if self.address is not None:
            out.literal(b', "at": "')
            out.raw(self.address, len(self.address))
            out.integer(self.offset)
            out.literal(b".")
            store_be32(mark, fingerprint_of(at, size))
            out.hex(mark + 1, 3)
            out.literal(b'"')
        return out.raw(b"}\n", 2)

    cdef bint write_record(self, const uint8_t* at, const uint8_t* end) except -1:
        """Return whether the line is wanted."""
        cdef Text out = self.out
        cdef const uint8_t* value = e.value_of(at)
        cdef int64_t time = e.timestamp_of(at)
        cdef bint wanted = not self.needles or self.holds_needle(value, end - value)
        cdef Py_ssize_t printed
        if self.control:
            out.literal(b', "kind": "record"')
        out.literal(b', "timestamp": ')
        if time == INT64_MIN:
            out.literal(b"null")
        else:
            out.integer(time)
        if self.plan is None:
            out.literal(b', "text": [')
            for index, text in enumerate(readable_text(value[:end - value]) if wanted else ()):
                out.literal(b", " if index else b"")
                out.string(text)
            out.literal(b"]")
            return wanted
        out.literal(b', "value": ')
        printed = out.size
        feed_value(self.form, &self.plan.program, value, end)
        wanted = wanted or self.holds_needle(out.data + printed, out.size - printed)
        row_kind = row_kind_of(self.plan.program.nodes, value)
        if row_kind:
            out.literal(b', "row_kind": ')
            out.string(ROW_KINDS[row_kind])
        return wanted

    cdef int write_control(self, const uint8_t* at) except -1:
        cdef Text out = self.out
        out.literal(b', "kind": "')
        out.literal(CONTROL_KINDS[at[4] - e.WATERMARK])
        if at[4] == e.WATERMARK_STATUS:
            return out.literal(b'", "idle": true' if load_be32(at + 5) else b'", "idle": false')
        if at[4] == e.RECORD_ATTRIBUTES:
            return out.literal(b'", "backlog": true' if at[5] else b'", "backlog": false')
        out.literal(b'", "timestamp": ')
        out.integer(e.timestamp_of(at))
        if at[4] == e.INTERNAL_WATERMARK:
            out.literal(b', "subpartition": ')
            out.integer(<int32_t>load_be32(at + 5))
        return 0
