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

from spill.arguments import plain_integer
from spill.errors import CorruptionError, UsageError
from spill.files.remote import RemoteFiles
from spill.flink.cursor import I32, I64, U8, U16, Cursor, encode_utf
from spill.flink.sinks.multipart import Multipart, S3Recoverable, bucket_of

Form = Literal["legacy", "native"]

_LITTLE_I32 = struct.Struct("<i")
_LITTLE_I64 = struct.Struct("<q")
_MAGIC_NUMBER = struct.pack("<I", 0x98761432)
_NO_TAIL = -1
_INT_LIMIT = 1 << 31
_LONG_LIMIT = 1 << 63
_FIRST_FOUR_BYTE_LEAD = 0xF0


@dataclass(frozen=True, slots=True)
class UploadState(S3Recoverable):
    """An unfinished S3 multipart upload, as a checkpoint of a Flink file sink records it.

    The tail is the data that was too short for a part at the checkpoint. It lies in an object of its own, in the
    same bucket. The state does not name the bucket.

    Attributes:
        key: The key of the object that the upload will make.
        upload_id: S3's id of the upload.
        parts: The number and the ETag of each part that was sent.
        size: The bytes in the parts, without the tail.
        tail_name: The key of the tail's object, or None if there is no tail.
        tail_length: The bytes in the tail, or None if there is no tail.

    Raises:
        UsageError: A number is out of range, or the tail has only one of a name and a length.
    """

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple((plain_integer(number), etag) for number, etag in self.parts))
        object.__setattr__(self, "size", plain_integer(self.size))
        object.__setattr__(self, "tail_length", plain_integer(self.tail_length))
        if not 0 <= self.size < _LONG_LIMIT:
            raise UsageError(f"an upload cannot have a size of {self.size}")
        if not all(-_INT_LIMIT <= number < _INT_LIMIT for number, _ in self.parts):
            raise UsageError("a part's number must fit 32 bits")
        if self.tail_name is None and self.tail_length is None:
            return
        if not self.tail_name or not 0 < (self.tail_length or 0) < _LONG_LIMIT:
            given = f"{self.tail_name!r:.80} and {self.tail_length}"
            raise UsageError(f"a tail needs a name and a length above 0, not {given}")

    @staticmethod
    def from_bytes(data: bytes | bytearray | memoryview) -> "UploadState":
        """Read the state that either of Flink's S3 file systems wrote: the legacy form or the native one.

        Args:
            data: One whole state, with nothing after it.

        Raises:
            CorruptionError: The bytes are damaged. The message says which form they were read as.
        """
        _, state = parse_upload(Cursor(bytes(memoryview(data)), None))
        return state

    def to_bytes(self) -> bytes:
        """Write the state in the native form. Nothing writes the legacy one, so a migration is one-way."""
        fields = [encode_utf(self.key), encode_utf(self.upload_id), I64.pack(self.size), I32.pack(len(self.parts))]
        fields += (I32.pack(number) + encode_utf(etag) for number, etag in self.parts)
        fields.append(U8.pack(self.tail_name is not None))
        if self.tail_name is not None:
            fields += encode_utf(self.tail_name), I64.pack(self.tail_length)
        return b"".join(fields)

    def commit(self, bucket: str, *, storage_options: Mapping[str, Any] | None = None) -> bool:
        """Make the object `key` of the parts and the tail.

        It is safe to repeat, wherever an earlier call stopped. No job may be writing to the upload, and none can
        resume it afterwards.

        Args:
            bucket: The bucket's name, or its URL with no key after it.
            storage_options: Settings for s3fs, such as credentials.

        Returns:
            True if this call made the object, and False if that was done already.

        Raises:
            StoreError: The upload was aborted, or lacks a part or its tail.
        """
        name = bucket_of(bucket if "://" in bucket else f"s3://{bucket}")
        if not name or bucket.rpartition("://")[2].rstrip("/") != name:
            raise UsageError("commit takes the name of an S3 bucket, with no key after it")
        with closing(RemoteFiles("s3", storage_options)) as remote:
            return Multipart(remote, name, self).commit()


def parse_upload(cursor: Cursor) -> tuple[Form, UploadState]:
    """Takes all that remains."""
    start = cursor.at
    head = cursor.data[start : min(start + len(_MAGIC_NUMBER), cursor.end)]
    form: Form = "legacy" if head and _MAGIC_NUMBER.startswith(head) else "native"
    try:
        state = _parse_legacy(cursor) if form == "legacy" else _parse_native(cursor)
        if cursor.at != cursor.end:
            raise cursor.damage(f"{cursor.end - cursor.at} trailing bytes follow its end")
    except CorruptionError as error:
        at, cause = error.offset, error.cause
    except UsageError as error:
        at, cause = cursor.at, str(error)
    else:
        return form, state
    raise cursor.damage(f"upload state in the {form} form, at its byte {at - start}: {cause}", at)


def _parse_legacy(cursor: Cursor) -> UploadState:
    def text(what: str) -> str:
        start = cursor.at
        try:
            return cursor.take(cursor.count(1, f"bytes of {what}", _LITTLE_I32), what).decode()
        except UnicodeDecodeError:
            raise cursor.damage(f"{what} is not UTF-8", start) from None

    cursor.skip(len(_MAGIC_NUMBER), "the magic number")
    key, upload_id = text("the key"), text("the upload id")
    count = cursor.count(2 * _LITTLE_I32.size, "parts", _LITTLE_I32)
    parts = tuple((cursor.number(_LITTLE_I32, "a part's number"), text("an ETag")) for _ in range(count))
    size = cursor.number(_LITTLE_I64, "the size")
    name, length = text("the tail's name"), cursor.number(_LITTLE_I64, "the tail's length")
    return UploadState(key, upload_id, parts, size, name or None, None if length == _NO_TAIL else length)


def _parse_native(cursor: Cursor) -> UploadState:
    def text(what: str) -> str:
        start = cursor.at
        value = cursor.utf(what)
        # Java refuses the four-byte sequences of plain UTF-8.
        if max(cursor.data[start + U16.size : cursor.at], default=0) >= _FIRST_FOUR_BYTE_LEAD:
            raise cursor.damage(f"{what} is not modified UTF-8", start)
        return value

    key, upload_id = text("the key"), text("the upload id")
    size = cursor.number(I64, "the size")
    count = cursor.count(I32.size + U16.size, "parts")
    parts = tuple((cursor.number(I32, "a part's number"), text("an ETag")) for _ in range(count))
    if not cursor.flag("the mark of a tail"):
        return UploadState(key, upload_id, parts, size)
    return UploadState(key, upload_id, parts, size, text("the tail's name"), cursor.number(I64, "the tail's length"))
