"""The subtask that finishes last makes one checkpoint of the parts."""

import os
from collections import defaultdict
from contextlib import suppress

from spill.checkpoint_files import names
from spill.checkpoint_files.channels import PartFiles
from spill.checkpoint_files.chunks import INDEX_HEADER, ROW, Extent, chunks_in, extent_of
from spill.checkpoint_files.manifest import CheckpointManifest, OperatorContent, PartEntry
from spill.checkpoints.checking import RecordCheck
from spill.checkpoints.clearing import discard, finished_parts, prune
from spill.checkpoints.directory import RunDirectory
from spill.checkpoints.job import Job
from spill.checkpoints.part_file import Author, FinishedPart, read_part
from spill.files import disk
from spill.files.storage import Storage


def complete_if_last(directory: RunDirectory, job: Job, checkpoint_id: int) -> bool:
    """For a subtask whose part is in place. Returns whether this call completed the checkpoint."""
    path = directory.checkpoint(names.UNFINISHED, checkpoint_id)
    if not _claim(path, job.subtask_count):
        directory.require_current()
        return False
    try:
        with Storage() as storage:
            manifest = _Completion(storage, path, job, directory.record.id, checkpoint_id).write_index()
        disk.append(f"{path}/{names.MANIFEST}", manifest.seal(), create=True)
        for file in (f"{path}/{names.INDEX}", f"{path}/{names.MANIFEST}", path):
            disk.sync(file)
        directory.require_current()
        disk.rename(path, directory.checkpoint(names.COMPLETE, checkpoint_id))
    except BaseException:
        discard(directory.path, names.UNFINISHED, checkpoint_id)
        raise
    prune(directory, directory.confirmed_history(), job.subtask_count)
    return True


def _claim(path: str, subtask_count: int) -> bool:
    """Several subtasks may see all the parts. The one that creates the index goes on."""
    with suppress(FileNotFoundError, FileExistsError):
        files = os.listdir(path)
        if names.ABANDONED in files:
            _remove_parts(path, files)
        elif len(finished_parts(files)) >= subtask_count:
            disk.append(f"{path}/{names.INDEX}", b"", create=True)
            return True
    return False


def abandon(path: str, open_part: str) -> None:
    """Free the disk of a checkpoint that will lack a part. Once that part is in place, this does nothing."""
    with suppress(FileNotFoundError):
        os.unlink(open_part)
        with suppress(FileExistsError):
            disk.append(f"{path}/{names.ABANDONED}", b"", create=True)
        _remove_parts(path, os.listdir(path))


def _remove_parts(path: str, files: list[str]) -> None:
    for name in finished_parts(files):
        disk.remove(f"{path}/{name}")


class _Completion:
    """Sorts all rows by their receiver, once, so that no restore has to look through the tables of all senders."""

    def __init__(self, storage: Storage, path: str, job: Job, run: str, checkpoint_id: int) -> None:
        self._job = job
        self._run = run
        self._checkpoint_id = checkpoint_id
        self._index = f"{path}/{names.INDEX}"
        self._index_size = 0
        # Both by operator and subtask.
        self._parts: dict[tuple[int, int], FinishedPart] = {}
        self._tables: defaultdict[tuple[int, int], bytearray] = defaultdict(bytearray)
        for number, operator in enumerate(job.operators):
            for subtask in range(operator.parallelism):
                author = Author(run, checkpoint_id, number, subtask)
                part, table = read_part(storage, f"{path}/{names.part_name(number, subtask)}", author)
                self._parts[number, subtask] = part
                for row in ROW.iter_unpack(table):
                    self._tables[row[:2]] += ROW.pack(*row)
        self._files = PartFiles(job.operators, lambda number, subtask: self._parts[number, subtask].file)

    def write_index(self) -> CheckpointManifest:
        self._append(INDEX_HEADER)
        contents = tuple(map(self._content, range(len(self._job.operators))))
        return CheckpointManifest(self._run, self._checkpoint_id, self._job.operators, contents, self._index_size)

    def _content(self, operator: int) -> OperatorContent:
        check = RecordCheck(self._job, operator, self._checkpoint_id)
        gates, size, entries = set(), 0, []
        for subtask in range(self._job.operators[operator].parallelism):
            part, table = self._parts[operator, subtask], bytes(self._tables.pop((operator, subtask), b""))
            footer = part.footer
            cuts = {(cut.gate, cut.channel): cut.size for cut in footer.cuts}
            for bundle in self._files.bundles(chunks_in(table)):
                gates.add(bundle.channel[0])
                size += bundle.size
                # The receiver has checked its own whole elements.
                if unchecked := cuts.get(bundle.channel, 0) + bundle.unsent:
                    check.run(bundle, bundle.size - unchecked, to_the_end=True)
            stored = footer.state, footer.state_is_json, footer.markers
            entries.append(PartEntry(part.size, *stored, part.tail, self._append(table)))
        return OperatorContent(tuple(sorted(gates)), size, tuple(entries))

    def _append(self, data: bytes) -> Extent:
        extent = extent_of(data, self._index_size)
        if data:
            disk.append(self._index, data, create=False)
        self._index_size += len(data)
        return extent
