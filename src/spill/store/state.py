import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from spill.errors import UsageError
from spill.files import disk
from spill.runtime.closing import Closing
from spill.store.blocks import RemoteReader, SegmentFile
from spill.store.channel import ChannelInfo
from spill.store.directory import clear, lock_directory
from spill.store.grants import Grants
from spill.store.manifest import MANIFEST, Manifest, read_manifest, segment_name
from spill.store.position import Place, channel_set, from_position
from spill.store.reader import FetchedChannelStateReader, SpillFiles

_IDENTIFYING_BYTES = 1 << 16


class FetchedChannelState(Closing):
    """A finished spill. Get one from a handler's `finish()`, from `open` or from `from_files`.

    It comes with one grant, which `close()` releases. Each reader, snapshot and `Replay` holds its own. The files
    of a spill that is not durable go with the last grant.
    """

    _directory: Path | None
    _spill: SpillFiles
    _own: object
    _acquired: list[object]

    def __init__(self) -> None:
        raise UsageError("use FetchedChannelState.open(directory), .from_files(paths) or a handler's finish()")

    @classmethod
    def _of(
        cls,
        directory: Path | str | None,
        manifest: Manifest,
        clean_up: Callable[[], None] | None = None,
        bare_files: Iterable[SegmentFile] = (),
        elsewhere: RemoteReader | None = None,
    ) -> "FetchedChannelState":
        """`directory` is a URL for files that are `elsewhere`, and None for bare ones."""
        compression = manifest.compression
        files = list(bare_files) or [
            SegmentFile(f"{directory}/{segment_name(n, compression)}", t.plain_size, t, bool(compression), elsewhere)
            for n, t in enumerate(manifest.files)
        ]
        self = cls.__new__(cls)
        self._directory = directory if isinstance(directory, Path) else None
        self._spill = SpillFiles(directory, manifest, files, Grants(clean_up))
        self._own = self._spill.grants.take()
        self._acquired = []
        return self

    @classmethod
    def open(cls, directory: disk.StrPath) -> "FetchedChannelState":
        """Open a finished spill. Its files stay until `discard()` is called."""
        path = Path(directory).absolute()
        return cls._of(path, read_manifest(path))

    @classmethod
    def from_files(cls, paths: Iterable[disk.StrPath]) -> "FetchedChannelState":
        """Read bare segment files in the given order. They have no checksums, and are never deleted."""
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
        return cls._of(None, Manifest(identity=identity.hexdigest()), bare_files=files)

    @property
    def directory(self) -> Path | None:
        """None for bare files."""
        return self._directory

    @property
    def files(self) -> list[Path]:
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
        """Read all channels or only `channels`, from the beginning or from a saved position."""
        wanted, place = channel_set(channels), Place()
        if start is not None:
            place, followed = from_position(self._spill.identity, start)
            if wanted is None:
                wanted = followed
            elif followed is not None and not wanted <= followed:
                raise UsageError("the position is from a reader of other channels, which skipped the data of these")
            # A position at or past a cut must not look like a clean end.
            grant = self._spill.grants.take()  # files that went with the last grant are no damage
            try:
                for file in self._spill.files:
                    file.check_size()
            finally:
                self._spill.grants.release(grant)
        return FetchedChannelStateReader(self._spill, place, wanted)

    def acquire(self) -> None:
        """Take one more grant, to be given back with `release()`."""
        self._acquired.append(self._spill.grants.take())

    def release(self) -> None:
        """Give back a grant from `acquire()`, or else the one that this state came with."""
        try:
            grant = self._acquired.pop()
        except IndexError:
            grant = self._own
        if not self._spill.grants.release(grant):
            raise UsageError("release() was called more often than grants were taken")

    def close(self) -> None:
        self._spill.grants.release(self._own)

    def discard(self) -> None:
        """Close this state, and have the files deleted with the last grant even if they are durable."""
        if self._directory is None:
            raise UsageError("bare files are never deleted")
        self._spill.grants.when_ended(partial(_delete, self._directory, self._spill.identity))
        self.close()

    def __repr__(self) -> str:
        return f"<FetchedChannelState of {len(self._spill.files)} files in {self._spill.location}>"


# The two doors by which other rooms get behind the public class.
state_of = FetchedChannelState._of  # noqa: SLF001


def files_of(state: FetchedChannelState) -> SpillFiles:
    return state._spill  # noqa: SLF001


def _delete(directory: Path, identity: str) -> None:
    if not (directory / MANIFEST).exists():
        return
    lock = lock_directory(directory)
    try:
        # Someone else may have discarded this spill, and written another in its place.
        if read_manifest(directory).identity == identity:
            clear(directory, durable=True)
    finally:
        lock.release()
