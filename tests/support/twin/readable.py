"""Text in bytes of an unknown type: as Flink writes strings, in UTF-8 as SQL and Avro do, or as Kryo does."""

import re
import unicodedata
from itertools import groupby

_ASCII = rb"[\x20-\x7e]"
_UTF8 = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
# Kryo ends an ASCII string by setting the top bit of its last character.
_RUN = re.compile(rb"((?:%s|%s){2,})([\xa0-\xfe]?)" % (_ASCII, _UTF8))
_UNIT = re.compile(rb"%s|[\x80-\xff][\x01-\x7f]|[\x80-\xff]{2}[\x01-\x03]" % _ASCII)
# A length of up to 1,023 units. Two-byte ones beyond that could not be told from letters.
_STRING_START = re.compile(rb"(?:[\x03-\x7f]|[\x80-\xff](?=[\x01-\x07]))(?=.?%s{0,125}[\x80-\xff])" % _ASCII, re.DOTALL)
_WORD = re.compile(rb"[0-9A-Za-z\x80-\xff]")
_SHORTEST = 3


def readable_text(value: bytes) -> list[str]:
    """The runs of text in a value. Numbers can look like text too, so this is for searching, not for decoding.

    Where two readings overlap both are given, since a number that looks like text must not hide the real one.
    """
    found = []
    shown = bytearray(len(value))
    for start in _STRING_START.finditer(value):
        if shown[start.start()] and start[0] >= b" ":  # a letter of the text before, not a length
            continue
        # Beyond ASCII, Flink's strings are no UTF-8.
        text, at, end = _flink_string(value, start.start())
        if not text.isascii() and text.isprintable() and not _is_number_before_text(value, at, text):
            if not shown[at] or not shown[end - 1]:
                found.append((at, text))
            shown[at:end] = b"\1" * (end - at)
    for run in _RUN.finditer(value):
        text = run[1].decode(errors="ignore")
        if run[2] and text.isascii() and (last := chr(run[2][0] & 0x7F)).isalnum() and not shown[run.start(2)]:
            text += last
        unseen = shown.find(0, *run.span(1)) if text.isascii() and shown[run.start()] else run.start()
        if unseen >= 0 and _WORD.search(value, unseen, run.end(1)):
            found += [(run.start(), part) for part in _printable_parts(text) if len(part) >= _SHORTEST]
    return list(dict.fromkeys(text for _, text in sorted(found, key=lambda pair: pair[0])))


def _printable_parts(text: str) -> list[str]:
    if text.isprintable():
        return [text]
    return ["".join(chars) for printable, chars in groupby(text, str.isprintable) if printable]


def _is_number_before_text(value: bytes, at: int, text: str) -> bool:
    """The end of a number and the length of the string after it can pass for one character."""
    if text[0].isascii():
        return False
    combines = unicodedata.category(text[0]).startswith("M")
    return combines or len(_flink_string(value, at + 1)[0]) > len(text)


def _flink_string(value: bytes, at: int) -> tuple[str, int, int]:
    """The string whose length, of one or two bytes, is at `at`, and where its units start and end."""
    count, start = value[at] - 1, at + 1
    if value[at] >= 0x80 and start < len(value):
        count, start = count - 0x80 + (value[start] << 7), start + 1
    units, end = bytearray(), start
    for _ in range(count):
        if not (unit := _UNIT.match(value, end)):
            return "", start, start
        units += sum((byte & 0x7F) << 7 * place for place, byte in enumerate(unit[0])).to_bytes(2)
        end = unit.end()
    return units.decode("utf-16-be", "surrogatepass"), start, end
