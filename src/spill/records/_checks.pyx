"""The checked walk: it trusts nothing in a value, and says why one does not fit.

`fits` accounts for every byte, notes where the key's fields start and adds up the key's hash code, all in one
pass over the nodes. The forms read the value without bounds checks, and rely on that.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from spill.records._big_integers cimport SIZE_BIAS, big_integer_at
from spill.records._binary_checks cimport check_binary_row
from spill.records._hashes cimport (
    big_integer_hash,
    binary_row_hash,
    bytes_hash,
    number_hash,
    projected_row_hash,
    utf8_hash,
)
from spill.records._nodes cimport (
    DECLARED_CLASS,
    MOST_EMPTY_VALUES,
    NAMED_SUBCLASS,
    NULL_POJO,
    REGISTERED_SUBCLASS,
    Format,
    Hashing,
    Kind,
    Node,
    Program,
    branch_at,
    is_sentinel,
    load_number,
    sign_extended,
)
from spill.records._object_hashes cimport objects_hash
from spill.records._own_hashes cimport own_hash
from spill.records._rows cimport COUNT_SIZE, MASK_KIND_BITS, mask_row_kind, mask_says_null, mask_size
from spill.records._strings cimport check_string, check_varint
from spill.records._times cimport is_time, time_hash
from spill.records._walk cimport OUT_OF_BOUNDS, TOO_MANY, TOO_SHORT, Walk, fail, is_within_bounds
from spill.runtime._machine cimport load_be16, load_be32

cdef const char* NO_FLAG = b"has a flag byte that is neither 0 nor 1"
cdef const char* NO_STRING = b"is no string, or a longer one than the bytes that remain"
cdef const char* NO_BRANCH = b"does not start with the number of one of its branches"
cdef const char* NO_POJO = b"does not start with a POJO's flag"
cdef const char* SUBCLASS = b"is marked as a subclass, whose fields only its own serializer knows"


cdef const uint8_t* check_nodes(
    Walk* walk, const Node* node, const Node* stop, const uint8_t* mask, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    """Take the nodes before `stop` as steps, and return the end of their bytes, or NULL.

    A step goes on to the next node, which may be its child, or past its subtree if that is null or done with.
    `mask` is that of the row around the nodes.
    """
    cdef Kind kind
    while node < stop:
        # Most fields stand behind one of these two, so they take no step of their own.
        if node.kind == Kind.MASK_BIT:
            if mask_says_null(mask, node.arity):
                node += node.span
                continue
            node += 1
        if node.kind == Kind.FLAG:
            if at == end or at[0] > 1:
                return fail(walk, node, TOO_SHORT if at == end else NO_FLAG)
            at += 1
            if (at - 1)[0] == node.null[0]:
                node += node.span
                continue
            node += 1

        if node.skip >= 0:
            if node.skip > end - at:
                return fail(walk, node, TOO_SHORT)
            at += node.skip
            node += node.span
            continue
        if node.slot >= 0:
            walk.found[node.slot] = at
        kind = node.kind
        if kind == Kind.JAVA_STRING:
            at = check_java_string(walk, node, at, end)
            node += 1
        elif kind == Kind.FIXED:
            at = check_fixed(walk, node, at, end)
            node += 1
        elif kind == Kind.STRUCT:
            walk.hash += node.bias
            node += 1
        elif kind == Kind.CLASS_TAG:
            if at < end and at[0] == DECLARED_CLASS:
                at += 1
                node += 1
            else:
                at = check_other_class_tag(walk, node, at, end)
                node += node.span
        elif kind == Kind.SENTINEL:
            if is_sentinel(node, at, end):
                at += node.width
                node += node.span
            else:
                node += 1
        elif kind == Kind.MASKED_STRUCT:
            at = check_masked_struct(walk, node, at, end)
            node += node.span
        elif kind == Kind.COUNTED or kind == Kind.REPEATED or kind == Kind.BINARY_ROW:
            at = check_counted(walk, node, at, end)
            node += node.span
        elif kind == Kind.UNREAD:
            at = end
            node += 1
        elif kind != Kind.FLAG:  # the second of two flags is the next step
            at = check_other(walk, node, at, end)
            node += node.span
        if at == NULL:
            return NULL
    return at


cdef inline const uint8_t* check_fixed(
    Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    if node.width > end - at:
        return fail(walk, node, TOO_SHORT)
    cdef uint64_t bits = load_number(at, node.width)
    if not is_within_bounds(node, sign_extended(bits, node.width)):
        return fail(walk, node, OUT_OF_BOUNDS)
    walk.hash += node.factor * number_hash(node, bits) + node.bias
    return at + node.width


cdef inline const uint8_t* check_java_string(
    Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    cdef uint32_t code = 0
    cdef const uint8_t* after = check_string(at, end, &code if node.factor else NULL)
    if after == NULL:
        return fail(walk, node, TOO_SHORT if at == end else NO_STRING)
    if at[0]:  # not null
        walk.hash += node.factor * code + node.bias
    return after


cdef const uint8_t* check_other_class_tag(
    Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    if at == end:
        return fail(walk, node, TOO_SHORT)
    if at[0] == NULL_POJO:
        return at + 1
    if starts_subclass(at, end):
        return fail(walk, node, SUBCLASS)
    return fail(walk, node, NO_POJO)


cdef bint starts_subclass(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """The tag is followed by a registration number, or by a counted class name."""
    cdef Py_ssize_t index, size
    if at[0] == REGISTERED_SUBCLASS:
        return end - at > 1
    if at[0] != NAMED_SUBCLASS or end - at < 3:
        return False
    size = load_be16(at + 1)
    if not 0 < size <= end - at - 3:
        return False
    for index in range(size):
        if at[3 + index] <= c" ":
            return False
    return True


cdef inline const uint8_t* check_masked_struct(
    Walk* walk, const Node* node, const uint8_t* mask, const uint8_t* end
) noexcept nogil:
    cdef Py_ssize_t size = mask_size(node.arity)
    cdef int spare_bits = -(MASK_KIND_BITS + node.count) & 7
    if size > end - mask:
        return fail(walk, node, TOO_SHORT)
    if not node.is_partial and mask[size - 1] & ((1 << spare_bits) - 1):
        return fail(walk, node, b"marks more fields as null than it has")
    walk.hash += node.factor * 31U * mask_row_kind(mask) + node.bias
    return check_nodes(walk, node + 1, node + node.span, mask, mask + size, end)


cdef const uint8_t* check_counted(Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end) noexcept nogil:
    """Each thing that is counted takes at least one byte."""
    cdef Py_ssize_t count, _
    if end - at < COUNT_SIZE or load_be32(at) > end - at - COUNT_SIZE:
        return fail(walk, node, TOO_SHORT if at == end else TOO_MANY)
    count = load_be32(at)
    at += COUNT_SIZE
    if node.kind == Kind.REPEATED:
        if 0 <= count * (node + 1).skip <= end - at:  # items with nothing to check, such as an array's numbers
            return at + count * (node + 1).skip
        for _ in range(count):
            at = check_nodes(walk, node + 1, node + node.span, NULL, at, end)
            if at == NULL:
                break
        return at
    if node.kind == Kind.BINARY_ROW:
        if check_binary_row(walk, node, at, count) == NULL:
            return NULL
        if node.factor:
            walk.hash += node.factor * binary_row_hash(at, count)
    elif node.factor:
        walk.hash += node.factor * (utf8_hash(at, count) if node.format == Format.TEXT else bytes_hash(at, count))
    walk.hash += node.bias
    return at + count


cdef const uint8_t* check_other(
    Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    """The whole subtree of a node of a rarer kind."""
    cdef Kind kind = node.kind
    if kind == Kind.UNION or kind == Kind.CLASSES:
        return check_union(walk, node, at, end)
    if kind == Kind.BLOCKS:
        return check_blocks(walk, node, at, end)
    if kind == Kind.BIG_INTEGER:
        return check_big_integer(walk, node, at, end)
    if kind == Kind.VOID:
        return at
    if node.width > end - at:
        return fail(walk, node, TOO_SHORT)
    if kind == Kind.ENUM:
        return check_enum(walk, node, at)
    if kind == Kind.JAVA_TIME:
        if not is_time(node.time_class, at):
            return fail(walk, node, b"is no date or time that Java has")
        walk.hash += node.factor * time_hash(node.time_class, at) + node.bias
        return at + node.width
    if kind == Kind.WIDE_FLAG:
        if load_be32(at) > 1:
            return fail(walk, node, NO_BRANCH)
        if load_be32(at) == node.null[0]:
            return at + node.width
        return check_nodes(walk, node + 1, node + node.span, NULL, at + node.width, end)
    return fail(walk, node, b"is of a kind that has no place outside a binary row")


cdef inline const uint8_t* check_enum(Walk* walk, const Node* node, const uint8_t* at) noexcept nogil:
    cdef uint32_t code, index = load_be32(at) if node.width else 0
    if index > node.high:
        return fail(walk, node, OUT_OF_BOUNDS)
    if node.factor:
        memcpy(&code, node.codes + sizeof(code) * index, sizeof(code))
        walk.hash += node.factor * code
    walk.hash += node.bias
    return at + node.width


cdef const uint8_t* check_big_integer(
    Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    cdef int64_t size
    if end - at < COUNT_SIZE or <int64_t>load_be32(at) - SIZE_BIAS > end - at - COUNT_SIZE:
        return fail(walk, node, TOO_SHORT if end - at < COUNT_SIZE else TOO_MANY)
    if load_be32(at) in (0, SIZE_BIAS):
        return fail(walk, node, b"is a number of no bytes")
    cdef const uint8_t* data = big_integer_at(&at, &size)
    if node.factor:
        walk.hash += node.factor * big_integer_hash(data, size)
    walk.hash += node.bias
    return at


cdef const uint8_t* check_union(Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef const Node* branch = branch_at(node, at, end)
    if branch != NULL:
        return check_nodes(walk, branch, branch + branch.span, NULL, at + branch.tag_size, end)
    if node.kind == Kind.UNION or at == end:
        return fail(walk, node, TOO_SHORT if at == end else NO_BRANCH)
    # What starts as a stated subclass does, and does not go on so, is not some other subclass.
    branch = node + 1
    while branch < node + node.span:
        if 0 < branch.tag_size - 1 <= end - at and memcmp(at, branch.tag, branch.tag_size - 1) == 0:
            return fail(walk, node, b"has no POJO's flag after its subclass")
        branch += branch.span
    return fail(walk, node, SUBCLASS if starts_subclass(at, end) else NO_POJO)


cdef const uint8_t* check_blocks(Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef const Node* item = node + 1
    cdef uint64_t count, _
    while True:
        at = check_varint(at, end, 5, &count)
        if at == NULL or (item.skip != 0 and count > <uint64_t>(end - at) // max(item.skip, 1)):
            return fail(walk, node, TOO_MANY)
        if not count:
            return at
        if item.skip == 0:
            if count > (MOST_EMPTY_VALUES - walk.empty_values) // item.span:
                return fail(walk, node, b"has more items of no bytes than one record may")
            walk.empty_values += count * item.span
        elif item.skip > 0:
            at += count * item.skip
        else:
            for _ in range(count):
                at = check_nodes(walk, item, item + item.span, NULL, at, end)
                if at == NULL:
                    return NULL


cdef const uint8_t* check_value(
    const Program* program, Walk* walk, const uint8_t* value, const uint8_t* end
) noexcept nogil:
    cdef Py_ssize_t index
    walk.hash = program.hash_start
    walk.empty_values = 0
    walk.key_row = NULL
    for index in range(program.key_count if program.key_row == NULL else 0):
        walk.found[index] = NULL
    return check_nodes(walk, program.nodes, program.nodes + program.nodes.span, NULL, value, end)


cdef bint fits(const Program* program, Walk* walk, const uint8_t* value, const uint8_t* end) noexcept nogil:
    """Whether the bytes are exactly one value of the type."""
    return check_value(program, walk, value, end) == end


cdef uint32_t key_hash(const Program* program, const Walk* walk) noexcept nogil:
    """The hash code of the key that `fits` found."""
    if program.hashing != Hashing.FLINK:
        return own_hash(program, walk.found[0] if program.key_row == NULL else NULL, walk.key_row)
    if program.key_row == NULL:
        return walk.hash
    return objects_hash(program, walk.key_row) if program.hashes_objects else projected_row_hash(program, walk.key_row)


cdef bint failed_at_subclass(const Walk* walk) noexcept nogil:
    return walk.why == SUBCLASS
