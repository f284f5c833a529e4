"""Every error that `spill` raises itself. Disk errors stay `OSError`s, with their path."""

import os
from collections.abc import Sequence
from typing import Any


class SpillError(Exception):
    """The base of all errors of this package.

    Attributes:
        records: In an error from `Decoder.feed`, the sound records that came before its cause. Otherwise empty.
    """

    records: Sequence[Any] = ()


class UsageError(SpillError, ValueError):
    """The caller's mistake: a bad argument, or a call at the wrong time."""


class UnsupportedError(SpillError):
    """The input may be sound, but is of a version or kind that this release does not read."""


class MismatchError(SpillError):
    """The stated type or key does not fit the records."""


class PairingError(SpillError):
    """The checkpoint leaves open which sender feeds which receiver, or contradicts the stated edges."""


class QuotaError(SpillError):
    """A spill would grow past its `max_bytes`."""


class LockedError(SpillError):
    """A directory is being written, or a spill that is not durable lives there."""


class OutputExistsError(SpillError):
    """The place for an output already holds something that must not be overwritten."""


class NoMatchError(SpillError):
    """A repair's condition, address or predicate matched no record, so nothing was written."""


class StoreError(SpillError):
    """A store behind a recovery tool failed, stayed silent, or no longer holds what is needed."""


class CorruptionError(SpillError):
    """Damaged bytes. The arguments are also its attributes.

    Args:
        file: The damaged file, or None for bytes that came from the caller's own buffers.
        offset: Where the damage is: in the file, or without one, in the channel.
        cause: What was expected there, and what was found.
    """

    def __init__(self, file: str | os.PathLike[str] | None, offset: int, cause: str) -> None:
        self.file = None if file is None else os.fspath(file)
        self.offset = offset
        self.cause = cause
        super().__init__(cause if file is None else f"{self.file}, byte {offset}: {cause}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.offset, self.cause), vars(self)


class ElementError(Exception):
    """A kernel's report on one element. Kernels know no files, so their caller turns it into a public error."""

    DAMAGE, TYPE, KEY = range(3)

    def __init__(self, kind: int, offset: int, cause: str) -> None:
        super().__init__(kind, offset, cause)
        self.kind = kind
        self.offset = offset
        self.cause = cause

    def located(self, channel: str, file: str | None = None, file_offset: int = 0) -> SpillError:
        """`channel` describes the channel; `file` and `file_offset` say where the element starts, if known."""
        cause = f"{channel}, offset {self.offset} of the channel: {self.cause}"
        if self.kind == self.DAMAGE:
            return CorruptionError(file, self.offset if file is None else file_offset, cause)
        return MismatchError(cause if file is None else f"{file}, byte {file_offset}: {cause}")
