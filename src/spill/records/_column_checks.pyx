"""The checked walk over a whole run, field by field.

Each field is one short loop over the records, so its kind is looked at once for the run, and no record waits for
the one before it. It accepts only what `fits` accepts, with the same hash code, but says nothing of the rest: that
is left to `fits`.
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy

from spill.records._checks cimport check_nodes, key_hash
from spill.records._column_rows cimport check_binary_rows, suits_columns
from spill.records._column_strings cimport check_counted_strings, check_java_strings
from spill.records._cursors cimport (
    MOST_AHEAD,
    NO_SUMMARY,
    RUN_LENGTH,
    SUMMARY_SIZE,
    Cursors,
    Summary,
    advance,
    either,
    moved,
    restart,
    settle,
)
from spill.records._hashes cimport number_hash
from spill.records._nodes cimport (
    DECLARED_CLASS,
    Format,
    Hashing,
    Kind,
    Node,
    is_guard,
    is_sentinel,
    load_number,
    sign_extended,
)
from spill.records._own_hashes cimport own_hash
from spill.records._rows cimport MASK_KIND_BITS, mask_row_kind, mask_size
from spill.records._walk cimport Walk, is_within_bounds
from spill.runtime._machine cimport load_le32


cdef extern from "vectors.h" nogil:
    void combine_bits(const uint8_t* data, const int32_t* places, long count, uint8_t* in_any, uint8_t* in_all)


cdef enum:
    # Each level may keep a few kB on the stack.
    MOST_LEVELS = 16
    # If fewer than one record in so many has a field, the loops would mostly pass over the others.
    SPARSE = 4


cdef struct Masks:
    int32_t at[RUN_LENGTH]
    Summary summary


cdef struct Guard:
    # Of the four bytes that lie `offset` behind `places[i]`, the lowest first, `bits` say if record `i` has the value.
    const int32_t* places
    Summary* summary
    int32_t offset
    uint32_t bits, present, null


cdef void check_columns(Cursors* cursors) noexcept nogil:
    """Move each cursor from the start of its value to its end, and set its code."""
    cdef Walk no_key
    no_key.hash, no_key.key_row, no_key.found[0] = cursors.program.hash_start, NULL, NULL
    cdef uint32_t code = key_hash(cursors.program, &no_key)
    cdef uint32_t* codes = cursors.codes
    cdef Py_ssize_t index
    for index in range(cursors.count):
        codes[index] = code
    restart(cursors)
    check_column(cursors, cursors.program.nodes, NULL, 0)
    settle(cursors)


cdef void check_column(Cursors* cursors, const Node* node, Masks* masks, int level) noexcept nogil:
    """`masks` are those of the rows around the node."""
    cdef Kind kind = node.kind
    if node.skip >= 0:
        advance(cursors, node.skip)
    elif level == MOST_LEVELS:
        check_one_by_one(cursors, node, masks)
    elif node.slot >= 0 and cursors.program.hashing != Hashing.FLINK:
        check_own_keys(cursors, node)
    elif kind == Kind.SENTINEL:
        check_sentinels(cursors, node, level)
    elif is_guard(node):
        check_flags(cursors, node, masks, level)
    elif kind == Kind.JAVA_STRING:
        check_java_strings(cursors, node)
    elif kind == Kind.COUNTED and (node.format == Format.TEXT or not (node.factor or node.bias)):
        check_counted_strings(cursors, node)
    elif kind == Kind.FIXED and node.width <= 8:
        check_numbers(cursors, node)
    elif kind == Kind.STRUCT:
        check_fields(cursors, node, NULL, level)
    elif kind == Kind.MASKED_STRUCT and mask_size(node.arity) <= MOST_AHEAD:
        check_masked_structs(cursors, node, level)
    elif kind == Kind.BINARY_ROW and suits_columns(cursors, node):
        check_binary_rows(cursors, node)
    else:
        check_one_by_one(cursors, node, masks)


cdef void check_one_by_one(Cursors* cursors, const Node* node, Masks* masks) noexcept nogil:
    cdef bint is_sum = cursors.program.hashing == Hashing.FLINK and cursors.program.key_row == NULL
    cdef const uint8_t* data = cursors.data
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef Py_ssize_t index
    cdef Walk walk
    for index in range(cursors.count):
        if cursors.at[index] == cursors.limit:
            continue
        at, end = data + cursors.at[index] + cursors.ahead, data + cursors.ends[index]
        cursors.at[index] = cursors.limit
        if at > end:
            continue
        walk.hash, walk.empty_values, walk.key_row, walk.found[0] = 0, 0, NULL, NULL
        at = check_nodes(&walk, node, node + node.span, data + masks.at[index] if masks else NULL, at, end)
        if at == NULL or walk.empty_values:  # those have a limit for the whole record
            continue
        cursors.at[index] = at - data
        if is_sum:
            cursors.codes[index] += walk.hash
        elif walk.key_row or walk.found[0]:
            cursors.codes[index] = key_hash(cursors.program, &walk)
    restart(cursors)


cdef void check_own_keys(Cursors* cursors, const Node* node) noexcept nogil:
    """Under a hash other than Flink's, the key is one number, one string, or bytes."""
    cdef int32_t starts[RUN_LENGTH]
    cdef Py_ssize_t index
    settle(cursors)
    memcpy(starts, cursors.at, cursors.count * sizeof(starts[0]))
    if node.kind == Kind.FIXED:
        check_numbers(cursors, node)
    elif node.kind == Kind.JAVA_STRING:
        check_java_strings(cursors, node)
    else:
        check_counted_strings(cursors, node)
    for index in range(cursors.count):
        if cursors.at[index] + cursors.ahead <= cursors.ends[index]:
            cursors.codes[index] = own_hash(cursors.program, cursors.data + starts[index], NULL)


cdef void check_numbers(Cursors* cursors, const Node* column) noexcept nogil:
    cdef Node node = column[0]  # a copy, which the compiler knows that no store changes
    cdef const uint8_t* data = cursors.data + cursors.ahead
    cdef uint32_t* codes = cursors.codes
    cdef Py_ssize_t index
    for index in range(cursors.count if node.factor or node.bias else 0):
        codes[index] += node.factor * number_hash(&node, load_number(data + cursors.at[index], node.width)) + node.bias
    for index in range(cursors.count if node.is_bounded and not are_all_within_bounds(cursors, column) else 0):
        if not is_within_bounds(&node, sign_extended(load_number(data + cursors.at[index], node.width), node.width)):
            cursors.at[index] = cursors.limit
    advance(cursors, node.width)


cdef inline bint are_all_within_bounds(Cursors* cursors, const Node* node) noexcept nogil:
    """It can tell that only of bytes, such as booleans."""
    if node.width > 1 or node.low > 0:
        return False
    cdef Py_ssize_t place = summarise(cursors, cursors.at, cursors.ahead, &cursors.summary)
    return cursors.summary.in_any[place] <= min(node.high, 0x7F)


cdef inline Py_ssize_t summarise(
    const Cursors* cursors, const int32_t* places, int32_t offset, Summary* summary
) noexcept nogil:
    """Have the summary cover four bytes from `offset` on, and return where in it they are.

    Most columns have no null in a whole run. One pass finds that out for all flags up to the next string.
    """
    if not summary.start <= offset <= summary.start + SUMMARY_SIZE - 4:
        summary.start = offset
        combine_bits(cursors.data + offset, places, cursors.count, summary.in_any, summary.in_all)
    return offset - summary.start


cdef void check_fields(Cursors* cursors, const Node* node, Masks* masks, int level) noexcept nogil:
    cdef const Node* field = node + 1
    cdef uint32_t* codes = cursors.codes
    cdef uint32_t bias = node.bias
    cdef Py_ssize_t index
    for index in range(cursors.count if bias else 0):
        codes[index] += bias
    while field < node + node.span:
        check_column(cursors, field, masks, level + 1)
        field += field.span


cdef void check_masked_structs(Cursors* cursors, const Node* node, int level) noexcept nogil:
    cdef Masks masks
    cdef const uint8_t* data = cursors.data
    cdef Py_ssize_t index, size = mask_size(node.arity)
    cdef uint8_t spare = 0 if node.is_partial else (1 << (-(MASK_KIND_BITS + node.count) & 7)) - 1
    settle(cursors)
    memcpy(masks.at, cursors.at, cursors.count * sizeof(masks.at[0]))
    masks.summary.start = NO_SUMMARY
    summarise(cursors, masks.at, 0, &masks.summary)
    spare &= masks.summary.in_any[summarise(cursors, masks.at, size - 1, &masks.summary)]
    for index in range(cursors.count if spare else 0):
        if data[masks.at[index] + size - 1] & spare:
            cursors.at[index] = cursors.limit
    for index in range(cursors.count if node.factor else 0):
        cursors.codes[index] += node.factor * 31U * mask_row_kind(data + masks.at[index])
    advance(cursors, size)
    check_fields(cursors, node, &masks, level)


cdef inline Guard guard_of(Cursors* cursors, const Node* node, Masks* masks) noexcept nogil:
    cdef int bit = MASK_KIND_BITS + node.arity
    cdef Guard guard
    if node.kind == Kind.MASK_BIT:
        guard.places, guard.summary, guard.offset, guard.present = masks.at, &masks.summary, bit >> 3, 0
        guard.bits = guard.null = 0x80 >> (bit & 7)
        return guard
    guard.places, guard.summary, guard.offset = cursors.at, &cursors.summary, cursors.ahead
    guard.bits, guard.null = 0xFF, node.null[0]
    guard.present = DECLARED_CLASS if node.kind == Kind.CLASS_TAG else 1 - guard.null
    if node.kind == Kind.WIDE_FLAG:
        guard.bits, guard.present, guard.null = 0xFFFFFFFFU, guard.present << 24, guard.null << 24
    return guard


cdef void check_flags(Cursors* cursors, const Node* node, Masks* masks, int level) noexcept nogil:
    cdef Guard guard = guard_of(cursors, node, masks)
    cdef uint32_t flags[RUN_LENGTH]
    cdef const uint8_t* data = cursors.data + guard.offset
    cdef int32_t limit = cursors.limit
    cdef Py_ssize_t index, count = cursors.count, place = summarise(cursors, guard.places, guard.offset, guard.summary)
    cdef uint32_t in_any = load_le32(guard.summary.in_any + place), in_all = load_le32(guard.summary.in_all + place)
    cdef uint32_t flag
    if in_any & guard.bits == in_all & guard.bits == guard.present:
        advance(cursors, node.width)
        check_column(cursors, node + 1, NULL, level + 1)
        return
    if in_any & guard.bits == in_all & guard.bits == guard.null:
        advance(cursors, node.width)
        return
    for index in range(count):
        flags[index] = load_le32(data + guard.places[index])
    for index in range(count):
        flag = flags[index] & guard.bits
        flags[index] = flag == guard.null
        cursors.at[index] = either((flag == guard.null) | (flag == guard.present), cursors.at[index], limit)
    advance(cursors, node.width)
    check_beside_nulls(cursors, node + 1, flags, 0, level)


cdef void check_sentinels(Cursors* cursors, const Node* node, int level) noexcept nogil:
    cdef uint32_t is_null[RUN_LENGTH]
    cdef uint32_t has_nulls = False
    cdef const uint8_t* at
    cdef Py_ssize_t index
    for index in range(cursors.count):
        at = cursors.data + cursors.ahead + cursors.at[index]
        is_null[index] = at[0] == node.null[0] and is_sentinel(node, at, cursors.data + cursors.ends[index])
        has_nulls |= is_null[index]
    if has_nulls:
        check_beside_nulls(cursors, node + 1, is_null, node.width, level)
    else:
        check_column(cursors, node + 1, NULL, level + 1)


cdef void check_beside_nulls(
    Cursors* cursors, const Node* node, const uint32_t* is_null, int32_t null_size, int level
) noexcept nogil:
    """The records that have a null wait at the limit, as if they had failed, and are put back afterwards."""
    cdef int32_t resume[RUN_LENGTH]
    cdef uint32_t kept_codes[RUN_LENGTH]
    cdef uint32_t* codes = cursors.codes
    cdef int32_t limit = cursors.limit, ahead = cursors.ahead, present = 0
    cdef Py_ssize_t index, count = cursors.count
    for index in range(count):
        resume[index], kept_codes[index] = moved(cursors.at[index], ahead + null_size, limit), codes[index]
        cursors.at[index] = either(is_null[index], limit, cursors.at[index])
        present += cursors.at[index] < limit
    if node.skip < 0 and present * SPARSE < count:
        check_one_by_one(cursors, node, NULL)
    else:
        check_column(cursors, node, NULL, level + 1)
    ahead = cursors.ahead
    restart(cursors)
    for index in range(count):
        cursors.at[index] = either(is_null[index], resume[index], moved(cursors.at[index], ahead, limit))
        codes[index] = either(is_null[index], kept_codes[index], codes[index])
