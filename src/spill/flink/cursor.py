"""One checked cursor for Java's big-endian `DataOutput` encoding."""

import struct
import sys
from array import array
from typing import Any

from spill.errors import CorruptionError, UsageError

U8 = struct.Struct(">B")
U16 = struct.Struct(">H")
I32 = struct.Struct(">i")
I64 = struct.Struct(">q")

_LONG_SIZE = I64.size
_MAX_UTF_SIZE = 0xFFFF
# Modified UTF-8 has no zero byte.
_MODIFIED_NUL = b"\xc0\x80"


def encode_utf(text: str) -> bytes:
    """As Java's `writeUTF`: a length, then modified UTF-8, in which each UTF-16 unit stands alone."""
    units = "".join(chr(unit) for (unit,) in U16.iter_unpack(text.encode("utf-16-be", "surrogatepass")))
    data = units.encode("utf-8", "surrogatepass").replace(b"\0", _MODIFIED_NUL)
    if len(data) > _MAX_UTF_SIZE:
        raise UsageError(f"{text!r:.60} takes {len(data)} bytes, and Java writes a text of at most {_MAX_UTF_SIZE}")
    return U16.pack(len(data)) + data


class Cursor:
    """Reads `data[at:end]`. Offsets in errors count from the start of `data`, which came from `file`."""

    __slots__ = ("at", "data", "end", "file")

    def __init__(self, data: bytes, file: str | None, at: int = 0, end: int | None = None) -> None:
        self.data = data
        self.file = file
        self.at = at
        self.end = len(data) if end is None else end

    def damage(self, cause: str, at: int | None = None) -> CorruptionError:
        return CorruptionError(self.file, self.at if at is None else at, cause)

    def shortage(self, size: int, what: str) -> CorruptionError:
        return self.damage(f"{what} needs {size} bytes, but only {self.end - self.at} remain")

    def excess(self, count: int, what: str, at: int) -> CorruptionError:
        return self.damage(f"{count} {what} are declared, but only {self.end - self.at} bytes remain", at)

    def skip(self, size: int, what: str) -> int:
        """Return where the skipped bytes start."""
        start = self.at
        if not 0 <= size <= self.end - start:
            raise self.shortage(size, what)
        self.at += size
        return start

    def take(self, size: int, what: str) -> bytes:
        start = self.skip(size, what)
        return self.data[start : self.at]

    def unpack(self, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        return layout.unpack_from(self.data, self.skip(layout.size, what))

    def number(self, layout: struct.Struct, what: str) -> int:
        value: int = layout.unpack_from(self.data, self.skip(layout.size, what))[0]
        return value

    def flag(self, what: str) -> bool:
        value = self.number(U8, what)
        if value > 1:
            raise self.damage(f"{what} is {value}, not 0 or 1", self.at - U8.size)
        return value == 1

    def count(self, least_size: int, what: str, layout: struct.Struct = I32) -> int:
        """A count of things that take at least `least_size` bytes each."""
        start = self.at
        count = self.number(layout, f"the count of {what}")
        if not 0 <= count * least_size <= self.end - self.at:
            raise self.excess(count, what, start)
        return count

    def skip_longs(self, what: str) -> int:
        """Skip a counted list of 64-bit numbers, and return where the first starts."""
        return self.skip(_LONG_SIZE * self.count(_LONG_SIZE, what), what)

    def longs(self, what: str) -> "array[int]":
        start = self.skip_longs(what)
        numbers = array("q", self.data[start : self.at])
        if sys.byteorder == "little":
            numbers.byteswap()
        return numbers

    def blob(self, what: str) -> int:
        """Skip a counted run of bytes, and return where it starts."""
        return self.skip(self.count(1, f"bytes of {what}"), what)

    def utf(self, what: str) -> str:
        start = self.at
        raw = self.take(self.number(U16, what), what)
        if raw.isascii():
            return raw.decode()
        try:
            units = raw.replace(_MODIFIED_NUL, b"\0").decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise self.damage(f"{what} is not modified UTF-8", start) from None
        return units.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
