"""A run's strings, checked and hashed. Those that are short and ASCII take no branch that depends on their size.

Each loop is compiled twice: with vectors, which reach 64 bytes, and with plain words, which reach 16.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from spill.records._cursors cimport Cursors, restart
from spill.records._hashes cimport fold_eight, utf8_hash
from spill.records._nodes cimport Node
from spill.records._rows cimport COUNT_SIZE
from spill.records._strings cimport check_string
from spill.records._unicode cimport first_bytes, is_short_ascii
from spill.runtime._machine cimport has_vectors, load_be32, load_le64


cdef extern from "vectors.h" nogil:
    """
    static SPILL_WITH_VECTORS void spill_java_strings_with_vectors(void *, const void *);
    static SPILL_WITH_VECTORS void spill_hash_counted_with_vectors(void *, const void *);
    /* Only what is inlined into those two may use vectors. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """
    enum: VECTOR_REACH
    long ascii_in_reach(const uint8_t* at)
    uint32_t hash_of_32(const uint8_t* at, long size)


cdef enum:
    PLAIN_REACH = 16

cdef bint WITH_VECTORS = has_vectors()
# Each zero behind a text multiplies its hash code by 31. These undo so many zeros.
cdef uint32_t[VECTOR_REACH + 1] WITHOUT_ZEROS = [pow(int(31), -zeros, 2 ** 32) for zeros in range(VECTOR_REACH + 1)]


cdef inline uint64_t word_of(const uint8_t* text, Py_ssize_t size, int number) noexcept nogil:
    """The first or second word of a text of up to 16 bytes, with zeros behind the text."""
    cdef Py_ssize_t in_first = min(size, 8)
    return first_bytes(load_le64(text + 8 * number), size - in_first if number else in_first)


cdef inline bint is_within_reach(const uint8_t* text, Py_ssize_t size, bint vectors) noexcept nogil:
    """Whether it is ASCII, and short enough for `short_hash`."""
    return size <= ascii_in_reach(text) if vectors else is_short_ascii(text, size, text + PLAIN_REACH)


cdef inline uint32_t short_hash(const uint8_t* text, Py_ssize_t size, bint vectors) noexcept nogil:
    if not vectors:
        return fold_eight(fold_eight(0, word_of(text, size, 0)), word_of(text, size, 1)) * WITHOUT_ZEROS[16 - size]
    if size <= 32:
        return hash_of_32(text, size) * WITHOUT_ZEROS[32 - size]
    return (hash_of_32(text, 32) * 2111290369U + hash_of_32(text + 32, size - 32)) * WITHOUT_ZEROS[64 - size]


cdef inline void java_strings(Cursors* cursors, const Node* node, bint is_key, bint vectors) noexcept nogil:
    cdef const uint8_t* data = cursors.data + cursors.ahead
    cdef uint32_t* codes = cursors.codes
    cdef uint32_t code = 0, factor = node.factor, bias = node.bias
    cdef int32_t limit = cursors.limit, behind_size = cursors.ahead + 1
    cdef Py_ssize_t index, size
    cdef const uint8_t* at
    for index in range(cursors.count):
        at = data + cursors.at[index]
        size = at[0] - (at[0] != 0)  # a null has 0, and any other its size plus one
        if is_within_reach(at + 1, size, vectors):
            cursors.at[index] = min(cursors.at[index] + behind_size + <int32_t>size, limit)
            if is_key:
                code = short_hash(at + 1, size, vectors)
        else:
            cursors.at[index] = after_string(cursors, at, cursors.data + cursors.ends[index], &code if is_key else NULL)
        if is_key:
            codes[index] += factor * code + (bias if at[0] else 0)
    restart(cursors)


cdef inline int32_t after_string(
    const Cursors* cursors, const uint8_t* at, const uint8_t* end, uint32_t* code
) noexcept nogil:
    at = check_string(at, end, code) if at < end else NULL
    return cursors.limit if at == NULL else at - cursors.data


cdef inline void any_java_strings(Cursors* cursors, const Node* node, bint vectors) noexcept nogil:
    if node.factor or node.bias:
        java_strings(cursors, node, True, vectors)
    else:
        java_strings(cursors, node, False, vectors)


cdef void java_strings_with_vectors "spill_java_strings_with_vectors"(void* cursors, const void* node) noexcept nogil:
    any_java_strings(<Cursors*>cursors, <const Node*>node, True)


cdef void check_java_strings(Cursors* cursors, const Node* node) noexcept nogil:
    if WITH_VECTORS:
        java_strings_with_vectors(cursors, node)
    else:
        any_java_strings(cursors, node, False)


cdef inline void hash_counted(Cursors* cursors, const Node* node, bint vectors) noexcept nogil:
    cdef Py_ssize_t index, size
    cdef const uint8_t* at
    for index in range(cursors.count):
        at = cursors.data + cursors.ahead + cursors.at[index]
        size, at = load_be32(at), at + COUNT_SIZE
        if is_within_reach(at, size, vectors):
            cursors.codes[index] += node.factor * short_hash(at, size, vectors) + node.bias
        elif size <= cursors.data + cursors.ends[index] - at:
            cursors.codes[index] += node.factor * utf8_hash(at, size) + node.bias


cdef void hash_counted_with_vectors "spill_hash_counted_with_vectors"(void* cursors, const void* node) noexcept nogil:
    hash_counted(<Cursors*>cursors, <const Node*>node, True)


cdef void check_counted_strings(Cursors* cursors, const Node* node) noexcept nogil:
    """Bytes may be in their place, unless they are part of the key."""
    cdef const uint8_t* data = cursors.data + cursors.ahead
    cdef int64_t limit = cursors.limit, behind_size = cursors.ahead + COUNT_SIZE
    cdef Py_ssize_t index
    if (node.factor or node.bias) and WITH_VECTORS:
        hash_counted_with_vectors(cursors, node)
    elif node.factor or node.bias:
        hash_counted(cursors, node, False)
    for index in range(cursors.count):
        cursors.at[index] = min(cursors.at[index] + behind_size + load_be32(data + cursors.at[index]), limit)
    restart(cursors)
