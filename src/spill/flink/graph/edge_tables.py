"""Writes the tables of a `job.toml`. Names and types are users' text, so none reaches a terminal or a parser raw."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spill.flink.metadata.model import Operator
from spill.quoting import is_showable

_MOST_COMMENT = 400
_MOST_NAME = 80


class Setting(NamedTuple):
    name: str
    # A setting of None is not written, but its comment is.
    value: str | int | Sequence[str | int] | None
    comment: str = ""


def edge_table(settings: Iterable[Setting]) -> str:
    lines = ["[[edge]]"]
    for name, value, remark in settings:
        parts = [] if value is None else [f"{name} = {toml_value(value)}"]
        if remark:
            parts.append(comment(remark))
        if parts:
            lines.append("  ".join(parts))
    return "\n".join(lines) + "\n"


def operator_setting(name: str, operator: Operator, remark: str = "") -> Setting:
    """By its uid if that can be typed, or else by its id, with its name in the comment."""
    uid = operator.uid
    if uid and uid.isprintable() and uid == uid.strip():
        return Setting(name, uid, remark)
    return Setting(name, operator.id, "; ".join(filter(None, [operator.name[:_MOST_NAME], remark])))


def toml_value(value: str | int | Sequence[str | int]) -> str:
    if isinstance(value, str):
        return '"' + _escaped(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    return str(value).lower() if isinstance(value, int) else f"[{', '.join(map(toml_value, value))}]"


def comment(text: str) -> str:
    """One line, without its end. It is cut short, since a `job.toml` has a limit."""
    return "# " + _escaped(text if len(text) <= _MOST_COMMENT else text[:_MOST_COMMENT] + "...")


def _escaped(text: str) -> str:
    return "".join(char if is_showable(char) else _escape(ord(char)) for char in text)


def _escape(code: int) -> str:
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
