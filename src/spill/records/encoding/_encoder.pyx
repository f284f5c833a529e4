"""The encoder's walk. It follows a plan's nodes, so it needs nothing for a new type.

It is compiled twice: for a Python object, and for a cell of an Arrow column.
"""

from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from spill.records._counts cimport split_count
from spill.records._elements cimport value_of
from spill.records._hashes cimport NO_GROUP, group_of_code
from spill.records._nodes cimport DECLARED_CLASS, MOST_EMPTY_VALUES, NULL_POJO, Format, Kind, Node, Program
from spill.records._plan cimport Plan, Walk, fits, key_hash
from spill.records._rows cimport COUNT_SIZE, MASK_KIND_BITS, mask_size
from spill.records._unicode cimport put_varint
from spill.records.encoding._any_values cimport (
    CellPointer,
    Value,
    check_range,
    count_in,
    is_null,
    number_in,
    object_of,
    put_bare,
    put_exactly,
    stored_for,
)
from spill.records.encoding._arrow_values cimport put_text
from spill.records.encoding._binary_rows cimport put_binary_row
from spill.records.encoding._java_values cimport finish_big_integer, put_digits, put_time
from spill.records.encoding._output cimport Output
from spill.records.encoding._values cimport fields_of, items_of, put_str, timestamp_from
from spill.records.forms._objects cimport KINDS
from spill.records.forms.arrow._cells cimport Cell, cell_at, items_at
from spill.runtime._machine cimport Wide, store_be32

from spill.errors import UsageError

# What a value that does not fit its type can raise.
MISFITS = (TypeError, ValueError, ArithmeticError)


cdef inline int put(Output out, const Node* node, Value value) except -1:
    """Only what most fields are is here, which keeps it small enough to be inlined in the loops over them."""
    cdef uint64_t bits
    out.node = node
    if not is_null(value) and node.converter == NULL:
        if node.kind == Kind.FIXED and node.format != Format.BYTES:
            number_in(node, value, &bits)
            return out.number(bits, node.width)
        if node.kind == Kind.JAVA_STRING:
            if Value is object:
                return put_str(out, value)
            else:
                return put_text(out, value)
    return put_other(out, node, value)


cdef int put_other(Output out, const Node* node, Value value) except -1:
    cdef Py_ssize_t start = out.size()
    cdef Wide count
    if node.kind == Kind.FLAG or node.kind == Kind.WIDE_FLAG:
        out.number(node.null[0] if is_null(value) else 1 - node.null[0], node.width)
        return 0 if is_null(value) else put(out, node + 1, value)
    if node.kind == Kind.CLASS_TAG:
        out.number(NULL_POJO if is_null(value) else DECLARED_CLASS, 1)
        return 0 if is_null(value) else put(out, node + 1, value)
    if node.kind == Kind.SENTINEL:
        if is_null(value):
            return out.raw(node.null, node.width)
        put(out, node + 1, value)
        if out.size() - start >= node.width and memcmp(out.start + start, node.null, node.width) == 0:
            raise ValueError("its bytes are those of a null")
        return 0
    if is_null(value):
        return put_null(out, node)
    if node.converter == NULL:
        return put_stored(out, node, value, 0)
    if count_in(node, value, &count):
        return put_count(out, node, count)
    return put_stored[object](out, node, stored_for(node, value), 0)


cdef int put_null(Output out, const Node* node) except -1:
    cdef const Node* branch = node + 1
    if node.kind == Kind.JAVA_STRING:
        return out.number(0, 1)
    if node.kind == Kind.VOID:
        return 0
    while node.kind == Kind.UNION and branch < node + node.span:
        if branch.kind == Kind.VOID:
            return out.raw(branch.tag, branch.tag_size)
        branch += branch.span
    raise TypeError("it cannot be null")


cdef int put_count(Output out, const Node* node, Wide count) except -1:
    cdef uint64_t remainder = 0
    cdef const Node* first = node if node.kind == Kind.FIXED else node + 1
    if node.format == Format.BYTES:
        return put_digits(out, node, count)
    if node.kind == Kind.JAVA_TIME:
        if node.format == Format.TUPLE:
            count = split_count(node, count, &remainder)
        return put_time(out, node, count, remainder)
    if first != node:
        count = split_count(node, count, &remainder)
    check_range(first, count, first.width)
    out.number(<uint64_t>count, first.width)
    return 0 if first == node else out.number(remainder, (node + 2).width)


cdef int put_stored(Output out, const Node* node, Value value, int row_kind) except -1:
    """A value that is not null, and needs no conversion."""
    cdef Kind kind = node.kind
    cdef Py_ssize_t start
    cdef uint64_t bits
    if kind == Kind.STRUCT or kind == Kind.MASKED_STRUCT:
        return put_fields(out, node, value, row_kind)
    if kind == Kind.COUNTED or kind == Kind.BINARY_ROW:
        out.number(0, COUNT_SIZE)
        start = out.size()
        if kind == Kind.COUNTED:
            put_bare(out, node, value)
        else:
            put_binary_row(out, node, value, row_kind)
        store_be32(out.start + start - COUNT_SIZE, out.size() - start)
        return 0
    if kind == Kind.REPEATED:
        return put_items(out, node, value)
    if kind == Kind.UNREAD:
        return put_bare(out, node, value)
    if kind == Kind.FIXED:
        if node.format == Format.BYTES:
            return put_exactly(out, node, value, node.width)
        number_in(node, value, &bits)
        return out.number(bits, node.width)
    return put_rarer(out, node, value)


cdef int put_rarer(Output out, const Node* node, Value value) except -1:
    cdef Kind kind = node.kind
    cdef Py_ssize_t start, index
    if kind == Kind.BLOCKS:
        return put_items(out, node, value)
    if kind == Kind.ENUM:
        index = (<object>node.choose)(object_of(value))
        return out.number(index, node.width) if node.width else 0
    if kind == Kind.BIG_INTEGER:
        out.number(0, COUNT_SIZE)
        start = out.size()
        put_bare(out, node, value)
        return finish_big_integer(out, start)
    if kind == Kind.VOID:
        raise TypeError("it can only be null")
    if Value is object:
        if kind == Kind.UNION or kind == Kind.CLASSES:
            return put_first_that_fits(out, node, value)
        if kind == Kind.JAVA_TIME:
            first, nanoseconds = value if node.format == Format.TUPLE else (value, 0)
            return put_time(out, node, first, nanoseconds)
        if kind == Kind.JAVA_STRING:
            return put_str(out, value)
    else:
        if kind == Kind.UNION or kind == Kind.CLASSES:
            return put_members(out, node, value)
    raise NotImplementedError(f"kind {<int>kind} has no place outside a binary row")


cdef inline const Node* nth_branch(const Node* node, Py_ssize_t number) noexcept:
    cdef Py_ssize_t _
    node += 1
    for _ in range(number):
        node += node.span
    return node


cdef int put_first_that_fits(Output out, const Node* node, object value) except -1:
    cdef Py_ssize_t start = out.size(), empty_values = out.empty_values
    cdef const Node* branch
    numbers = (<object>node.choose)(value)
    for number in numbers:
        branch = nth_branch(node, number)
        out.raw(branch.tag, branch.tag_size)
        try:
            return put[object](out, branch + (node.format == Format.BARE), value)
        except MISFITS:
            if len(numbers) == 1:
                raise
        out.cursor, out.empty_values, out.node = out.start + start, empty_values, node
    raise TypeError(f"{value!r:.40} fits none of its branches")


cdef int put_members(Output out, const Node* node, const Cell* value) except -1:
    """A union from its Arrow struct."""
    cdef const Node* branch = branch_of(node, value)
    cdef const Node* field
    cdef Py_ssize_t member
    cdef Cell cell
    if branch == node:
        return put_null(out, node)
    out.raw(branch.tag, branch.tag_size)
    field = branch + 1
    for member in range(node.arity):
        out.node = node
        cell_at(&cell, value.column.children[member], value.row)
        if field < branch + branch.span and field.member == member:
            put[CellPointer](out, field, &cell)
            field += field.span
        elif cell.column:
            raise ValueError(f"its {(<tuple>node.labels)[member]:.80} would be lost, being of another branch or class")
    return 0


cdef const Node* branch_of(const Node* node, const Cell* value) except NULL:
    """That of its class's name, or of its first member with a value. Without any, it is the node itself."""
    cdef const Node* branch = node + 1
    cdef Cell cell
    if node.kind == Kind.CLASSES:
        cell_at(&cell, value.column.children[0], value.row)
        if not cell.column:
            return branch
        return nth_branch(node, (<object>node.choose)({(<tuple>node.labels)[0]: object_of[CellPointer](&cell)})[0])
    while branch < node + node.span:
        if branch.count:
            cell_at(&cell, value.column.children[(branch + 1).member], value.row)
            if cell.column:
                return branch
        branch += branch.span
    return node


cdef inline int put_field(Output out, const Node* field, Value value, Py_ssize_t mask, Py_ssize_t index) except -1:
    """`mask` is the offset of the row's mask, or -1 if it has none."""
    if mask >= 0 and is_null(value):
        index += MASK_KIND_BITS
        out.start[mask + (index >> 3)] |= 0x80 >> (index & 7)
        return 0
    return put(out, field + (field.kind == Kind.MASK_BIT), value)


cdef int put_fields(Output out, const Node* node, Value value, int row_kind) except -1:
    cdef const Node* field = node + 1
    cdef Py_ssize_t index, mask = -1
    cdef Cell cell
    if node.kind == Kind.MASKED_STRUCT:
        mask = out.size()
        out.number((row_kind & 1) << 7 | (row_kind & 2) << 5, 1)
        if mask_size(node.arity) > 1:
            out.zeros(mask_size(node.arity) - 1)
    if Value is object:
        fields = fields_of(node, value)
    for index in range(node.count):
        if Value is object:
            put_field[object](out, field, <object>PyTuple_GET_ITEM(fields, index), mask, index)
        else:
            out.node = field
            cell_at(&cell, value.column.children[index], value.row)
            put_field[CellPointer](out, field, &cell, mask, index)
        field += field.span
    return 0


cdef int put_items(Output out, const Node* node, Value value) except -1:
    cdef Py_ssize_t index, count
    cdef int64_t first
    cdef Cell cell
    if Value is object:
        items = items_of(node, value)
        count = len(items)
    else:
        count = items_at(value, &first)
    if (node + 1).skip:
        out.room(COUNT_SIZE + count)  # each takes a byte at least, so a count past the limit is refused at once
    elif count > (MOST_EMPTY_VALUES - out.empty_values) // (node + 1).span:
        raise ValueError("it has more items of no bytes than one record may")
    else:
        out.empty_values += count * (node + 1).span
    if node.kind == Kind.REPEATED:
        out.number(count, COUNT_SIZE)
    elif count:
        out.cursor = put_varint(out.room(5), count)
    for index in range(count):
        if Value is object:
            put[object](out, node + 1, <object>PyTuple_GET_ITEM(items, index))
        else:
            cell_at(&cell, value.column.children[0], first + index)
            put[CellPointer](out, node + 1, &cell)
    return 0 if node.kind == Kind.REPEATED else out.number(0, 1)


cdef inline int put_root(Output out, const Node* root, Value value, int row_kind) except -1:
    """Only the outermost row has a kind."""
    out.node = root
    if root.getters != NULL and root.converter == NULL and not is_null(value):
        return put_stored(out, root, value, row_kind)
    return put(out, root, value)


cdef int put_object(Output out, const Program* program, object value, int row_kind) except -1:
    return put_root[object](out, program.nodes, value, row_kind)


cdef int put_cell(Output out, const Program* program, const Cell* cell, int row_kind) except -1:
    return put_root[CellPointer](out, program.nodes, cell, row_kind)


cdef object misfit(Plan plan, Output out, str subject, object error):
    """The `UsageError` for one of `MISFITS`."""
    path = plan.paths[out.node - plan.program.nodes] if out.node else ""
    return UsageError(f"{subject} does not fit {plan.name:.400}: {f'field {path}: ' if path else ''}{error}")


cdef int row_kind_number(Plan plan, object row_kind) except -1:
    if row_kind == "insert":
        return 0
    if row_kind not in KINDS or not plan.has_row_kind():
        raise UsageError(f"row_kind is one of {', '.join(KINDS)}, and only for a row or sql type")
    return KINDS.index(row_kind)


cdef Output encoded(Plan plan, object value, object timestamp, int row_kind):
    cdef Output out = Output.__new__(Output)
    out.begin_record(timestamp is not None, 0 if timestamp is None else timestamp_from(timestamp))
    try:
        put_object(out, &plan.program, value, row_kind)
        out.end_record()
    except MISFITS as error:
        raise misfit(plan, out, f"{value!r:.200}", error) from None
    return out


def encode_record(Plan plan not None, value, timestamp, row_kind):
    """One element, with its length field."""
    return encoded(plan, value, timestamp, row_kind_number(plan, row_kind)).take()


def key_group_of(Plan plan not None, value, uint32_t groups):
    """With a plan from `compile_key_plan`, nothing but the key is looked at."""
    cdef Output out = encoded(plan, value, None, 0)
    cdef const uint8_t* start = value_of(out.start)
    cdef Walk walk
    if not (groups and plan.program.key_count and fits(&plan.program, &walk, start, out.cursor)):
        raise ValueError("there is no key, or no key group")
    cdef uint32_t group = group_of_code(&plan.program, key_hash(&plan.program, &walk), groups)
    if group == NO_GROUP:
        raise UsageError(f"{value!r:.200} has no key group: {plan.why_no_group(groups)}")
    return group
