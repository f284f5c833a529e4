"""Checked values as Python objects."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_DecodeUTF8, PyUnicode_DecodeUTF16, PyUnicode_New
from libc.stdint cimport INT64_MIN, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from spill.records._elements cimport (
    INTERNAL_WATERMARK,
    RECORD,
    WATERMARK,
    WATERMARK_STATUS,
    ElementStream,
    timestamp_of,
    value_of,
)
from spill.records._nodes cimport Format, Node, sign_extended
from spill.records._plan cimport Plan, Walk, fits
from spill.records._rows cimport row_kind_of
from spill.records._strings cimport next_varint
from spill.records._unicode cimport is_all_ascii, is_surrogate
from spill.records.forms._form cimport Form, as_real, feed_value
from spill.runtime._machine cimport load_be32


cdef extern from "Python.h":
    """
    static inline PyObject *spill_new_named_tuple(PyTypeObject *kind, Py_ssize_t items) {
        PyTupleObject *made = PyObject_GC_NewVar(PyTupleObject, kind, items);
    #if PY_VERSION_HEX >= 0x030E0000
        if (made) made->ob_hash = -1;  /* not yet worked out */
    #endif
        return (PyObject *)made;
    }
    """
    # Its `__new__` takes longer than all the rest of a record. The items must be set at once, and it is not tracked.
    object new_named_tuple "spill_new_named_tuple"(PyTypeObject* kind, Py_ssize_t items)
    str from_units "PyUnicode_FromKindAndData"(int unit_size, const void* units, Py_ssize_t count)
    void PyObject_GC_Track(void* value)
    bint PY_LITTLE_ENDIAN
    bint PyType_IS_GC(PyTypeObject* kind)
    int PyObject_GC_IsTracked(PyObject* value)
    void PyObject_GC_UnTrack(void* value)


cdef enum:
    SHORT_STRING = 128

ROW_KINDS = ("insert", "update_before", "update_after", "delete")
KINDS = ROW_KINDS


cdef inline bint may_be_in_cycle(PyObject* value) noexcept:
    """A tuple that holds no such value is hidden from the collector, which spares it a walk over each record."""
    if not PyType_IS_GC(value.ob_type):
        return False
    return value.ob_type != <PyTypeObject*>tuple or PyObject_GC_IsTracked(value)


cdef str any_string(const uint8_t** at, Py_ssize_t count):
    """Take that many varints of UTF-16."""
    cdef uint16_t few[SHORT_STRING]
    cdef uint16_t* units = &few[0] if count <= SHORT_STRING else <uint16_t*>PyMem_Malloc(2 * count)
    cdef bint has_surrogates = False
    cdef int byte_order = -1 if PY_LITTLE_ENDIAN else 1
    cdef Py_ssize_t index
    if not units:
        raise MemoryError
    few[0] = 0  # or gcc warns that an empty string reads it
    try:
        for index in range(count):
            units[index] = next_varint(at)
            has_surrogates |= is_surrogate(units[index])
        if has_surrogates:
            return PyUnicode_DecodeUTF16(<char*>units, 2 * count, "surrogatepass", &byte_order)
        return from_units(2, units, count)
    finally:
        if count > SHORT_STRING:
            PyMem_Free(units)


cdef class ObjectForm(Form):
    """Each value goes on the stack, and a struct or a list takes its items off again. `take` gives the last.

    A Python list as the stack would be resized for nearly every record.
    """

    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.depth):
            Py_DECREF(<object>self.stack[index])
        PyMem_Free(self.stack)

    cdef int push(self, object value) except -1:
        cdef PyObject** grown
        if self.depth == self.capacity:
            grown = <PyObject**>PyMem_Realloc(self.stack, (2 * self.capacity + 8) * sizeof(PyObject*))
            if not grown:
                raise MemoryError
            self.stack, self.capacity = grown, 2 * self.capacity + 8
        Py_INCREF(value)
        self.stack[self.depth] = <PyObject*>value
        self.depth += 1
        return 0

    cdef object take(self):
        if not self.depth:
            raise IndexError("the form holds no value")
        self.depth -= 1
        value = <object>self.stack[self.depth]
        Py_DECREF(value)
        return value

    cdef int null(self) except -1:
        return self.push(None)

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        if node.format == Format.INTEGER:
            return self.push(sign_extended(bits, node.width))
        if node.format == Format.REAL:
            return self.push(as_real(bits, node.width))
        if node.format == Format.BOOLEAN:
            return self.push(bits != 0)
        if node.format == Format.CHAR:
            return self.push(chr(<uint16_t>bits))
        raise NotImplementedError(f"format {<int>node.format} is no number's")

    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1:
        if node.format == Format.TEXT:
            return self.push(PyUnicode_DecodeUTF8(<char*>at, size, "replace"))
        return self.push(at[:size])

    cdef const uint8_t* java_string(self, const uint8_t* at, Py_ssize_t units) except NULL:
        if units < 2 or not is_all_ascii(at, units):  # Python shares the shortest strings
            self.push(any_string(&at, units))
            return at
        text = PyUnicode_New(units, 0x7F)
        memcpy(PyUnicode_DATA(text), at, units)
        self.push(text)
        return at + units

    cdef int name(self, const Node* node, Py_ssize_t index) except -1:
        return self.push((<tuple>node.labels)[index])

    cdef int close(self, const Node* node, Py_ssize_t count) except -1:
        cdef Py_ssize_t index
        cdef tuple items = PyTuple_New(count)
        cdef bint is_tracked = not count
        self.depth -= count
        for index in range(count):  # the tuple takes the stack's references over
            PyTuple_SET_ITEM(items, index, <object>self.stack[self.depth + index])
            is_tracked |= may_be_in_cycle(self.stack[self.depth + index])
        if node.format == Format.TUPLE:
            if not is_tracked:
                PyObject_GC_UnTrack(<void*>items)
            return self.push(items)
        if node.format == Format.LIST:
            return self.push(list(items))
        if node.format == Format.DICT:
            return self.push({(<tuple>node.labels)[index]: items[index] for index in range(count)})
        if node.format == Format.MAPPING:
            mapping = dict(items)
            # Java tells apart some keys that Python merges: 0.0 and -0.0, and arrays of equal bytes.
            return self.push(mapping if len(mapping) == count else list(items))
        raise NotImplementedError(f"format {<int>node.format} has no items")

    cdef Form before_conversion(self):
        return self

    cdef int convert(self, object converter) except -1:
        stored = self.take()
        return self.push(None if stored is None else converter.value(stored))


def decode(Plan plan not None, bytes value not None):
    """One serialised value as an object."""
    cdef Walk walk
    cdef const uint8_t* at = value
    cdef const uint8_t* end = at + len(value)
    if not fits(&plan.program, &walk, at, end):
        raise ValueError(plan.misfit(at, end))
    cdef ObjectForm form = ObjectForm()
    feed_value(form, &plan.program, at, end)
    return form.take()


cdef class ControlMaker:
    """Makes one channel's watermarks and statuses, as objects of these two classes."""

    def __cinit__(self, gate, channel, watermark, status):
        self.gate, self.channel, self.watermark, self.status = gate, channel, watermark, status

    cdef object make(self, const uint8_t* at):
        """None for the other control elements."""
        if at[4] == WATERMARK or at[4] == INTERNAL_WATERMARK:
            return self.watermark(self.gate, self.channel, timestamp_of(at))
        if at[4] == WATERMARK_STATUS:
            return self.status(self.gate, self.channel, load_be32(at + 5) != 0)
        return None


cdef class ValueStream(ElementStream):
    """Appends each record to `found`, as the named tuple `record`, and also what `controls` makes, if it is given."""

    cdef Plan plan
    cdef ObjectForm form
    cdef list found
    cdef object gate, channel
    cdef type record
    cdef ControlMaker controls

    def __init__(self, Plan plan not None, list found not None, gate, channel, type record, ControlMaker controls):
        if not issubclass(record, tuple):
            raise TypeError("a record is a named tuple")
        self.plan = plan
        self.form = ObjectForm()
        self.found = found
        self.gate, self.channel = gate, channel
        self.record, self.controls = record, controls

    cdef int element(self, const uint8_t* at, Py_ssize_t size) except -1:
        cdef Walk walk
        if at[4] > RECORD:
            made = None if self.controls is None else self.controls.make(at)
            if made is not None:
                self.found.append(made)
            return 0
        self.check(self.plan, &walk, at, size)
        feed_value(self.form, &self.plan.program, value_of(at), at + size)
        value = self.form.take()
        timestamp = None if timestamp_of(at) == INT64_MIN else timestamp_of(at)
        row_kind = KINDS[row_kind_of(self.plan.program.nodes, value_of(at))]
        record = new_named_tuple(<PyTypeObject*>self.record, 5)
        set_item(record, 0, self.gate)
        set_item(record, 1, self.channel)
        set_item(record, 2, timestamp)
        set_item(record, 3, value)
        set_item(record, 4, row_kind)
        if may_be_in_cycle(<PyObject*>value):
            PyObject_GC_Track(<void*>record)
        self.found.append(record)
        return 0
