"""The shortest decimal that reads back as a float32."""

from cpython.conversion cimport PyOS_double_to_string, PyOS_string_to_double
from cpython.mem cimport PyMem_Free
from libc.math cimport copysign, fabs, floor, frexp, ldexp, log10, nearbyint


cdef extern from "float.h":
    const int FLT_DIG, FLT_MANT_DIG, FLT_MIN_EXP

cdef enum:
    MOST_DIGITS = 9
    # That of the last digit of the smallest float.
    MOST_PLACES = 45 + MOST_DIGITS
    # A double holds these powers of ten exactly, and a float times these.
    EXACT_POWERS = 22
    EXACT_PRODUCTS = 12

# Far more than the error of scaling a float by a power of ten, as a share of a last digit or of the float's gap.
cdef double MARGIN = 1e-5
cdef double[MOST_PLACES + 1] POWERS = [float(f"1e{places}") for places in range(MOST_PLACES + 1)]


cdef double shortest_single(double value) except? -1:
    """Takes a finite float. Arithmetic settles nearly all, and leaves the close calls to `first_that_reads_back`."""
    cdef double size = fabs(value), scaled, whole, miss, reach
    cdef int digits, exponent, places
    if not size:
        return value
    cdef bint power_of_two = frexp(size, &exponent) == 0.5
    cdef double half_gap = ldexp(0.5, max(exponent, FLT_MIN_EXP) - FLT_MANT_DIG)
    cdef int magnitude = <int>floor(log10(size))
    # A decimal of up to FLT_DIG digits is what its float rounds to at that many, unless the float is subnormal.
    for digits in range(FLT_DIG if exponent >= FLT_MIN_EXP else 1, MOST_DIGITS + 1):
        places = digits - 1 - magnitude
        scaled, reach = shifted(size, places), shifted(half_gap, places)
        whole = nearbyint(scaled)
        miss = fabs(scaled - whole)
        if miss > reach * (1 + MARGIN):
            continue
        if miss > (reach / 2 if power_of_two else reach) * (1 - MARGIN):
            break
        if miss > 0.5 - MARGIN and not 0 <= places <= EXACT_PRODUCTS:
            break
        return copysign(shifted(whole, -places), value) if abs(places) <= EXACT_POWERS else rounded(value, digits)
    return first_that_reads_back(value, digits, power_of_two)


cdef inline double shifted(double value, int places) noexcept:
    return value * POWERS[places] if places >= 0 else value / POWERS[-places]


cdef double first_that_reads_back(double value, int fewest_digits, bint power_of_two) except? -1:
    cdef double candidate
    cdef int digits
    for digits in range(fewest_digits, MOST_DIGITS + 1):
        candidate = rounded(value, digits)
        if power_of_two and not reads_back(candidate, value):
            # The gap above is twice the gap below, so aim at the middle of all that reads back.
            candidate = rounded(value + ldexp(value, -26), digits)
        if reads_back(candidate, value):
            return candidate
    return value


cdef double rounded(double value, int digits) except? -1:
    cdef char* text = PyOS_double_to_string(value, b"e", digits - 1, 0, NULL)
    try:
        return PyOS_string_to_double(text, NULL, NULL)
    finally:
        PyMem_Free(text)


cdef inline bint reads_back(double candidate, double single) noexcept:
    return fabs(candidate) < 3.4028235677973366e38 and <float>candidate == <float>single
