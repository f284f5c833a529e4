"""One complete checkpoint."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import xxhash

from spill.checkpoint_files.channels import ChannelBundle, PartFiles
from spill.checkpoint_files.chunks import (
    INDEX_HEADER,
    LARGEST_CHUNK,
    PART_HEADER,
    Chunk,
    ChunkFile,
    Extent,
    Stage,
    chunks_in,
)
from spill.checkpoint_files.job import numbers_by_name
from spill.checkpoint_files.manifest import CheckpointManifest
from spill.checkpoint_files.names import INDEX, MANIFEST, part_name
from spill.errors import CorruptionError
from spill.files.storage import Storage
from spill.scan.table import ChannelFilter, OneGate


class StoredCheckpoint:
    """It can be read until `storage` is closed. An operator is given by its number."""

    def __init__(self, storage: Storage, path: str) -> None:
        self.path = path
        file = f"{path}/{MANIFEST}"
        try:
            data = b"".join(storage.pieces(file))
        except FileNotFoundError:
            raise CorruptionError(file, 0, "this file of the checkpoint is missing") from None
        self.manifest = manifest = CheckpointManifest.parse(data, file)
        self.identity = xxhash.xxh3_64_hexdigest(data)
        self.numbers = numbers_by_name(manifest.operators)
        self.index = ChunkFile(storage, f"{path}/{INDEX}", INDEX_HEADER, manifest.index_size)
        self.part_file = cache(partial(_part_file, storage, path, manifest))
        self._files = PartFiles(manifest.operators, self.part_file)

    def state(self, operator: int, subtask: int) -> Any:
        part = self.manifest.contents[operator].parts[subtask]
        what = f"the state of {self._title(operator, subtask)}"
        if part.state_is_json:
            return self._json(operator, subtask, part.state, what)
        return self.part_file(operator, subtask).read(part.state, what)

    def markers(self, operator: int, subtask: int) -> dict[str, Any]:
        extent = self.manifest.contents[operator].parts[subtask].markers
        what = f"the markers of {self._title(operator, subtask)}"
        markers = self._json(operator, subtask, extent, what)
        if not isinstance(markers, dict | None):
            raise CorruptionError(self.part_file(operator, subtask).path, extent.offset, f"{what} have no names")
        return markers or {}

    def all_states(self, operator: int) -> tuple[list[Any], dict[str, list[Any]]]:
        """Each subtask's state, and by name the markers of all subtasks."""
        states = []
        markers: dict[str, list[Any]] = {}
        for subtask in range(self.manifest.operators[operator].parallelism):
            states.append(self.state(operator, subtask))
            for name, marker in self.markers(operator, subtask).items():
                markers.setdefault(name, []).append(marker)
        return states, markers

    def _json(self, operator: int, subtask: int, extent: Extent, what: str) -> Any:
        if not extent.size:
            return None
        file = self.part_file(operator, subtask)
        try:
            return json.loads(file.read(extent, what))
        except (ValueError, RecursionError) as error:
            raise CorruptionError(file.path, extent.offset, f"{what} cannot be read as JSON: {error}") from None

    def bundles(self, operator: int, subtask: int) -> Iterator[ChannelBundle]:
        content = self.manifest.contents[operator]
        extent = content.parts[subtask].input
        if not extent.size:
            return iter(())
        what = f"the table of {self._title(operator, subtask)}"
        chunks = list(chunks_in(self.index.read_table(extent, what)))
        for chunk in chunks:
            is_own = (chunk.operator, chunk.subtask) == (operator, subtask) and chunk.gate in content.gates_in_flight
            if not (is_own and self._is_possible(chunk)):
                raise CorruptionError(self.index.path, extent.offset, f"{what} cannot have {chunk}")
        return self._files.bundles(chunks)

    def _is_possible(self, chunk: Chunk) -> bool:
        return self._files.has_channel_of(chunk) and chunk.stage < len(Stage) and 0 < chunk.size <= LARGEST_CHUNK

    def _title(self, operator: int, subtask: int) -> str:
        return f"subtask {subtask} of {self.manifest.operators[operator].name}"


def _part_file(storage: Storage, path: str, manifest: CheckpointManifest, operator: int, subtask: int) -> ChunkFile:
    size = manifest.contents[operator].parts[subtask].size
    return ChunkFile(storage, f"{path}/{part_name(operator, subtask)}", PART_HEADER, size)


class OperatorChannels(NamedTuple):
    """The `ChannelTable` of one operator, or of only some of its `subtasks`."""

    checkpoint: StoredCheckpoint
    operator: int
    subtasks: Sequence[int]

    def gates_in_flight(self) -> list[int]:
        return sorted(self.checkpoint.manifest.contents[self.operator].gates_in_flight)

    def bundles(self, wanted: ChannelFilter | None = None) -> Iterator[ChannelBundle]:
        for subtask in self.subtasks:
            for bundle in self.checkpoint.bundles(self.operator, subtask):
                if wanted is None or wanted(subtask, bundle.channel):
                    yield bundle

    def size(self) -> int:
        return self.checkpoint.manifest.contents[self.operator].bytes

    def of_gate(self, gate: int) -> OneGate:
        return OneGate(self, gate)
