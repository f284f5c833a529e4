"""`manifest.json`: what a spill holds, and the checksums that prove it. `docs/format.md` describes the fields."""

import json
import re
from array import array
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

import xxhash

from spill.errors import CorruptionError, UnsupportedError, UsageError
from spill.files import disk
from spill.store.channel import ChannelInfo

VERSION = 1
MANIFEST = "manifest.json"
UNFINISHED_MANIFEST = "manifest.json.tmp"
SEGMENT_NAME = re.compile(r"spill-segment-[0-9]+\.bin(\.zst)?")
BLOCK_SIZE = 1 << 20
COMPRESSIONS = (None, "zstd")
_MAX_STORED_BLOCK = BLOCK_SIZE + BLOCK_SIZE // 64
_MAX_PARALLELISM = 1 << 15

T = TypeVar("T")


def segment_name(number: int, compression: str | None) -> str:
    return f"spill-segment-{number}.bin{'.zst' if compression else ''}"


def checksum_of(document: object) -> str:
    """The checksum of a JSON value. It does not depend on how the text was laid out."""
    return xxhash.xxh3_64_hexdigest(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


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


@dataclass(frozen=True, slots=True)
class Origin:
    """Whose spill this is, as far as its writer knew."""

    subtask: int | None = None
    parallelism: int | None = None
    max_parallelism: int | None = None
    checkpoint_id: int | None = None
    operator: str | None = None

    def __post_init__(self) -> None:
        if not (type(self.checkpoint_id) in (int, NoneType) and isinstance(self.operator, str | None)):
            raise UsageError("checkpoint_id is a whole number, and operator is text")


@dataclass(frozen=True, slots=True)
class GateEntry:
    """A gate as text. With `unnamed_key` its records lie by a key that is a function, or that was not given."""

    type: str
    key: str | None
    key_as: str | None
    partitioner: str
    senders: int | None
    unnamed_key: bool = field(default=False, compare=False)

    def document(self) -> dict[str, object]:
        fields = asdict(self)
        if not self.unnamed_key:
            del fields["unnamed_key"]
        return fields


@dataclass(slots=True)
class Manifest:
    durable: bool = False
    compression: str | None = None
    origin: Origin = Origin()
    gates: dict[int, GateEntry] = field(default_factory=dict)
    channels: list[tuple[int, int]] = field(default_factory=list)
    files: list[BlockTable] = field(default_factory=list)
    identity: str = ""

    def seal(self) -> bytes:
        """Set the identity, and return the file's content."""
        document = {
            "version": VERSION,
            "durable": self.durable,
            "compression": self.compression,
            **asdict(self.origin),
            "gates": [{"gate": number, **gate.document()} for number, gate in sorted(self.gates.items())],
            "channels": self.channels,
            "files": [
                {"name": segment_name(number, self.compression), "blocks": list(blocks.rows())}
                for number, blocks in enumerate(self.files)
            ],
        }
        self.identity = checksum_of(document)
        return json.dumps({**document, "checksum": self.identity}, separators=(",", ":")).encode() + b"\n"


def parse_manifest(data: bytes, path: disk.StrPath) -> Manifest:
    try:
        document = json.loads(data.decode())
        if not isinstance(document, dict):
            raise ValueError("it is no JSON object")
        identity = document.pop("checksum", None)
        version = document.get("version")
        if identity != checksum_of(document):
            aside = "" if version == VERSION else f", and it has version {version!r:.20} where {VERSION} is known"
            raise ValueError(f"it does not match its checksum{aside}")
        if version != VERSION:
            raise UnsupportedError(
                f"{path}: the spill has format version {version!r:.20}; this release reads {VERSION}"
            )
        if isinstance(compression := document["compression"], str) and compression not in COMPRESSIONS:
            raise UnsupportedError(f"{path}: this release does not know the compression {compression!r:.20}")
        return _from_document(document, identity)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        offset = getattr(error, "pos", getattr(error, "start", 0))
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CorruptionError(path, offset, f"the manifest is damaged: {cause}") from None


def _from_document(document: dict[str, Any], identity: str) -> Manifest:
    compression = document["compression"]
    if compression not in COMPRESSIONS:
        raise ValueError(f"the compression {compression!r:.20} is unknown")
    return Manifest(
        durable=_typed(document["durable"], bool),
        compression=compression,
        origin=_origin(document),
        gates={_index(gate["gate"]): _gate_entry(gate) for gate in document["gates"]},
        channels=[ChannelInfo(_index(gate), _index(channel)) for gate, channel in document["channels"]],
        files=[_block_table(file, number, compression) for number, file in enumerate(document["files"])],
        identity=identity,
    )


def _origin(document: dict[str, Any]) -> Origin:
    groups = _within(document, "max_parallelism", 1, _MAX_PARALLELISM)
    parallelism = _within(document, "parallelism", 1, groups or _MAX_PARALLELISM)
    subtask = _within(document, "subtask", 0, (parallelism or _MAX_PARALLELISM) - 1)
    checkpoint_id, operator = _optional(document["checkpoint_id"], int), _optional(document["operator"], str)
    return Origin(subtask, parallelism, groups, checkpoint_id, operator)


def _within(fields: dict[str, Any], name: str, least: int, most: int) -> int | None:
    number = _optional(fields[name], int)
    if number is not None and not least <= number <= most:
        raise ValueError(f"{name} is {number!r:.40}, not from {least} to {most}")
    return number


def _index(value: object) -> int:
    if not 0 <= (number := _typed(value, int)) < 1 << 31:
        raise ValueError(f"no gate or channel has the number {number!r:.40}")
    return number


def _gate_entry(gate: dict[str, Any]) -> GateEntry:
    return GateEntry(
        type=_typed(gate["type"], str),
        key=_optional(gate["key"], str),
        key_as=_optional(gate["key_as"], str),
        partitioner=_typed(gate["partitioner"], str),
        senders=_within(gate, "senders", 1, _MAX_PARALLELISM),
        unnamed_key=_typed(gate.get("unnamed_key", False), bool),
    )


def _block_table(file: dict[str, Any], number: int, compression: str | None) -> BlockTable:
    name = segment_name(number, compression)
    if file["name"] != name or not file["blocks"]:
        raise ValueError(f"file {number} must be {name}, with at least one block")
    table = BlockTable()
    for plain, stored, checksum in file["blocks"]:
        fits = 0 < _typed(plain, int) <= BLOCK_SIZE and 0 < _typed(stored, int) <= _MAX_STORED_BLOCK
        if not fits or (compression is None and plain != stored):
            raise ValueError(f"{name} cannot have a block of {plain} bytes stored in {stored}")
        table.add(plain, stored, int(checksum, 16))
    return table


def _typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} is no {kind.__name__}")
    return value


def _optional(value: object, kind: type[T]) -> T | None:
    return None if value is None else _typed(value, kind)


def no_manifest(path: disk.StrPath) -> CorruptionError:
    return CorruptionError(path, 0, "there is no manifest: the spill is unfinished, or this is no spill")


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    try:
        with disk.naming(path):
            data = path.read_bytes()
    except FileNotFoundError:
        if not directory.is_dir():
            raise FileNotFoundError(2, "No such file or directory", str(directory)) from None
        raise no_manifest(path) from None
    return parse_manifest(data, path)
