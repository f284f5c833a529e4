"""JSON objects that start with `{"checksum":"<16 hex digits>",`: the XXH3-64 of all the bytes after that comma."""

from dataclasses import dataclass
from typing import ClassVar, Self

import xxhash

from spill.errors import CorruptionError, UnsupportedError

VERSION = 1
_CHECKSUM = b'{"checksum":"%016x",'
_CHECKSUM_SIZE = len(_CHECKSUM % 0)


@dataclass(frozen=True)
class _Heading:
    kind: str
    version: int


class Document:
    """The base of the dataclasses that are stored so."""

    KIND: ClassVar[str]

    def check(self) -> None:
        """Raise `ValueError` for values that no writer gives."""

    def seal(self) -> bytes:
        import msgspec  # here, so that only those who use checkpoints pay for the import

        body = msgspec.json.encode({"kind": self.KIND, "version": VERSION, **msgspec.to_builtins(self)})[1:] + b"\n"
        return _CHECKSUM % xxhash.xxh3_64_intdigest(body) + body

    @classmethod
    def parse(cls, data: bytes, path: str, offset: int = 0) -> Self:
        import msgspec

        try:
            if data[:_CHECKSUM_SIZE] != _CHECKSUM % xxhash.xxh3_64_intdigest(data[_CHECKSUM_SIZE:]):
                raise ValueError("it does not match its checksum")
            heading = msgspec.json.decode(data, type=_Heading)
            if heading.kind != cls.KIND:
                raise ValueError(f"it describes a {heading.kind!r:.40}")
            if heading.version != VERSION:
                raise UnsupportedError(f"{path} has format version {heading.version}; this release reads {VERSION}")
            document = msgspec.json.decode(data, type=cls)
            document.check()
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise CorruptionError(path, offset, f"the description of the {cls.KIND} is damaged: {error}") from None
        return document
