"""Who may write in a spill's directory, and which files there are the spill's."""

import os
import re
from pathlib import Path

from spill.errors import CorruptionError, OutputExistsError, UnsupportedError
from spill.files import disk
from spill.files.locks import DirectoryLock
from spill.store.manifest import INDEX, MANIFEST, SEGMENT_NAME, UNFINISHED_MANIFEST, read_manifest

SUBTASK_NAME = re.compile(r"subtask-(0|[1-9][0-9]*)")


def subtask_name(subtask: int) -> str:
    return f"subtask-{subtask}"


def lock_directory(directory: Path) -> DirectoryLock:
    """A fan-out locks only the parent of its `subtask-N` directories, so the writer of a single one shares that."""
    return DirectoryLock(directory, share_parent=SUBTASK_NAME.fullmatch(directory.name) is not None)


def refuse_durable(directory: Path) -> None:
    if not os.path.lexists(directory / MANIFEST):
        return
    try:
        durable = read_manifest(directory).durable
    except (CorruptionError, UnsupportedError) as error:
        raise OutputExistsError(
            f"{directory} may hold a durable spill: remove it yourself, or choose another directory ({error})"
        ) from None
    if durable:
        raise OutputExistsError(f"{directory} holds a durable spill: discard it first, or choose another directory")


def delete_spill(directory: Path, identity: str) -> None:
    if not (directory / MANIFEST).exists():
        return
    lock = lock_directory(directory)
    try:
        # Someone else may have discarded this spill, and written another in its place.
        if read_manifest(directory).identity == identity:
            clear(directory, durable=True)
    finally:
        lock.release()


def clear(directory: Path, *, durable: bool) -> None:
    """Remove a spill's files and nothing else. The manifest goes first, so what is left reads as unfinished."""
    try:
        names = os.listdir(directory)
    except FileNotFoundError:
        return
    if MANIFEST in names:
        disk.remove(directory / MANIFEST)
    failures = []
    if MANIFEST in names and durable:
        try:
            disk.sync(directory)  # or a power cut could bring the manifest back without its files
        except OSError as error:
            failures.append(error)
    # The index and the first segment file go first and the unfinished manifest last, so what is left never passes
    # for Flink's.
    for name in sorted(names, key=lambda name: (name == UNFINISHED_MANIFEST, name)):
        if name in (INDEX, UNFINISHED_MANIFEST) or SEGMENT_NAME.fullmatch(name):
            try:
                disk.remove(directory / name)
            except OSError as error:
                failures.append(error)
    if failures:
        raise failures[0]
