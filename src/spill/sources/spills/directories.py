"""Finds and opens one spill, or all the `subtask-N` spills of one operator."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from spill.errors import CorruptionError, UsageError
from spill.files.locations import is_url
from spill.files.storage import Storage
from spill.flink.paths import METADATA
from spill.sources.spills.channels import SpillTable
from spill.sources.spills.checks import require_whole_set
from spill.store.blocks import SegmentFile
from spill.store.directory import SUBTASK_NAME
from spill.store.manifest import (
    INDEX,
    MANIFEST,
    SEGMENT_NAME,
    UNFINISHED_MANIFEST,
    Manifest,
    no_manifest,
    parse_manifest,
    segment_name,
)
from spill.store.state import FetchedChannelState, files_of, state_of
from spill.store.summary import SUMMARY, Summary, read_summary


class SpillSet(NamedTuple):
    path: str
    channels: SpillTable
    # Whether `path` is a directory of all subtasks, and not one spill.
    has_all_subtasks: bool
    # That of such a directory, if a rescale wrote it.
    summary: Summary | None = None


def is_spill_file(name: str) -> bool:
    return name in (MANIFEST, UNFINISHED_MANIFEST, INDEX) or SEGMENT_NAME.fullmatch(name) is not None


def holds_spills(storage: Storage, path: str) -> bool:
    folder, name = posixpath.split(path)
    if (is_spill_file(name) or name == SUMMARY) and storage.exists(path):
        raise UsageError(f"{path} is one file of a spill: give its directory, {folder}")
    if storage.exists(f"{path}/{METADATA}") or storage.exists(path):
        return False
    names = storage.of(path).names(path)
    return any(is_spill_file(name) or name == SUMMARY or SUBTASK_NAME.fullmatch(name) for name in names)


def subtask_directories(storage: Storage, path: str) -> dict[int, str] | None:
    """By subtask and in their order, or None if `path` is itself a spill."""
    names = storage.of(path).names(path)
    if any(map(is_spill_file, names)):
        return None
    numbered = [(int(found[1]), f"{path}/{name}") for name in names if (found := SUBTASK_NAME.fullmatch(name))]
    return dict(sorted(numbered))


@contextmanager
def open_spill_set(storage: Storage, path: str) -> Iterator[SpillSet]:
    directories = subtask_directories(storage, path)
    if directories is None:
        bare = _open_bare(storage, path)
        with bare or _open_spill(storage, path) as state:
            subtask = files_of(state).manifest.origin.subtask or 0
            yield SpillSet(path, SpillTable({subtask: state}, bare=bare is not None), has_all_subtasks=False)
        return
    with ExitStack() as stack:
        states = {subtask: stack.enter_context(_open_spill(storage, folder)) for subtask, folder in directories.items()}
        summary = read_summary(storage, path)
        require_whole_set(path, states, summary.spills if summary else None)
        yield SpillSet(path, SpillTable(states), has_all_subtasks=True, summary=summary)


def _open_spill(storage: Storage, directory: str) -> FetchedChannelState:
    if not is_url(directory):
        return FetchedChannelState.open(directory)
    path = f"{directory}/{MANIFEST}"
    if not storage.exists(path):
        raise no_manifest(path)
    manifest = parse_manifest(b"".join(storage.pieces(path)), path)
    return state_of(directory, manifest, remote=storage.remote(directory))


def _open_bare(storage: Storage, directory: str) -> FetchedChannelState | None:
    """The files that Flink itself spills, or None where anything shows that they are of an unfinished spill."""
    files = storage.of(directory)
    names = [name for name in files.names(directory) if is_spill_file(name) and name != INDEX]
    is_subtask = SUBTASK_NAME.fullmatch(posixpath.basename(directory))
    if is_subtask or not names or not all(name.endswith(".bin") for name in names):
        return None
    remote = storage.remote(directory) if is_url(directory) else None
    segments = []
    for number in range(len(names)):
        path = f"{directory}/{segment_name(number, None)}"
        if not storage.exists(path):
            raise CorruptionError(path, 0, "this file of the spill is missing")
        segments.append(SegmentFile(path, files.size(path), remote=remote))
    with state_of(directory, Manifest(), bare_files=segments) as unlisted:
        channels = _channels_before_damage(unlisted)
    return state_of(directory, Manifest(channels=sorted(channels)), bare_files=segments)


def _channels_before_damage(state: FetchedChannelState) -> set[tuple[int, int]]:
    channels: set[tuple[int, int]] = set()
    with suppress(CorruptionError), state.reader() as reader:  # damage is for the real pass to report
        for segment in reader:
            channels.add(segment.channel)
    return channels
