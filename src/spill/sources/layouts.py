"""Proves, from a sample of the records, the layout of a type that leaves some of its fields out."""

import math
from collections import defaultdict
from typing import NamedTuple

from spill.errors import ElementError
from spill.records.open_layouts import (
    OpenRecord,
    cause_and_remedy,
    emptied,
    hash_survives_shift,
    open_records,
    reads_past_key,
    wider_layouts,
)
from spill.records.plan import compile_plan
from spill.records.spec import GateSpec
from spill.records.types.base import LogicalType
from spill.scan._key_counts import KeyCounts
from spill.scan._tally import Tally
from spill.scan.sampling import Sample, sample_records, thinned
from spill.scan.table import ChannelTable
from spill.sources.operators import Receiver
from spill.sources.resolved import Doubt

_MOST_OPEN_RECORDS = 32
_MOST_SAMPLED = 2000
# So many bad records in a sample are taken for damage, and rule no layout out.
_MOST_MISFITS = 2
# A wrong key, or a right one read at the wrong place, passes this once in 16 million times.
_CONVINCING_BITS = 24


def is_convincing(different_keys: int, receiver: Receiver, tried: int = 1) -> bool:
    """Whether so many keys cannot all lie with their owners by chance, under any of the hashes that were tried."""
    return different_keys * math.log2(receiver.odds_against_owning()) >= _CONVINCING_BITS + math.log2(tried)


def prove_layout(
    spec: GateSpec, gate: int, receiver: Receiver, channels: ChannelTable
) -> tuple[GateSpec, Doubt | None]:
    """The spec with the layout that the records bear out, and the doubt that remains."""
    records = list(open_records(spec.value_type))
    if not records:
        return spec, None
    prover = _Prover(spec, receiver, thinned(sample_records(channels, gate), _MOST_SAMPLED))
    keyed = [record for record in records if prover.can_check_key_in(record)]
    in_turn = list(dict.fromkeys([*keyed, *records]))[: _MOST_OPEN_RECORDS + 1]
    # With two open rows around the key, a wider mask in either would move it to the same place.
    may_widen = len(keyed) == 1

    title, proved, doubt = receiver.gate_title(gate), spec, None
    for turn, record in enumerate(in_turn):
        unproved = in_turn[turn + 1 :]
        verdict = prover.choose(proved.value_type, record, unproved, by_key=record in keyed, may_widen=may_widen)
        if verdict.layout is None or turn == _MOST_OPEN_RECORDS:
            return proved, Doubt(_explain(title, proved, record), refuted=not verdict.stated_is_possible)
        if verdict.layout is not proved.value_type:
            proved = spec.with_type(verdict.layout)
        if reads_past_key(spec, record):
            doubt = Doubt(_explain(title, proved, record), refuted=False, past_key=True)
    return proved, doubt


def _explain(title: str, spec: GateSpec, record: OpenRecord) -> str:
    hint = "" if spec.is_keyed else ". The key may settle it too"
    return f"{title}: {cause_and_remedy(spec, record)}{hint}"


class _Verdict(NamedTuple):
    # None if no layout is proved.
    layout: LogicalType | None
    stated_is_possible: bool


class _Prover:
    """Tries layouts of one spec on a sample."""

    def __init__(self, spec: GateSpec, receiver: Receiver, sample: Sample) -> None:
        self._spec = spec
        self._receiver = receiver
        self._groups = receiver.max_parallelism or 0
        self._allowed_misfits = min(_MOST_MISFITS, len(sample) // 10)
        self._longest = max((record.size for record in sample), default=0)
        self._by_subtask: defaultdict[int, Sample] = defaultdict(list)
        for record in sample:
            self._by_subtask[record.subtask].append(record)

    def can_check_key_in(self, record: OpenRecord) -> bool:
        return self._has_key_in(record) and self._receiver.odds_against_owning() > 1 and self._groups > 0

    def _has_key_in(self, record: OpenRecord) -> bool:
        return any(path[: len(record.path)] == record.path for path in self._spec.key_paths)

    def choose(
        self, stated: LogicalType, record: OpenRecord, unproved: list[OpenRecord], *, by_key: bool, may_widen: bool
    ) -> _Verdict:
        """The `unproved` records may be wider too, so a misfit inside one of them rules no rival out."""
        rivals = list(wider_layouts(stated, record, self._longest))
        keys = KeyCounts()
        stated_fits = self._fits(stated, None)
        possible = stated_fits and (not by_key or self._fits(stated, keys))
        if possible and self._keys_prove(keys, rivals):
            return _Verdict(stated, possible)

        probes = wider_layouts(emptied(stated, unproved), record, self._longest)
        key_is_hidden = any(map(self._has_key_in, unproved))
        rival_fits = rival_fits_key = False
        for index, (rival, probe) in enumerate(zip(rivals, probes, strict=True)):
            if not self._fits(probe, None, keyless=key_is_hidden):
                continue
            if not by_key or key_is_hidden:
                return _Verdict(None, possible)
            rival_fits = True
            keys = KeyCounts()
            if self._fits(probe, keys):
                rival_fits_key = True
                if may_widen and self._keys_prove(keys, rivals[index + 1 :]):
                    return _Verdict(rival, possible)
        only_stated_fits = (stated_fits and not rival_fits) or (possible and not rival_fits_key)
        return _Verdict(stated if rivals and only_stated_fits else None, possible)

    def _keys_prove(self, keys: KeyCounts, wider: list[LogicalType]) -> bool:
        """Whether keys that lie with their owners bear their layout out."""
        if not is_convincing(keys.different, self._receiver):
            return False
        if not hash_survives_shift(self._spec):
            return True
        return not any(self._fits(layout, KeyCounts()) for layout in wider)

    def _fits(self, layout: LogicalType, keys: KeyCounts | None, *, keyless: bool = False) -> bool:
        """With `keys`, which it counts, each record must also lie with the owner of its key."""
        spec = self._spec
        plan = compile_plan(layout) if keyless else compile_plan(layout, spec.key_paths, spec.key_as, spec.hash)
        misfits = 0
        for subtask, records in self._by_subtask.items():
            if keys is None:
                tally = Tally(plan)
            else:
                tally = Tally(plan, self._groups, self._receiver.groups_of(subtask), None, keys)
            try:
                for record in records:
                    tally.feed(record.element())
                    if misfits + len(tally.reports) > self._allowed_misfits:
                        return False
            except ElementError:
                return False
            misfits += len(tally.reports)
        return True
