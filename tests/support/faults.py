"""A layer under `os` that fails calls, or works out what a power cut would leave, and the writers to try it on."""

import errno
import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from spill import Gate, Rescale, SpillingFanOutHandler, operations
from support.spills import write

GATE = Gate("tuple<long,string>", key=0)
RECORDS = [(0, n % 2, GATE.encode((n, "x" * n))) for n in range(8)]
OWNER = {"gates": [GATE], "subtask": 0, "parallelism": 1, "max_parallelism": 16}


def write_single(out, source=None):
    write(out, RECORDS, durable=True, max_file_size=150).close()


def write_with_index_file(out, source=None):
    write(out, RECORDS * 20, durable=True).close()


def write_fan_out(out, source=None, records=RECORDS, max_file_size=120):
    with SpillingFanOutHandler(out, [GATE], Rescale(1, 2, 16), durable=True, max_file_size=max_file_size) as handler:
        for gate, channel, buffer in records:
            handler.recover((gate, channel), buffer)
        for state in handler.finish().values():
            state.close()


def write_rescaled(out, source):
    operations.rescale(source, out, 2)


WRITERS = [write_single, write_with_index_file, write_fan_out, write_rescaled]


def write_large_single(out):
    write(out, large_records(), durable=True, max_file_size=1_500_000).close()


def write_large_fan_out(out):
    write_fan_out(out, records=large_records(), max_file_size=1_500_000)


def large_records():
    """Enough for several blocks, of which the native thread writes all but the first."""
    return [(0, n % 2, GATE.encode((n, f"{n:05}" * 10_000))) for n in range(70)]


def descriptors():
    return sorted(os.listdir("/dev/fd"))


def python(script, *arguments, **options):
    """Start a process that can import the tests' helpers, with pipes for its input and output."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, **options)


@contextmanager
def failing(step, code=errno.EIO):
    """Fail the disk call with this number as the system would. Yields a list that gets that call's name."""
    numbers, failed = count(), []

    def wrap(real):
        def call(subject, *arguments, **options):
            if next(numbers) != step:
                return real(subject, *arguments, **options)
            failed.append(real.__name__)
            raise OSError(code, os.strerror(code), *([] if isinstance(subject, int) else [os.fspath(subject)]))

        return call

    calls = {name: wrap(getattr(os, name)) for name in ("open", "write", "fsync", "rename", "mkdir", "unlink")}
    with patch.multiple(os, **calls), patch.object(fcntl, "flock", wrap(fcntl.flock)):
        yield failed


class Step(NamedTuple):
    """`change` is bytes for a file, a dict from name to node (None to remove it) for a directory, or None to sync."""

    node: int
    change: bytes | dict | None


class Journal:
    """Records all changes under `root`, where whatever is there at first counts as synced.

    Nothing but a sync of the file or directory itself makes a change safe, and unsynced changes reach the disk
    in any order: the least that POSIX promises.
    """

    def __init__(self, root):
        self.steps = []
        self.paths = []  # by node, the latest
        self._empty = []
        self._nodes = {}
        self._add(root)
        for path in sorted(root.rglob("*")):
            self._created(path)
            if path.is_file():
                self.steps.append(Step(self._node(path), path.read_bytes()))
        self.steps += [Step(node, None) for node in range(len(self.paths))]
        self.first = len(self.steps)

    def _add(self, path):
        self._nodes[os.stat(path).st_ino] = len(self.paths)
        self.paths.append(Path(path))
        self._empty.append({} if os.path.isdir(path) else b"")

    def _node(self, path, dir_fd=None):
        return self._nodes.get(os.stat(path, dir_fd=dir_fd).st_ino)

    def _set(self, path, node, dir_fd=None):
        self.steps.append(Step(self._node(Path(path).parent, dir_fd), {Path(path).name: node}))

    def _created(self, path):
        self._add(path)
        self._set(path, len(self.paths) - 1)

    def _record(self, name, subject, *arguments, dir_fd=None):
        match name:
            case "mkdir":
                self._created(subject)
            case "open" if arguments[0] & os.O_CREAT:
                self._created(subject)
            case "write":
                self.steps.append(Step(self._node(subject), bytes(arguments[0])))
            case "fsync" if self._node(subject) is not None:
                self.steps.append(Step(self._node(subject), None))
            case "unlink" | "rmdir":
                self._set(subject, None, dir_fd)
            case "rename":
                source, target = Path(subject), Path(arguments[0])
                self._set(source, None)
                self._set(target, self._node(target))
                if source.parent == target.parent:  # only this is one atomic change
                    self._join_last_two()
                self.paths = [target / p.relative_to(source) if p.is_relative_to(source) else p for p in self.paths]

    def _join_last_two(self):
        last = self.steps.pop()
        self.steps[-1].change.update(last.change)

    def catch_up(self):
        """Record what changed without a call of `os`. Here nothing does."""

    def recording(self):
        def wrap(name, real):
            def call(*arguments, **options):
                self.catch_up()
                result = real(*arguments, **options)
                self._record(name, *arguments, **options)
                return result

            return call

        names = ("open", "write", "fsync", "rename", "mkdir", "unlink", "rmdir")
        return patch.multiple(os, **{name: wrap(name, getattr(os, name)) for name in names})

    def crashes(self, end, without=()):
        """Yield trees of dicts and bytes that a power cut after `end` steps could leave.

        Of the unsynced changes none or all survive, or all but one, or one alone. A write that does not survive is
        dropped, cut or zeroed. `without` has the numbers of syncs to take as never made.
        """
        steps = self.steps[:end]
        synced = {step.node: n for n, step in enumerate(steps) if step.change is None and n not in without}
        unsafe = {n for n, step in enumerate(steps) if step.change is not None and n > synced.get(step.node, -1)}
        for lost in (set(), unsafe, *({n} for n in unsafe), *(unsafe - {n} for n in unsafe)):
            tears = [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))]
            for tear in tears if len(lost) == 1 and isinstance(steps[min(lost)].change, bytes) else tears[:1]:
                contents = list(self._empty)
                for n, (node, change) in enumerate(steps):
                    if isinstance(change, bytes):
                        contents[node] += tear(change) if n in lost else change
                    elif change and n not in lost:
                        contents[node] = contents[node] | change
                yield _tree(contents, 0)


class WatchingJournal(Journal):
    """Also records the files that a native thread creates and appends to, by looking at them before each call.

    So a sync counts only for the bytes that were in the file before it began.
    """

    def catch_up(self):
        for path in sorted(filter(Path.is_file, self.paths[0].rglob("*"))):
            if self._node(path) is None:
                self._created(path)
            node = self._node(path)
            recorded = sum(len(step.change) for step in self.steps if step.node == node and step.change)
            if path.stat().st_size > recorded:
                self.steps.append(Step(node, path.read_bytes()[recorded:]))


def _tree(contents, node):
    if isinstance(contents[node], bytes):
        return contents[node]
    return {name: _tree(contents, child) for name, child in contents[node].items() if child is not None}


def tree_of(path):
    return path.read_bytes() if path.is_file() else {child.name: tree_of(child) for child in path.iterdir()}


def plant(path, tree):
    if isinstance(tree, bytes):
        path.write_bytes(tree)
    else:
        path.mkdir()
        for name, child in tree.items():
            plant(path / name, child)
    return path
