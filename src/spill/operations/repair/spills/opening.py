"""Opens spills for a salvage, which needs every manifest and can do without `rescale.json`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from spill.errors import CorruptionError
from spill.files.storage import Storage
from spill.sources.spills.channels import SpillTable
from spill.sources.spills.checks import require_whole_set
from spill.sources.spills.directories import SpillSet, open_spill_set, subtask_directories
from spill.store.manifest import MANIFEST, no_manifest
from spill.store.state import FetchedChannelState
from spill.store.summary import SUMMARY, read_summary

log = logging.getLogger("spill")


@contextmanager
def open_damaged(storage: Storage, path: str) -> Iterator[SpillSet]:
    directories = subtask_directories(storage, path)
    with ExitStack() as stack:
        if directories is None:
            yield _open_one(storage, path, stack)
            return
        states: dict[int, FetchedChannelState] = {}
        for subtask, folder in directories.items():
            try:
                (states[subtask],) = _open_one(storage, folder, stack).channels.states.values()
            except CorruptionError as error:
                error.add_note("The spills of the other subtasks can be salvaged one by one.")
                raise
        try:
            summary = read_summary(storage, path)
        except CorruptionError as error:
            log.warning("%s. It holds no records, and the new spills do without a %s", error, SUMMARY)
            summary = None
        require_whole_set(path, states, summary.spills if summary else None)
        yield SpillSet(path, SpillTable(states), has_all_subtasks=True, summary=summary)


def _open_one(storage: Storage, path: str, stack: ExitStack) -> SpillSet:
    if not storage.exists(f"{path}/{MANIFEST}"):
        missing = no_manifest(f"{path}/{MANIFEST}")
        missing.add_note(
            "Only the manifest has the checksums, so nothing can be salvaged without it. "
            "If these are the files that Flink itself spills during a restore, repair its checkpoint instead."
        )
        raise missing
    try:
        return stack.enter_context(open_spill_set(storage, path))
    except CorruptionError as error:
        error.add_note("Only the manifest has the checksums, so nothing can be salvaged: take it from another copy.")
        raise
