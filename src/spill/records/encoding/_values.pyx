"""What the encoder needs of Python objects. Each raises a `TypeError` or a `ValueError` for one that does not fit."""

from cpython.datetime cimport (
    date,
    date_day,
    date_month,
    date_year,
    datetime,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_second,
    datetime_tzinfo,
    import_datetime,
    time,
    timedelta,
    timedelta_days,
    timedelta_microseconds,
    timedelta_seconds,
)
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_New
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.math cimport isinf
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._counts cimport fits_width, power_of_ten, rescale
from spill.records._nodes cimport Format, Measure, Node
from spill.records._times cimport SECOND, days_since_1970
from spill.records._unicode cimport AFTER_ONE_UNIT, put_units, put_varint, units_size, varint_size
from spill.records.encoding._output cimport Output
from spill.records.forms._objects cimport set_item
from spill.runtime._machine cimport Wide

from collections.abc import Mapping, Set
from datetime import timezone
from decimal import Decimal

from spill.errors import UsageError


cdef extern from "Python.h":
    bint is_ascii "PyUnicode_IS_ASCII"(object)
    int make_ready "__Pyx_PyUnicode_READY"(object) except -1
    uint32_t letter_at "PyUnicode_READ"(int kind, const void* data, Py_ssize_t index)


import_datetime()

cdef tuple BOOLEANS = (True, False)
cdef object UTC = timezone.utc


cdef bint is_other_numpy_scalar(object value, str kinds) except -1:
    """Whether it is masked, or of none of these kinds. NumPy would make a float, or a buffer, of any scalar."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind is None or getattr(value, "ndim", 1):
        return False
    return kind not in kinds or bool(getattr(value, "mask", False))


cdef int number_of(const Node* node, object value, uint64_t* bits) except -1:
    cdef int overflow = 0
    cdef int64_t number
    if node.format == Format.INTEGER:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow or not fits_width(number, node.width) or (node.is_bounded and not node.low <= number <= node.high):
            raise ValueError("it is out of range")
        bits[0] = <uint64_t>number
    elif node.format == Format.REAL:
        if not isinstance(value, (float, int)) and is_other_numpy_scalar(value, "fiubO"):
            raise TypeError(f"{value!r:.40} is no real number")
        real_bits(PyFloat_AsDouble(value), node.width, bits)
    elif node.format == Format.BOOLEAN:
        if value is not True and value is not False and value not in BOOLEANS:
            raise TypeError(f"{value!r:.40} is no boolean")
        bits[0] = 1 if value else 0
    else:
        bits[0] = ord(value)
        if bits[0] >= AFTER_ONE_UNIT:
            raise ValueError("it takes two chars")
    return 0


cdef int real_bits(double real, int width, uint64_t* bits) except -1:
    """A float is the nearest one."""
    cdef float single = <float>real
    cdef uint32_t low
    if width == 8:
        memcpy(bits, &real, 8)
        return 0
    if isinf(single) and not isinf(real):
        raise ValueError("it is out of range")
    memcpy(&low, &single, 4)
    bits[0] = low
    return 0


cdef int64_t days_of(object day) noexcept:
    return days_since_1970(date_year(day), date_month(day), date_day(day))


cdef inline Wide nanoseconds(int64_t days, int64_t seconds, int64_t microseconds) noexcept:
    return <Wide>(86400 * days + seconds) * SECOND + 1000 * microseconds


cdef inline Wide span_of(object span) noexcept:
    return nanoseconds(timedelta_days(span), timedelta_seconds(span), timedelta_microseconds(span))


cdef bint count_of(const Node* node, object value, Wide* count) except -1:
    """Work out a quantity from Python's own class for it. False leaves the value to its type, which also refuses."""
    cdef int64_t seconds
    cdef time clock
    if node.measure == Measure.DIGITS:
        return type(value) is Decimal and digits_of(node, str(value), count)
    if node.measure == Measure.DAYS and type(value) is date:
        count[0] = days_of(value)
        return True
    if node.measure == Measure.MOMENT and type(value) is datetime:
        seconds = 3600 * datetime_hour(value) + 60 * datetime_minute(value) + datetime_second(value)
        count[0] = nanoseconds(days_of(value), seconds, datetime_microsecond(value))
        zone = datetime_tzinfo(value)
        if zone is not None and zone is not UTC:
            offset = value.utcoffset()
            if offset is None:
                return False
            count[0] -= span_of(offset)
    elif node.measure == Measure.CLOCK and type(value) is time and (<time>value).tzinfo is None:
        clock = value
        count[0] = nanoseconds(0, 3600 * clock.hour + 60 * clock.minute + clock.second, clock.microsecond)
    elif node.measure == Measure.SPAN and type(value) is timedelta:
        count[0] = span_of(value)
    else:
        return False
    return rescale(count, 1, power_of_ten(9 - node.scale)) == NULL


cdef bint digits_of(const Node* node, str text, Wide* count) except -1:
    """For a decimal without an exponent, whose digits all fit."""
    cdef Py_ssize_t index, size, point = -1
    cdef const char* letters = PyUnicode_AsUTF8AndSize(text, &size)
    cdef bint is_negative = letters[0] == c"-"
    cdef Wide most = power_of_ten(node.precision - 1)
    count[0] = 0
    for index in range(is_negative, size):
        if letters[index] == c".":
            point = index
        elif c"0" <= letters[index] <= c"9" and count[0] < most:
            count[0] = 10 * count[0] + (letters[index] - c"0")
        else:
            return False
    cdef Py_ssize_t places = 0 if point < 0 else size - 1 - point
    if is_negative:
        count[0] = -count[0]
    return places <= node.scale and rescale(count, power_of_ten(node.scale - places), 1) == NULL


cdef inline int require_str(object value) except -1:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is no string")
    return make_ready(value)


cdef int put_str(Output out, object value) except -1:
    """As a Flink string."""
    require_str(value)
    cdef Py_ssize_t index, length = PyUnicode_GET_LENGTH(value)
    cdef const void* data = PyUnicode_DATA(value)
    cdef int kind = PyUnicode_KIND(value)
    cdef Py_ssize_t units = length, size = length
    cdef uint8_t* at
    if is_ascii(value):
        at = put_varint(out.room(varint_size(length + 1) + length), length + 1)
        memcpy(at, data, length)
        out.cursor = at + length
        return 0
    for index in range(length):
        units += letter_at(kind, data, index) >= AFTER_ONE_UNIT
        size += units_size(letter_at(kind, data, index)) - 1
    at = put_varint(out.room(varint_size(units + 1) + size), units + 1)
    for index in range(length):
        at = put_units(at, letter_at(kind, data, index))
    out.cursor = at
    return 0


cdef int put_buffer(Output out, const Node* node, object value) except -1:
    """Bytes, or a text's UTF-8, with no length."""
    cdef Py_ssize_t size
    cdef const char* data
    if node.format == Format.TEXT:
        require_str(value)
        data = PyUnicode_AsUTF8AndSize(value, &size)
        return out.raw(<const uint8_t*>data, size)
    if type(value) is not bytes:
        try:
            view = memoryview(value)
        except TypeError:
            raise TypeError(f"{value!r:.40} is no bytes") from None
        if view.format == "O" or is_other_numpy_scalar(value, "SV"):  # an array of objects gives its pointers
            raise TypeError(f"{value!r:.40} is no bytes")
        out.room(view.nbytes)
        value = view.tobytes()
    return out.raw(<bytes>value, len(<bytes>value))


cdef inline bint has_names(const Node* node) noexcept:
    """A dict of no fields has all of its names."""
    return node.format == Format.DICT or len(<tuple>node.labels) > 0


cdef tuple fields_of(const Node* node, object value):
    """A struct's `node.count` fields."""
    cdef tuple fields = None, picks = <tuple>node.picks
    if type(value) is tuple and len(<tuple>value) == node.given and node.format == Format.TUPLE:
        fields = value if picks is None else picked(value, picks)
    elif type(value) is dict and (picks is not None or len(<dict>value) == node.given) and has_names(node):
        fields = looked_up(value, <tuple>node.labels)
    if fields is None:
        fields = (<object>node.getters)[type(value)](value)
    if len(fields) != node.count:
        raise TypeError(f"{value!r:.40} does not have the fields that its class names")
    return fields


cdef tuple picked(tuple value, tuple picks):
    cdef Py_ssize_t index
    cdef tuple fields = PyTuple_New(len(picks))
    for index in range(len(picks)):
        set_item(fields, index, value[<Py_ssize_t>picks[index]])
    return fields


cdef tuple looked_up(dict value, tuple labels):
    """None if one is missing."""
    cdef Py_ssize_t index
    cdef PyObject* field
    cdef tuple fields = PyTuple_New(len(labels))
    for index in range(len(labels)):
        field = PyDict_GetItemWithError(value, labels[index])
        if field == NULL:
            return None
        set_item(fields, index, <object>field)
    return fields


cdef tuple items_of(const Node* node, object value):
    """A list's items or a map's pairs, in a tuple, which no code that the encoder calls can change."""
    if type(value) is not list and type(value) is not tuple:
        if node.has_pairs and (type(value) is dict or isinstance(value, Mapping)):
            return tuple(value.items())
        if isinstance(value, (str, bytes, Mapping)) or not hasattr(value, "__len__"):
            raise TypeError(f"{value!r:.40} is no {'map' if node.has_pairs else 'list'}")
    if node.has_pairs:
        return tuple([pair_of(pair) for pair in value])
    return tuple(value)


cdef tuple pair_of(object pair):
    if type(pair) is tuple:
        return pair
    if isinstance(pair, Mapping) and pair.keys() == {"key", "value"}:
        return pair["key"], pair["value"]
    if isinstance(pair, (str, bytes, Mapping, Set)):
        raise TypeError(f"{pair!r:.40} is no pair of a key and a value")
    return tuple(pair)


cdef int64_t timestamp_from(object value) except? -1:
    cdef int overflow = 0
    cdef int64_t number = 0
    try:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
    except TypeError:
        overflow = 1
    if overflow:
        raise UsageError(f"a timestamp is a 64-bit count of milliseconds, not {value!r:.80}")
    return number
