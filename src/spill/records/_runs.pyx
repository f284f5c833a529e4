"""Two passes for kernels that take records in bulk: find a run of them with their hash codes, then their key groups.

Neither has a branch that depends on a key, and neither reads outside the bytes that it is given. A run ends at
anything but a whole, sound record, and the caller looks at that alone.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from spill.records._checks cimport fits, key_hash
from spill.records._column_checks cimport check_columns
from spill.records._cursors cimport MARGIN, Cursors
from spill.records._elements cimport LONGEST, RECORD, value_of
from spill.runtime._machine cimport has_vectors, load_be32, load_be64, load_le64, prefetch
from spill.records._hashes cimport group_of_code, long_hash, spread
from spill.records._nodes cimport Hashing, Program, Shortcut
from spill.records._plan cimport Plan
from spill.records._walk cimport Walk


cdef extern from *:
    """
    #include "machine.h"
    static SPILL_VECTORISED int spill_assign_groups(uint32_t *, Py_ssize_t, uint32_t, uint32_t, uint32_t);
    /* A function here that is inlined loses the checks of what is constant in the call, so none is left to chance. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """


cdef enum:
    # How far ahead of the record at hand to ask for memory.
    AHEAD = 4096
    LARGE = 768
    # Fewer records are checked sooner one by one.
    WORTH_COLUMNS = 12

cdef bint WITH_VECTORS = has_vectors()


cdef inline Py_ssize_t record_size(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """With its length field, or 0 if no whole record starts here."""
    if end - at < 5 or at[4] > RECORD:
        return 0
    cdef int64_t length = load_be32(at)
    return 4 + length if (1 if at[4] else 9) <= length <= end - at - 4 else 0


cdef void find_records(const Program* program, const uint8_t* at, const uint8_t* end, Run* run) noexcept nogil:
    """Without a key, the codes mean nothing."""
    cdef Shortcut shortcut = program.shortcut
    end = at + min(end - at, 4 + LONGEST)
    if shortcut.width:
        run.count = find_fixed(shortcut.head, shortcut.width == 8, shortcut.tail, at, end, run)
    else:
        run.count = find_any(program, at, end, run)


cdef Py_ssize_t find_any(const Program* program, const uint8_t* at, const uint8_t* end, Run* run) noexcept nogil:
    cdef Cursors cursors
    cdef Walk walk
    cdef Py_ssize_t index, count = frame_records(at, end, run, &cursors)
    check_together(program, run, count, end, &cursors)
    cdef bint have_all_passed = memcmp(cursors.at, cursors.ends, cursors.count * sizeof(cursors.at[0])) == 0
    for index in range(cursors.count if have_all_passed else 0, count):
        if index >= cursors.count or cursors.at[index] != cursors.ends[index]:
            if not fits(program, &walk, value_of(run.starts[index]), run.starts[index + 1]):
                return index
            run.keys[index] = key_hash(program, &walk)
    return count


cdef inline void check_together(
    const Program* program, Run* run, Py_ssize_t count, const uint8_t* end, Cursors* cursors
) noexcept nogil:
    """Take as many of the run's first records as can go column by column."""
    while count and end - run.starts[count] < MARGIN:
        count -= 1
    cursors.count = count if count >= WORTH_COLUMNS else 0
    if cursors.count:
        cursors.program, cursors.data, cursors.codes = program, run.starts[0], run.keys
        cursors.limit = cursors.ends[count - 1] + 1
        check_columns(cursors)


cdef inline Py_ssize_t frame_records(
    const uint8_t* start, const uint8_t* end, Run* run, Cursors* cursors
) noexcept nogil:
    """Note where the whole records lie, and return their count."""
    cdef const uint8_t* at = start
    cdef Py_ssize_t size, count = 0
    while count < RUN_LENGTH:
        size = record_size(at, end)
        if not size:
            break
        prefetch_like(at, size)
        run.starts[count], cursors.at[count], cursors.ends[count] = at, value_of(at) - start, at + size - start
        at += size
        count += 1
    run.starts[count] = at
    return count


cdef inline void prefetch_like(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    """Ask for as much memory further on as this record takes, or for a large one, for where others may start."""
    cdef Py_ssize_t line
    if size > LARGE:
        prefetch(at, 8 * size)
        return
    prefetch(at, AHEAD)
    prefetch(at, AHEAD + 64)
    for line in range(128, size if size > 192 else 0, 64):
        prefetch(at, AHEAD + line)


cdef Py_ssize_t find_fixed(
    Py_ssize_t head, bint is_long, Py_ssize_t tail, const uint8_t* at, const uint8_t* end, Run* run
) noexcept nogil:
    """Records like the first have its size, so no step waits for a length to be loaded."""
    cdef Py_ssize_t size = record_size(at, end)
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t key, most
    cdef uint64_t header
    if size and value_of(at) - at + head + (8 if is_long else 4) + tail == size:
        key = value_of(at) - at + head
        most = min(RUN_LENGTH, (end - at) // size)
        header = load_le64(at) << 24  # the length and the tag
        while count < most and load_le64(at) << 24 == header:
            prefetch(at, AHEAD)
            run.starts[count] = at
            run.keys[count] = long_hash(load_be64(at + key)) if is_long else load_be32(at + key)
            count += 1
            at += size
    run.starts[count] = at
    return count


cdef int assign_with_vectors "spill_assign_groups"(
    uint32_t* keys, Py_ssize_t count, uint32_t groups, uint32_t first, uint32_t stop
) noexcept nogil:
    return assign_groups(keys, count, groups, first, stop)


cdef inline int assign_groups(
    uint32_t* keys, Py_ssize_t count, uint32_t groups, uint32_t first, uint32_t stop
) noexcept nogil:
    """Turn hash codes into key groups, and return whether any lies outside `first` to before `stop`."""
    cdef int shift = 31
    while 1U << (shift - 31) < groups:
        shift += 1
    # Vectors cannot divide. For numbers below 2**31, a product with this reciprocal gives the exact quotient.
    cdef uint32_t reciprocal = <uint32_t>(((1ULL << shift) + groups - 1) // groups)
    cdef uint32_t number
    cdef int stray = 0
    cdef Py_ssize_t index
    for index in range(count):
        number = spread(keys[index])
        keys[index] = number - <uint32_t>(<uint64_t>number * reciprocal >> shift) * groups
        stray |= keys[index] - first >= stop - first
    return stray


cdef void group_keys(const Program* program, Run* run, uint32_t groups, uint32_t first, uint32_t stop) noexcept nogil:
    """Also ends the run before the first record that has no group from `first` to before `stop`."""
    cdef Py_ssize_t index
    if program.hashing != Hashing.FLINK:
        for index in range(run.count):
            run.keys[index] = group_of_code(program, run.keys[index], groups)
    elif WITH_VECTORS:
        if not assign_with_vectors(run.keys, run.count, groups, first, stop):
            return
    elif not assign_groups(run.keys, run.count, groups, first, stop):
        return
    for index in range(run.count):
        if not first <= run.keys[index] < stop:
            run.count = index
            return


def codes_by_column(Plan plan not None, const uint8_t[::1] data not None):
    """For comparing the two checked walks: each record's hash code, or None, as far as they go column by column."""
    cdef Cursors cursors
    cdef Run run
    if not 0 < data.shape[0] <= LONGEST:
        raise ValueError("there is no data, or too much")
    cdef const uint8_t* end = &data[0] + data.shape[0]
    check_together(&plan.program, &run, frame_records(&data[0], end, &run, &cursors), end, &cursors)
    return [<int32_t>run.keys[n] if cursors.at[n] == cursors.ends[n] else None for n in range(cursors.count)]


def uses_vectors():
    return WITH_VECTORS
