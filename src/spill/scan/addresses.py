"""The `"at"` of `spill cat`: operator.subtask.gate.channel.offset.fingerprint.

The operator is the start of its id, and the offset counts in the channel. The fingerprint of the element keeps an
address from meaning another record in another checkpoint.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from spill.errors import UsageError

_NUMBER = r"([0-9]{1,18})"
_ADDRESS = re.compile(rf"([0-9a-f]{{4,32}})\.{_NUMBER}\.{_NUMBER}\.{_NUMBER}\.{_NUMBER}\.([0-9a-f]{{6}})")


class Address(NamedTuple):
    operator: str
    subtask: int
    gate: int
    channel: int
    offset: int
    fingerprint: int

    def __str__(self) -> str:
        return f"{address_prefix(*self[:4])}{self.offset}.{self.fingerprint:06x}"


def address_prefix(operator: str, subtask: int, gate: int, channel: int) -> str:
    return f"{operator}.{subtask}.{gate}.{channel}."


def short_id(operator_id: str, all_ids: Iterable[str]) -> str:
    others = [other for other in all_ids if other != operator_id]
    return next(operator_id[:n] for n in range(4, 33) if not any(other.startswith(operator_id[:n]) for other in others))


def parse_address(text: str) -> Address:
    if not (found := _ADDRESS.fullmatch(text.strip().strip('"').lower())):
        raise UsageError(f'{text!r:.80} is no address: copy the "at" that `spill cat` prints for the record')
    subtask, gate, channel, offset = map(int, found.groups()[1:5])
    return Address(found[1], subtask, gate, channel, offset, int(found[6], 16))
