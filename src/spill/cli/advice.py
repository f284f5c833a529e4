"""Points from the damage that any command found in a spill to the salvage."""

import os
import re
from collections.abc import Iterable

from spill.cli.terminal import say
from spill.files.locations import is_url
from spill.quoting import shell_word
from spill.store.directory import SUBTASK_NAME
from spill.store.manifest import INDEX, MANIFEST, SEGMENT_NAME
from spill.store.summary import SUMMARY

_NAMES = "|".join([SEGMENT_NAME.pattern, re.escape(INDEX), re.escape(SUMMARY)])
# How the message of a `CorruptionError` starts. `inspect` reports nothing but the message.
_DAMAGED_FILE = re.compile(rf"(?P<folder>.+?)/(?P<name>{_NAMES}), byte [0-9]+: ", re.DOTALL)


def advise_salvage(damage: Iterable[str]) -> None:
    """Takes the messages of `CorruptionError`s."""
    found = filter(None, map(_DAMAGED_FILE.match, damage))
    sources = (_source_of(each["folder"], each["name"]) for each in found)
    for source in dict.fromkeys(filter(None, sources)):
        say(
            "If this is a copy, check it against the original first. To keep each channel up to its first damage:\n"
            f"  spill repair {shell_word(source)} --salvage --out DIR"
        )


def _source_of(folder: str, name: str) -> str | None:
    """A set is salvaged as a whole, and Flink's own files not at all. No store is asked just for an advice."""
    if name != SUMMARY and not is_url(folder) and not os.path.exists(f"{folder}/{MANIFEST}"):
        return None
    parent, _, last = folder.rpartition("/")
    return parent if name != SUMMARY and SUBTASK_NAME.fullmatch(last) else folder
