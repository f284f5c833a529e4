"""A growing buffer of JSON text in UTF-8, with one writer for each kind of scalar."""

cimport cython
from cpython.conversion cimport Py_DTSF_ADD_DOT_0, PyOS_double_to_string
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport fabs, isinf, isnan, nearbyint, signbit
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from spill.records.forms._singles cimport shortest_single

cdef const char* DIGITS = b"0123456789abcdef"
cdef const char* BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


cdef inline bint needs_escape(uint32_t code) noexcept:
    """Beyond what JSON demands: whatever a terminal obeys, splits lines on, or UTF-8 cannot hold."""
    return (
        code < 0x20
        or 0x7F <= code <= 0x9F
        or 0x2028 <= code <= 0x202E
        or 0x2066 <= code <= 0x2069
        or 0xD800 <= code <= 0xDFFF
    )


@cython.final
cdef class Text:
    def __dealloc__(self):
        PyMem_Free(self.data)

    def __len__(self):
        return self.size

    def take(self):
        """Return the text so far, and start anew."""
        text = self.data[:self.size] if self.size else b""
        self.size = 0
        return text

    cdef int grow(self, Py_ssize_t most) except -1:
        cdef Py_ssize_t capacity = self.size + self.size // 2 + most + 4096
        cdef uint8_t* grown = <uint8_t*>PyMem_Realloc(self.data, capacity)
        if not grown:
            raise MemoryError
        self.data, self.capacity = grown, capacity
        return 0

    cdef int integer(self, int64_t value) except -1:
        cdef char digits[20]
        cdef int at = 20
        cdef uint64_t rest = 0 - <uint64_t>value if value < 0 else <uint64_t>value
        while at == 20 or rest:
            at -= 1
            digits[at] = DIGITS[rest % 10]
            rest //= 10
        if value < 0:
            at -= 1
            digits[at] = b"-"
        return self.raw(digits + at, 20 - at)

    cdef int real(self, double value, bint single) except -1:
        cdef char* text
        cdef int64_t scaled
        cdef uint8_t* out
        if isnan(value):
            return self.literal(b'"NaN"')
        if isinf(value):
            return self.literal(b'"-Infinity"' if value < 0 else b'"Infinity"')
        if single:
            value = shortest_single(value)
        # A decimal of up to 15 digits that reads back as the value is its shortest form. Most amounts are such.
        scaled = <int64_t>nearbyint(fabs(value) * 1e4) if fabs(value) < 1e11 else -1
        if scaled >= 0 and scaled / 1e4 == fabs(value):
            if signbit(value):
                self.literal(b"-")
            self.integer(scaled // 10000)
            out = self.room(5)
            out[0], out[1], out[2] = b".", DIGITS[scaled // 1000 % 10], DIGITS[scaled // 100 % 10]
            out[3], out[4] = DIGITS[scaled // 10 % 10], DIGITS[scaled % 10]
            self.size += 5 if scaled % 10 else 4 if scaled % 100 else 3 if scaled % 1000 else 2
            return 0
        text = PyOS_double_to_string(value, b"r", 0, Py_DTSF_ADD_DOT_0, NULL)
        try:
            return self.literal(text)
        finally:
            PyMem_Free(text)

    cdef int character(self, uint32_t code) except -1:
        """One code point inside a string."""
        cdef uint8_t* out = self.room(6)
        cdef int size, index
        if code == b'"' or code == b"\\" or (8 <= code <= 13 and code != 11):
            out[0], out[1] = b"\\", (<const char*>b"btn fr")[code - 8] if code <= 13 else <char>code
            size = 2
        elif needs_escape(code):
            out[0], out[1] = b"\\", b"u"
            for index in range(4):
                out[2 + index] = DIGITS[code >> (12 - 4 * index) & 15]
            size = 6
        elif code < 0x80:
            out[0] = code
            size = 1
        else:
            size = 2 if code < 0x800 else 3 if code < 0x10000 else 4
            out[0] = (0xF00 >> size | code >> 6 * (size - 1)) & 0xFF
            for index in range(1, size):
                out[index] = 0x80 | code >> 6 * (size - 1 - index) & 0x3F
        self.size += size
        return 0

    cdef int string(self, str text) except -1:
        cdef Py_UCS4 code
        self.literal(b'"')
        for code in text:
            self.character(code)
        return self.literal(b'"')

    cdef int hex(self, const uint8_t* data, Py_ssize_t size) except -1:
        """Without quotes."""
        cdef uint8_t* out = self.room(2 * size)
        cdef Py_ssize_t index
        for index in range(size):
            out[2 * index], out[2 * index + 1] = DIGITS[data[index] >> 4], DIGITS[data[index] & 15]
        self.size += 2 * size
        return 0

    cdef int base64(self, const uint8_t* data, Py_ssize_t size) except -1:
        cdef Py_ssize_t at, left
        cdef uint32_t bits
        self.literal(b'"')
        cdef uint8_t* out = self.room((size + 2) // 3 * 4)
        for at in range(0, size, 3):
            left = size - at
            bits = data[at] << 16 | (data[at + 1] << 8 if left > 1 else 0) | (data[at + 2] if left > 2 else 0)
            out[0], out[1] = BASE64[bits >> 18], BASE64[bits >> 12 & 63]
            out[2] = BASE64[bits >> 6 & 63] if left > 1 else c"="
            out[3] = BASE64[bits & 63] if left > 2 else c"="
            out += 4
        self.size = out - self.data
        return self.literal(b'"')
