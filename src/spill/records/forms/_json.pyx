"""Checked values as JSON, straight from their bytes."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint8_t, uint16_t, uint64_t

from spill.records._nodes cimport Format, Node, sign_extended
from spill.records._unicode cimport next_code_point
from spill.records.forms._form cimport Form, as_real
from spill.records.forms._objects cimport ObjectForm
from spill.records.forms._text cimport Text


cdef inline bint is_object(JsonForm form, const Node* node) noexcept:
    return node.format == Format.DICT or (form.named and node.labels != NULL and len(<tuple>node.labels) > 0)


cdef class JsonForm(Form):
    """Appends each value to `out`. If `named`, a tuple or a row whose fields have names is an object."""

    def __cinit__(self, Text out not None, bint named=False):
        self.named = named
        self.out = out
        self.stored = ObjectForm()

    cdef int null(self) except -1:
        return self.out.literal(b"null")

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        if node.format == Format.INTEGER:
            return self.out.integer(sign_extended(bits, node.width))
        if node.format == Format.REAL:
            return self.out.real(as_real(bits, node.width), node.width == 4)
        if node.format == Format.BOOLEAN:
            return self.out.literal(b"true" if bits else b"false")
        if node.format == Format.CHAR:
            return self.out.string(chr(<uint16_t>bits))
        raise NotImplementedError(f"format {<int>node.format} is no number's")

    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1:
        if node.format == Format.TEXT:
            return self.out.string(PyUnicode_DecodeUTF8(<char*>at, size, "replace"))
        return self.out.base64(at, size)

    cdef const uint8_t* java_string(self, const uint8_t* at, Py_ssize_t units) except NULL:
        cdef Text out = self.out
        cdef Py_ssize_t plain = 0
        while plain < units and c" " <= at[plain] <= c"~" and at[plain] != c'"' and at[plain] != c"\\":
            plain += 1
        out.raw(b'"', 1)
        out.raw(<const char*>at, plain)
        at += plain
        units -= plain
        while units:
            out.character(next_code_point(&at, &units))
        out.raw(b'"', 1)
        return at

    cdef int name(self, const Node* node, Py_ssize_t index) except -1:
        return self.out.string((<tuple>node.labels)[index])

    cdef int open(self, const Node* node) except -1:
        return self.out.raw(b"{" if is_object(self, node) else b"[", 1)

    cdef int item(self, const Node* node, Py_ssize_t index) except -1:
        if index:
            self.out.raw(b", ", 2)
        if is_object(self, node):
            self.out.string((<tuple>node.labels)[index])
            self.out.raw(b": ", 2)
        return 0

    cdef int close(self, const Node* node, Py_ssize_t count) except -1:
        return self.out.raw(b"}" if is_object(self, node) else b"]", 1)

    cdef Form before_conversion(self):
        return self.stored

    cdef int convert(self, object converter) except -1:
        stored = self.stored.take()
        if stored is None:
            return self.null()
        printed = converter.printed(stored)
        return self.out.string(printed) if isinstance(printed, str) else self.out.integer(printed)
