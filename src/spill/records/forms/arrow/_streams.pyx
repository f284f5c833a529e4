"""Gives a stream of arrays to any library, which may read it on threads of its own."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetInterrupt
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.errno cimport EINVAL, EIO, ENOMEM
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memset

from spill.records.forms.arrow._abi cimport ArrowArray, ArrowArrayStream, ArrowSchema
from spill.records.forms.arrow._exporting cimport BuiltArray, fill_schema, fill_view, zeroed
from spill.runtime._machine cimport add_atomically

import atexit
import os
import time


cdef extern from "Python.h" nogil:
    bint is_python_running "Py_IsInitialized"()
    unsigned long thread_ident "PyThread_get_thread_ident"()


@cython.final
cdef class Producer:
    """What is behind a stream. After a failure it fails again, so that a consumer cannot take that for the end."""

    cdef object arrow_type, arrays, error
    cdef bytes message
    cdef const char* last_error
    cdef int code

    cdef int fail(self, object error) noexcept:
        self.code = ENOMEM if isinstance(error, MemoryError) else EINVAL if isinstance(error, ValueError) else EIO
        self.error = error.with_traceback(None)  # whose frames would keep the source open
        self.message = f"{type(error).__name__}: {error}".encode(errors="backslashreplace")
        self.last_error = self.message
        if isinstance(error, KeyboardInterrupt):  # the consumer would raise an ordinary error in its place
            PyErr_SetInterrupt()
        return self.code


# Python ends a thread that asks for the GIL during its exit, and the consumer that owns the thread then waits for good.
# So the exit waits for the calls that are under way, and from then on only its own thread comes in.
cdef int64_t calls_under_way = 0, exiting_thread = 0


cdef bint enter_python() noexcept nogil:
    """If it is allowed, `leave_python` must follow."""
    add_atomically(&calls_under_way, 1)
    if add_atomically(&exiting_thread, 0) in (0, <int64_t>thread_ident()) and is_python_running():
        return True
    leave_python(0)
    return False


cdef int leave_python(int code) noexcept nogil:
    add_atomically(&calls_under_way, -1)
    return code


@atexit.register
def _await_calls():
    add_atomically(&exiting_thread, <int64_t>thread_ident())
    while add_atomically(&calls_under_way, 0) > 0:
        time.sleep(0.001)


def _forget_calls():
    global calls_under_way
    calls_under_way = 0


os.register_at_fork(after_in_child=_forget_calls)


cdef int fill_own_schema(void* behind, ArrowSchema* schema) noexcept with gil:
    try:
        fill_schema(schema, (<Producer>behind).arrow_type)
    except BaseException as error:
        schema.release(schema)
        return (<Producer>behind).fail(error)
    return 0


cdef int fill_next(void* behind, ArrowArray* array) noexcept with gil:
    cdef Producer producer = <Producer>behind
    cdef BuiltArray built
    if producer.code:
        return producer.code
    try:
        built = next(producer.arrays, None)
        if built is not None:
            fill_view(array, &built.shared.array, built.shared)
    except BaseException as error:
        if array.release:
            array.release(array)
        return producer.fail(error)
    return 0


cdef int drop_producer(void* behind) noexcept with gil:
    Py_DECREF(<object>behind)
    return 0


cdef int get_schema(ArrowArrayStream* stream, ArrowSchema* schema) noexcept nogil:
    return leave_python(fill_own_schema(stream.private_data, schema)) if enter_python() else EIO


cdef int get_next(ArrowArrayStream* stream, ArrowArray* array) noexcept nogil:
    memset(array, 0, sizeof(ArrowArray))
    return leave_python(fill_next(stream.private_data, array)) if enter_python() else EIO


cdef const char* get_last_error(ArrowArrayStream* stream) noexcept nogil:
    cdef const char* cause = (<Producer>stream.private_data).last_error
    return cause if cause else <const char*>b"Python is exiting"


cdef void release_stream(ArrowArrayStream* stream) noexcept nogil:
    stream.release = NULL
    if enter_python():
        leave_python(drop_producer(stream.private_data))


cdef int raise_own_error(const ArrowArrayStream* stream) except -1:
    """If the stream that has failed is one of ours, its error can stay what it was."""
    PyErr_CheckSignals()
    if stream.get_next != get_next:
        return 0
    cdef Producer producer = <Producer>stream.private_data
    error, producer.error = producer.error, None  # or its new traceback would keep the stream alive for good
    if error is not None:
        raise error
    return 0


cdef void drop_stream(object capsule) noexcept:
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    if stream.release:
        stream.release(stream)
    free(stream)


def stream_capsule(arrow_type, arrays):
    """`arrays` is an iterator of `BuiltArray`, and is advanced on the consumer's threads."""
    cdef Producer producer = Producer()
    producer.arrow_type, producer.arrays = arrow_type, arrays
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>zeroed(0, sizeof(ArrowArrayStream))
    capsule = PyCapsule_New(stream, "arrow_array_stream", drop_stream)
    Py_INCREF(producer)
    stream.private_data = <void*>producer
    stream.get_schema, stream.get_next, stream.get_last_error = get_schema, get_next, get_last_error
    stream.release = release_stream
    return capsule
