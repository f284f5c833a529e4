"""Text for a terminal, and for the shell that it is pasted into."""

import shlex
import unicodedata


def is_showable(char: str) -> bool:
    """Whether a terminal only draws it. Python calls no space but the ASCII one printable."""
    return char.isprintable() or unicodedata.category(char) == "Zs"


def shell_word(text: str) -> str:
    """One word that can be shown as it is, and that a shell reads back as `text`."""
    if all(map(is_showable, text)):
        return shlex.quote(text)
    return "$'" + "".join(char if is_showable(char) and char not in "\\'" else _escaped(char) for char in text) + "'"


def _escaped(char: str) -> str:
    # Python keeps each byte of a file name that is no UTF-8 as one of these surrogates.
    errors = "surrogateescape" if "\udc80" <= char <= "\udcff" else "surrogatepass"
    return "".join(f"\\{byte:03o}" for byte in char.encode(errors=errors))
