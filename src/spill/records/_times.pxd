# Java's classes of time: their parts as Flink writes them, the counts that those come to, and their hash codes.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from spill.records._counts cimport floor_divided
from spill.records._hashes cimport long_hash
from spill.records._nodes cimport LOCAL_DATE, LOCAL_DATE_TIME, LOCAL_TIME, TimeClass
from spill.runtime._machine cimport load_be32, load_be64, store_be32


cdef enum:
    DATE_SIZE = 6
    LAST_YEAR = 999_999_999
    MILLISECOND = 1_000_000
    SECOND = 1_000_000_000
    SECONDS_OF_DAY = 86_400
    DAYS_OF_400_YEARS = 146_097
    # From the first of March of the year 0.
    DAYS_TO_1970 = 719_468


cdef inline int64_t days_since_1970(int64_t year, int month, int day) noexcept nogil:
    """A year is taken to start in March, which puts its leap day last."""
    year -= month <= 2
    cdef int64_t era = <int64_t>floor_divided(year, 400)
    year -= 400 * era
    cdef int64_t of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    return DAYS_OF_400_YEARS * era + 365 * year + year // 4 - year // 100 + of_year - DAYS_TO_1970


cdef inline int64_t days_at(const uint8_t* date) noexcept nogil:
    return days_since_1970(<int32_t>load_be32(date), date[4], date[5])


cdef inline void store_date(uint8_t* date, int64_t days) noexcept nogil:
    cdef int64_t era = <int64_t>floor_divided(days + DAYS_TO_1970, DAYS_OF_400_YEARS)
    cdef int64_t of_era = days + DAYS_TO_1970 - DAYS_OF_400_YEARS * era
    cdef int64_t year = (of_era - of_era // 1460 + of_era // 36524 - of_era // 146096) // 365
    cdef int64_t of_year = of_era - (365 * year + year // 4 - year // 100)
    cdef int64_t since_march = (5 * of_year + 2) // 153
    store_be32(date, <uint32_t>(400 * era + year + (since_march >= 10)))
    date[4] = (since_march + 2) % 12 + 1
    date[5] = of_year - (153 * since_march + 2) // 5 + 1


cdef inline bint is_date(const uint8_t* date) noexcept nogil:
    cdef int32_t year = <int32_t>load_be32(date)
    cdef int month = date[4], last_day = 30 + ((month + (month >> 3)) & 1)
    if month == 2:
        last_day = 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return -LAST_YEAR <= year <= LAST_YEAR and 1 <= month <= 12 and 1 <= date[5] <= last_day


cdef inline int64_t nanoseconds_at(const uint8_t* clock) noexcept nogil:
    return <int64_t>(3600 * clock[0] + 60 * clock[1] + clock[2]) * SECOND + load_be32(clock + 3)


cdef inline void store_clock(uint8_t* clock, int64_t nanoseconds) noexcept nogil:
    cdef int64_t seconds = nanoseconds // SECOND
    clock[0], clock[1], clock[2] = seconds // 3600, seconds // 60 % 60, seconds % 60
    store_be32(clock + 3, nanoseconds % SECOND)


cdef inline bint is_clock(const uint8_t* clock) noexcept nogil:
    return clock[0] < 24 and clock[1] < 60 and clock[2] < 60 and load_be32(clock + 3) < SECOND


cdef inline bint is_time(TimeClass kind, const uint8_t* at) noexcept nogil:
    if kind == LOCAL_DATE:
        return is_date(at)
    if kind == LOCAL_TIME:
        return is_clock(at)
    if kind == LOCAL_DATE_TIME:
        return is_date(at) and is_clock(at + DATE_SIZE)
    # A Timestamp has the second's milliseconds in both of its numbers.
    return (<int64_t>load_be64(at) % 1000 + 1000) % 1000 == load_be32(at + 8) // MILLISECOND


cdef inline int64_t counts_at(TimeClass kind, const uint8_t* at, int64_t* nanoseconds) noexcept nogil:
    """Return the one number that it gives, or the first of its pair."""
    if kind == LOCAL_TIME:
        return nanoseconds_at(at)
    if kind == LOCAL_DATE:
        return days_at(at)
    if kind == LOCAL_DATE_TIME:
        nanoseconds[0] = nanoseconds_at(at + DATE_SIZE)
        return days_at(at)
    nanoseconds[0] = load_be32(at + 8)
    return <int64_t>floor_divided(<int64_t>load_be64(at), 1000)


cdef inline uint32_t date_hash(const uint8_t* date) noexcept nogil:
    cdef uint32_t year = load_be32(date)
    return year & 0xFFFFF800U ^ ((year << 11) + (date[4] << 6) + date[5])


cdef inline uint32_t time_hash(TimeClass kind, const uint8_t* at) noexcept nogil:
    if kind == LOCAL_DATE:
        return date_hash(at)
    if kind == LOCAL_TIME:
        return long_hash(nanoseconds_at(at))
    if kind == LOCAL_DATE_TIME:
        return date_hash(at) ^ long_hash(nanoseconds_at(at + DATE_SIZE))
    return long_hash(load_be64(at))
