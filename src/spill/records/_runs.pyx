"""Two passes for kernels that take records in bulk: find a run of them with their hash codes, then their key groups.

Neither has a branch that depends on a key, and neither reads outside the bytes that it is given. A run ends at
anything but a whole, sound record, and the caller looks at that alone.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from spill.records._elements cimport LONGEST, RECORD, value_of
from spill.runtime._machine cimport load_be32, load_be64, load_le64, prefetch
from spill.records._hashes cimport fold_eight, group_of_code, long_hash, spread
from spill.records._nodes cimport Hashing, Program, Shortcut
from spill.records._own_hashes cimport own_hash
from spill.records._plan cimport Walk, fits, key_hash
from spill.records._strings cimport check_string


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
    # Which code a record gets.
    NO_CODE = 0
    JAVA_CODE = 1
    OWN_CODE = 2

# Sixteen bytes from index `n` keep the last `n` of sixteen.
cdef uint8_t[32] KEEP_LAST = [0] * 16 + [0xFF] * 16


cdef inline Py_ssize_t record_size(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """With its length field, or 0 if no whole record starts here."""
    if end - at < 5 or at[4] > RECORD:
        return 0
    cdef int64_t length = load_be32(at)
    return 4 + length if (1 if at[4] else 9) <= length <= min(end - at - 4, LONGEST) else 0


cdef void find_records(const Program* program, const uint8_t* at, const uint8_t* end, Run* run) noexcept nogil:
    """Without a key, the codes mean nothing."""
    cdef Shortcut shortcut = program.shortcut
    if shortcut.head < 0:
        run.count = find_any(program, at, end, run)
    elif program.hashing != Hashing.FLINK:
        run.count = find_by_shortcut(program, OWN_CODE, shortcut.mask_size, shortcut.width, at, end, run)
    elif shortcut.width and not shortcut.mask_size:
        run.count = find_fixed(shortcut.head, shortcut.width == 8, shortcut.tail, at, end, run)
    elif not program.key_count:
        run.count = find_by_shortcut(program, NO_CODE, shortcut.mask_size, shortcut.width, at, end, run)
    elif shortcut.width or shortcut.mask_size > 1:
        run.count = find_by_shortcut(program, JAVA_CODE, shortcut.mask_size, shortcut.width, at, end, run)
    elif shortcut.mask_size:
        run.count = find_by_shortcut(program, JAVA_CODE, 1, 0, at, end, run)
    else:
        run.count = find_by_shortcut(program, JAVA_CODE, 0, 0, at, end, run)


cdef Py_ssize_t find_any(const Program* program, const uint8_t* at, const uint8_t* end, Run* run) noexcept nogil:
    cdef Walk walk
    cdef Py_ssize_t count, size
    for count in range(RUN_LENGTH + 1):
        run.starts[count] = at
        size = record_size(at, end)
        # Of large records, only the starts are read here.
        prefetch(at, 4 * size if size > 256 else AHEAD)
        if count == RUN_LENGTH or not size or not fits(program, &walk, value_of(at), at + size):
            return count
        run.keys[count] = key_hash(program, &walk)
        at += size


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


cdef inline bint hash_ascii(const uint8_t* text, Py_ssize_t size, uint32_t* code) noexcept nogil:
    """Return whether the text is ASCII. It reads up to 16 bytes before the text, as zeros, which hash to nothing."""
    cdef const uint8_t* end = text + size
    cdef Py_ssize_t first = size if size <= 16 else size % 16
    text += first
    cdef uint64_t left = load_le64(text - 16) & load_le64(KEEP_LAST + first)
    cdef uint64_t right = load_le64(text - 8) & load_le64(KEEP_LAST + first + 8)
    cdef uint64_t seen = left | right
    code[0] = fold_eight(fold_eight(0, left), right)
    while text < end:
        left, right = load_le64(text), load_le64(text + 8)
        seen |= left | right
        code[0] = fold_eight(fold_eight(code[0], left), right)
        text += 16
    return not seen & 0x8080808080808080ULL


cdef inline bint hash_field(
    const uint8_t* first, const uint8_t* field, Py_ssize_t size, int width, uint32_t* code
) noexcept nogil:
    """Return whether the bytes are one number of that width, or for 0 one string. They may be read from `first` on."""
    if width:
        if size == width:
            code[0] = long_hash(load_be64(field)) if width == 8 else load_be32(field)
        return size == width
    # A string of one byte for each letter starts with its own size, counting that first byte.
    if field[0] == size < 0x80 and field - first >= 16 and hash_ascii(field + 1, size - 1, code):
        return True
    return check_string(field, field + size, code) == field + size


cdef inline bint is_zero(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    if size == 1:
        return not at[0]
    while size and not at[size - 1]:
        size -= 1
    return not size


cdef inline Py_ssize_t find_by_shortcut(
    const Program* program, int wanted, int mask_size, int width, const uint8_t* at, const uint8_t* end, Run* run
) noexcept nogil:
    """A record that the shortcut does not hold for takes the checked walk."""
    cdef const uint8_t* first = at
    cdef const uint8_t* value
    cdef Py_ssize_t head = program.shortcut.head, tail = program.shortcut.tail
    cdef Py_ssize_t count, size, field_size
    cdef uint32_t code = 0
    cdef bint is_plain
    cdef Walk walk
    for count in range(RUN_LENGTH + 1):
        run.starts[count] = at
        prefetch(at, AHEAD)
        size = record_size(at, end)
        if count == RUN_LENGTH or not size:
            return count
        value = value_of(at)
        at += size
        field_size = at - value - head - tail
        is_plain = field_size > 0 and is_zero(value, mask_size)
        if not (is_plain and hash_field(first, value + head, field_size, width, &code)):
            if not fits(program, &walk, value, at):
                return count
            code = key_hash(program, &walk)
        elif wanted == OWN_CODE:
            code = own_hash(program, value + head, NULL)
        run.keys[count] = code if wanted != NO_CODE else 0


cdef int assign_groups "spill_assign_groups"(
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
    elif not assign_groups(run.keys, run.count, groups, first, stop):
        return
    for index in range(run.count):
        if not first <= run.keys[index] < stop:
            run.count = index
            return
