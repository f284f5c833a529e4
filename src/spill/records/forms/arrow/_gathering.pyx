"""Checked records as Arrow columns."""

cimport cython
from cpython.list cimport PyList_GET_ITEM
from libc.stdint cimport INT64_MIN, int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.records._big_integers cimport wide_of
from spill.records._counts cimport joined_count
from spill.records._elements cimport timestamp_of, value_of
from spill.records._nodes cimport Format, Node, sign_extended
from spill.records._plan cimport Plan
from spill.records._rows cimport row_kind_of
from spill.records._run_stream cimport RunStream
from spill.records._runs cimport RUN_LENGTH
from spill.records._unicode cimport is_all_ascii, is_short_ascii, is_surrogate, is_utf8, next_code_point, put_utf8
from spill.records.forms._form cimport Form, feed_run
from spill.records.forms._objects cimport KINDS, ControlMaker, ObjectForm
from spill.records.forms.arrow._builders cimport Builder
from spill.records.forms.arrow._exporting cimport BuiltArray
from spill.records.forms.arrow._storage cimport Storage
from spill.runtime._machine cimport Wide

from spill.errors import ElementError
from spill.records.forms.arrow._builders import NoArrowValue

cdef enum:
    BATCH_BYTES = 8 << 20
    # That of a type, where each level may be a map with its entries, and a union around that.
    DEEPEST = 256

cdef list KIND_NAMES = [kind.encode() for kind in KINDS]
cdef str HALF_A_PAIR = "it has half a surrogate pair, which UTF-8 has no bytes for"


@cython.final
cdef class CountForm(Form):
    """Puts a quantity together from what is stored: one number, a pair, or big-endian bytes."""

    cdef Wide count
    cdef uint64_t radix
    cdef bint is_begun

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        self.count = joined_count(self.radix, self.count, bits) if self.is_begun else sign_extended(bits, node.width)
        self.is_begun = True
        return 0

    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1:
        if not wide_of(at, size, &self.count):
            self.count = <Wide>3 << 125  # which is past the range of any decimal
        return 0


@cython.final
cdef class ArrowForm(Form):
    """Adds each value to the builder `current`, and goes down to its children and back."""

    cdef Builder table, current
    # The builders of the structs and lists that the walk is in. `table` keeps them alive.
    cdef void* opened[DEEPEST]
    cdef int depth
    cdef CountForm counted
    cdef ObjectForm stored

    def __cinit__(self, Builder table not None):
        self.table = table
        self.takes_counts = self.takes_members = True
        self.counted, self.stored = CountForm(), ObjectForm()

    cdef int column(self, Py_ssize_t index) except -1:
        self.current, self.depth = self.table.children[index], 0
        return 0

    cdef int null(self) except -1:
        if self.current.key_of is not None:
            self.current.misfit(self.current.key_of, "it has a null key")
        return self.current.add_null()

    cdef int number(self, const Node* node, uint64_t bits) except -1:
        cdef uint8_t letter[4]
        if node.format != Format.CHAR:
            return self.current.add_numbers(&bits, NULL, 1)
        if is_surrogate(bits):
            self.current.refuse(HALF_A_PAIR)
        return self.current.add_bytes(letter, put_utf8(letter, bits) - letter)

    cdef int numbers(self, const Node* node, const uint64_t* bits, const uint8_t* nulls, Py_ssize_t count) except -1:
        cdef Builder builder = self.current
        cdef Py_ssize_t index
        if node.format == Format.CHAR:
            return Form.numbers(self, node, bits, nulls, count)
        if builder.is_verbatim or not builder.is_count:
            return builder.add_numbers(bits, nulls, count)
        for index in range(count):
            if nulls and nulls[index]:
                builder.add_null()
            else:
                builder.add_count(sign_extended(bits[index], node.width))
        return 0

    cdef int data(self, const Node* node, const uint8_t* at, Py_ssize_t size) except -1:
        if node.format == Format.TEXT and not is_utf8(at, size):
            self.current.refuse("it is not UTF-8")
        return self.current.add_bytes(at, size)

    cdef const uint8_t* java_string(self, const uint8_t* at, Py_ssize_t units) except NULL:
        cdef Builder builder = self.current
        cdef uint32_t code
        if is_all_ascii(at, units):
            builder.add_bytes(at, units)
            return at + units
        while units:
            code = next_code_point(&at, &units)
            if is_surrogate(code):
                builder.refuse(HALF_A_PAIR)
            builder.data_size = put_utf8(builder.data_room(4), code) - builder.data
        builder.end_item(builder.data_size)
        return at

    cdef int java_strings(
        self, const uint8_t** places, const uint8_t* nulls, Py_ssize_t count, const uint8_t* end
    ) except -1:
        cdef Builder builder = self.current
        cdef Py_ssize_t index = 0
        builder.room(count)
        while True:
            builder.data_room(16 * (count - index))
            index += add_short_strings(builder, places + index, nulls + index if nulls else NULL, count - index, end)
            if index == count:
                return 0
            Form.java_strings(self, places + index, nulls + index if nulls else NULL, 1, end)
            index += 1

    cdef int open(self, const Node* node) except -1:
        if self.depth == DEEPEST:
            raise RecursionError("the type nests too deep")
        self.opened[self.depth] = <void*>self.current
        self.depth += 1
        return 0

    cdef int item(self, const Node* node, Py_ssize_t index) except -1:
        cdef Builder parent = <Builder>self.opened[self.depth - 1]
        self.current = <Builder>PyList_GET_ITEM(parent.children, index if parent.storage == Storage.FIELDS else 0)
        return 0

    cdef int close(self, const Node* node, Py_ssize_t count) except -1:
        self.depth -= 1
        self.current = <Builder>self.opened[self.depth]
        if self.current.storage == Storage.LISTS:
            return self.current.end_item((<Builder>self.current.children[0]).length)
        if not count:
            (<Builder>self.current.children[0]).add_null()  # the placeholder
        self.current.room(1)
        self.current.length += 1
        return 0

    cdef Form before_conversion(self):
        if not self.current.is_count:
            return self.stored
        self.counted.radix, self.counted.is_begun = self.current.radix, False
        return self.counted

    cdef int convert(self, object converter) except -1:
        cdef bytes text
        if self.current.is_count:
            return self.current.add_count(self.counted.count)
        stored = self.stored.take()
        if stored is None:
            return self.null()
        text = converter.text(stored).encode()
        return self.current.add_bytes(text, len(text))


cdef inline Py_ssize_t add_short_strings(
    Builder builder, const uint8_t** places, const uint8_t* nulls, Py_ssize_t count, const uint8_t* end
) noexcept:
    """Add strings for as long as they are short ASCII, each by a copy of fixed width, and return how many."""
    cdef int32_t* offsets = <int32_t*>builder.values + builder.length + 1
    cdef uint8_t* data = builder.data
    cdef Py_ssize_t size, index = 0, used = builder.data_size
    cdef const uint8_t* at
    while index < count and not (nulls and nulls[index]):
        at = places[index]
        size = at[0] - 1
        if size < 0 or not is_short_ascii(at + 1, size, end):
            break
        memcpy(data + used, at + 1, 16)
        used += size
        offsets[index] = used
        places[index] = at + 1 + size
        index += 1
    builder.length += index
    builder.data_size = used
    return index


@cython.final
cdef class Gatherer:
    """Gathers one gate's records. `table` is the plan of all columns, of which the last are those named in `own`.

    When it has `most_rows` records or about 8 MiB of them, or on `flush`, it calls `emit(array)` and starts anew.
    `misfits` is as for a `Builder`.
    """

    cdef Plan plan
    cdef Builder table
    cdef ArrowForm form
    cdef bint has_fields
    cdef Py_ssize_t most_rows
    cdef object emit
    cdef Builder channels, subtasks, timestamps, row_kinds

    def __cinit__(self, Plan plan not None, has_fields, table, tuple own not None, most_rows, emit, misfits):
        self.plan, self.has_fields, self.most_rows, self.emit = plan, has_fields, max(most_rows, 1), emit
        self.table = Builder(table, misfits)
        self.form = ArrowForm(self.table)
        ours = dict(zip(reversed(own), reversed(self.table.children)))
        self.channels, self.subtasks = ours.get("_channel"), ours.get("_subtask")
        self.timestamps, self.row_kinds = ours.get("_timestamp"), ours.get("_row_kind")

    def flush(self):
        cdef BuiltArray built
        if self.table.length:
            built = BuiltArray()
            self.table.move_to(&built.shared.array)
            self.emit(built)

    cdef int add(self, int32_t subtask, int32_t channel, const uint8_t** starts, Py_ssize_t count) except -1:
        """All of the records, or after a `NoArrowValue` none."""
        try:
            feed_run(self.form, &self.plan.program, self.has_fields, starts, count)
        except NoArrowValue:
            self.table.truncate(self.table.length)
            raise
        if self.channels is not None:
            add_repeated(self.channels, channel, count)
        if self.subtasks is not None:
            add_repeated(self.subtasks, subtask, count)
        if self.timestamps is not None:
            add_timestamps(self.timestamps, starts, count)
        if self.row_kinds is not None:
            add_row_kinds(self.row_kinds, self.plan.program.nodes, starts, count)
        self.table.room(count)
        self.table.length += count
        return 0


cdef int add_repeated(Builder builder, int32_t number, Py_ssize_t count) except -1:
    cdef uint64_t bits[RUN_LENGTH]
    cdef Py_ssize_t index
    for index in range(count):
        bits[index] = number
    return builder.add_numbers(bits, NULL, count)


cdef int add_timestamps(Builder builder, const uint8_t** starts, Py_ssize_t count) except -1:
    cdef uint64_t bits[RUN_LENGTH]
    cdef uint8_t nulls[RUN_LENGTH]
    cdef Py_ssize_t index
    for index in range(count):
        nulls[index] = timestamp_of(starts[index]) == INT64_MIN
        bits[index] = 0 if nulls[index] else timestamp_of(starts[index])
    return builder.add_numbers(bits, nulls, count)


cdef int add_row_kinds(Builder builder, const Node* root, const uint8_t** starts, Py_ssize_t count) except -1:
    cdef Py_ssize_t index
    cdef bytes name
    for index in range(count):
        name = KIND_NAMES[row_kind_of(root, value_of(starts[index]))]
        builder.add_bytes(name, len(name))
    return 0


cdef class ArrowStream(RunStream):
    """One channel into a gatherer. With `controls`, a batch ends before each that it makes, and `found` gets that."""

    cdef Gatherer gatherer
    cdef int32_t subtask, channel
    cdef ControlMaker controls
    cdef list found

    def __init__(self, Gatherer gatherer not None, subtask, channel, ControlMaker controls=None, list found=None):
        self.gatherer, self.plan = gatherer, gatherer.plan
        self.subtask, self.channel = subtask, channel
        self.controls, self.found = controls, found

    cdef Py_ssize_t take(self, const uint8_t** starts, Py_ssize_t count) except -1:
        cdef Gatherer gatherer = self.gatherer
        count = min(count, gatherer.most_rows - gatherer.table.length)
        while True:
            try:
                gatherer.add(self.subtask, self.channel, starts, count)
                break
            except NoArrowValue as error:
                if count == 1:
                    raise ElementError(ElementError.TYPE, self.offset, str(error)) from None
                count //= 2  # the records before the bad one are still due
        if gatherer.table.length == gatherer.most_rows or gatherer.table.size() >= BATCH_BYTES:
            gatherer.flush()
        return count

    cdef int control(self, const uint8_t* at) except -1:
        made = None if self.controls is None else self.controls.make(at)
        if made is not None:
            self.gatherer.flush()
            self.found.append(made)
        return 0
