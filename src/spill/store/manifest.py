"""`manifest.json`: what a spill holds, and the checksums that prove it. `docs/format.md` describes the fields."""

import base64
import errno
import json
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from spill.arguments import as_integer
from spill.errors import CorruptionError, UnsupportedError, UsageError
from spill.files import disk

# A spill has the lowest version that can say how its records are spread, so that older releases read all they can.
VERSIONS = (1, 2)
MANIFEST = "manifest.json"
UNFINISHED_MANIFEST = "manifest.json.tmp"
SEGMENT_NAME = re.compile(r"spill-segment-[0-9]+\.bin(\.zst)?")
INDEX = "channels.index"
BLOCK_SIZE = 1 << 20
MAX_CHUNK_ENTRIES = 1 << 14
COMPRESSIONS = (None, "zstd")
_INDEX_VERSION = 1
_MAX_STORED_BLOCK = BLOCK_SIZE + BLOCK_SIZE // 64
_MAX_PARALLELISM = 1 << 15
_MAX_INDEX = (1 << 31) - 1
_PARTITIONERS_OF_VERSION_2 = ("forward", "broadcast")
_TABLE_FIELDS = ("key_groups", "owners")


def segment_name(number: int, compression: str | None) -> str:
    return f"spill-segment-{number}.bin{'.zst' if compression else ''}"


def checksum_of(document: object) -> str:
    """The checksum of a JSON value. It does not depend on how the text was laid out."""
    return xxhash.xxh3_64_hexdigest(_compact_json(document, sort_keys=True))


def _compact_json(document: object, *, sort_keys: bool = False) -> bytes:
    # Looking for cycles would take half of the time for a long list of channels.
    return json.dumps(document, sort_keys=sort_keys, separators=(",", ":"), check_circular=False).encode()


def owners_checksum(table: Sequence[int] | None) -> str | None:
    """What stands for a table of owners where only one subtask's share of it is stored."""
    return None if table is None else checksum_of(table)


class BlockTable:
    """The blocks of one file, kept in arrays because a large fan-out has hundreds of thousands."""

    __slots__ = ("checksums", "plain_ends", "stored_ends")

    def __init__(self) -> None:
        self.plain_ends = array("q", [0])
        self.stored_ends = array("q", [0])
        self.checksums = array("Q")

    def add(self, plain: int, stored: int, checksum: int) -> None:
        self.plain_ends.append(self.plain_size + plain)
        self.stored_ends.append(self.stored_size + stored)
        self.checksums.append(checksum)

    @property
    def plain_size(self) -> int:
        return self.plain_ends[-1]

    @property
    def stored_size(self) -> int:
        return self.stored_ends[-1]

    def rows(self) -> Iterator[tuple[int, int, str]]:
        plain, stored = self.plain_ends, self.stored_ends
        for n, checksum in enumerate(self.checksums):
            yield plain[n + 1] - plain[n], stored[n + 1] - stored[n], f"{checksum:016x}"


class Chunk(NamedTuple):
    """A part of the index. Its last piece ends at the place `end`, and `checksum` is of its table of pages."""

    end: int
    entries: int
    checksum: int


@dataclass(slots=True)
class IndexEntry:
    """The index is in its own file, unless it is here as `content`."""

    chunks: list[Chunk] = field(default_factory=list)
    content: bytes | None = None

    def document(self) -> dict[str, object]:
        chunks = [(end, entries, f"{checksum:016x}") for end, entries, checksum in self.chunks]
        content = self.content and base64.b64encode(self.content).decode()
        return {"version": _INDEX_VERSION, "chunks": chunks, "content": content}


@dataclass(frozen=True, slots=True)
class Origin:
    """Whose spill this is, as far as its writer knew.

    Under a table of owners, `key_groups` has those of this subtask, and `owners` the checksum of the whole table.
    With the table itself in each, a set of spills would grow with the square of its size.
    """

    subtask: int | None = None
    parallelism: int | None = None
    max_parallelism: int | None = None
    checkpoint_id: int | None = None
    operator: str | None = None
    key_groups: tuple[int, ...] | None = None
    owners: str | None = None

    def __post_init__(self) -> None:
        checkpoint_id = as_integer(self.checkpoint_id)
        if (checkpoint_id is None and self.checkpoint_id is not None) or not isinstance(self.operator, str | None):
            raise UsageError("checkpoint_id is a whole number, and operator is text")
        object.__setattr__(self, "checkpoint_id", checkpoint_id)

    def document(self) -> dict[str, object]:
        document = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in document.items() if self.owners or name not in _TABLE_FIELDS}


@dataclass(frozen=True, slots=True)
class GateEntry:
    """A gate as text. With `unnamed_key` its records lie by a key that is a function, or that was not given."""

    type: str
    key: str | None
    key_as: str | None
    partitioner: str
    senders: int | None
    unnamed_key: bool = field(default=False, compare=False)
    hash: str = "flink"

    def document(self) -> dict[str, object]:
        document = {each.name: getattr(self, each.name) for each in fields(self)}
        if self.hash == "flink":
            del document["hash"]
        if not self.unnamed_key:
            del document["unnamed_key"]
        return document


@dataclass(slots=True)
class Manifest:
    durable: bool = False
    compression: str | None = None
    origin: Origin = Origin()
    gates: dict[int, GateEntry] = field(default_factory=dict)
    channels: list[tuple[int, int]] = field(default_factory=list)
    files: list[BlockTable] = field(default_factory=list)
    identity: str = ""
    index: IndexEntry | None = None

    @property
    def version(self) -> int:
        gates = self.gates.values()
        has_new_gate = any(gate.hash != "flink" or gate.partitioner in _PARTITIONERS_OF_VERSION_2 for gate in gates)
        return 2 if has_new_gate or self.origin.owners else 1

    def seal(self) -> bytes:
        """Set the identity, and return the file's content."""
        document = {
            "version": self.version,
            "durable": self.durable,
            "compression": self.compression,
            **self.origin.document(),
            "gates": [{"gate": number, **gate.document()} for number, gate in sorted(self.gates.items())],
            "channels": self.channels,
            "files": [
                {"name": segment_name(number, self.compression), "blocks": list(blocks.rows())}
                for number, blocks in enumerate(self.files)
            ],
        }
        if self.index:
            document["index"] = self.index.document()
        self.identity = checksum_of(document)
        return _compact_json({**document, "checksum": self.identity}) + b"\n"


def parse_manifest(data: bytes, path: disk.StrPath) -> Manifest:
    try:
        document = json.loads(data.decode())
        if not isinstance(document, dict):
            raise ValueError("it is no JSON object")
        identity = document.pop("checksum", None)
        version = document.get("version")
        if identity != checksum_of(document):
            aside = "" if version in VERSIONS else f", and it has version {version!r:.20} where 1 and 2 are known"
            raise ValueError(f"it does not match its checksum{aside}")
        if version not in VERSIONS:
            raise UnsupportedError(f"{path}: the spill has format version {version!r:.20}; this release reads 1 and 2")
        if isinstance(compression := document["compression"], str) and compression not in COMPRESSIONS:
            raise UnsupportedError(f"{path}: this release does not know the compression {compression!r:.20}")
        return _from_document(document, identity)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        offset = getattr(error, "pos", getattr(error, "start", 0))  # of bad JSON, or of bad UTF-8
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CorruptionError(path, offset, f"the manifest is damaged: {cause}") from None


def _from_document(document: dict[str, Any], identity: str) -> Manifest:
    from msgspec import convert  # here, so that only those who open a spill pay for the import

    compression = document["compression"]
    if compression not in COMPRESSIONS:
        raise ValueError(f"the compression {compression!r:.20} is unknown")
    manifest = Manifest(
        durable=convert(document["durable"], bool),
        compression=compression,
        origin=convert(_fields_of(Origin, dict.fromkeys(_TABLE_FIELDS) | document), Origin),
        channels=convert(document["channels"], list[tuple[int, int]]),
        identity=identity,
    )
    for gate in document["gates"]:
        entry = _fields_of(GateEntry, {"unnamed_key": False, "hash": "flink", **gate})
        manifest.gates[convert(gate["gate"], int)] = convert(entry, GateEntry)
    for number, file in enumerate(document["files"]):
        name = segment_name(number, compression)
        if file["name"] != name or not file["blocks"]:
            raise ValueError(f"file {number} must be {name}, with at least one block")
        rows = convert(file["blocks"], list[tuple[int, int, str]])
        manifest.files.append(_block_table(name, rows, compression))
    # The index only saves work, so one of a later version is passed over.
    if (index := document.get("index")) and index["version"] == _INDEX_VERSION:
        rows = convert(index["chunks"], list[tuple[int, int, str]])
        manifest.index = _index_entry(rows, convert(index["content"], bytes | None))
    _check_ranges(manifest)
    return manifest


def _index_entry(rows: list[tuple[int, int, str]], content: bytes | None) -> IndexEntry:
    chunks = [Chunk(end, entries, int(checksum, 16)) for end, entries, checksum in rows]
    for chunk in chunks:
        _check_range("the size of a chunk of the index", chunk.entries, 1, MAX_CHUNK_ENTRIES)
    if not chunks or not all(lower < higher for lower, higher in pairwise((0, *(chunk.end for chunk in chunks)))):
        raise ValueError("the index needs chunks whose ends rise")
    return IndexEntry(chunks, content)


def _fields_of(kind: type, document: dict[str, Any]) -> dict[str, Any]:
    """Each must be there, even if it has a default. Those that this release does not know are passed over."""
    return {each.name: document[each.name] for each in fields(kind)}


def _block_table(name: str, rows: list[tuple[int, int, str]], compression: str | None) -> BlockTable:
    table = BlockTable()
    for plain, stored, checksum in rows:
        fits = 0 < plain <= BLOCK_SIZE and 0 < stored <= _MAX_STORED_BLOCK
        if not fits or (compression is None and plain != stored):
            raise ValueError(f"{name} cannot have a block of {plain} bytes stored in {stored}")
        table.add(plain, stored, int(checksum, 16))
    return table


def _check_ranges(manifest: Manifest) -> None:
    origin = manifest.origin
    _check_range("max_parallelism", origin.max_parallelism, 1, _MAX_PARALLELISM)
    # Under a table, some subtasks may own nothing.
    most_subtasks = None if origin.owners else origin.max_parallelism
    _check_range("parallelism", origin.parallelism, 1, most_subtasks or _MAX_PARALLELISM)
    _check_range("subtask", origin.subtask, 0, (origin.parallelism or _MAX_PARALLELISM) - 1)
    if (origin.key_groups, origin.owners) != (None, None):
        _check_key_groups(origin)
    for gate in manifest.gates.values():
        _check_range("senders", gate.senders, 1, _MAX_PARALLELISM)
    for number in chain(manifest.gates, *manifest.channels):
        _check_range("the number of a gate or channel", number, 0, _MAX_INDEX)


def _check_key_groups(origin: Origin) -> None:
    groups, count = origin.key_groups, origin.max_parallelism
    if groups is None or count is None or not origin.owners or None in (origin.subtask, origin.parallelism):
        raise ValueError("key_groups and owners go together, and need subtask, parallelism and max_parallelism")
    if not all(lower < higher for lower, higher in pairwise((-1, *groups, count))):
        raise ValueError(f"key_groups must rise, and lie from 0 to {count - 1}")


def _check_range(name: str, number: int | None, least: int, most: int) -> None:
    if number is not None and not least <= number <= most:
        raise ValueError(f"{name} is {number!r:.40}, not from {least} to {most}")


def no_manifest(path: disk.StrPath) -> CorruptionError:
    return CorruptionError(path, 0, "there is no manifest: the spill is unfinished, or this is no spill")


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    try:
        with disk.naming(path):
            data = path.read_bytes()
    except FileNotFoundError:
        if not directory.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(directory)) from None
        raise no_manifest(path) from None
    return parse_manifest(data, path)
