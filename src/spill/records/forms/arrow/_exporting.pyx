"""Gives schemas and arrays to any library, in the capsules of Arrow's Python protocol.

A consumer may release a schema or an array on any thread, and a child apart from its parent. Neither needs the GIL.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset, strdup

from spill.records.forms.arrow._abi cimport NULLABLE, ArrowArray, ArrowSchema
from spill.runtime._machine cimport add_atomically


cdef void* zeroed(Py_ssize_t count, size_t size) except NULL:
    cdef void* block = calloc(count + 1, size)
    if not block:
        raise MemoryError
    return block


cdef void release_schema(ArrowSchema* schema) noexcept nogil:
    cdef int64_t index
    for index in range(schema.n_children):
        if schema.children[index].release:
            schema.children[index].release(schema.children[index])
        free(schema.children[index])
    free(schema.children)
    free(<void*>schema.format)
    free(<void*>schema.name)
    schema.release = NULL


cdef int fill_schema(ArrowSchema* schema, object arrow_type) except -1:
    """It is to be released also if this fails."""
    memset(schema, 0, sizeof(ArrowSchema))
    schema.release = release_schema
    format, name = arrow_type.format.encode(), arrow_type.name.encode()
    schema.format, schema.name = strdup(format), strdup(name)
    if not (schema.format and schema.name):
        raise MemoryError
    schema.flags = NULLABLE if arrow_type.nullable else 0
    schema.children = <ArrowSchema**>zeroed(len(arrow_type.children), sizeof(ArrowSchema*))
    for child in arrow_type.children:
        schema.children[schema.n_children] = <ArrowSchema*>zeroed(0, sizeof(ArrowSchema))
        schema.n_children += 1
        fill_schema(schema.children[schema.n_children - 1], child)
    return 0


cdef void drop_schema(object capsule) noexcept:
    cdef ArrowSchema* schema = <ArrowSchema*>PyCapsule_GetPointer(capsule, "arrow_schema")
    if schema.release:
        schema.release(schema)
    free(schema)


def schema_capsule(arrow_type):
    cdef ArrowSchema* schema = <ArrowSchema*>zeroed(0, sizeof(ArrowSchema))
    capsule = PyCapsule_New(schema, "arrow_schema", drop_schema)
    fill_schema(schema, arrow_type)
    return capsule


cdef void let_go(Shared* shared) noexcept nogil:
    if add_atomically(&shared.holders, -1) == 0:
        if shared.array.release:
            shared.array.release(&shared.array)
        free(shared)


cdef void release_view(ArrowArray* view) noexcept nogil:
    cdef int64_t index
    for index in range(view.n_children):
        if view.children[index].release:
            view.children[index].release(view.children[index])
        free(view.children[index])
    free(view.children)
    view.release = NULL
    let_go(<Shared*>view.private_data)


cdef int fill_view(ArrowArray* view, const ArrowArray* array, Shared* shared) except -1:
    """Each view, a child too, holds all the shared buffers. It is to be released also if this fails."""
    cdef int64_t index
    view[0] = array[0]
    view.n_children, view.children = 0, NULL
    view.private_data, view.release = shared, release_view
    add_atomically(&shared.holders, 1)
    view.children = <ArrowArray**>zeroed(array.n_children, sizeof(ArrowArray*))
    for index in range(array.n_children):
        view.children[index] = <ArrowArray*>zeroed(0, sizeof(ArrowArray))
        view.n_children += 1
        fill_view(view.children[index], array.children[index], shared)
    return 0


cdef void drop_array(object capsule) noexcept:
    cdef ArrowArray* array = <ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array")
    if array.release:
        array.release(array)
    free(array)


@cython.final
cdef class BuiltArray:
    """The array in `shared`, which never changes once it is filled. It can be exported any number of times."""

    def __cinit__(self):
        self.shared = <Shared*>zeroed(0, sizeof(Shared))
        self.shared.holders = 1

    def __dealloc__(self):
        if self.shared:
            let_go(self.shared)

    def __len__(self):
        return self.shared.array.length

    def capsule(self):
        cdef ArrowArray* view = <ArrowArray*>zeroed(0, sizeof(ArrowArray))
        capsule = PyCapsule_New(view, "arrow_array", drop_array)
        fill_view(view, &self.shared.array, self.shared)
        return capsule
