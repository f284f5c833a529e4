"""A field's name in the text of a type or a key. Any but a plain one stands in backticks, as in SQL."""

import re

PLAIN_NAME = re.compile(r"(?!\d)[\w$]+")
# Two backticks inside stand for one. Arrow cannot hold a NUL or half a surrogate pair in a name.
QUOTED_NAME = re.compile(r"`(?:[^`\0\ud800-\udfff]|``)*+`")


def quoted(name: str) -> str:
    return name if PLAIN_NAME.fullmatch(name) else f"`{name.replace('`', '``')}`"


def unquoted(text: str) -> str:
    return text[1:-1].replace("``", "`") if QUOTED_NAME.fullmatch(text) else text.strip("`")


def split_outside_quotes(text: str, separator: str) -> list[str]:
    parts, start = [], 0
    for found in re.finditer(f"{QUOTED_NAME.pattern}|{re.escape(separator)}", text):
        if found[0] == separator:
            parts.append(text[start : found.start()])
            start = found.end()
    return [*parts, text[start:]]
