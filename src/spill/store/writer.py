"""Blocks on their way to files: one spill, or several under one lock."""

import errno
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash

from spill._segment import SegmentEncoder
from spill.arguments import as_integer
from spill.errors import UsageError
from spill.files import disk
from spill.files.locks import DirectoryLock
from spill.runtime._exclusion import Mutex
from spill.store.block_queue import BlockQueue, queue_depth
from spill.store.compression import CompressionQueue
from spill.store.directory import SUBTASK_NAME, clear, lock_directory, refuse_durable
from spill.store.index_writer import IndexWriter
from spill.store.manifest import (
    BLOCK_SIZE,
    COMPRESSIONS,
    MANIFEST,
    UNFINISHED_MANIFEST,
    BlockTable,
    GateEntry,
    Manifest,
    Origin,
    segment_name,
)
from spill.store.state import FetchedChannelState, state_of

MAX_FILE_SIZE = 64 << 20
_UNLIMITED = (1 << 63) - 1
_REMOVAL_THREADS = 8


@dataclass(slots=True)
class WriteOptions:
    durable: bool = False
    compression: str | None = None
    max_file_size: int = MAX_FILE_SIZE
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.compression not in COMPRESSIONS:
            raise UsageError(f'compression is "zstd" or None, not {self.compression!r}')
        self.max_file_size = _check_size("max_file_size", self.max_file_size, 1)
        if self.max_bytes is not None:
            self.max_bytes = _check_size("max_bytes", self.max_bytes, 0)

    @property
    def quota(self) -> int:
        return _UNLIMITED if self.max_bytes is None else self.max_bytes


def _check_size(name: str, value: object, least: int) -> int:
    size = as_integer(value, allow_bool=True)
    if size is None or not least <= size <= _UNLIMITED:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return size


@dataclass(slots=True)
class _Output:
    """One spill that is being written. With `created`, its directory was made for it, and goes with it."""

    directory: Path
    manifest: Manifest
    created: bool
    index: IndexWriter

    def file(self, number: int) -> str:
        return f"{self.directory}/{segment_name(number, self.manifest.compression)}"

    def files(self) -> list[str]:
        """All that the manifest names."""
        return [*map(self.file, range(len(self.manifest.files))), *self.index.files]

    def clear(self) -> None:
        clear(self.directory, durable=self.manifest.durable)
        if self.created:
            disk.remove_if_empty(self.directory)

    def clear_under(self, lock: DirectoryLock) -> None:
        if lock.in_place():
            self.clear()

    def remove(self, lock: DirectoryLock) -> None:
        try:
            self.clear_under(lock)
        finally:
            lock.release()


class SpillWriter:
    """Writes one spill for each entry of `origins`, which maps a subdirectory ("" for `root` itself) to its owner."""

    def __init__(
        self,
        root: disk.StrPath,
        origins: Mapping[str, Origin],
        gates: dict[int, GateEntry],
        options: WriteOptions,
        block_size: int = BLOCK_SIZE,
    ) -> None:
        self._options = options
        self._pid = os.getpid()
        self._outputs: list[_Output] = []
        self._aborted = False
        self._aborting = Mutex()
        depth = queue_depth(block_size, len(origins))
        self._queue = BlockQueue(depth)
        self._frames = CompressionQueue(depth) if options.compression else None
        # Absolute, so that a later change of working directory cannot redirect a write or a deletion.
        root = Path(root).absolute()
        self._lock = lock_directory(root)
        with ExitStack() as on_error:
            on_error.callback(self.abort)
            subdirectories = [] if "" in origins else _subtask_directories(root, origins)
            self._clear([root, *subdirectories])
            for name, origin in origins.items():
                manifest = Manifest(bool(options.durable), options.compression, origin, gates)
                created = bool(disk.make_directories(root / name))
                self._outputs.append(_Output(root / name, manifest, created, IndexWriter(root / name, block_size)))
            on_error.pop_all()
        self.encoders = [
            SegmentEncoder(partial(self._write_block, output), block_size, options.max_file_size)
            for output in self._outputs
        ]

    def _clear(self, directories: list[Path]) -> None:
        for directory in directories:
            refuse_durable(directory)
        for directory in directories:
            clear(directory, durable=self._options.durable)
            if directory != self._lock.directory:
                disk.remove_if_empty(directory)

    def _require_owner(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("a handler cannot be used in a forked child: its files are the parent's")
        if self._aborted:
            raise UsageError("the handler was closed while it wrote")
        if not self._lock.in_place():
            cause = "The directory was moved or removed while it was written"
            raise FileNotFoundError(errno.ENOENT, cause, os.fspath(self._lock.directory))

    def _write_block(self, output: _Output, block: bytearray, size: int, starts_file: bool) -> bytearray:
        self._require_owner()
        if self._frames:
            return self._frames.append(block, size, partial(self._write_frame, output, starts_file))
        plain = memoryview(block)[:size]
        return self._queue.append(self._enter_block(output, starts_file, plain, plain), block, size, create=starts_file)

    def _write_frame(self, output: _Output, starts_file: bool, plain: memoryview, frame: bytes) -> None:
        self._require_owner()
        disk.append(self._enter_block(output, starts_file, plain, frame), frame, create=starts_file)

    def _enter_block(self, output: _Output, starts_file: bool, plain: memoryview, stored: bytes | memoryview) -> str:
        """Note it in the manifest and the index, and return the file that it goes to."""
        files = output.manifest.files
        if not files:
            # If this process dies, that tells its files from those of Flink, which never have a manifest.
            disk.append(output.directory / UNFINISHED_MANIFEST, b"", create=True)
        if starts_file:
            files.append(BlockTable())
        files[-1].add(len(plain), len(stored), xxhash.xxh3_64_intdigest(stored))
        output.index.add_block(plain)
        return output.file(len(files) - 1)

    def finish(self, last_check: Callable[[], None] = lambda: None) -> list[FetchedChannelState]:
        """Put the manifests in place, and hand the files over to one state for each spill.

        If `last_check` raises, `abort` can still remove durable spills too.
        """
        self._require_owner()
        for encoder in self.encoders:
            encoder.finish()
        if self._frames:
            self._frames.drain()
        for output in self._outputs:
            output.manifest.channels, output.manifest.index = output.index.finish()
        self._queue.drain()
        for output in self._outputs:
            manifest = output.manifest
            disk.append(output.directory / UNFINISHED_MANIFEST, manifest.seal(), create=not manifest.files)
        # A manifest must never be on the disk without all that it names. Each step runs over all spills before
        # the next, so that one journal commit serves them all.
        directories = [output.directory for output in self._outputs]
        self._sync(path for output in self._outputs for path in output.files())
        self._sync(directory / UNFINISHED_MANIFEST for directory in directories)
        self._sync(directories)
        for directory in directories:
            disk.rename(directory / UNFINISHED_MANIFEST, directory / MANIFEST)
        self._sync(dict.fromkeys([*directories, self._lock.directory]))
        if self._options.durable:
            disk.sync_ancestors(self._lock.directory)

        last_check()
        self.encoders = []
        states = [self._state(output) for output in self._outputs]
        self._lock.release()
        return states

    def _sync(self, paths: Iterable[disk.StrPath]) -> None:
        if self._options.durable:
            for path in paths:
                disk.sync(path)

    def _state(self, output: _Output) -> FetchedChannelState:
        if self._options.durable:
            return state_of(output.directory, output.manifest)
        self._lock.retain()
        return state_of(output.directory, output.manifest, partial(output.remove, self._lock))

    def abort(self, *, threadless: bool = False) -> None:
        """Remove what was written. With `threadless`, no thread is started for that.

        It may be repeated after an interrupt. After `finish`, it is for states that never reached a caller, and
        leaves durable ones whole: without the lock, the files may be someone else's.
        """
        self._aborted = True
        self.encoders = []
        self._queue.stop()
        if self._frames:
            self._frames.stop()
        if os.getpid() == self._pid:
            self._aborting.run(self._remove, threadless)

    def _remove(self, threadless: bool) -> None:
        outputs = [] if self._lock.released else self._outputs
        failure = None
        if len(outputs) > _REMOVAL_THREADS and not threadless and self._lock.in_place():
            _remove_in_parallel(outputs)
        for output in outputs:
            try:
                output.clear_under(self._lock)
            except OSError as error:  # the others still go
                failure = failure or error
        self._lock.release_all()
        if failure:
            raise failure


def _remove_in_parallel(outputs: list[_Output]) -> None:
    """A head start on a wide fan-out, whose removal mostly waits for the disk. The caller finds what this left."""

    def remove(some: list[_Output]) -> None:
        with suppress(OSError):
            for output in some:
                output.clear()

    with ExitStack() as threads, suppress(RuntimeError):  # no thread can start while the interpreter exits
        for first in range(_REMOVAL_THREADS):
            thread = threading.Thread(target=remove, args=(outputs[first::_REMOVAL_THREADS],))
            thread.start()
            threads.callback(thread.join)


def _subtask_directories(root: Path, origins: Mapping[str, Origin]) -> list[Path]:
    """Those to be written, and those past the parallelism. The others are another pass's of the same fan-out."""
    parallelism = max(origin.parallelism or 0 for origin in origins.values())
    directories = []
    for path in root.iterdir():
        name = SUBTASK_NAME.fullmatch(path.name)
        if name and (path.name in origins or int(name[1]) >= parallelism) and path.is_dir():
            directories.append(path)
    return directories
