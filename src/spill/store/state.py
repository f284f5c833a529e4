import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import xxhash

from spill.errors import UsageError
from spill.files import disk
from spill.runtime.closing import Closing
from spill.store.blocks import RemoteReader, SegmentFile
from spill.store.channel import ChannelInfo
from spill.store.cursor import open_cursor
from spill.store.directory import delete_spill
from spill.store.grants import Grants
from spill.store.manifest import Manifest, read_manifest
from spill.store.reader import FetchedChannelStateReader
from spill.store.spill_files import SpillFiles, listed_files

# Bare files have no checksums, so their sizes and this many bytes at each end identify them.
_IDENTIFYING_BYTES = 1 << 16


class FetchedChannelState(Closing):
    """A finished spill. Get one from a handler's `finish()`, from `open` or from `from_files`.

    A *grant* keeps the spill's files alive. The state comes with one, which `close()` releases. Each reader,
    snapshot and `Replay` holds its own. The files of a spill that is not durable go with the last grant.
    """

    def __init__(self, *, _spill: SpillFiles | None = None) -> None:
        if _spill is None:
            raise UsageError("use FetchedChannelState.open(directory), .from_files(paths) or a handler's finish()")
        self._spill = _spill
        self._own_grant = _spill.grants.take()
        self._acquired: list[object] = []

    @classmethod
    def _of(cls, spill: SpillFiles) -> Self:
        state = cls.__new__(cls)
        FetchedChannelState.__init__(state, _spill=spill)  # a subclass's own constructor need not know of `_spill`
        return state

    @classmethod
    def open(cls, directory: disk.StrPath) -> Self:
        """Open a finished spill. Its files stay until `discard()` is called.

        Args:
            directory: The local directory that holds its `manifest.json`.

        Raises:
            CorruptionError: The manifest is missing or damaged.
            UnsupportedError: The spill is of a later format.
        """
        path = Path(directory).absolute()
        return cls._of(listed_files(path, read_manifest(path), Grants()))

    @classmethod
    def from_files(cls, paths: Iterable[disk.StrPath]) -> Self:
        """Open bare segment files, such as Flink's own. They have no checksums, and are never deleted.

        Args:
            paths: The files, in the order in which they are to be read.
        """
        if isinstance(paths, str | os.PathLike):
            raise UsageError("from_files takes a list of paths, not one path")
        files = []
        identity = xxhash.xxh3_64()
        for path in paths:
            with disk.opened(path, os.O_RDONLY) as descriptor:
                size = os.fstat(descriptor).st_size
                identity.update(size.to_bytes(8))
                for offset in (0, max(0, size - _IDENTIFYING_BYTES)):
                    identity.update(os.pread(descriptor, _IDENTIFYING_BYTES, offset))
            files.append(SegmentFile(str(Path(path).absolute()), size))
        return cls._of(SpillFiles(None, Manifest(identity=identity.hexdigest()), files, Grants()))

    @property
    def directory(self) -> Path | None:
        """The spill's directory, or None for bare files."""
        location = self._spill.location
        return location if isinstance(location, Path) else None

    @property
    def files(self) -> list[Path]:
        """The segment files, in order. An empty spill has none."""
        return [Path(file.path) for file in self._spill.files]

    @property
    def channels(self) -> list[ChannelInfo]:
        """The channels that have data, sorted. For bare files this reads them."""
        if self._spill.location is not None:
            return [ChannelInfo(*channel) for channel in self._spill.manifest.channels]
        with self.reader() as reader:
            return sorted({segment.channel for segment in reader})

    def reader(
        self, *, channels: Iterable[tuple[int, int]] | None = None, start: Mapping[str, Any] | None = None
    ) -> FetchedChannelStateReader:
        """Start reading the spill's segments. The caller must close the reader.

        Args:
            channels: Read only these `(gate, channel)` pairs. The default is all, or those that `start` was for.
            start: A saved `position` of a snapshot or a `Replay` of this spill. The default is the beginning.
        """
        return FetchedChannelStateReader(open_cursor(self._spill, channels, start))

    def acquire(self) -> None:
        """Take one more grant, to be given back with `release()`."""
        self._acquired.append(self._spill.grants.take())

    def release(self) -> None:
        """Give back a grant from `acquire()`, or else the one that this state came with."""
        try:
            grant = self._acquired.pop()
        except IndexError:
            grant = self._own_grant
        if not self._spill.grants.release(grant):
            raise UsageError("release() was called more often than grants were taken")

    def close(self) -> None:
        """Release the grant that this state came with. It is safe to repeat, and open readers go on."""
        self._spill.grants.release(self._own_grant)

    def discard(self) -> None:
        """Close this state, and have the files deleted with the last grant even if they are durable."""
        if self.directory is None:
            raise UsageError("bare files are never deleted")
        self._spill.grants.when_ended(partial(delete_spill, self.directory, self._spill.identity))
        self.close()

    def __repr__(self) -> str:
        return f"<FetchedChannelState of {len(self._spill.files)} files in {self._spill.location}>"


def state_of(
    directory: Path | str | None,
    manifest: Manifest,
    clean_up: Callable[[], None] | None = None,
    bare_files: Iterable[SegmentFile] = (),
    remote: RemoteReader | None = None,
) -> FetchedChannelState:
    """`directory` is a URL for files that are read through `remote`, and None for bare ones."""
    if files := list(bare_files):
        return FetchedChannelState(_spill=SpillFiles(directory, manifest, files, Grants(clean_up)))
    return FetchedChannelState(_spill=listed_files(directory, manifest, Grants(clean_up), remote))


def files_of(state: FetchedChannelState) -> SpillFiles:
    """The one door by which other modules get behind the public class."""
    return state._spill  # noqa: SLF001
