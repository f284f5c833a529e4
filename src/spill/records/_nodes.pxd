from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from spill.runtime._machine cimport load_be16, load_be32, load_be64


# The physical kinds. `layouts.py` describes their bytes.
cpdef enum Kind:
    FIXED, JAVA_STRING, COUNTED, UNREAD
    # Each of these says whether its one child is there.
    FLAG, WIDE_FLAG, SENTINEL, MASK_BIT, CLASS_TAG
    STRUCT, MASKED_STRUCT, REPEATED, BINARY_ROW
    RESERVED_BYTES, RESERVED_LONG, BINARY_ARRAY, BINARY_MAP
    BIG_INTEGER, JAVA_TIME, ENUM, VOID, BLOCKS
    # Each child of these is a branch behind its `tag`: a VOID, or a STRUCT whose fields are each a `member`.
    UNION, CLASSES


# What a form is to make of a node. A MAPPING is a list of pairs whose keys a dict can hold.
# A BARE union is just the value of its branch's one field.
cpdef enum Format:
    INTEGER, REAL, BOOLEAN, CHAR, BYTES, TEXT
    TUPLE, DICT, LIST, MAPPING, BARE


cpdef enum TimeClass:
    NO_TIME, LOCAL_DATE, LOCAL_TIME, LOCAL_DATE_TIME, TIMESTAMP


# What a converted value counts, so that the kernels can convert it without Python. `layouts.Quantity` has more.
cpdef enum Measure:
    NOTHING, DAYS, CLOCK, MOMENT, SPAN, DIGITS


# How a key becomes its key group.
cpdef enum Hashing:
    FLINK, KAFKA, IDENTITY


# A POJO's first byte.
cdef enum:
    NULL_POJO = 1
    DECLARED_CLASS = 2
    NAMED_SUBCLASS = 4
    REGISTERED_SUBCLASS = 8


cdef enum:
    # So many values of no bytes may be in one record's lists, whose size says nothing of the work that they make.
    MOST_EMPTY_VALUES = 1 << 16


cdef struct Node:
    # Nodes lie in pre-order: the first of `count` children is `node + 1`, and the next sibling `node + node.span`.
    Kind kind
    Format format
    int32_t count
    int32_t span
    # The bytes of a number, a flag or a sentinel, or those that a column reserves.
    int32_t width
    # How many fields a row has in the job, which is more than `count` where its last child stands for several.
    # For a MASK_BIT, how many fields come before its own. For a UNION or CLASSES, how many members it has.
    int32_t arity
    # The width of a subtree that is fixed, holds no key and needs no check; otherwise -1.
    int32_t skip
    # Which key field this is, or -1.
    int32_t slot
    # Unless the node is null, it adds `factor * its own hash code + bias` to that of the key.
    uint32_t factor
    uint32_t bias
    bint is_bounded
    int64_t low
    int64_t high
    # Whether there is an UNREAD in the subtree, so that a count of fields may be too low.
    bint is_partial
    bint has_sql_key
    # Whether a list is a map.
    bint has_pairs
    # Those of a `Quantity`.
    Measure measure
    int32_t scale
    int32_t precision
    int64_t radix
    # What a flag or a sentinel holds for a null. The plan keeps it alive, and the objects below.
    const uint8_t* null
    PyObject* labels
    PyObject* converter
    # For the encoder. A struct's value has `given` fields, and `picks` is None or the indexes of those to take.
    int32_t given
    PyObject* picks
    PyObject* getters
    # A function of `choices.py`.
    PyObject* choose
    const uint8_t* tag
    int32_t tag_size
    # Its place in the Arrow struct of the union that it is in.
    int32_t member
    # The hash codes of an ENUM's names.
    const uint8_t* codes
    TimeClass time_class
    bint is_instant
    bint may_be_inline


cdef struct Shortcut:
    # For a value of `head` fixed bytes, an int or a long of `width` bytes, and `tail` fixed bytes. Otherwise `width`
    # is 0. That number is the key, if there is one.
    int32_t head
    int32_t width
    int32_t tail


cdef struct Program:
    Node* nodes
    Hashing hashing
    int32_t key_count
    Node** key_nodes
    uint32_t hash_start
    # If the key is columns of a binary row: that row, and their numbers in it. Otherwise NULL.
    Node* key_row
    int32_t* key_columns
    # Whether those hash as the Java objects that they become, and not as a binary row.
    bint hashes_objects
    Shortcut shortcut


cdef inline uint64_t load_number(const uint8_t* at, int width) noexcept nogil:
    """The bits of a big-endian number of 1, 2, 4 or 8 bytes."""
    if width == 8:
        return load_be64(at)
    if width == 4:
        return load_be32(at)
    return load_be16(at) if width == 2 else at[0]


cdef inline int64_t sign_extended(uint64_t bits, int width) noexcept nogil:
    cdef int spare = 64 - 8 * width
    return <int64_t>(bits << spare) >> spare


cdef inline bint is_sentinel(const Node* node, const uint8_t* at, const uint8_t* end) noexcept nogil:
    return node.width <= end - at and memcmp(at, node.null, node.width) == 0


cdef inline bint is_guard(const Node* node) noexcept nogil:
    return node.kind in (FLAG, WIDE_FLAG, SENTINEL, MASK_BIT, CLASS_TAG)


cdef inline const Node* branch_at(const Node* node, const uint8_t* at, const uint8_t* end) noexcept nogil:
    """The branch whose tag the bytes start with, or NULL."""
    cdef const Node* branch = node + 1
    while branch < node + node.span:
        # Tags mostly differ in their last byte, or are that short.
        if branch.tag_size <= end - at and at[branch.tag_size - 1] == branch.tag[branch.tag_size - 1]:
            if branch.tag_size == 1 or memcmp(at, branch.tag, branch.tag_size) == 0:
                return branch
        branch += branch.span
    return NULL
