"""A compiled type, and the checked walk: the only code that trusts nothing in a value.

`fits` accounts for every byte, notes where the key's fields start and adds up the key's hash code, all in one
pass over the nodes. Every other kernel reads the value without bounds checks, and relies on that.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from spill.records._big_integers cimport SIZE_BIAS, big_integer_at
from spill.records._binary_checks cimport check_binary_row
from spill.records._hashes cimport (
    NO_GROUP,
    big_integer_hash,
    binary_row_hash,
    bytes_hash,
    group_of_code,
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
from spill.records._walk cimport KEY_SLOTS, OUT_OF_BOUNDS, TOO_MANY, TOO_SHORT, Walk, fail, is_within_bounds
from spill.runtime._machine cimport load_be16, load_be32

MAX_KEY_FIELDS = KEY_SLOTS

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


cdef inline const uint8_t* check_value(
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


cdef class Plan:
    """Built by `spill.records.plan`, which keeps the nodes consistent. It is immutable, so threads can share it.

    `key` has the numbers of the key's nodes, and `key_columns` their columns if they lie in a binary row.
    `hash_start` is None unless the key hashes as Java objects.
    """

    def __cinit__(self, str name, list nodes, list key, list key_columns, Hashing hashing, hash_start, shortcut):
        cdef Program* program = &self.program
        if not nodes or (len(key) > KEY_SLOTS and not key_columns):
            raise ValueError(f"a plan has at least one node, and at most {KEY_SLOTS} key fields")
        if hashing != Hashing.FLINK and len(key) != 1:
            raise ValueError("only Flink's hash takes any count of key fields")
        program.nodes = <Node*>PyMem_Calloc(len(nodes), sizeof(Node))
        program.key_nodes = <Node**>PyMem_Calloc(len(key) + 1, sizeof(Node*))
        program.key_columns = <int32_t*>PyMem_Calloc(len(key_columns) + 1, sizeof(int32_t))
        if not (program.nodes and program.key_nodes and program.key_columns):
            raise MemoryError
        self.name = name
        self.kept = [
            (node.null, node.tag, node.codes, node.labels, node.converter, node.getters, node.choose) for node in nodes
        ]
        self.paths = [node.path for node in nodes]
        self.complaints = [node.bounds and node.bounds.complaint for node in nodes]
        for index, node in enumerate(nodes):
            fill(&program.nodes[index], node, self.kept[index])
            if node.has_sql_key:
                program.key_row = &program.nodes[index]
        self.has_rest = reads_to_end(program.nodes)
        for index, number in enumerate(key):
            program.key_nodes[index] = &program.nodes[number]
        for index, column in enumerate(key_columns):
            program.key_columns[index] = column
        program.key_count = len(key)
        program.hashing, program.hash_start, program.hashes_objects = hashing, hash_start or 0, hash_start is not None
        program.shortcut = shortcut._asdict()

    def __dealloc__(self):
        PyMem_Free(self.program.nodes)
        PyMem_Free(self.program.key_nodes)
        PyMem_Free(self.program.key_columns)

    cdef str misfit(self, const uint8_t* value, const uint8_t* end):
        """Say why `fits` refused the bytes."""
        cdef Walk walk
        cdef const uint8_t* reached = check_value(&self.program, &walk, value, end)
        if reached == NULL:
            number = walk.failed - self.program.nodes
            subject = f"field {self.paths[number]}" if self.paths[number] else "the value"
            why = f"{subject} {self.complaints[number] if walk.why == OUT_OF_BOUNDS else walk.why.decode('ascii')}"
        else:
            why = f"{end - reached} are left over"
        return f"the type {self.name} does not fit the record's {end - value} bytes: {why}"

    cdef bint has_row_kind(self) noexcept:
        return self.program.nodes.kind == Kind.MASKED_STRUCT or self.program.nodes.kind == Kind.BINARY_ROW

    cdef str why_no_group(self, uint32_t groups):
        if self.program.hashing == Hashing.KAFKA:
            return "the record's key is null, and Kafka's hash has no partition for that"
        return f"the record's key must be a key group from 0 to {groups - 1}, since the hash is identity"

    cdef bint may_be_sound(self, const uint8_t* value, const uint8_t* end) noexcept:
        """Whether `fits` refused the bytes only because the type cannot say what they hold.

        That is a subclass, or what follows a null in whose place `rest` would have taken all.
        """
        cdef Walk walk
        if check_value(&self.program, &walk, value, end) == NULL:
            return walk.why == SUBCLASS
        return self.has_rest

    def hash_code(self, bytes value not None):
        """The hash code of the key in one serialised value: under Flink's hash, Java's."""
        cdef Walk walk
        cdef const uint8_t* start = value
        if not self.program.key_count:
            raise ValueError("the plan has no key")
        if not fits(&self.program, &walk, start, start + len(value)):
            raise ValueError(self.misfit(start, start + len(value)))
        return <int32_t>key_hash(&self.program, &walk)

    def key_group(self, bytes value not None, uint32_t groups):
        """The key group of one serialised value."""
        if not groups:
            raise ValueError("the max parallelism must be positive")
        cdef uint32_t group = group_of_code(&self.program, <uint32_t><int32_t>self.hash_code(value), groups)
        if group == NO_GROUP:
            raise ValueError(self.why_no_group(groups))
        return group


cdef int fill(Node* node, source, tuple kept) except -1:
    cdef bytes null, tag, codes
    null, tag, codes, labels, converter, getters, choose = kept
    node.kind, node.format = source.kind, source.format
    node.count, node.span = len(source.children), source.span
    node.width, node.arity = source.width, source.arity
    node.skip, node.slot = source.skip, source.slot
    node.factor, node.bias = source.factor, source.bias
    node.is_partial, node.has_sql_key, node.has_pairs = source.is_partial, source.has_sql_key, source.has_pairs
    if source.bounds:
        node.is_bounded, node.low, node.high = True, source.bounds.low, source.bounds.high
    node.time_class, node.may_be_inline, node.member = source.time_class, source.may_be_inline, source.member
    node.null, node.codes = null, codes
    node.tag, node.tag_size = tag, len(tag)
    node.choose = <PyObject*>choose
    node.labels = <PyObject*>labels
    node.converter = NULL if converter is None else <PyObject*>converter
    if source.quantity:
        node.measure, node.scale, node.radix, node.precision, node.is_instant = source.quantity
    if getters is not None:
        node.getters, node.given, picks = <PyObject*>getters, getters.count, getters.picks
        node.picks = <PyObject*>picks
    return 0


cdef bint reads_to_end(const Node* node) noexcept:
    """Whether a node of the tree takes all remaining bytes. In a binary row, an UNREAD takes only its slot."""
    cdef const Node* stop = node + node.span
    while node < stop and node.kind != Kind.UNREAD:
        node += node.span if node.kind == Kind.BINARY_ROW else 1
    return node < stop
