"""Raises KeyboardInterrupt at each place in turn where Python could, and at the start of each line besides."""

import dis
import itertools
import sys
from functools import cache


def at_every_point(attempt, stride=1):
    """Run `attempt(interrupted)` once for each point. It calls `interrupted(function)`, and then checks the outcome.

    That returns the exception, whose traceback keeps its frames alive as in an `except` block. Returns the count.
    """
    for point in itertools.count(0, stride):
        interrupter = _Interrupter(point)
        attempt(interrupter.run)
        if interrupter.left >= 0:
            return point


class _Interrupter:
    def __init__(self, point):
        self.left = point

    def run(self, function):
        before = sys.gettrace(), sys.getprofile()
        try:
            sys.settrace(self._trace)
            sys.setprofile(self._profile)
            function()
        except KeyboardInterrupt as interrupt:
            return interrupt
        finally:
            sys.settrace(before[0])
            sys.setprofile(before[1])
        assert self.left >= 0, "the interrupt was swallowed"
        return None

    def _trace(self, frame, event, argument):
        if event == "call" or (event == "line" and frame.f_lasti not in _seams(frame.f_code)):
            self._count(frame)
        return self._trace

    def _profile(self, frame, event, argument):
        if event == "c_return":
            self._count(frame)

    def _count(self, frame):
        # Python drops an exception in the callback of a weak reference, or in a generator that is being collected.
        if frame.f_code.co_filename == __file__ or frame.f_code.co_name in ("_remove", "<genexpr>"):
            return
        self.left -= 1
        if self.left == -1:
            raise KeyboardInterrupt


@cache
def _seams(code):
    """The seams of `try` and `with`, which no handler covers. Python raises no signal there."""
    steps = list(dis.get_instructions(code))
    starts = {step.offset for step in steps if step.opname in ("NOP", "POP_EXCEPT", "RERAISE")}
    for number, step in enumerate(steps):
        ahead = [(later.opname, later.argval) for later in steps[number : number + 4]]
        leaves = [("LOAD_CONST", None)] * 3 in (ahead[:3], ahead[1:])
        if leaves or ("WITH_EXCEPT_START", None) in ahead[:2]:
            starts.add(step.offset)
    return starts
