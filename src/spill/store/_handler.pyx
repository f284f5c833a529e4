"""The base of every handler. Whatever goes wrong in a call ends the handler, so no spill is finished with a gap.

It is native, because a Python method can be interrupted before its first line, and so drop a buffer unseen.
"""

from cpython.exc cimport PyErr_CheckSignals

from spill.errors import UsageError

cdef str ONE_AT_A_TIME = "a handler takes buffers from one thread at a time"


cdef class NativeHandler:
    """NativeHandler()\n--\n
    A subclass gives `__exit__`, which removes what `_writer` wrote. `ended` says why no call is taken.
    """

    def __cinit__(self):
        self.ended = "it was not initialised"

    def _begin(self):
        self.ended = None

    def _end(self, str reason not None):
        """The first reason counts."""
        if self.ended is None:
            self.ended = reason

    def _require_open(self):
        if self.ended is not None:
            raise UsageError(f"the handler takes no more calls: {self.ended}")

    def _commit_to_finish(self):
        """The point of no return in `finish`: a second caller is now too late, and no longer ends the handler."""
        self._require_open()
        self.committed = True

    def _guarded(self, work, *, bint finishing=False):
        """Run `work` under the rules of `recover`. With `finishing`, the files are the caller's afterwards."""
        if self.busy or self.ended is not None:
            self.refuse()
        self.busy = True
        try:
            result = work()
            self.confirm()
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            self.busy = False
        if finishing:
            self.ended = "it has finished"
            self._writer = None
        return result

    cdef int refuse(self) except -1:
        self._require_open()
        if self.committed:
            raise UsageError("the handler takes no more calls: it is finishing")
        # The call that is under way sees this, and removes the files.
        self.ended = f"it failed: {ONE_AT_A_TIME}"
        raise UsageError(ONE_AT_A_TIME)

    cdef int confirm(self) except -1:
        """Raise here, where it ends the handler, what came up during a call: a signal, a second caller, a close."""
        PyErr_CheckSignals()
        if self.ended is not None:
            self._require_open()
        return 0

    cdef int fail(self, object error) except -1:
        if self.ended is None:
            self.ended = "it failed"  # first, since spelling the error can fail too
            self.ended = f"it failed, and its files were removed ({str(error) or type(error).__name__})"
        self.__exit__(None, error, None)
        return 0

    cdef int take(self, object channel, object buffer, object old_subtask) except -1:
        self._take(channel, buffer, old_subtask)
        return 0

    def recover(self, channel, buffer, old_subtask=None):
        """Take the next buffer of one old channel. Any error ends the handler, and removes what it wrote.

        Args:
            channel: The `(gate, channel)` that the buffer was in before the rescale.
            buffer: Its next bytes, which may be cut anywhere. They are copied, so the caller may reuse the buffer.
            old_subtask: The subtask whose checkpoint held the buffer. Only an old parallelism of 1 can leave it out.
        """
        self.take_guarded(channel, buffer, old_subtask)

    cdef int take_guarded(self, object channel, object buffer, object old_subtask) except -1:
        """`_guarded` for one buffer. A Python call in its place would double the cost of a small one."""
        if self.busy or self.ended is not None:
            self.refuse()
        self.busy = True
        try:
            self.take(channel, buffer, old_subtask)
            self.confirm()
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            self.busy = False
        return 0
