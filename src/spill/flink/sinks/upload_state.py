"""An unfinished S3 multipart upload, as Flink's two S3 file systems store it. Both call their form version 1.

Legacy (Hadoop-based), little-endian. A text is an int32 length and UTF-8:

    int32 0x98761432, text key, text upload id, int32 count, count * (int32 number, text ETag), int64 size,
    text tail name (empty for none), int64 tail length (-1 for none)

Native, big-endian. A text is as Java's `writeUTF`:

    text key, text upload id, int64 size, int32 count, count * (int32 number, text ETag),
    bool has a tail, and if so: text tail name, int64 tail length

The magic alone tells them apart. Read as native, its bytes 32 14 76 98 start a key with "v" and a stray
continuation byte, which `writeUTF` never writes.
"""

import struct
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

from spill.errors import CorruptionError, UsageError
from spill.files.remote import RemoteFiles
from spill.flink.cursor import I32, I64, U8, Cursor, encode_utf
from spill.flink.sinks.multipart import Multipart, bucket_of

Form = Literal["legacy", "native"]

_LITTLE_I32, _LITTLE_I64 = struct.Struct("<i"), struct.Struct("<q")
_MAGIC = struct.pack("<I", 0x98761432)


@dataclass(frozen=True, slots=True)
class UploadState:
    """`parts` are pairs of number and ETag, and `size` counts their bytes alone.

    The tail is what was too short for a part at the checkpoint. It lies in an object of its own, `tail_name`, in
    the same bucket. The bucket itself is no part of the state.
    """

    key: str
    upload_id: str
    parts: tuple[tuple[int, str], ...]
    size: int
    tail_name: str | None = None
    tail_length: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple((number, etag) for number, etag in self.parts))
        if not 0 <= self.size < 1 << 63:
            raise UsageError(f"an upload cannot have a size of {self.size}")
        if not all(-(1 << 31) <= number < 1 << 31 for number, _ in self.parts):
            raise UsageError("a part's number must fit 32 bits")
        has_tail = (self.tail_name, self.tail_length) != (None, None)
        if has_tail and not (self.tail_name and 0 < (self.tail_length or 0) < 1 << 63):
            given = f"{self.tail_name!r:.80} and {self.tail_length}"
            raise UsageError(f"a tail needs a name and a length above 0, not {given}")

    @staticmethod
    def from_bytes(data: bytes | bytearray | memoryview) -> "UploadState":
        """Read either form. Raises `CorruptionError`, which says what form the bytes were read as."""
        return parse_upload(Cursor(bytes(memoryview(data)), None))[1]

    def to_bytes(self) -> bytes:
        """The native form. Nothing writes the legacy one, so a migration is one-way."""
        fields = [encode_utf(self.key), encode_utf(self.upload_id), I64.pack(self.size), I32.pack(len(self.parts))]
        fields += (I32.pack(number) + encode_utf(etag) for number, etag in self.parts)
        fields.append(U8.pack(self.tail_name is not None))
        if self.tail_name is not None:
            fields += encode_utf(self.tail_name), I64.pack(self.tail_length)
        return b"".join(fields)

    def commit(self, bucket: str, *, storage_options: Mapping[str, Any] | None = None) -> bool:
        """Make the object `key` of the parts and the tail. Returns False if that was done already.

        It is safe to repeat, wherever an earlier call stopped. No job may be writing to the upload, and none can
        resume it afterwards. Raises `StoreError` if the upload was aborted, or lacks a part or its tail.
        `storage_options` go to s3fs.
        """
        name = bucket_of(bucket if "://" in bucket else f"s3://{bucket}")
        if not name or bucket.rpartition("://")[2].rstrip("/") != name:
            raise UsageError("commit takes the name of an S3 bucket, with no key after it")
        with closing(RemoteFiles("s3", storage_options)) as remote:
            return Multipart(remote, name, self).commit()


def parse_upload(cursor: Cursor) -> tuple[Form, UploadState]:
    """Takes all that remains."""
    start = cursor.at
    head = cursor.data[start : min(start + len(_MAGIC), cursor.end)]
    form: Form = "legacy" if head and _MAGIC.startswith(head) else "native"
    try:
        state = _legacy(cursor) if form == "legacy" else _native(cursor)
        if cursor.at != cursor.end:
            raise cursor.damage(f"{cursor.end - cursor.at} trailing bytes follow its end")
    except CorruptionError as error:
        at, cause = error.offset, error.cause
    except UsageError as error:
        at, cause = cursor.at, str(error)
    else:
        return form, state
    raise cursor.damage(f"upload state in the {form} form, at its byte {at - start}: {cause}", at)


def _legacy(cursor: Cursor) -> UploadState:
    def text(what: str) -> str:
        start = cursor.at
        try:
            return cursor.take(cursor.count(1, f"bytes of {what}", _LITTLE_I32), what).decode()
        except UnicodeDecodeError:
            raise cursor.damage(f"{what} is not UTF-8", start) from None

    cursor.skip(len(_MAGIC), "the magic number")
    key, upload_id = text("the key"), text("the upload id")
    count = cursor.count(8, "parts", _LITTLE_I32)
    parts = tuple((cursor.number(_LITTLE_I32, "a part's number"), text("an ETag")) for _ in range(count))
    size = cursor.number(_LITTLE_I64, "the size")
    name, length = text("the tail's name"), cursor.number(_LITTLE_I64, "the tail's length")
    return UploadState(key, upload_id, parts, size, name or None, None if length == -1 else length)


def _native(cursor: Cursor) -> UploadState:
    def text(what: str) -> str:
        start = cursor.at
        value = cursor.utf(what)
        # Java refuses the four-byte sequences of plain UTF-8.
        if max(cursor.data[start + 2 : cursor.at], default=0) >= 0xF0:
            raise cursor.damage(f"{what} is not modified UTF-8", start)
        return value

    key, upload_id, size = text("the key"), text("the upload id"), cursor.number(I64, "the size")
    parts = tuple((cursor.number(I32, "a part's number"), text("an ETag")) for _ in range(cursor.count(6, "parts")))
    if not read_flag(cursor, "the mark of a tail"):
        return UploadState(key, upload_id, parts, size)
    return UploadState(key, upload_id, parts, size, text("the tail's name"), cursor.number(I64, "the tail's length"))


def read_flag(cursor: Cursor, what: str) -> bool:
    if (flag := cursor.number(U8, what)) > 1:
        raise cursor.damage(f"{what} is {flag}, not 0 or 1", cursor.at - 1)
    return flag == 1
