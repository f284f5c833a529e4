"""`gate=`: one of an operator's inputs, without the others."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from spill.files.storage import Storage
from spill.scan.table import ChannelTable
from spill.sources.claims import Claim
from spill.sources.operators import Receiver
from spill.sources.source import Bookmark

log = logging.getLogger("spill")


class _GateBookmark(NamedTuple):
    whole: Bookmark
    gate: int

    @contextmanager
    def reopen(self, storage: Storage) -> Iterator[ChannelTable]:
        with self.whole.reopen(storage) as channels:
            yield channels.of_gate(self.gate)


def narrowed_table(channels: ChannelTable, gate: int | None) -> ChannelTable:
    return channels if gate is None else channels.of_gate(gate)


def narrowed_bookmark(bookmark: Bookmark, gate: int | None) -> Bookmark:
    return bookmark if gate is None else _GateBookmark(bookmark, gate)


def narrowed_claims(claims: Iterable[Claim], gate: int | None) -> list[Claim]:
    return [claim for claim in claims if gate is None or claim.gate in (None, gate)]


def warn_of_idle_gate(subject: str, gate: int | None, in_flight: Collection[int]) -> None:
    if gate is not None and in_flight and gate not in in_flight:
        log.warning("%s has nothing in flight at gate %d, only at %s", subject, gate, _listed(in_flight))


def warn_of_partial_rescale(
    receiver: Receiver, gate: int | None, in_flight: Collection[int], *, may_have_more: bool = False
) -> None:
    """`may_have_more` says that an unpaired output may feed another of its gates."""
    others = [number for number in in_flight if number != gate]
    if gate is not None and (others or may_have_more):
        left_out = [f"the data in flight at {_listed(others)}"] if others else []
        left_out += ["an unpaired output that may feed another gate"] if may_have_more else []
        log.warning(
            "only %s is rescaled, so the result is not the operator's whole input: it lacks %s",
            receiver.gate_title(gate),
            ", and ".join(left_out),
        )


def _listed(gates: Collection[int]) -> str:
    return f"gate{'s' if len(gates) > 1 else ''} {', '.join(map(str, sorted(gates))):.200}"
