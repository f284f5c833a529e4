# distutils: extra_compile_args = -funroll-loops
"""The hash codes of a run's SQL keys. Murmur takes one word after the other, so the vectors go across the rows.

It gives what `projected_row_hash` does: the hash of a row of the key's columns alone, which is never built.
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from spill.records._checks cimport key_hash
from spill.records._cursors cimport RUN_LENGTH, either
from spill.records._hashes cimport BINARY_ROW_SEED, murmur_finish, murmur_step
from spill.records._nodes cimport Hashing, Kind, Node, Program
from spill.records._row_runs cimport Rows, load_column, load_nulls
from spill.records._rows cimport SLOT_SIZE, fixed_size
from spill.records._walk cimport Walk
from spill.runtime._machine cimport has_vectors, load_le64


cdef extern from "machine.h":
    """
    static SPILL_VECTORISED void spill_hash_keys(const void *, void *, uint32_t *);
    /* Only what is inlined into that is compiled for each width of vectors. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """


cdef enum:
    # Their null bits fit the header's first 32 bits.
    MOST_COLUMNS = 24
    # Every row takes as many steps as the longest string needs, and reads as far.
    LONGEST_STRING = 64


cdef struct Keys:
    uint32_t states[RUN_LENGTH]
    # The size of each key's row so far.
    uint32_t totals[RUN_LENGTH]
    # Whether it has a string that the loops cannot take.
    uint32_t is_left[RUN_LENGTH]


cdef bint WITH_VECTORS = has_vectors()


cdef void hash_keys(const Program* program, Rows* rows, uint32_t* codes) noexcept nogil:
    """The code of a row that has failed means nothing."""
    cdef Py_ssize_t index
    if not has_plain_columns(program):
        for index in range(rows.count):
            hash_alone(program, rows, index, codes)
    elif WITH_VECTORS:
        hash_with_vectors(program, rows, codes)
    else:
        hash_together(program, rows, codes)


cdef void hash_alone(const Program* program, const Rows* rows, Py_ssize_t index, uint32_t* codes) noexcept nogil:
    cdef Walk walk
    if not rows.has_failed[index]:
        walk.key_row = rows.data + rows.starts[index]
        codes[index] = key_hash(program, &walk)


cdef inline bint has_plain_columns(const Program* program) noexcept nogil:
    cdef Py_ssize_t key
    if program.hashing != Hashing.FLINK or program.hashes_objects or program.key_count > MOST_COLUMNS:
        return False
    for key in range(program.key_count):
        if program.key_nodes[key].kind != Kind.FIXED and not program.key_nodes[key].may_be_inline:
            return False
    return True


cdef void hash_with_vectors "spill_hash_keys"(const void* program, void* rows, uint32_t* codes) noexcept nogil:
    hash_together(<const Program*>program, <Rows*>rows, codes)


cdef inline void hash_together(const Program* program, Rows* rows, uint32_t* codes) noexcept nogil:
    cdef uint32_t is_any_left = False, fixed = fixed_size(program.key_count)
    cdef Py_ssize_t key, index, count = rows.count
    cdef Keys keys
    for index in range(count):
        keys.totals[index], keys.is_left[index] = fixed, False
    hash_headers(program, rows, &keys)
    for key in range(program.key_count):
        hash_slots(rows, program.key_nodes[key], program.key_columns[key], &keys)
    for key in range(program.key_count):
        if program.key_nodes[key].kind != Kind.FIXED:
            hash_strings(rows, program.key_columns[key], &keys)
    for index in range(count):
        codes[index] = murmur_finish(keys.states[index], keys.totals[index])
        is_any_left |= keys.is_left[index]
    for index in range(count if is_any_left else 0):
        if keys.is_left[index]:
            hash_alone(program, rows, index, codes)


cdef inline void hash_headers(const Program* program, Rows* rows, Keys* keys) noexcept nogil:
    cdef Py_ssize_t index, count = rows.count
    cdef int key, null_bit
    for index in range(count):
        keys.states[index] = 0
    for key in range(program.key_count):
        null_bit = load_nulls(rows, program.key_columns[key])
        for index in range(count):
            keys.states[index] |= (rows.words[index] >> null_bit & 1) << (8 + key)
    for index in range(count):
        keys.states[index] = murmur_step(murmur_step(BINARY_ROW_SEED, keys.states[index]), 0)


cdef inline void hash_slots(Rows* rows, const Node* column, int32_t number, Keys* keys) noexcept nogil:
    """A string behind its slot gets a new offset."""
    cdef int null_bit = load_column(rows, number)
    cdef uint32_t low, high, there, is_long, is_string = column.kind != Kind.FIXED
    cdef Py_ssize_t index
    for index in range(rows.count):
        there = <int32_t>(~rows.words[index] << 31 - null_bit) >> 31  # all ones, or for a null none
        low, high = <uint32_t>rows.slots[index] & there, <uint32_t>(rows.slots[index] >> 32) & there
        is_long = is_string & there & ~(high >> 31)
        keys.is_left[index] |= is_long & ((low < SLOT_SIZE) | (low > LONGEST_STRING))
        high = either(is_long, keys.totals[index], high)
        keys.states[index] = murmur_step(murmur_step(keys.states[index], low), high)
        keys.totals[index] += (low + 7) & ~7U & -is_long


cdef inline void hash_strings(Rows* rows, int32_t number, Keys* keys) noexcept nogil:
    cdef int null_bit = load_column(rows, number)
    cdef int32_t starts[RUN_LENGTH]
    cdef int32_t sizes[RUN_LENGTH]
    cdef uint64_t words[RUN_LENGTH]
    cdef const uint8_t* data = rows.data
    cdef uint32_t offset, is_long, state
    cdef int32_t rest, done = 0, longest = 0
    cdef Py_ssize_t index, count = rows.count
    for index in range(count):
        offset = rows.slots[index] >> 32
        is_long = ~(rows.words[index] >> null_bit | offset >> 31 | rows.has_failed[index] | keys.is_left[index]) & 1
        starts[index] = rows.starts[index] + (offset & -is_long)
        sizes[index] = <uint32_t>rows.slots[index] & -is_long
        longest = max(longest, sizes[index])
    while done < longest:
        for index in range(count):
            words[index] = load_le64(data + done + starts[index])
        for index in range(count):
            rest = sizes[index] - done
            state = murmur_step(keys.states[index], first_of_four(<uint32_t>words[index], rest))
            state = murmur_step(state, first_of_four(words[index] >> 32, rest - 4))
            keys.states[index] = either(rest > 0, state, keys.states[index])
        done += SLOT_SIZE


cdef inline uint32_t first_of_four(uint32_t word, int32_t count) noexcept nogil:
    """The padding counts as zeros, whatever it holds. Two shifts, since one of 32 is not defined."""
    cdef uint32_t half = 4 * min(max(count, 0), 4)
    return word & ~(~0U << half << half)
