"""The bytes that a searched text may be stored as: as text, as a number, or as a UUID."""

import re
import struct
from contextlib import suppress
from uuid import UUID

# By the name that a user is told.
Encodings = dict[str, list[bytes]]

_NUMBER = re.compile(r"([+-]?[0-9]{1,40})(?:\.([0-9]{1,40}))?([eE][+-]?[0-9]{1,3})?")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?)(?:[0-9a-fA-F]{4}\1){3}[0-9a-fA-F]{12}")
_ALL_BITS = (1 << 64) - 1
_ONE_BYTE_VARINTS = range(-64, 128)  # zigzag below 0, plain above 63


def as_text(text: str) -> Encodings:
    utf8 = text.encode(errors="surrogatepass")
    kryo = [utf8[:-1] + bytes([utf8[-1] | 0x80])] if text.isascii() and len(text) > 1 else []
    return {"text (Flink's, UTF-8, Kryo's)": [utf8, _flink_units(text), *kryo]}


def _flink_units(text: str) -> bytes:
    return b"".join(_varint(unit) for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be", "surrogatepass")))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def as_number(text: str) -> Encodings:
    if not (number := _NUMBER.fullmatch(text)):
        return {}
    whole, fraction, exponent = number.groups("")
    found = {}
    if not exponent:
        digits = int(whole + fraction)
        name = "an unscaled decimal" if fraction else "an integer"
        found[f"{name} of 4 or 8 bytes, in both byte orders"] = _packed("iq" if digits < 0 else "IQ", digits)
        found[f"{name} as a varint, plain or zigzag"] = _varints(digits)
        if fraction or abs(digits) >> 63:
            found[f"{name} as Java's BigInteger writes it"] = _shortest(digits)
    found["a float or a double, in both byte orders"] = _packed("d", float(text)) + _singles(float(text))
    return {name: needles for name, needles in found.items() if needles}


def has_one_byte_varint(text: str) -> bool:
    """Whether the number has a form that `as_number` leaves out."""
    number = _NUMBER.fullmatch(text)
    return number is not None and not number[3] and int(number[1] + (number[2] or "")) in _ONE_BYTE_VARINTS


def as_uuid(text: str) -> Encodings:
    if not _UUID.fullmatch(text):
        return {}
    uuid = UUID(text)
    high, low = uuid.bytes[:8], uuid.bytes[8:]
    halves = [high + low, low + high, high[::-1] + low[::-1], low[::-1] + high[::-1], uuid.bytes_le]
    # Kryo writes each half as a varint. Its ninth byte differs from the usual one, and eight are enough.
    kryo = [needle[:8] for needle in _varints(int.from_bytes(low, signed=True)) if len(needle) >= 8]
    cases = [str(uuid).encode(), str(uuid).upper().encode()]
    return {"a UUID's 16 bytes, in both byte orders, or as Kryo writes them": halves + kryo + cases}


def _packed(codes: str, number: float) -> list[bytes]:
    needles = []
    for code in codes:
        with suppress(struct.error, OverflowError):
            needles += [struct.pack(f">{code}", number), struct.pack(f"<{code}", number)]
    return needles


def _singles(number: float) -> list[bytes]:
    """Only if a float keeps all the digits. Otherwise its bytes are those of other numbers too."""
    if not (needles := _packed("f", number)):
        return []
    (single,) = struct.unpack(">f", needles[0])
    return needles if any(float(f"{single:.{digits}g}") == number for digits in (6, 7, 8, 9, 17)) else []


def _shortest(number: int) -> list[bytes]:
    size = max(number, ~number).bit_length() // 8 + 1
    return [number.to_bytes(size, signed=True)] if size > 1 else []


def _varints(number: int) -> list[bytes]:
    """None of one byte, which nearly every record would hold."""
    if not -(1 << 63) <= number < 1 << 63:
        return []
    zigzag = number << 1 ^ number >> 63
    return [needle for needle in (_varint(number & _ALL_BITS), _varint(zigzag)) if len(needle) > 1]
