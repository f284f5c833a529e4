"""Takes Arrow data from any library, through the capsules of Arrow's Python protocol."""

from cpython.pycapsule cimport PyCapsule_GetPointer

from spill.records.forms.arrow._abi cimport NULLABLE, ArrowArray, ArrowArrayStream, ArrowSchema
from spill.records.forms.arrow._streams cimport raise_own_error

from spill.errors import UsageError
from spill.records.arrow_types import ArrowType

# Each level of a type of ours may be a map with its entries, or be behind a dictionary.
cdef int DEEPEST = 128


def is_arrow(data):
    return hasattr(data, "__arrow_c_array__") or hasattr(data, "__arrow_c_stream__")


def type_in(capsule):
    """The `ArrowType` in a schema's capsule."""
    return read_type(<ArrowSchema*>PyCapsule_GetPointer(capsule, "arrow_schema"), 0)


cdef object read_type(const ArrowSchema* schema, int depth):
    if schema.release == NULL:
        raise UsageError("the Arrow schema was already released")
    if depth > DEEPEST:
        raise UsageError(f"the Arrow schema nests deeper than {DEEPEST}")
    children = tuple([read_type(schema.children[index], depth + 1) for index in range(schema.n_children)])
    dictionary = read_type(schema.dictionary, depth + 1) if schema.dictionary else None
    name = schema.name.decode("utf-8") if schema.name else ""
    return ArrowType(schema.format.decode("utf-8"), name, children, dictionary, schema.flags & NULLABLE != 0)


cdef inline void release(ArrowArray* array) noexcept:
    if array.release:
        array.release(array)
    array.release = NULL


cdef class Chunks:
    """The arrays of some Arrow data, one at a time in `array`. `type` is theirs."""

    def __cinit__(self, data):
        cdef ArrowArray* given
        cdef ArrowSchema schema
        cdef int code
        if hasattr(data, "__arrow_c_array__"):
            schema_capsule, self.capsule = data.__arrow_c_array__()
            self.type = type_in(schema_capsule)
            given = <ArrowArray*>PyCapsule_GetPointer(self.capsule, "arrow_array")
            if given.release == NULL:
                raise UsageError("the Arrow array was already released")
            self.array, self.is_waiting = given[0], True
            given.release = NULL
            return
        self.capsule = data.__arrow_c_stream__()
        self.stream = <ArrowArrayStream*>PyCapsule_GetPointer(self.capsule, "arrow_array_stream")
        if self.stream.release == NULL:
            raise UsageError("the Arrow stream was already released")
        with nogil:
            code = self.stream.get_schema(self.stream, &schema)
        self.check(code)
        try:
            self.type = read_type(&schema, 0)
        finally:
            if schema.release:
                schema.release(&schema)

    def __dealloc__(self):
        release(&self.array)

    cdef int advance(self) except -1:
        """Go on to the next array, and return whether there is one."""
        cdef int code
        if self.is_waiting:
            self.is_waiting = False
            return 1
        release(&self.array)
        if self.stream == NULL:
            return 0
        with nogil:  # the producer may wait for threads that need the GIL
            code = self.stream.get_next(self.stream, &self.array)
        if code:
            self.array.release = NULL
        self.check(code)
        if self.array.release == NULL:
            self.stream = NULL
        return self.stream != NULL

    cdef int check(self, int code) except -1:
        if not code:
            return 0
        raise_own_error(self.stream)
        cdef const char* cause = self.stream.get_last_error(self.stream)
        raise OSError(code, f"the Arrow stream failed: {cause.decode('utf-8', 'replace') if cause else 'no cause'}")
