"""The bytes of a hand-off's state.

In version 1 they are JSON. In version 2 they are `spill:2:NAME:` and then what the codec of that name wrote. That
start is not JSON, so a release that knows no codecs refuses the snapshot. The name is only ever compared: what
decodes a state is always the caller's function.
"""

import re
from collections.abc import Callable
from typing import Any

from spill.errors import UnsupportedError, UsageError
from spill.recovery import state_json
from spill.recovery.state_json import DamagedStateError, RefusedStateError
from spill.runtime.callbacks import require_sync, sync_result

Fold = Callable[[Any, Any], Any]
# Its name, `encode` and `decode`.
Codec = tuple[str, Callable[[Any], bytes], Callable[[bytes], Any]]

_NAME = r"[A-Za-z0-9._-]{1,64}"
_HEADER = re.compile(rf"spill:([0-9]{{1,9}}):(?:({_NAME}):)?".encode())


class ForeignStateError(Exception):
    """A stored state is in another format than the hand-off's. The caller knows its key."""

    def __init__(self, kind: type[UsageError | UnsupportedError], cause: str) -> None:
        super().__init__(cause)
        self.kind = kind


class JsonFormat:
    def __init__(self) -> None:
        self._has_converted_keys = False

    def decode(self, stored: bytes) -> Any:
        try:
            return state_json.decode(stored)
        except DamagedStateError as error:
            raise _why_not_json(stored, error) from error.__cause__

    def advance(self, fold: Fold, stored: bytes | None, record: Any, text_keys: bool) -> tuple[bytes, bool]:
        """The state after `record`, and whether each key in it is known to have been text."""
        try:
            state, text_keys, converted = state_json.advance(fold, stored, record, text_keys, self._has_converted_keys)
        except DamagedStateError as error:
            raise _why_not_json(stored or b"", error) from error.__cause__
        self._has_converted_keys |= converted
        return state, text_keys


class CodecFormat:
    def __init__(self, codec: Codec) -> None:
        if not (isinstance(codec, tuple) and len(codec) == 3):
            raise UsageError(f"`codec=` is a tuple of a name, an encode and a decode function, not {codec!r:.80}")
        self._name, self._encode, self._decode = codec
        if not (isinstance(self._name, str) and re.fullmatch(_NAME, self._name)):
            raise UsageError(f"a codec's name has 1 to 64 letters, digits, '.', '_' or '-', unlike {self._name!r:.80}")
        require_sync("the codec's encode", self._encode)
        require_sync("the codec's decode", self._decode)
        self._header = f"spill:2:{self._name}:".encode()

    def decode(self, stored: bytes) -> Any:
        if not stored.startswith(self._header):
            raise _foreign(stored, f"the codec {self._name!r}") or ForeignStateError(
                UsageError, f"was written without a codec, and this hand-off has the codec {self._name!r}"
            )
        try:
            state = self._decode(bytes(stored[len(self._header) :]))
        except Exception as error:
            raise DamagedStateError(f"cannot be decoded by the codec {self._name!r}: {error!r}") from error
        return sync_result("the codec's decode", state)

    def advance(self, fold: Fold, stored: bytes | None, record: Any, text_keys: bool) -> tuple[bytes, bool]:
        state = sync_result("fold", fold(None if stored is None else self.decode(stored), record))
        try:
            encoded = self._encode(state)
        except Exception as error:
            raise RefusedStateError(f"cannot be encoded by the codec {self._name!r}: {error!r}") from error
        if not isinstance(sync_result("the codec's encode", encoded), bytes | bytearray | memoryview):
            raise RefusedStateError(f"became a {type(encoded).__name__} in the codec {self._name!r}, and not bytes")
        return self._header + encoded, text_keys


def _why_not_json(stored: bytes, error: DamagedStateError) -> Exception:
    return _foreign(stored, "none: give it as `codec=`") or DamagedStateError(f"is not JSON: {error}")


def _foreign(stored: bytes, own: str) -> Exception | None:
    """What is wrong with a state that has a header, though not the hand-off's own."""
    if not (header := _HEADER.match(stored)):
        return None
    if header[1] != b"2":
        return ForeignStateError(UnsupportedError, f"has version {int(header[1])}; this release reads 1 and 2")
    if not header[2]:
        return DamagedStateError("does not name its codec")
    name = header[2].decode()
    return ForeignStateError(UsageError, f"was written by the codec {name!r}, and this hand-off has {own}")
