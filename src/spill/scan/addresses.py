"""The `"at"` of `spill cat`: operator.subtask.gate.channel.offset.fingerprint.

The operator is the start of its id, and the offset counts in the channel. The fingerprint of the element keeps an
address from meaning another record in another checkpoint.

A record of an output that is read alone has its sender as the operator, and "p" and the partition as the gate.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from spill.errors import UsageError
from spill.records.forms._lines import fingerprint

_SHORTEST_ID = 4
_NUMBER = r"([0-9]{1,18})"
_ADDRESS = re.compile(rf"([0-9a-f]{{4,32}})\.{_NUMBER}\.(p?){_NUMBER}\.{_NUMBER}\.{_NUMBER}\.([0-9a-f]{{6}})")


class Address(NamedTuple):
    operator: str
    subtask: int
    gate: int
    channel: int
    offset: int
    fingerprint: int
    is_output: bool = False

    def __str__(self) -> str:
        prefix = address_prefix(self.operator, self.subtask, self.gate, self.channel, is_output=self.is_output)
        return f"{prefix}{self.offset}.{self.fingerprint:06x}"


def address_prefix(operator: str, subtask: int, gate: int, channel: int, *, is_output: bool = False) -> str:
    return f"{operator}.{subtask}.{'p' if is_output else ''}{gate}.{channel}."


def record_address(prefix: str, offset: int, element: bytes) -> str:
    return f"{prefix}{offset}.{fingerprint(element):06x}"


def short_id(operator_id: str, all_ids: Iterable[str]) -> str:
    """The shortest start of the id that no other id shares."""
    others = [other for other in all_ids if other != operator_id]
    length = _SHORTEST_ID
    while any(other.startswith(operator_id[:length]) for other in others):
        length += 1
    return operator_id[:length]


def parse_address(text: str) -> Address:
    if not (found := _ADDRESS.fullmatch(text.strip().strip('"').lower())):
        raise UsageError(f'{text!r:.80} is no address: copy the "at" that `spill cat` prints for the record')
    operator, subtask, mark, gate, channel, offset, fingerprint = found.groups()
    return Address(operator, int(subtask), int(gate), int(channel), int(offset), int(fingerprint, 16), bool(mark))
