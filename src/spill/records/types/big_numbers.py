"""Java's `BigInteger` and `BigDecimal`. No Arrow number holds all their values, so their columns have their text."""

import decimal
import re
from typing import Any

from spill.records import layouts
from spill.records.layouts import Fixed, Layout, Struct, tuple_hash
from spill.records.types.base import ConvertedType, java_type, parsed
from spill.records.types.sql import big_integer_bytes, exact_decimal

# Past this, the zeros of a plain text would far outweigh the record.
_MOST_PLAIN_SCALE = 1000


@java_type
class BigInteger(ConvertedType):
    name = "biginteger"
    aliases = ("big_integer",)
    why_unhashable = None
    null = bytes(4)

    def stored_layout(self) -> Layout:
        return layouts.BigInteger()

    def value(self, stored: bytes) -> int:
        return int.from_bytes(stored, signed=True)

    def text(self, stored: bytes) -> str:
        return f"{exact_decimal(self.value(stored), 0):f}"

    def stored(self, value: Any) -> bytes:
        if type(value) is int:
            return big_integer_bytes(value)
        if not re.fullmatch(r"[+-]?[0-9]+", str(value)):
            raise ValueError(f"{value!r:.40} is no whole number")
        return big_integer_bytes(int(decimal.Decimal(str(value))))  # `int` alone refuses a long text


@java_type
class BigDecimal(ConvertedType):
    """Its digits and its scale. As in Java, 2.5 and 2.50 are different keys."""

    name = "bigdecimal"
    aliases = ("big_decimal",)
    why_unhashable = None
    null = bytes(4)

    def stored_layout(self) -> Layout:
        return Struct((layouts.BigInteger(), Fixed(4)), ("digits", "scale"), tuple_hash(2))

    def value(self, stored: tuple[bytes, int]) -> decimal.Decimal:
        digits, scale = stored
        return exact_decimal(int.from_bytes(digits, signed=True), scale)

    def text(self, stored: tuple[bytes, int]) -> str:
        """A negative scale keeps its exponent, or the value would come back from Arrow as another key."""
        return format(self.value(stored), "f" if 0 <= stored[1] <= _MOST_PLAIN_SCALE else "E")

    def printed(self, stored: tuple[bytes, int]) -> str:
        return f"{self.value(stored):f}" if -_MOST_PLAIN_SCALE <= stored[1] < 0 else self.text(stored)

    def stored(self, value: Any) -> tuple[bytes, int]:
        sign, digits, exponent = parsed(decimal.Decimal, str(value), "decimal").as_tuple()
        if not isinstance(exponent, int) or not -(2**31) < exponent <= 2**31:
            raise ValueError("it is out of range")
        return big_integer_bytes(int(decimal.Decimal((sign, digits, 0)))), -exponent
