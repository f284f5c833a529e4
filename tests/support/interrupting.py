"""Interrupts a call at each of its instructions in turn, or with real signals."""

import dis
import gc
import signal
import sys
from contextlib import contextmanager
from itertools import count


class Interrupt(BaseException):
    """Stands for KeyboardInterrupt, which would end the test run if it got away."""


class Point:
    """Raises `Interrupt` before the instruction with this number, among those that the code under test runs."""

    def __init__(self, number, kind=Interrupt):
        self.left, self.reached, self.kind = number, False, kind

    def run(self, call, *arguments):
        """Return whether the call was interrupted, and its result."""
        if self.reached:
            return False, call(*arguments)
        caller, tracer = sys._getframe(), sys.gettrace()

        def trace(frame, event, argument):
            if event != "opcode":
                if frame.f_code.co_filename.endswith("_weakrefset.py"):
                    return None  # its callbacks run where Python drops exceptions
                frame.f_trace_opcodes = True
            # Returning to the caller is the handing out itself, and no signal is handled there.
            elif frame.f_back is not caller or dis.opname[frame.f_code.co_code[frame.f_lasti]] != "RETURN_VALUE":
                self.left -= 1
                if self.left == -1:
                    self.reached = True
                    raise self.kind
            return trace

        gc.disable()
        # Raising amid another exception's handling can leave that one current. Leaving this `except` clears it.
        try:
            raise LookupError
        except LookupError:
            sys.settrace(trace)
            try:
                return False, call(*arguments)
            except self.kind:
                return True, None
            finally:
                sys.settrace(tracer)
                gc.enable()

    def repeat(self, call, *arguments):
        """The call's result, from a second try if the first is interrupted."""
        interrupted, result = self.run(call, *arguments)
        return call(*arguments) if interrupted else result


def points(stride=1, kind=Interrupt):
    """Yield points until one lies past the end of what it is used for."""
    for number in count(0, stride):
        yield (point := Point(number, kind))
        if not point.reached:
            assert number, "nothing was interrupted"
            return


@contextmanager
def signals(own_file, every=5e-5):
    """Real signals, which interrupt everything but the lines of `own_file`. Yields a list with one item for each."""
    raised = []

    def interrupt(number, frame):
        while frame and frame.f_code.co_filename != own_file:
            if frame.f_globals["__name__"].startswith("spill."):
                raised.append(None)
                raise Interrupt
            frame = frame.f_back

    # The timer counts processor time, so it leaves the test run's own timeout alone.
    before = signal.signal(signal.SIGPROF, interrupt)
    gc.disable()  # Python drops an exception in a callback of the collector
    signal.setitimer(signal.ITIMER_PROF, every, every)
    try:
        yield raised
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        gc.enable()
