# Where each record of a run is, while the run is checked column by column.
#
# A cursor only moves forward, and never past `limit`, which is behind the run's last record. So a step need not
# compare it with its own record's end: one that has passed that end stays past it. A cursor at `limit` has failed.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from spill.records._nodes cimport Program


cdef enum:
    RUN_LENGTH = 256
    MOST_AHEAD = 56
    # So many bytes can be read behind the run's last record: `MOST_AHEAD`, a length, and the reach of the vectors.
    MARGIN = 128
    SUMMARY_SIZE = 32
    NO_SUMMARY = -SUMMARY_SIZE


cdef struct Summary:
    # Which bits any record has, and which all have, in the bytes from `start` on behind some place of each.
    int32_t start
    uint8_t in_any[SUMMARY_SIZE]
    uint8_t in_all[SUMMARY_SIZE]


cdef struct Cursors:
    const Program* program
    Py_ssize_t count
    uint32_t* codes
    # Places count from here. They have 32 bits, so that a vector holds many.
    const uint8_t* data
    int32_t limit
    # Record `i` is at `at[i] + ahead`, so that a field of fixed width moves all cursors with one addition.
    int32_t ahead
    int32_t at[RUN_LENGTH]
    int32_t ends[RUN_LENGTH]
    # Of the bytes behind `at`.
    Summary summary


cdef inline int32_t moved(int32_t at, int32_t distance, int32_t limit) noexcept nogil:
    return at + min(distance, limit - at)


cdef inline void restart(Cursors* cursors) noexcept nogil:
    """For a step that has put `at` where each record now is."""
    cursors.ahead, cursors.summary.start = 0, NO_SUMMARY


cdef inline void settle(Cursors* cursors) noexcept nogil:
    """Make `ahead` 0."""
    cdef int32_t ahead = cursors.ahead, limit = cursors.limit
    cdef Py_ssize_t index
    for index in range(cursors.count if ahead else 0):
        cursors.at[index] = moved(cursors.at[index], ahead, limit)
    restart(cursors)


cdef inline void advance(Cursors* cursors, int32_t distance) noexcept nogil:
    cursors.ahead = min(<int64_t>cursors.ahead + distance, cursors.limit)
    if cursors.ahead > MOST_AHEAD:
        settle(cursors)


cdef inline int32_t either(int32_t is_first, int32_t first, int32_t second) noexcept nogil:
    """For a choice that no branch predictor can guess. `is_first` is 0 or 1."""
    return second ^ (first ^ second) & -is_first
