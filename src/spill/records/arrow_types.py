"""An Arrow type as the C data interface spells it. `forms/arrow` has all that works with one."""

from typing import NamedTuple

STRUCT, LIST, MAP = "+s", "+l", "+m"
# The letter of a time's unit, by the digits after the seconds.
UNITS = {0: "s", 3: "m", 6: "u", 9: "n"}


class ArrowType(NamedTuple):
    """With a `dictionary`, the format is that of the indexes into it."""

    format: str
    name: str = ""
    children: tuple["ArrowType", ...] = ()
    dictionary: "ArrowType | None" = None
    nullable: bool = True

    def named(self, name: str) -> "ArrowType":
        return self._replace(name=name)


def timestamp_type(digits: int, *, utc: bool) -> ArrowType:
    return ArrowType(f"ts{UNITS[digits]}:{'UTC' if utc else ''}")
