"""Every call that changes the disk. Each names its path when it fails, and holds no descriptor afterwards."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spill.runtime._lifetime import Descriptor

StrPath = str | os.PathLike[str]


@contextmanager
def naming(path: StrPath) -> Iterator[None]:
    """Errors of calls on a descriptor carry no path, so this adds it."""
    try:
        yield
    except OSError as error:
        error.filename = os.fspath(path)
        raise


@contextmanager
def opened(path: StrPath, flags: int) -> Iterator[int]:
    """A descriptor for one step."""
    with naming(path):
        descriptor = Descriptor(path, flags)
        try:
            yield descriptor.number
        finally:
            descriptor.close()


def append(path: StrPath, data: bytes | memoryview, *, create: bool) -> None:
    with opened(path, os.O_WRONLY | os.O_APPEND | (os.O_CREAT | os.O_EXCL if create else 0)) as descriptor:
        rest = memoryview(data)
        while rest:
            written = os.write(descriptor, rest)
            if not written:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            rest = rest[written:]


def sync(path: StrPath) -> None:
    """Make a file's bytes, or a directory's entries, survive a power cut."""
    with opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def sync_ancestors(path: Path) -> None:
    """Make the way to `path` survive a power cut. Whoever made a directory on it may not have synced that."""
    real = Path(os.path.realpath(path))
    device = real.stat().st_dev
    for directory in real.parents:
        if directory.stat().st_dev != device:
            break
        with suppress(PermissionError):  # one that may be passed through but not read cannot be synced
            sync(directory)


def rename(source: StrPath, target: StrPath) -> None:
    os.rename(source, target)


def remove(path: StrPath) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def make_directories(path: Path) -> list[Path]:
    """Create `path`, and return the directories that this took, outermost first."""
    if path.is_dir():
        return []
    made = make_directories(path.parent)
    try:
        os.mkdir(path)
    except FileExistsError:
        if path.is_dir():
            return made
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path)) from None
    except OSError:
        for directory in reversed(made):
            remove_if_empty(directory)
        raise
    return [*made, path]


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        os.rmdir(directory)
