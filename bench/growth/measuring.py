"""Measures each call in a process of its own, which is forked from the one that made its input."""

import ctypes
import gc
import os
import pickle
import re
import resource
import signal
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

FACTOR = 10
MOST_SECONDS = 30


class Dimension(NamedTuple):
    """`prepare(size)` writes the input to the current directory, and returns the calls by name.

    Where it `streams`, more of it should take no more memory.
    """

    name: str
    size: int
    streams: bool
    prepare: Callable[[int], dict[str, Callable[[], object]]]


class Sweep:
    """As a decorator, it adds a dimension. Its `variants` each give `prepare` one more argument."""

    def __init__(self):
        self.dimensions = []

    def __call__(self, name, size, *, streams=False, variants=None):
        def add(prepare):
            for word, argument in (variants or {}).items():
                self.dimensions.append(Dimension(f"{name}, {word}", size, streams, partial(prepare, argument)))
            if not variants:
                self.dimensions.append(Dimension(name, size, streams, prepare))
            return prepare

        return add


class Cost(NamedTuple):
    seconds: float = 0
    mb: float = 0
    failure: str = ""


def measure(dimension, word):
    """The name of each call that has the word, and its cost at both sizes."""
    small, large = (_forked(partial(_costs, dimension, word, dimension.size * each)) for each in (1, FACTOR))
    for costs in (small, large):
        if isinstance(costs, Cost):
            return [("(making the input)", costs, costs)]
    return [(name, small[name], large[name]) for name in small]


def _costs(dimension, word, size):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        calls = dimension.prepare(size)
        gc.collect()
        gc.freeze()
        ctypes.CDLL(None).malloc_trim(0)  # or a call could use what making the input has freed, unseen
        return {name: _forked(partial(_cost, call, folder)) for name, call in calls.items() if word in name}


def _cost(call, folder):
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    with tempfile.TemporaryDirectory(dir=folder) as own:
        os.chdir(own)
        before, start = _memory("VmRSS"), time.process_time()
        call()
        return Cost(time.process_time() - start, _memory("VmHWM") - before)


def _memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _forked(work):
    """What `work` returns in a child, or a `Cost` that says why there is nothing."""
    with tempfile.TemporaryFile() as answer:
        if not (child := os.fork()):
            try:
                pickle.dump(work(), answer)
            except Exception as error:
                pickle.dump(Cost(failure=f"{error!r:.300}"), answer)
            finally:
                answer.flush()
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        return Cost(failure=f"stopped by {signal.Signals(-status).name}") if status else pickle.load(answer)
