"""Text in bytes of an unknown type: as Flink writes strings, in UTF-8 as SQL and Avro do, or as Kryo does.

A first pass marks Flink's strings that go beyond ASCII, since those are no UTF-8. A second gives them out in their
order, among the runs of UTF-8.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.unicode cimport PyUnicode_4BYTE_KIND, PyUnicode_DecodeUTF8, PyUnicode_FromKindAndData
from libc.stdint cimport uint8_t, uint32_t

from itertools import groupby
from unicodedata import category


cdef extern from "Python.h":
    bint Py_UNICODE_ISPRINTABLE(Py_UCS4 code)

cdef enum:
    SHORTEST = 3
    # Longer lengths of two bytes could not be told from letters.
    MOST_UNITS = 1023
    # So many ASCII letters may come before a string's first other one.
    MOST_PLAIN = 125

# What the first pass notes of a byte.
cdef enum:
    IN_STRING = 1
    IS_LENGTH = 2


cdef struct Value:
    const uint8_t* data
    uint8_t* marks
    Py_ssize_t size


cdef struct String:
    # Its units are the bytes from `start` to `end`, and make `length` code points.
    Py_ssize_t start, end, length
    uint32_t codes[MOST_UNITS]


def readable_text(bytes value not None):
    """The runs of text in a value. Numbers can look like text too, so this is for searching, not for decoding.

    Where two readings overlap both are given, since a number that looks like text must not hide the real one.
    """
    cdef bytearray marks = bytearray(len(value))
    cdef Value marked = Value(value, <uint8_t*>PyByteArray_AS_STRING(marks), len(value))
    cdef dict found = {}
    cdef Py_ssize_t end, letters, at = 0, given = 0
    mark_strings(&marked)
    while at < marked.size:
        end = end_of_run(&marked, at, &letters)
        if letters < 2:
            at += 1
            continue
        given = add_strings(found, &marked, given, at)
        add_run(found, &marked, at, end)
        at = end + may_end_kryo_string(&marked, end)
    add_strings(found, &marked, given, marked.size)
    return list(found)


cdef inline bint is_plain(uint32_t byte) noexcept:
    return 0x20 <= byte <= 0x7E


cdef inline bint has_byte(const Value* value, Py_ssize_t at, uint8_t low, uint8_t high) noexcept:
    return at < value.size and low <= value.data[at] <= high


cdef int mark_strings(Value* value) except -1:
    cdef String string
    cdef Py_ssize_t at, inside, other = 0
    for at in range(value.size - 1):
        # The first byte that is no ASCII letter, past the two that a length may have.
        other = max(other, at + 2)
        while other < value.size and is_plain(value.data[other]):
            other += 1
        if value.data[at + 1] < 0x80 and not (other - at - 2 <= MOST_PLAIN and has_byte(value, other, 0x80, 0xFF)):
            continue
        if not may_be_length(value, at) or not read_string(value, at, &string) or not is_likely_text(value, &string):
            continue
        if not value.marks[string.start] & value.marks[string.end - 1] & IN_STRING:
            value.marks[at] |= IS_LENGTH
        for inside in range(string.start, string.end):
            value.marks[inside] |= IN_STRING
    return 0


cdef inline bint may_be_length(const Value* value, Py_ssize_t at) noexcept:
    cdef uint8_t byte = value.data[at]
    if byte >= c" " and value.marks[at] & IN_STRING:  # a letter of the text before
        return False
    return byte >= SHORTEST if byte < 0x80 else has_byte(value, at + 1, 1, MOST_UNITS >> 7)


cdef inline Py_ssize_t end_of_length(const Value* value, Py_ssize_t at) noexcept:
    return at + 2 if has_byte(value, at, 0x80, 0xFF) and at + 1 < value.size else at + 1


cdef bint read_string(const Value* value, Py_ssize_t at, String* string) noexcept:
    """Whether there is a whole string, without ASCII's control characters, whose length is at `at`."""
    cdef const uint8_t* data = value.data
    cdef Py_ssize_t length = 0, start = end_of_length(value, at)
    cdef Py_ssize_t _, units = (data[at] if start == at + 1 else data[at] - 0x80 + (data[at + 1] << 7)) - 1
    cdef uint32_t unit
    if units > min(<Py_ssize_t>MOST_UNITS, value.size - start):
        return False
    at = start
    for _ in range(units):
        if has_byte(value, at, 0x20, 0x7E):
            unit = data[at]
            at += 1
        elif not has_byte(value, at, 0x80, 0xFF):
            return False
        elif has_byte(value, at + 1, 1, 0x7F):
            unit = data[at] & 0x7F | data[at + 1] << 7
            at += 2
        elif has_byte(value, at + 1, 0x80, 0xFF) and has_byte(value, at + 2, 1, 3):
            unit = data[at] & 0x7F | (data[at + 1] & 0x7F) << 7 | data[at + 2] << 14
            at += 3
        else:
            return False
        if 0xDC00 <= unit <= 0xDFFF and length and 0xD800 <= string.codes[length - 1] <= 0xDBFF:
            length -= 1
            unit = 0x10000 + ((string.codes[length] & 0x3FF) << 10 | unit & 0x3FF)
        string.codes[length] = unit
        length += 1
    string.start, string.end, string.length = start, at, length
    return True


cdef bint is_likely_text(const Value* value, const String* string) except -1:
    cdef String later
    cdef Py_ssize_t index
    if string.end - string.start == string.length:  # ASCII, which is a run too
        return False
    for index in range(string.length):
        if not is_plain(string.codes[index]) and not Py_UNICODE_ISPRINTABLE(string.codes[index]):
            return False
    if is_plain(string.codes[0]):
        return True
    # The end of a number and the length of the string after it can pass for one character.
    if read_string(value, string.start + 1, &later) and later.length > string.length:
        return False
    return not (<str>category(chr(string.codes[0]))).startswith("M")


cdef Py_ssize_t add_strings(dict found, const Value* value, Py_ssize_t at, Py_ssize_t last_start) except -1:
    """Those from `at` on whose units start no later than `last_start`. Return where to go on."""
    cdef String string
    while end_of_length(value, at) <= last_start:
        if value.marks[at] & IS_LENGTH and read_string(value, at, &string):
            found[PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, string.codes, string.length)] = None
        at += 1
    return at


cdef Py_ssize_t end_of_run(const Value* value, Py_ssize_t at, Py_ssize_t* letters) noexcept:
    cdef Py_ssize_t size, index
    cdef uint8_t lead
    letters[0] = 0
    while at < value.size:
        lead = value.data[at]
        if not is_plain(lead) and not 0xC2 <= lead <= 0xF4:
            break
        size = 1 if lead < 0x80 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
        for index in range(1, size):
            if not has_byte(value, at + index, 0x80, 0xBF):
                return at
        at += size
        letters[0] += 1
    return at


cdef inline bint may_end_kryo_string(const Value* value, Py_ssize_t at) noexcept:
    """Kryo ends an ASCII string by setting the top bit of its last character."""
    return has_byte(value, at, 0xA0, 0xFE)


cdef inline bint is_alphanumeric(uint8_t byte) noexcept:
    return c"0" <= byte <= c"9" or c"a" <= (byte | 0x20) <= c"z"


cdef int add_run(dict found, const Value* value, Py_ssize_t start, Py_ssize_t end) except -1:
    cdef str text = PyUnicode_DecodeUTF8(<const char*>value.data + start, end - start, "ignore")
    cdef Py_ssize_t unseen = start
    if text.isascii():
        while unseen < end and value.marks[unseen] & IN_STRING:
            unseen += 1
        if may_end_kryo_string(value, end) and not value.marks[end] & IN_STRING:
            if is_alphanumeric(value.data[end] & 0x7F):
                text += chr(value.data[end] & 0x7F)
    while unseen < end and value.data[unseen] < 0x80 and not is_alphanumeric(value.data[unseen]):
        unseen += 1
    if unseen == end or len(text) < SHORTEST:
        return 0
    if text.isprintable():
        found[text] = None
        return 0
    for is_printable, letters in groupby(text, str.isprintable):
        if is_printable and len(part := "".join(letters)) >= SHORTEST:
            found[part] = None
    return 0
