"""The trusting walk: it goes through a value that `fits` has accepted, and tells a form what it finds.

A form is what a value can become. It derives from `Form`, and needs to know nothing of flags, masks or pointers.
"""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from spill.records._big_integers cimport big_integer_at
from spill.records._elements cimport value_of
from spill.records._nodes cimport Format, Kind, Measure, Node, Program, branch_at, is_guard, is_sentinel, load_number
from spill.records._plan cimport Walk
from spill.records._rows cimport (
    COUNT_SIZE,
    SLOT_SIZE,
    array_says_null,
    array_slot,
    item_of,
    key_slot,
    mask_says_null,
    mask_size,
    pointed_to,
    slot_of,
)
from spill.records._runs cimport RUN_LENGTH
from spill.records._strings cimport next_varint
from spill.records._times cimport counts_at
from spill.runtime._machine cimport load_be32, load_le32, load_le64, store_le64

# For what the walk gives that has no node of its own: the tuple of a key's fields, and the halves of a pair.
cdef Node TUPLE_NODE, LONG_NODE
TUPLE_NODE.format = Format.TUPLE
LONG_NODE.format, LONG_NODE.width = Format.INTEGER, 8


cdef class Form:
    """Each value is one call of the first five methods, or `open`, then `item` before each of its values, and `close`.

    The node's `format` says what is meant.
    """

    cdef int null(self) except -1:
        raise NotImplementedError

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        """An integer, a real, a boolean or a char, in the lowest `node.width` bytes."""
        raise NotImplementedError

    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1:
        """Bytes, or text in UTF-8."""
        raise NotImplementedError

    cdef const uint8_t* java_string(self, const uint8_t* at, Py_ssize_t units) except NULL:
        """Take that many varints of UTF-16, and return their end."""
        raise NotImplementedError

    cdef int name(self, const Node* node, Py_ssize_t index) except -1:
        """That one of the node's labels, as text."""
        cdef Py_ssize_t size
        cdef const char* text = PyUnicode_AsUTF8AndSize((<tuple>node.labels)[index], &size)
        return self.data(node, <const uint8_t*>text, size)

    cdef int open(self, const Node* node) except -1:
        return 0

    cdef int item(self, const Node* node, Py_ssize_t index) except -1:
        return 0

    cdef int close(self, const Node* node, Py_ssize_t count) except -1:
        return 0

    cdef Form before_conversion(self):
        """The form that is to get what a converted type has stored. `convert` follows."""
        raise NotImplementedError

    cdef int convert(self, object converter) except -1:
        raise NotImplementedError

    # Only `feed_run` calls the rest. `nulls`, if it is given, marks the values that are null.

    cdef int column(self, Py_ssize_t index) except -1:
        """The values that follow are of that top-level field, one for each record."""
        raise NotImplementedError

    cdef int numbers(self, const Node* node, const uint64_t* bits, const uint8_t* nulls, Py_ssize_t count) except -1:
        cdef Py_ssize_t index
        for index in range(count):
            if nulls and nulls[index]:
                self.null()
            else:
                self.number(node, bits[index])
        return 0

    cdef int java_strings(
        self, const uint8_t** places, const uint8_t* nulls, Py_ssize_t count, const uint8_t* end
    ) except -1:
        """Move each place past its string. All bytes before `end` may be read."""
        cdef Py_ssize_t index, units
        for index in range(count):
            units = 0 if nulls and nulls[index] else next_varint(places + index)
            if units:
                places[index] = self.java_string(places[index], units - 1)
            else:
                self.null()
        return 0


cdef int feed_value(Form form, const Program* program, const uint8_t* value, const uint8_t* end) except -1:
    feed(form, program.nodes, NULL, value, end)
    return 0


cdef int feed_run(
    Form form, const Program* program, bint has_fields, const uint8_t** starts, Py_ssize_t count
) except -1:
    """Go through a run of records field by field, which gives a form its columns in tight loops.

    Without `has_fields`, the whole value is the one field. All fields of a null record are null.
    """
    cdef const Node* record = program.nodes
    cdef const Node* field = record
    cdef const uint8_t* values[RUN_LENGTH]
    cdef const uint8_t* places[RUN_LENGTH]
    cdef uint8_t absent[RUN_LENGTH]
    cdef bint some_absent = False
    cdef Py_ssize_t index, head = mask_size(record.arity) if has_fields and record.kind == Kind.MASKED_STRUCT else 0
    cdef uint8_t marked = head != 1  # longer masks are not looked at here
    for index in range(count):
        values[index] = value_of(starts[index])
        places[index] = values[index] + head
        if head == 1:
            marked |= values[index][0]
    while has_fields and is_guard(record):
        some_absent = pass_guard(record, values, places, starts, absent, some_absent, count)
        record += 1
    if has_fields and record.kind == Kind.CLASSES:
        return feed_class_columns(form, record, places, starts, absent if some_absent else NULL, count)
    field = record + has_fields
    for index in range(record.count if has_fields else 1):
        form.column(index)
        if has_fields and record.kind == Kind.BINARY_ROW:
            feed_slots(form, record, field, index, values, count)
        else:
            feed_places(form, field, values, places, starts, absent if some_absent else NULL, marked != 0, count)
        field += field.span
    return 0


cdef int feed_class_columns(
    Form form,
    const Node* record,
    const uint8_t** places,
    const uint8_t** starts,
    const uint8_t* absent,
    Py_ssize_t count,
) except -1:
    """A column for each member. Every class has its fields in the order of the members, and lacks some."""
    cdef const Node* fields[RUN_LENGTH]
    cdef const Node* stops[RUN_LENGTH]
    cdef uint8_t lacks[RUN_LENGTH]
    cdef const Node* field
    cdef Py_ssize_t index, member
    form.column(0)
    for index in range(count):
        fields[index] = stops[index] = NULL
        if not (absent and absent[index]):
            field = branch_at(record, places[index], starts[index + 1])
            places[index] += field.tag_size
            fields[index], stops[index] = field + 1, field + field.span
        if fields[index] != stops[index] and fields[index].member == 0:  # a subclass's name
            form.name(fields[index], 0)
            fields[index] += 1
        else:
            form.null()
    for member in range(1, record.arity):
        field = NULL
        for index in range(count):
            lacks[index] = fields[index] == stops[index] or fields[index].member != member
            if not lacks[index]:
                field = fields[index]
                fields[index] += field.span
        form.column(member)
        feed_places(form, field if field else first_of_member(record, member), places, places, starts, lacks, 0, count)
    return 0


cdef const Node* first_of_member(const Node* node, Py_ssize_t member) except NULL:
    cdef const Node* branch = node + 1
    cdef const Node* field
    while branch < node + node.span:
        field = branch + 1
        while field < branch + branch.span:
            if field.member == member:
                return field
            field += field.span
        branch += branch.span
    raise IndexError(member)


cdef inline bint is_null_at(const Node* guard, const uint8_t* mask, const uint8_t** at, const uint8_t* end) noexcept:
    """Also moves past the guard's own bytes."""
    if guard.kind == Kind.MASK_BIT:
        return mask_says_null(mask, guard.arity)
    if guard.kind == Kind.SENTINEL:
        if not is_sentinel(guard, at[0], end):
            return False
        at[0] += guard.width
        return True
    at[0] += guard.width
    return (at[0] - 1)[0] == guard.null[0]


cdef inline bint pass_guard(
    const Node* guard,
    const uint8_t** masks,
    const uint8_t** places,
    const uint8_t** starts,
    uint8_t* nulls,
    bint some_null,
    Py_ssize_t count,
) noexcept:
    """Fill `nulls`, which counts so far only if `some_null`, and return whether any is set."""
    cdef Node own = guard[0]  # a copy, which no store can change, so that the compiler takes its kind out of the loop
    cdef Py_ssize_t index
    cdef uint8_t is_null, seen = 0
    for index in range(count):
        is_null = (some_null and nulls[index]) or is_null_at(&own, masks[index], places + index, starts[index + 1])
        nulls[index] = is_null
        seen |= is_null
    return seen


cdef inline bint is_plain_number(Form form, const Node* node) noexcept:
    is_converted = node.converter != NULL and not (form.takes_counts and node.measure != Measure.NOTHING)
    return node.kind == Kind.FIXED and node.format != Format.BYTES and not is_converted


cdef inline void load_numbers(
    uint64_t* bits, const uint8_t** places, int width, const uint8_t* nulls, Py_ssize_t count
) noexcept:
    cdef Py_ssize_t index
    for index in range(count):
        bits[index] = 0
        if not (nulls and nulls[index]):
            bits[index] = load_number(places[index], width)
            places[index] += width


cdef int feed_places(
    Form form,
    const Node* field,
    const uint8_t** masks,
    const uint8_t** places,
    const uint8_t** starts,
    const uint8_t* absent,
    bint has_masks,
    Py_ssize_t count,
) except -1:
    """One field of each record, which starts at its place. That is moved past the field.

    Without `has_masks`, no mask has a bit set.
    """
    cdef uint64_t bits[RUN_LENGTH]
    cdef uint8_t nulls[RUN_LENGTH]
    cdef bint some_null = absent != NULL
    cdef Py_ssize_t index
    if some_null:
        memcpy(nulls, absent, count)
    while is_guard(field):
        if has_masks or field.kind != Kind.MASK_BIT:
            some_null = pass_guard(field, masks, places, starts, nulls, some_null, count)
        field += 1
    cdef int width = field.width
    cdef const uint8_t* marks = &nulls[0] if some_null else NULL
    if is_plain_number(form, field):
        if width == 8 and not some_null:  # the same call, for the compiler to specialise
            load_numbers(bits, places, 8, NULL, count)
        else:
            load_numbers(bits, places, width, marks, count)
        return form.numbers(field, bits, marks, count)
    if field.kind == Kind.JAVA_STRING and field.converter == NULL:
        return form.java_strings(places, marks, count, starts[count])
    for index in range(count):
        if some_null and nulls[index]:
            form.null()
        else:
            places[index] = feed(form, field, NULL, places[index], starts[index + 1])
    return 0


cdef int feed_slots(
    Form form, const Node* record, const Node* column, Py_ssize_t number, const uint8_t** values, Py_ssize_t count
) except -1:
    """One column of each binary row."""
    cdef uint64_t bits[RUN_LENGTH]
    cdef uint8_t nulls[RUN_LENGTH]
    cdef const uint8_t* slot
    cdef Py_ssize_t index
    cdef bint is_number = is_plain_number(form, column)
    for index in range(count):
        slot = slot_of(record, values[index] + COUNT_SIZE, number)
        if is_number:
            bits[index], nulls[index] = 0 if slot == NULL else load_le64(slot), slot == NULL
        else:
            feed_column(form, column, values[index] + COUNT_SIZE, slot)
    return form.numbers(column, bits, nulls, count) if is_number else 0


cdef int feed_key(Form form, const Program* program, const Walk* walk, const uint8_t* end) except -1:
    """The key that `fits` found: one field's value, or a tuple of several."""
    cdef Py_ssize_t index
    if program.key_count == 1:
        return feed_key_field(form, program, walk, 0, end)
    form.open(&TUPLE_NODE)
    for index in range(program.key_count):
        form.item(&TUPLE_NODE, index)
        feed_key_field(form, program, walk, index, end)
    return form.close(&TUPLE_NODE, program.key_count)


cdef int feed_key_field(
    Form form, const Program* program, const Walk* walk, Py_ssize_t index, const uint8_t* end
) except -1:
    if program.key_row != NULL:
        return feed_column(form, program.key_nodes[index], walk.key_row, key_slot(program, walk.key_row, index))
    if walk.found[index] == NULL:
        return form.null()
    feed(form, program.key_nodes[index], NULL, walk.found[index], end)
    return 0


cdef inline const uint8_t* feed(
    Form form, const Node* node, const uint8_t* mask, const uint8_t* at, const uint8_t* end
) except NULL:
    """Return the end of the node's bytes. `mask` is that of the row around it."""
    while is_guard(node):
        if is_null_at(node, mask, &at, end):
            form.null()
            return at
        node += 1
    return feed_stored(form, node, at, end) if node.converter == NULL else feed_converted(form, node, at, end)


cdef const uint8_t* feed_converted(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    at = feed_stored(form.before_conversion(), node, at, end)
    form.convert(<object>node.converter)
    return at


cdef inline const uint8_t* feed_stored(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    """Only numbers and strings are here, which keeps it small enough to be inlined in the loops over fields."""
    cdef Py_ssize_t count
    if node.kind == Kind.FIXED:
        if node.format == Format.BYTES:
            form.data(node, at, node.width)
        else:
            form.number(node, load_number(at, node.width))
        return at + node.width
    if node.kind == Kind.JAVA_STRING:
        count = next_varint(&at)
        if count:
            return form.java_string(at, count - 1)
        form.null()
        return at
    return feed_composite(form, node, at, end)


cdef const uint8_t* feed_composite(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    cdef Kind kind = node.kind
    if kind == Kind.STRUCT:
        return feed_fields(form, node, NULL, at, end)
    if kind == Kind.MASKED_STRUCT:
        return feed_fields(form, node, at, at + mask_size(node.arity), end)
    if kind == Kind.REPEATED:
        return feed_items(form, node, load_be32(at), at + COUNT_SIZE, end)
    if kind == Kind.COUNTED:
        form.data(node, at + COUNT_SIZE, load_be32(at))
        return at + COUNT_SIZE + load_be32(at)
    if kind == Kind.BINARY_ROW:
        feed_columns(form, node, at + COUNT_SIZE)
        return at + COUNT_SIZE + load_be32(at)
    if kind == Kind.UNREAD:
        form.data(node, at, end - at)
        return end
    return feed_other(form, node, at, end)


cdef const uint8_t* feed_other(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    cdef Kind kind = node.kind
    cdef int64_t size, first, second = 0
    cdef const uint8_t* data
    if kind == Kind.UNION or kind == Kind.CLASSES:
        return feed_union(form, node, at, end)
    if kind == Kind.BLOCKS:
        return feed_blocks(form, node, at, end)
    if kind == Kind.BIG_INTEGER:
        data = big_integer_at(&at, &size)
        form.data(node, data, size)
    elif kind == Kind.ENUM:
        form.name(node, load_be32(at) if node.width else 0)
    elif kind == Kind.JAVA_TIME:
        first = counts_at(node.time_class, at, &second)
        if node.format == Format.TUPLE:
            feed_pair(form, node, first, second)
        else:
            form.number(&LONG_NODE, first)
    elif kind == Kind.VOID:
        form.null()
    else:
        raise NotImplementedError(f"kind {<int>kind} has no place outside a binary row")
    return at + node.width


cdef int feed_pair(Form form, const Node* node, uint64_t first, uint64_t second) except -1:
    form.open(node)
    form.item(node, 0)
    form.number(&LONG_NODE, first)
    form.item(node, 1)
    form.number(&LONG_NODE, second)
    return form.close(node, 2)


cdef const uint8_t* feed_union(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    cdef const Node* branch = branch_at(node, at, end)
    cdef const Node* field = branch + 1
    cdef Py_ssize_t member
    at += branch.tag_size
    if branch.kind == Kind.VOID or not form.takes_members:
        return feed(form, field if node.format == Format.BARE and branch.count else branch, NULL, at, end)
    form.open(node)
    for member in range(node.arity):
        form.item(node, member)
        if field < branch + branch.span and field.member == member:
            at = feed(form, field, NULL, at, end)
            field += field.span
        else:
            form.null()
    form.close(node, node.arity)
    return at


cdef const uint8_t* feed_blocks(Form form, const Node* node, const uint8_t* at, const uint8_t* end) except NULL:
    cdef Py_ssize_t index = 0, stop = next_varint(&at)
    form.open(node)
    while index < stop:
        form.item(node, index)
        at = feed(form, node + 1, NULL, at, end)
        index += 1
        if index == stop:
            stop += next_varint(&at)
    form.close(node, index)
    return at


cdef const uint8_t* feed_fields(
    Form form, const Node* node, const uint8_t* mask, const uint8_t* at, const uint8_t* end
) except NULL:
    cdef const Node* field = node + 1
    cdef Py_ssize_t index
    form.open(node)
    for index in range(node.count):
        form.item(node, index)
        at = feed(form, field, mask, at, end)
        field += field.span
    form.close(node, node.count)
    return at


cdef const uint8_t* feed_items(
    Form form, const Node* node, Py_ssize_t count, const uint8_t* at, const uint8_t* end
) except NULL:
    cdef Py_ssize_t index
    form.open(node)
    for index in range(count):
        form.item(node, index)
        at = feed(form, node + 1, NULL, at, end)
    form.close(node, count)
    return at


cdef int feed_columns(Form form, const Node* node, const uint8_t* row) except -1:
    cdef const Node* column = node + 1
    cdef Py_ssize_t index
    form.open(node)
    for index in range(node.count):
        form.item(node, index)
        feed_column(form, column, row, slot_of(node, row, index))
        column += column.span
    return form.close(node, node.count)


cdef inline int feed_column(Form form, const Node* column, const uint8_t* row, const uint8_t* slot) except -1:
    if slot == NULL:
        return form.null()
    if column.converter == NULL:
        return feed_slot(form, column, row, slot)
    feed_slot(form.before_conversion(), column, row, slot)
    return form.convert(<object>column.converter)


cdef int feed_slot(Form form, const Node* column, const uint8_t* row, const uint8_t* slot) except -1:
    cdef Kind kind = column.kind
    cdef int64_t size
    cdef const uint8_t* item
    if kind == Kind.FIXED:
        if column.format == Format.BYTES:
            return form.data(column, slot, column.width)
        return form.number(column, load_le64(slot))
    if kind == Kind.COUNTED or kind == Kind.RESERVED_BYTES:
        item = item_of(row, slot, &size)
        return form.data(column, item, size)
    if kind == Kind.BINARY_ROW:
        return feed_columns(form, column, pointed_to(row, slot))
    if kind == Kind.UNREAD:
        return form.data(column, slot, SLOT_SIZE)
    if kind == Kind.RESERVED_LONG:
        return feed_pair(form, column, load_le64(pointed_to(row, slot)), load_le32(slot))
    if kind == Kind.BINARY_ARRAY:
        return feed_binary_array(form, column, pointed_to(row, slot))
    if kind == Kind.BINARY_MAP:
        return feed_binary_map(form, column, pointed_to(row, slot))
    raise NotImplementedError(f"kind {<int>kind} has no place in a binary row")


cdef int feed_array_item(Form form, const Node* item, const uint8_t* array, Py_ssize_t index) except -1:
    cdef uint8_t slot[SLOT_SIZE]
    if array_says_null(array, index):
        return form.null()
    store_le64(slot, array_slot(item, array, index))
    return feed_column(form, item, array, slot)


cdef int feed_binary_array(Form form, const Node* node, const uint8_t* array) except -1:
    cdef Py_ssize_t index, count = load_le32(array)
    form.open(node)
    for index in range(count):
        form.item(node, index)
        feed_array_item(form, node + 1, array, index)
    return form.close(node, count)


cdef int feed_binary_map(Form form, const Node* node, const uint8_t* at) except -1:
    cdef const Node* pair = node + 1
    cdef const Node* key = pair + 1
    cdef const uint8_t* keys = at + COUNT_SIZE
    cdef Py_ssize_t index, count = load_le32(keys)
    form.open(node)
    for index in range(count):
        form.item(node, index)
        form.open(pair)
        form.item(pair, 0)
        feed_array_item(form, key, keys, index)
        form.item(pair, 1)
        feed_array_item(form, key + key.span, keys + load_le32(at), index)
        form.close(pair, 2)
    return form.close(node, count)
