"""A type compiled into nodes, and the two things done with them in place: check a value, and hash its key.

`fits` is the only code that trusts nothing. It accounts for every byte of a value and notes where the key's
fields start, so that every other kernel can read the value without bounds checks. `docs/flink-format.md` has
the layouts and the hash rules.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._hashes cimport fold_eight, long_hash, murmur_finish, murmur_long, murmur_padded
from spill.runtime._machine cimport load_be16, load_be32, load_be64, load_le32, load_le64

cdef uint64_t HIGH_BITS = 0x8080808080808080ULL
cdef const char* TOO_SHORT = b"needs more bytes than remain"
cdef const char* BAD_FLAG = b"has a flag byte that is neither 0 nor 1"
cdef const char* SUBCLASS = b"is marked as a subclass, whose fields only its own serializer knows"

# A POJO's first byte.
cdef enum:
    NULL_POJO = 1
    DECLARED_CLASS = 2
    NAMED_SUBCLASS = 4
    REGISTERED_SUBCLASS = 8


cdef inline const uint8_t* fail(Walk* walk, const Node* node, const char* why) noexcept nogil:
    walk.failed = node
    walk.why = why
    return NULL


cdef inline const uint8_t* walk_varint(
    const uint8_t* at, const uint8_t* end, int most_bytes, uint64_t* value
) noexcept nogil:
    cdef int index
    value[0] = 0
    for index in range(min(most_bytes, end - at)):
        value[0] |= <uint64_t>(at[index] & 0x7F) << 7 * index
        if at[index] < 0x80:
            return at + index + 1
    return NULL


cdef inline bint is_ascii(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    """For eight bytes or more. Overlapping words spare the loop whose length no branch predictor can guess."""
    cdef uint64_t seen = load_le64(at) | load_le64(at + size - 8)
    cdef Py_ssize_t index
    for index in range(8, size - 8, 8):
        seen |= load_le64(at + index)
    return not seen & HIGH_BITS


cdef inline uint32_t ascii_hash(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    """For eight letters or more. The odd ones at the start are shifted behind zeros, which hash to nothing."""
    cdef Py_ssize_t index, odd = (size - 1) % 8 + 1
    cdef uint32_t code = fold_eight(0, load_le64(at) << 8 * (8 - odd))
    for index in range(odd, size, 8):
        code = fold_eight(code, load_le64(at + index))
    return code


cdef const uint8_t* walk_string(const uint8_t* at, const uint8_t* end, uint32_t* code) noexcept nogil:
    """Return the end of a string, or NULL. Unless `code` is NULL, it receives Java's hash code."""
    cdef uint64_t units, unit
    cdef uint32_t folded = 0
    at = walk_varint(at, end, 5, &units)
    if at == NULL or units > <uint64_t>(end - at) + 1:
        return NULL
    if units > 8 and is_ascii(at, units - 1):
        if code != NULL:
            code[0] = ascii_hash(at, units - 1)
        return at + units - 1
    while units > 1:
        if at < end and at[0] < 0x80:
            unit = at[0]
            at += 1
        else:
            at = walk_varint(at, end, 3, &unit)
            if at == NULL or unit > 0xFFFF:
                return NULL
        folded = 31 * folded + <uint32_t>unit
        units -= 1
    if code != NULL:
        code[0] = folded
    return at


cdef inline const uint8_t* walk_value(
    Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end
) noexcept nogil:
    """Return the end of the value at `at`, or NULL. The commonest cases need no call."""
    if node.kind == NULLABLE or node.kind == PRESENT:
        if at == end or at[0] > 1:
            return fail(walk, node, TOO_SHORT if at == end else BAD_FLAG)
        at += 1
        if (at - 1)[0] == (node.kind == NULLABLE):
            return at
        node += 1
    if node.slot >= 0:
        walk.found[node.slot] = at
    if node.size >= 0:
        return at + node.size if node.size <= end - at else fail(walk, node, TOO_SHORT)
    return walk_varying(walk, node, at, end)


cdef bint starts_subclass(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """The flag is followed by a registration number, or by a counted class name."""
    cdef Py_ssize_t index, size
    if at[0] == REGISTERED_SUBCLASS:
        return end - at > 1
    if at[0] != NAMED_SUBCLASS or end - at < 3:
        return False
    size = load_be16(at + 1)
    if not 0 < size <= end - at - 3:
        return False
    for index in range(size):
        if at[3 + index] <= 0x20:
            return False
    return True


cdef const uint8_t* walk_varying(Walk* walk, const Node* node, const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef const Node* child = node + 1
    cdef const uint8_t* mask = NULL
    cdef Py_ssize_t index, count, _
    if node.kind == REST:
        return end
    if at == end and node.kind != TUPLE:  # a tuple has no bytes of its own
        return fail(walk, node, TOO_SHORT)
    if node.kind == NULLABLE:  # the second of two flags
        return walk_value(walk, node, at, end)
    if node.kind == STRING:
        at = walk_string(at, end, NULL)
        return at if at != NULL else fail(walk, node, b"is no string, or a longer one than the bytes that remain")
    if node.kind == BOOLEAN:
        return at + 1 if at[0] <= 1 else fail(walk, node, b"is neither 0 nor 1")

    if node.kind == TUPLE or node.kind == ROW or node.kind == POJO:
        if node.kind == POJO:
            if at[0] == NULL_POJO:
                return at + 1
            if at[0] != DECLARED_CLASS:
                if starts_subclass(at, end):
                    return fail(walk, node, SUBCLASS)
                return fail(walk, node, b"does not start with a POJO's flag")
            at += 1
        elif node.kind == ROW:
            count = row_mask_size(node.arity)
            if count > end - at:
                return fail(walk, node, TOO_SHORT)
            mask = at
            at += count
            if not node.partial and mask[count - 1] & (0xFF >> ((node.count + 1) % 8 + 1)):
                return fail(walk, node, b"marks more fields as null than it has")
        for index in range(node.count):
            if mask == NULL or not row_is_null(mask, index) or child.kind == REST:
                at = walk_value(walk, child, at, end)
                if at == NULL:
                    return NULL
            child += child.span
        return at

    # The other kinds start with a count, and each thing counted takes at least one byte.
    if end - at < 4 or load_be32(at) > end - at - 4:
        return fail(walk, node, b"declares more than the bytes that remain")
    count = load_be32(at)
    at += 4
    if node.kind == BYTES:
        return at + count
    if node.kind == SQL:
        return walk_binary_row(walk, node, at, count)
    for _ in range(count):
        at = walk_value(walk, child, at, end)
        if at != NULL and node.kind == MAP:
            at = walk_value(walk, child + child.span, at, end)
        if at == NULL:
            return NULL
    return at


cdef inline int64_t padded(int64_t size) noexcept nogil:
    return (size + 7) >> 3 << 3


cdef inline int64_t reserved_size(Kind kind) noexcept nogil:
    return 16 if kind == SQL_WIDE_DECIMAL else 8 if kind == SQL_FINE_TIMESTAMP else 0


cdef const uint8_t* walk_binary_row(Walk* walk, const Node* node, const uint8_t* row, int64_t size) noexcept nogil:
    cdef int64_t header = sql_header_size(node.arity)
    cdef int64_t fixed = header + 8 * <int64_t>node.arity
    cdef int64_t used = fixed
    cdef int64_t item, offset
    cdef uint64_t slot
    cdef const Node* column = node + 1
    cdef Py_ssize_t index
    if size < fixed:
        return fail(walk, node, b"is too short for that many columns")
    if row[0] > 3:
        return fail(walk, node, b"has an unknown row kind")
    if node.slot >= 0:
        walk.found[node.slot] = row - 4 if node.kind == SQL else row

    for index in range(node.count):
        slot = load_le64(row + header + 8 * index)
        item = slot & 0xFFFFFFFFU
        offset = slot >> 32
        if sql_is_null(row, index):
            # Some of Flink's writers reserve the item of a null, and some do not.
            used += reserved_size(column.kind) if offset else 0
        elif column.kind <= SQL_DOUBLE:
            if column.size < 8 and slot >> (1 if column.kind == SQL_BOOLEAN else 8 * column.size):
                return fail(walk, column, b"holds a wider value")
        elif (column.kind == SQL_STRING or column.kind == SQL_BYTES) and slot >> 63:
            item = slot >> 56 & 0x7F
            if item > 7 or (slot << 8 >> 8) >> 8 * item:
                return fail(walk, column, b"holds neither a short string nor a pointer")
        elif column.kind != SQL_ANY:
            if column.kind == SQL_WIDE_DECIMAL and not 0 < item <= 16:
                return fail(walk, column, b"holds no pointer to a decimal")
            if column.kind == SQL_FINE_TIMESTAMP and item >= 1000000:
                return fail(walk, column, b"holds no nanoseconds of a millisecond")
            item = reserved_size(column.kind) or item
            if not fixed <= offset <= size or padded(item) > size - offset:
                return fail(walk, column, b"points outside its row")
            if column.kind == SQL_ROW and walk_binary_row(walk, column, row + offset, item) == NULL:
                return NULL
            used += padded(item)
        column += column.span
    if used > size or size % 8 or (used < size and not node.partial):
        return fail(walk, node, b"has a size that its columns do not account for")
    return row + size


cdef bint fits(const Layout* layout, Walk* walk, const uint8_t* value, const uint8_t* end) noexcept nogil:
    """Whether the bytes are exactly one value of the type."""
    cdef Py_ssize_t index
    for index in range(1 if layout.key_form == AS_SQL else layout.key_count):
        walk.found[index] = NULL
    return walk_value(walk, layout.nodes, value, end) == end


cdef uint32_t value_hash(const Node* node, const uint8_t** cursor) noexcept nogil:
    """Java's hash code of a checked value. Moves the cursor past it."""
    cdef const uint8_t* at = cursor[0]
    cdef const Node* child = node + 1
    cdef uint32_t code = 0
    cdef uint64_t bits
    cdef Py_ssize_t index, count, _
    if node.kind == STRING:
        count = <Py_ssize_t>next_varint(cursor) - 1
        if count >= 8 and is_ascii(cursor[0], count):
            cursor[0] += count
            return ascii_hash(cursor[0] - count, count)
        for _ in range(count):
            code = 31 * code + next_varint(cursor)
        return code
    if node.kind == TUPLE:
        for _ in range(node.count):
            code = 31 * code + value_hash(child, cursor)
            child += child.span
        return code
    if node.kind == ROW:
        cursor[0] += row_mask_size(node.arity)
        code = 1
        for index in range(node.count):
            code = 31 * code + (0 if row_is_null(at, index) else 31 + value_hash(child, cursor))
            child += child.span
        return 31 * row_kind(at) + code
    if node.kind == BYTES or node.kind == SQL:
        count = load_be32(at)
        cursor[0] += 4 + count
        if node.kind == SQL:
            return murmur_finish(murmur_padded(42, at + 4, count, count), count)
        code = 1
        for index in range(count):
            code = 31 * code + <uint32_t><int8_t>at[4 + index]
        return code
    if node.kind == BOOLEAN:
        cursor[0] += 1
        return 1231 if at[0] else 1237
    cursor[0] += node.size
    if node.kind == LONG:
        return long_hash(load_be64(at))
    if node.kind == DOUBLE:
        bits = load_be64(at)
        return long_hash(0x7FF8000000000000ULL if bits << 1 > 0xFFE0000000000000ULL else bits)
    if node.kind == FLOAT:
        code = load_be32(at)
        return 0x7FC00000U if code & 0x7FFFFFFFU > 0x7F800000U else code
    if node.kind == INT:
        return load_be32(at)
    if node.kind == SHORT:
        return <uint32_t><int16_t>load_be16(at)
    return load_be16(at) if node.kind == CHAR else <uint32_t><int8_t>at[0]


cdef uint32_t projected_row_hash(const Layout* layout, const uint8_t* row) noexcept nogil:
    """Hash the binary row of the key's columns alone, part by part, without building it."""
    cdef int64_t header = sql_header_size(layout.key_count)
    cdef int64_t fixed = header + 8 * <int64_t>layout.key_count
    cdef int64_t total = fixed
    cdef int64_t size
    cdef uint32_t state = 42
    cdef uint64_t word
    cdef const uint8_t* slot
    cdef const uint8_t* item
    cdef Py_ssize_t index, first
    cdef Kind kind
    for first in range(-8, 8 * header - 8, 64):
        word = 0
        for index in range(max(first, 0), min(first + 64, layout.key_count)):
            word |= <uint64_t>(key_slot(layout, row, index) == NULL) << (index - first)
        state = murmur_long(state, word)

    for index in range(layout.key_count):
        kind = layout.key_nodes[index].kind
        slot = key_slot(layout, row, index)
        word = 0 if slot == NULL else load_le64(slot)
        if reserved_size(kind):
            word = <uint64_t>total << 32 | word & 0xFFFFFFFFU
            total += reserved_size(kind)
        elif kind >= SQL_STRING and slot != NULL and not word >> 63:
            item = sql_item(row, slot, &size)
            if size <= 7 and kind != SQL_ROW:
                word = <uint64_t>(0x80 | size) << 56
                for first in range(size):
                    word |= <uint64_t>item[first] << 8 * first
            else:
                word = <uint64_t>total << 32 | size
                total += padded(size)
        state = murmur_long(state, word)

    for index in range(layout.key_count if total > fixed else 0):
        kind = layout.key_nodes[index].kind
        slot = key_slot(layout, row, index)
        if slot == NULL:
            state = murmur_padded(state, NULL, 0, reserved_size(kind))
        elif kind == SQL_FINE_TIMESTAMP:
            state = murmur_long(state, load_le64(row + load_le32(slot + 4)))
        elif kind >= SQL_STRING:
            item = sql_item(row, slot, &size)
            if size > 7 or kind == SQL_WIDE_DECIMAL or kind == SQL_ROW:
                state = murmur_padded(state, item, size, reserved_size(kind) or padded(size))
    return murmur_finish(state, <uint32_t>total)


cdef uint32_t key_hash(const Layout* layout, const Walk* walk) noexcept nogil:
    """The hash code of the key that `fits` found. A null field counts as 0."""
    cdef const uint8_t* at
    cdef uint32_t term = 31 if layout.key_form == AS_ROW else 0
    cdef uint32_t code = 1 if layout.key_form == AS_ROW else 0
    cdef Py_ssize_t index
    if layout.key_form == AS_SQL:
        return projected_row_hash(layout, key_row(layout, walk))
    for index in range(layout.key_count):
        at = walk.found[index]
        code *= 31
        if at != NULL and not (layout.key_nodes[index].kind == STRING and at[0] == 0):
            code += term + value_hash(layout.key_nodes[index], &at)
    return code


cdef class Plan:
    """Built by `spill.records.plan`, which keeps the nodes consistent. It is immutable, so threads can share it.

    `nodes` has (kind, count, arity, span, size, slot, partial, path, extra) for each node; `key` has (node, column).
    """

    def __cinit__(self, str name, list nodes, KeyForm key_form, list key, int key_node, int head, int tail):
        cdef Node* node
        if key_form != AS_SQL and len(key) > MAX_KEY_FIELDS:
            raise ValueError(f"a key has at most {MAX_KEY_FIELDS} fields")
        self.name = name
        self.paths = [row[7] for row in nodes]
        self.extras = [row[8] for row in nodes]
        self.program.nodes = <Node*>PyMem_Calloc(len(nodes), sizeof(Node))
        self.program.key_nodes = <Node**>PyMem_Calloc(len(key) + 1, sizeof(Node*))
        self.program.key_columns = <int32_t*>PyMem_Calloc(len(key) + 1, sizeof(int32_t))
        if not (self.program.nodes and self.program.key_nodes and self.program.key_columns):
            raise MemoryError
        for index, row in enumerate(nodes):
            node = self.program.nodes + <Py_ssize_t>index
            node.kind, node.count, node.arity, node.span, node.size, node.slot, node.partial = row[:7]
            self.has_rest |= node.kind == REST
        for index, (number, column) in enumerate(key):
            self.program.key_nodes[index] = self.program.nodes + <Py_ssize_t>number
            self.program.key_columns[index] = column
        self.program.key_form = key_form
        self.program.key_count = len(key)
        self.program.key_row = self.program.nodes + key_node
        self.program.head = head
        self.program.tail = tail

    def __dealloc__(self):
        PyMem_Free(self.program.nodes)
        PyMem_Free(self.program.key_nodes)
        PyMem_Free(self.program.key_columns)

    cdef str misfit(self, const uint8_t* value, const uint8_t* end):
        """Say why `fits` refused the bytes."""
        cdef Walk walk
        cdef const uint8_t* reached = walk_value(&walk, self.program.nodes, value, end)
        if reached == NULL:
            path = self.paths[walk.failed - self.program.nodes]
            why = f"{'field ' + path if path else 'the value'} {walk.why.decode('ascii')}"
        else:
            why = f"{end - reached} are left over"
        return f"the type {self.name} does not fit the record's {end - value} bytes: {why}"

    cdef bint may_be_sound(self, const uint8_t* value, const uint8_t* end) noexcept:
        """Whether `fits` refused the bytes only because the type cannot say what they hold.

        That is a subclass, or what follows a null in whose place `rest` would have taken all.
        """
        cdef Walk walk
        if walk_value(&walk, self.program.nodes, value, end) == NULL:
            return walk.why == SUBCLASS
        return self.has_rest

    def hash_code(self, bytes value):
        """Java's hash code of the key in one serialised value."""
        cdef Walk walk
        cdef const uint8_t* start = value
        if self.program.key_form == NO_KEY:
            raise ValueError("the plan has no key")
        if not fits(&self.program, &walk, start, start + len(value)):
            raise ValueError(self.misfit(start, start + len(value)))
        return <int32_t>key_hash(&self.program, &walk)
