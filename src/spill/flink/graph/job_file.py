"""`job.toml`, as people save and type it."""

import codecs
import os
import re
import tomllib
import unicodedata
from functools import cache, partial
from pathlib import Path
from typing import Any

from spill.errors import UsageError
from spill.flink.graph.edges import Edge
from spill.records.types.parser import parse_type, suggestion
from spill.records.types.schema_files import type_text

_SETTINGS = (
    *("from", "partition", "to", "gate", "type", "key", "key_as", "hash", "partitioner", "senders"),
    *("new_to", "new_gate", "drop"),
)
_ARGUMENTS = {"from": "sender", "to": "receiver", "new_to": "new_receiver"}
_MISTAKEN = {"sender": "from", "source": "from", "receiver": "to", "operator": "to", "parallelism": "senders"}
_NUMBERS = ("partition", "gate", "senders", "new_gate")
_BARE_LIST = re.compile(r"^[ \t]*key[ \t]*=[ \t]*[0-9]+[ \t]*,", re.IGNORECASE | re.MULTILINE)
_EDGE_HEADER = re.compile(r"\s*\[\[?\s*edge", re.IGNORECASE)
# What a chat or a wiki page puts around code.
_FENCE = re.compile(r"^[ \t]*(```|~~~)\w*[ \t]*$", re.MULTILINE)
_MOST_BYTES = 1 << 18
_MOST_FIELDS = 20_000
_MOST_TYPE_FIELDS = 2000
_MOST_TYPE_TEXT = 1 << 22
_MOST_KEY_FIELDS = 256
# The parser's time and memory grow with the square of a dotted key's length. A field's path has up to 32 steps.
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){33}""")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What word processors and chat tools put in the place of quotes and spaces.
_TYPOGRAPHY = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u201e": '"', "\u2018": "'", "\u2019": "'", "\u00a0": " ", "\u202f": " "}
    | {"\u3000": " ", "\u200b": None, "\ufeff": None, "\x1a": None}
)


def load_job(path: str | os.PathLike[str]) -> list[Edge]:
    """Read the edges of a `job.toml`.

    Args:
        path: The file, on this machine. A `type` that is the path of an `.avsc` is relative to its folder.

    Returns:
        One `Edge` for each `[[edge]]`, in the file's order. An operation takes the list as its `job`.

    Raises:
        UsageError: The file is no TOML, or an edge in it is not valid.
    """
    with Path(path).open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    try:
        return parse_job(data, Path(path).parent)
    except UsageError as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from None


def parse_job(data: bytes, folder: Path | None = None) -> list[Edge]:
    """`folder` is where the paths of schemas start. Without one, no file is read."""
    if len(data) > _MOST_BYTES:
        raise UsageError(f"it has over {_MOST_BYTES} bytes, which is the limit for a job.toml")
    text = _FENCE.sub("", re.sub(r"\r+\n?", "\n", _decode(data)))
    tables = _edge_tables(text)
    lines = [number for number, line in enumerate(text.split("\n"), 1) if _EDGE_HEADER.match(line)]
    edges, all_fields, all_text = [], 0, 0
    resolved = cache(partial(type_text, folder=folder)) if folder else str
    for index, table in enumerate(tables):
        try:
            arguments = _arguments(table)
            if "type" in arguments:
                arguments["type"] = resolved(arguments["type"])
                all_text += len(arguments["type"])
                if all_text > _MOST_TYPE_TEXT:
                    raise UsageError(f"with their schemas, the types have at most {_MOST_TYPE_TEXT} characters in all")
                fields = parse_type(arguments["type"]).count_fields()
                all_fields += fields
                if fields > _MOST_TYPE_FIELDS or all_fields > _MOST_FIELDS:
                    raise UsageError(f"a type has at most {_MOST_TYPE_FIELDS} fields, and all together {_MOST_FIELDS}")
            edges.append(Edge(**arguments))
        except ValueError as error:  # also Python's own, for a number of thousands of digits
            place = f" (line {lines[index]})" if len(lines) == len(tables) else ""
            raise UsageError(f"edge {index + 1}{place}: {error}") from None
    return edges


def _edge_tables(text: str) -> list[object]:
    tables = []
    for name, value in _parse(text).items():
        if name.lower() not in ("edge", "edges"):
            hint = "put it under [[edge]]" if name.lower() in _SETTINGS else "did you mean [[edge]]?"
            raise UsageError(f"{name!r:.80} is not known at the top of the file; {hint}")
        tables += value if isinstance(value, list) else [value]
    if not tables:
        raise UsageError("there is no [[edge]] in it")
    return tables


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8-sig":
            raise UsageError(f"byte {error.start} is not {encoding}") from None
        # An old Windows editor. If this misreads a name, no operator is found by it, and that is an error.
        return data.decode("cp1252", "replace")


def _parse(text: str) -> dict[str, Any]:
    plain = text.translate(_TYPOGRAPHY)
    for reading in (text, plain):
        if dotted := _LONG_DOTTED_KEY.search(reading):
            line = reading.count("\n", 0, dotted.start()) + 1
            raise UsageError(f"line {line} joins over 33 names with dots, and no setting is written so")
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return tomllib.loads(plain)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not TOML: {error}{_syntax_hint(text, str(error))}") from None


def _syntax_hint(text: str, error: str) -> str:
    if "Cannot declare" in error:
        return "; each edge starts with [[edge]], in double brackets"
    if _BARE_LIST.search(text):
        return "; several fields need brackets, as in key = [2, 1]"
    return '; text needs quotes, as in key = "user"' if "Invalid value" in error else ""


def _arguments(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError("an edge is a table that starts with [[edge]]")
    arguments: dict[str, Any] = {}
    for spelt, value in table.items():
        name = spelt.strip().lower().replace("-", "_")
        if name not in _SETTINGS:
            raise UsageError(f"{spelt!r:.80} is no setting; {suggestion(_MISTAKEN.get(name, name), _SETTINGS)}")
        if (argument := _ARGUMENTS.get(name, name)) in arguments:
            raise UsageError(f"{name} is given twice")
        arguments[argument] = _value(name, value)
    return arguments


def _composed(text: object) -> object:
    """Some systems save ö as o and a mark. A name in backticks is taken as it is."""
    return unicodedata.normalize("NFC", text) if isinstance(text, str) and "`" not in text else text


def _value(name: str, value: object) -> object:
    if isinstance(value, str):
        value = value.strip()
        if not value:
            raise UsageError(f"{name} is empty: fill it in, or leave it out")
    if name in ("type", "key"):
        value = list(map(_composed, value)) if isinstance(value, list) else _composed(value)
    if name in _NUMBERS:
        whole = re.fullmatch(r"\+?([0-9]{1,10})(\.0*)?", str(value))
        return int(whole[1]) if whole else value
    if name == "drop":
        return {"true": True, "false": False}.get(str(value).lower(), value)
    if name == "key" and str(value).count(",") >= _MOST_KEY_FIELDS:
        raise UsageError(f"a key names at most {_MOST_KEY_FIELDS} fields")
    if name != "key" and not isinstance(value, str):
        raise UsageError(f"{name} is text in quotes, not {value!r:.80}")
    return value
