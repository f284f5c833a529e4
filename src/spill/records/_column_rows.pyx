# distutils: extra_compile_args = -funroll-loops
"""A run's binary rows, checked column by column.

Whether a string is null, in its slot or behind it is a coin toss, so the loops work out all cases and have no branch.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from spill.records._binary_checks cimport check_column
from spill.records._column_keys cimport hash_keys
from spill.records._cursors cimport RUN_LENGTH, Cursors, either, restart
from spill.records._hashes cimport binary_row_hash
from spill.records._nodes cimport Kind, Node
from spill.records._row_runs cimport Rows, load_column
from spill.records._rows cimport COUNT_SIZE, INLINE, LAST_ROW_KIND, SLOT_SIZE, fixed_size, header_size
from spill.records._walk cimport Walk
from spill.runtime._machine cimport has_vectors, load_be32, load_le64


cdef extern from "machine.h":
    """
    static SPILL_VECTORISED void spill_check_rows(void *, const void *, void *);
    /* Only what is inlined into that is compiled for each width of vectors. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """
    int count_bits "__builtin_popcountll"(uint64_t bits) nogil


cdef enum:
    # Among the 56 columns of the header's first word.
    MOST_NULLS = 48

cdef bint WITH_VECTORS = has_vectors()


cdef bint suits_columns(const Cursors* cursors, const Node* node) noexcept nogil:
    """Not if the key lies in a row inside this one, which only the walk by record finds.

    Nor if the first row is wide and nearly all nulls: that walk passes a null sooner.
    """
    cdef uint64_t nulls = load_le64(cursors.data + cursors.ahead + cursors.at[0] + COUNT_SIZE) >> 8
    return not node < cursors.program.key_row < node + node.span and count_bits(nulls) <= MOST_NULLS


cdef void check_binary_rows(Cursors* cursors, const Node* node) noexcept nogil:
    cdef Py_ssize_t index
    cdef Rows rows
    if fixed_size(node.arity) > cursors.limit:
        for index in range(cursors.count):
            cursors.at[index] = cursors.limit
        return
    if WITH_VECTORS:
        check_with_vectors(cursors, node, &rows)
    else:
        check_rows(cursors, node, &rows)
    if node.has_sql_key:
        hash_keys(cursors.program, &rows, cursors.codes)
    for index in range(rows.count if node.factor or node.bias else 0):
        if not rows.has_failed[index]:
            cursors.codes[index] += node.factor * binary_row_hash(rows.data + rows.starts[index], rows.sizes[index])
            cursors.codes[index] += node.bias


cdef void check_with_vectors "spill_check_rows"(void* cursors, const void* node, void* rows) noexcept nogil:
    check_rows(<Cursors*>cursors, <const Node*>node, <Rows*>rows)


cdef inline void check_rows(Cursors* cursors, const Node* node, Rows* rows) noexcept nogil:
    cdef const Node* column = node + 1
    # How many bytes of each row no column has accounted for.
    cdef int32_t unused[RUN_LENGTH]
    cdef int32_t number
    find_rows(cursors, node, rows, unused)
    for number in range(node.count):
        if column.kind == Kind.FIXED and (column.width < SLOT_SIZE or column.is_bounded):
            check_numbers(rows, column, number)
        elif column.kind == Kind.COUNTED:
            check_strings(rows, column, number, unused)
        elif column.kind != Kind.FIXED:
            check_one_by_one(rows, node, column, number, unused)
        column += column.span
    pass_rows(cursors, node, rows, unused)


cdef inline void find_rows(const Cursors* cursors, const Node* node, Rows* rows, int32_t* unused) noexcept nogil:
    """One that does not lie inside its record is taken to start where the run does."""
    cdef const uint8_t* data = cursors.data + cursors.ahead
    cdef int32_t start, size, fixed = fixed_size(node.arity), behind_size = cursors.ahead + COUNT_SIZE
    cdef Py_ssize_t index, count = cursors.count
    cdef int32_t fits
    for index in range(count):
        rows.sizes[index] = load_be32(data + cursors.at[index])
        rows.has_failed[index] = data[cursors.at[index] + COUNT_SIZE] > LAST_ROW_KIND
    for index in range(count):
        start, size = cursors.at[index] + behind_size, rows.sizes[index]
        fits = (fixed <= size) & (size <= cursors.ends[index] - start) & (size & 7 == 0)
        rows.starts[index], rows.sizes[index], unused[index] = start & -fits, size & -fits, (size - fixed) & -fits
        rows.has_failed[index] |= fits ^ 1
    rows.count, rows.data, rows.header, rows.fixed = count, cursors.data, header_size(node.arity), fixed
    rows.column = rows.word = -1


cdef inline void check_numbers(Rows* rows, const Node* column, int32_t number) noexcept nogil:
    cdef int null_bit = load_column(rows, number)
    cdef uint64_t slot, highest = ~0ULL >> (64 - 8 * column.width), sign = highest ^ highest >> 1
    cdef int64_t value, low = column.low, high = column.high
    cdef uint32_t is_wrong, is_bounded = column.is_bounded
    cdef Py_ssize_t index
    for index in range(rows.count):
        slot = rows.slots[index]
        value = <int64_t>((slot ^ sign) - sign)
        is_wrong = (slot > highest) | is_bounded & ((value < low) | (value > high))
        rows.has_failed[index] |= is_wrong & ~(rows.words[index] >> null_bit)


cdef inline void check_strings(Rows* rows, const Node* column, int32_t number, int32_t* unused) noexcept nogil:
    cdef int null_bit = load_column(rows, number)
    cdef uint32_t size, offset, room, is_there, is_short, is_long, fits_slot, fits_row
    cdef uint32_t fixed = rows.fixed, may_be_inline = column.may_be_inline
    cdef uint64_t slot
    cdef Py_ssize_t index
    for index in range(rows.count):
        slot = rows.slots[index]
        size, offset = <uint32_t>slot, slot >> 32
        is_there = ~(rows.words[index] >> null_bit) & 1
        is_short = is_there & offset >> 31 & may_be_inline
        is_long = is_there ^ is_short
        fits_slot = (offset >> 24 < INLINE + SLOT_SIZE) & ((slot << 8 >> 8) >> (slot >> 53 & 56) == 0)
        room = (size + 7) & ~7U
        fits_row = (size <= <uint32_t>unused[index]) & (fixed <= offset) & (offset <= rows.sizes[index] - room)
        unused[index] -= room & -(is_long & fits_row)
        rows.has_failed[index] |= is_short & ~fits_slot | is_long & ~fits_row


cdef void check_one_by_one(
    Rows* rows, const Node* node, const Node* column, int32_t number, int32_t* unused
) noexcept nogil:
    cdef Py_ssize_t index
    cdef int64_t size, used
    cdef Walk walk
    for index in range(rows.count):
        if rows.has_failed[index]:
            continue
        size, used = rows.sizes[index], rows.sizes[index] - unused[index]
        if check_column(&walk, node, column, number, rows.data + rows.starts[index], size, &used) and used <= size:
            unused[index] = size - used
        else:
            rows.has_failed[index] = True


cdef inline void pass_rows(Cursors* cursors, const Node* node, Rows* rows, const int32_t* unused) noexcept nogil:
    cdef uint32_t is_whole = not node.is_partial
    cdef int32_t limit = cursors.limit
    cdef Py_ssize_t index
    for index in range(rows.count):
        rows.has_failed[index] |= is_whole & (unused[index] != 0)
        cursors.at[index] = either(rows.has_failed[index], limit, rows.starts[index] + rows.sizes[index])
    restart(cursors)
