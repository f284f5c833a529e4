"""A radix sort in place. `qsort` is several times slower on millions of numbers, and takes a second array."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

ctypedef fused number:
    uint32_t
    uint64_t

cdef enum:
    DIGITS = 256
    MOST_FOR_INSERTION = 40


cdef void sort_narrow(uint32_t* numbers, Py_ssize_t count) noexcept nogil:
    sort(numbers, count)


cdef void sort_wide(uint64_t* numbers, Py_ssize_t count) noexcept nogil:
    sort(numbers, count)


cdef void sort(number* numbers, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t ends[DIGITS]
    cdef Py_ssize_t index, start = 0
    cdef number differing = 0
    cdef bint is_sorted = True
    cdef int shift = 0
    if count <= MOST_FOR_INSERTION:
        sort_by_insertion(numbers, count)
        return
    for index in range(1, count):
        differing |= numbers[index] ^ numbers[0]
        is_sorted &= numbers[index - 1] <= numbers[index]
    if is_sorted:
        return
    while differing >> shift >= DIGITS:
        shift += 1
    group_by_digit(numbers, count, shift, ends)
    for index in range(DIGITS):
        sort(numbers + start, ends[index] - start)
        start = ends[index]


cdef inline void group_by_digit(number* numbers, Py_ssize_t count, int shift, Py_ssize_t* ends) noexcept nogil:
    """Fill `ends` with where each digit's numbers end."""
    cdef Py_ssize_t free[DIGITS]
    cdef Py_ssize_t index, digit, home, total = 0
    cdef number moved
    memset(ends, 0, DIGITS * sizeof(Py_ssize_t))
    for index in range(count):
        ends[(numbers[index] >> shift) % DIGITS] += 1
    for digit in range(DIGITS):
        free[digit] = total
        total += ends[digit]
        ends[digit] = total
    for digit in range(DIGITS):
        while free[digit] < ends[digit]:
            # Each swap puts one number where it belongs, and none waits for the one before it.
            for index in range(free[digit], ends[digit]):
                moved = numbers[index]
                home = (moved >> shift) % DIGITS
                numbers[index] = numbers[free[home]]
                numbers[free[home]] = moved
                free[home] += 1


cdef inline void sort_by_insertion(number* numbers, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index, place
    cdef number moved
    for index in range(1, count):
        moved, place = numbers[index], index
        while place and numbers[place - 1] > moved:
            numbers[place] = numbers[place - 1]
            place -= 1
        numbers[place] = moved
