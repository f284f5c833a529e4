"""A finished spill as the rooms see it. `FetchedChannelState` is its public face."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spill.store.blocks import RemoteReader, SegmentFile
from spill.store.grants import Grants
from spill.store.index import SpillIndex, stored_index
from spill.store.manifest import Manifest, segment_name


class SpillFiles(NamedTuple):
    """What a state shares with its readers and snapshots."""

    # A URL for remote files, and None for bare ones.
    location: Path | str | None
    manifest: Manifest
    files: Sequence[SegmentFile]
    grants: Grants
    channel_index: SpillIndex | None = None

    @property
    def identity(self) -> str:
        return self.manifest.identity

    def check_sizes(self) -> None:
        grant = self.grants.take()  # files that went with the last grant are no damage
        try:
            for file in self.files:
                file.check_size()
        finally:
            self.grants.release(grant)


def listed_files(
    directory: Path | str | None, manifest: Manifest, grants: Grants, remote: RemoteReader | None = None
) -> SpillFiles:
    files = []
    for number, blocks in enumerate(manifest.files):
        path = f"{directory}/{segment_name(number, manifest.compression)}"
        files.append(SegmentFile(path, blocks.plain_size, blocks, bool(manifest.compression), remote))
    return SpillFiles(directory, manifest, files, grants, stored_index(f"{directory}", manifest, files, remote))
