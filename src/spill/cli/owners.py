"""`--owners`: a table from key group to subtask, typed out or in a file."""

import json
import re

import click

from spill.records.owners import RANGES

_MOST_BYTES = 1 << 20
_NUMBER = r"[-+]?[0-9]{1,9}"
_LIST = re.compile(rf"\s*+\[?\s*+{_NUMBER}(?:(?:\s*+,\s*+|\s++){_NUMBER})*+\s*+,?\s*+\]?\s*+")
_PAIRS = re.compile(rf"\s*+(?:{_NUMBER}[ \t,]++{_NUMBER}[ \t]*+(?:[\r\n]\s*+|\Z)){{2,}}+")
_FORMS = f'the subtask of each key group as in 0,1,0,1, or a file that has them, or "{RANGES}"'


def _owners(_context: click.Context, _option: click.Parameter, given: str | None) -> object:
    if given is None:
        return None
    if given.strip().lower() == RANGES:
        return RANGES
    try:
        return _parse(given if _is_table(given) else _read(given))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{given!r:.80}: {error}") from None


def _is_table(text: str) -> bool:
    return bool(_LIST.fullmatch(text)) or text.lstrip().startswith("{")


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"it is no list, and no file that can be read ({error.strerror}). Give {_FORMS}") from None
    if len(data) > _MOST_BYTES:
        raise ValueError(f"it has over {_MOST_BYTES} bytes, so it is no table of owners")
    return data.decode(json.detect_encoding(data))


def _parse(text: str) -> object:
    if not _is_table(text):
        raise ValueError('it holds neither a list such as 0,1,0,1 nor a JSON object such as {"0": 1, "1": 0}')
    if _PAIRS.fullmatch(text):
        raise ValueError("it has two columns. List only the subtasks, in the order of their key groups")
    if _LIST.fullmatch(text):
        return list(map(int, re.findall(_NUMBER, text)))
    return json.loads(text, object_pairs_hook=_by_key_group)


def _by_key_group(pairs: list[tuple[str, object]]) -> dict[int, object]:
    table: dict[int, object] = {}
    for name, subtask in pairs:
        if not re.fullmatch(_NUMBER, name):
            raise ValueError(f"{name!r:.40} is no number of a key group")
        if int(name) in table:
            raise ValueError(f"key group {int(name)} is given twice")
        table[int(name)] = subtask
    return table


owners_option = click.option(
    "--owners",
    callback=_owners,
    metavar="LIST|FILE|ranges",
    help="The new subtask of each key group, as in 0,1,0,1. The default is Flink's ranges.",
)
