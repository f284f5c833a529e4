"""A compiled type: its nodes in native memory, and the objects that they point to."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint32_t

from spill.records._checks cimport check_value, failed_at_subclass, fits, key_hash
from spill.records._hashes cimport NO_GROUP, group_of_code
from spill.records._nodes cimport Hashing, Kind, Node, Program
from spill.records._walk cimport KEY_SLOTS, OUT_OF_BOUNDS, Walk

MAX_KEY_FIELDS = KEY_SLOTS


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
            return failed_at_subclass(&walk)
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
