"""An output directory, or file, that appears whole or not at all."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spill.errors import OutputExistsError, SpillError
from spill.files import disk
from spill.files.locks import DirectoryLock

# An unfinished directory's name has this many bytes of the output's name, and ends in this many random digits.
_NAME_BYTES = 100
_RANDOM_DIGITS = 12


def check_output(out: Path) -> None:
    if os.path.lexists(out) and not (out.is_dir() and not os.listdir(out)):
        raise OutputExistsError(f"{out} exists and is not an empty directory: choose another")
    if os.path.ismount(out):
        raise SpillError(f"{out} is a mount point, which cannot be put in place whole: choose a directory inside it")
    if out.is_dir() and out.samefile(os.curdir):
        raise SpillError(f"{out} is the working directory, which cannot be replaced: choose a directory inside it")
    if out.is_dir():
        DirectoryLock(out).release()  # a handler may hold it, and have written nothing yet


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden directory beside `out` to build in, which takes its place if the block ends well.

    The caller syncs what it writes there.
    """
    prefix = _unfinished_prefix(out)
    stage = _random_name(out, prefix)
    made = disk.make_directories(out.parent)
    lock = None
    try:
        _clear_abandoned(out.parent, prefix)
        lock = DirectoryLock(stage)
        with suppress(FileNotFoundError):  # the user may have made `out` private
            shutil.copymode(out, stage)
        yield stage
        disk.sync(stage)
        try:
            disk.rename(stage, out)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise OutputExistsError(f"{out} was written by someone else in the meantime") from None
            raise
        disk.sync_ancestors(out)
    except BaseException:
        if lock and lock.is_at(out):  # it is whole, but a failure leaves no output
            with suppress(OSError):
                disk.rename(out, stage)
                disk.sync(out.parent)
        shutil.rmtree(stage, ignore_errors=True)
        for directory in reversed(made):
            disk.remove_if_empty(directory)
        raise
    finally:
        if lock:
            lock.release()


@contextmanager
def staged_file(out: Path) -> Iterator[Path]:
    """Where to write a file that becomes `out` if the block ends well. The caller syncs it."""
    if os.path.lexists(out):
        raise OutputExistsError(f"{out} exists: choose another")
    prefix = _unfinished_prefix(out)
    made = disk.make_directories(out.parent)
    try:
        _clear_abandoned(out.parent, prefix)
        with work_directory_beside(_random_name(out, prefix)) as directory:
            yield directory / out.name
            _put_in_place(directory / out.name, out)
    except BaseException:
        for each in reversed(made):
            disk.remove_if_empty(each)
        raise
    disk.sync_ancestors(out)


def _put_in_place(file: Path, out: Path) -> None:
    """A link, unlike a rename, never replaces a file."""
    try:
        os.link(file, out)
    except OSError:
        if os.path.lexists(out):
            raise OutputExistsError(f"{out} was written by someone else in the meantime") from None
        disk.rename(file, out)  # a disk without links


def _unfinished_prefix(out: Path) -> str:
    short_name = os.fsencode(out.name)[:_NAME_BYTES].decode(errors="ignore")
    return f".{short_name}.unfinished-"


@contextmanager
def work_directory_beside(stage: Path) -> Iterator[Path]:
    """A directory for work that may still go on when `stage` is put in place. It is named and cleared as that is."""
    prefix = stage.name[:-_RANDOM_DIGITS]
    work_directory = _random_name(stage, prefix)
    lock = DirectoryLock(work_directory)
    try:
        yield work_directory
    finally:
        # Under another name, a worker that is still at work can add nothing to it, and fails at its next write.
        with suppress(OSError):
            renamed = _random_name(stage, prefix)
            disk.rename(work_directory, renamed)
            work_directory = renamed
        shutil.rmtree(work_directory, ignore_errors=True)
        lock.release()


def _random_name(sibling: Path, prefix: str) -> Path:
    return sibling.with_name(prefix + secrets.token_hex(_RANDOM_DIGITS // 2))


def _clear_abandoned(parent: Path, prefix: str) -> None:
    """Remove what a killed run left. A live run holds the lock on its own."""
    for name in os.listdir(parent):
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]" * _RANDOM_DIGITS, name):
            with suppress(SpillError, OSError):
                lock = DirectoryLock(parent / name)
                shutil.rmtree(parent / name, ignore_errors=True)
                lock.release()
