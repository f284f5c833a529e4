"""A lock is `flock` on the directory itself, so it leaves no file behind and dies with its process."""

import fcntl
import os
import weakref
from contextlib import suppress
from pathlib import Path

from spill.errors import LockedError, SpillError
from spill.files import disk
from spill.runtime._exclusion import Mutex
from spill.runtime._lifetime import Descriptor


class DirectoryLock:
    """A counted, exclusive hold on a directory. The last release removes it if this made it and it is empty."""

    def __init__(self, directory: Path, *, share_parent: bool = False) -> None:
        self.directory = directory
        self._made = False
        self._holders = 1
        self._mutex = Mutex()
        self.released = False
        self._descriptors: list[Descriptor] = []
        _LOCKS.add(self)
        try:
            if share_parent:
                # First, so that a writer that is refused adds nothing to a fan-out's set.
                disk.make_directories(directory.parent)
                self._lock(directory.parent, fcntl.LOCK_SH)
            self._made = directory in disk.make_directories(directory)
            self._locked = self._lock(directory, fcntl.LOCK_EX)
        except BaseException as error:
            self.forget()
            if self._made and not isinstance(error, SpillError):  # if it is locked, it is someone else's by now
                disk.remove_if_empty(directory)
            raise

    def _lock(self, directory: Path, mode: int) -> os.stat_result:
        descriptor = Descriptor(directory, os.O_RDONLY | os.O_DIRECTORY)
        self._descriptors.append(descriptor)
        with disk.naming(directory), suppress(BlockingIOError):
            fcntl.flock(descriptor.number, mode | fcntl.LOCK_NB)
            # The last holder may have removed the directory between the open and the lock.
            if _is_at(directory, locked := os.fstat(descriptor.number)):
                return locked
        raise LockedError(f"{directory} is locked: it is being written, or a spill that is not durable lives there")

    def in_place(self) -> bool:
        """False once the directory was moved or removed: whatever has its name now is someone else's."""
        return self.is_at(self.directory)

    def is_at(self, path: Path) -> bool:
        return _is_at(path, self._locked)

    def retain(self) -> None:
        self._mutex.run(self._count, 1)

    def release(self) -> None:
        if self._descriptors:
            self._mutex.run(self._count, -1)

    def release_all(self) -> None:
        if self._descriptors:
            self._mutex.run(self._unlock)

    def _count(self, change: int) -> None:
        self._holders += change
        if not self._holders:
            self._unlock()

    def _unlock(self) -> None:
        with suppress(OSError):
            if self._made and not self.released and self.in_place():
                disk.remove_if_empty(self.directory)
        self.released = True
        # A child that was forked a moment ago may not have closed its copies yet.
        for descriptor in self._descriptors:
            with suppress(OSError):  # closing unlocks too
                fcntl.flock(descriptor.number, fcntl.LOCK_UN)
        self.forget()

    def forget(self) -> None:
        while self._descriptors:
            self._descriptors.pop().close()


def _is_at(path: Path, known: os.stat_result) -> bool:
    try:
        return os.path.samestat(known, os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return False


def _forget_locks() -> None:
    """A forked child holds no lock, so that it neither releases its parent's nor keeps a dead parent's alive."""
    for lock in list(_LOCKS):
        lock.forget()


_LOCKS: weakref.WeakSet[DirectoryLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_locks)
