"""Settles, from a sample of the records, the layouts that a stated type leaves open."""

import math
from contextlib import suppress
from functools import partial
from itertools import islice

from spill.errors import ElementError, SpillError
from spill.records.forms._objects import decode
from spill.records.keys import key_groups_of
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
from spill.scan._tally import KeyCounts, Tally
from spill.scan.bundles import Channel, feed_bundle
from spill.scan.inputs import Doubt, Input, sample_records, value_bytes

_MOST_OPEN_RECORDS = 32
_MOST_SAMPLED = 2000
# So many bad records in a sample are taken for damage, and rule no layout out.
_MOST_MISFITS = 2
# A wrong key, or a right one read at the wrong place, passes this once in 16 million times.
_CONVINCING_BITS = 24


def settle_layouts(source: Input, *, flagged_first: bool) -> None:
    """Choose between the two layouts of `list` and `map`, which depend on how the job declared them.

    Flink 2 adds null flags where it finds a collection by reflection, as in a POJO. The layout under which the
    most sampled records are consumed exactly wins, and every record is checked against it when it is read. If
    the sample cannot tell, as when its collections are all null, the first layout that fits the whole gate wins.
    """
    for number, gate in source.gates.items():
        plain = gate.value_type
        layouts = [plain, plain.with_null_flags(everywhere=False), plain.with_null_flags(everywhere=True)]
        if layouts[-1] == plain or number not in source.gates_in_flight():
            continue
        if flagged_first:
            layouts[:2] = layouts[1::-1]
        values = [value_bytes(element) for _, element in sample_records(source, number)]
        candidates = [gate.with_type(layout) for layout in dict.fromkeys(layouts)]
        scores = [sum(_fits(candidate, value) for value in values) for candidate in candidates]
        best = [candidate for candidate, score in zip(candidates, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            best = [*islice((candidate for candidate in best if _fits_all(source, number, candidate)), 1), *best]
        source.gates[number] = best[0]


def _fits_all(source: Input, number: int, gate: GateSpec) -> bool:
    for part in source.bundles(lambda _, channel: channel[0] == number):
        tallies: dict[Channel, Tally] = {}
        with suppress(SpillError):
            for _ in feed_bundle(part, partial(_new_tally, tallies, gate)):
                pass
        if any(report.kind == ElementError.TYPE for tally in tallies.values() for report in tally.reports):
            return False
    return True


def _new_tally(tallies: dict[Channel, Tally], gate: GateSpec, channel: Channel) -> Tally:
    return tallies.setdefault(channel, Tally(gate.plan))


def _fits(gate: GateSpec, value: bytes) -> bool:
    try:
        decode(gate.plan, value)
    except ValueError:
        return False
    return True


def is_convincing(different_keys: int, parallelism: int) -> bool:
    """Whether so many keys cannot all lie with their owners by chance."""
    return different_keys * math.log2(parallelism) >= _CONVINCING_BITS


def prove_layouts(source: Input) -> None:
    """Give each gate the layout that its keys bear out, or else put it among the source's `doubts`."""
    for number, gate in source.gates.items():
        records = list(open_records(gate.value_type))
        if not records or number not in source.gates_in_flight():
            continue
        sample = _Sample(source, number)
        keyed = [record for record in records if sample.checks_key_in(record)]
        in_turn = list(dict.fromkeys([*keyed, *records]))[: _MOST_OPEN_RECORDS + 1]
        for tried, record in enumerate(in_turn):
            unproved = in_turn[tried + 1 :]
            # With two open rows around the key, a wider mask in either would move it to the same place.
            proved, possible = sample.choose(record, unproved, by_key=record in keyed, may_widen=len(keyed) == 1)
            if proved is None or tried == _MOST_OPEN_RECORDS:
                source.doubts[number] = Doubt(_explain(source, number, record), refuted=not possible)
                break
            if proved is not sample.gate.value_type:
                source.gates[number] = sample.gate = gate.with_type(proved)
            if reads_past_key(gate, record):
                source.doubts[number] = Doubt(_explain(source, number, record), refuted=False, past_key=True)


class _Sample:
    def __init__(self, source: Input, number: int) -> None:
        self.gate: GateSpec = source.gates[number]
        self._parallelism = 1 if source.ownerless else source.parallelism or 1
        self._groups = source.max_parallelism or 0
        records = sample_records(source, number)
        records = records[:: len(records) // _MOST_SAMPLED + 1]
        self._spared = min(_MOST_MISFITS, len(records) // 10)
        self._longest = max((len(element) for _, element in records), default=0)
        self._elements: dict[int, list[bytes]] = {}
        for subtask, element in records:
            self._elements.setdefault(subtask, []).append(element)

    def checks_key_in(self, record: OpenRecord) -> bool:
        return self._has_key_in(record) and self._parallelism > 1 and self._groups > 0

    def _has_key_in(self, record: OpenRecord) -> bool:
        return any(path[: len(record.path)] == record.path for path in self.gate.key_paths)

    def choose(
        self, record: OpenRecord, unproved: list[OpenRecord], *, by_key: bool, may_widen: bool
    ) -> tuple[LogicalType | None, bool]:
        """The layout that is proved for `record`, if any, and whether the stated one is still possible.

        The `unproved` records may be wider too, so a misfit inside one of them rules no rival out.
        """
        stated, keys = self.gate.value_type, KeyCounts(self._groups)
        rivals = list(wider_layouts(stated, record, self._longest))
        probes = wider_layouts(emptied(stated, unproved), record, self._longest)
        key_is_hidden = any(map(self._has_key_in, unproved))
        stated_fits = self._fits(stated, None)
        possible = stated_fits and (not by_key or self._fits(stated, keys))
        if possible and self._proves(keys, rivals):
            return stated, True
        rival_fits = rival_fits_key = False
        for number, (rival, probe) in enumerate(zip(rivals, probes, strict=True), 1):
            if not self._fits(probe, None, keyless=key_is_hidden):
                continue
            if not by_key or key_is_hidden:
                return None, possible
            rival_fits = True
            if self._fits(probe, keys := KeyCounts(self._groups)):
                rival_fits_key = True
                if may_widen and self._proves(keys, rivals[number:]):
                    return rival, possible
        alone = (stated_fits and not rival_fits) or (possible and not rival_fits_key)
        return stated if rivals and alone else None, possible

    def _proves(self, keys: KeyCounts, wider: list[LogicalType]) -> bool:
        """Whether keys that lie with their owners bear their layout out."""
        if not is_convincing(len(keys.keys), self._parallelism):
            return False
        if not hash_survives_shift(self.gate):
            return True
        return not any(self._fits(layout, KeyCounts(self._groups)) for layout in wider)

    def _fits(self, layout: LogicalType, keys: KeyCounts | None, *, keyless: bool = False) -> bool:
        """With `keys`, which it counts, each record must also lie with the owner of its key."""
        plan = compile_plan(layout) if keyless else compile_plan(layout, self.gate.key_paths, self.gate.key_as)
        misfits = 0
        for subtask, elements in self._elements.items():
            if keys is None:
                tally = Tally(plan)
            else:
                tally = Tally(plan, self._groups, key_groups_of(subtask, self._parallelism, self._groups), None, keys)
            try:
                for element in elements:
                    tally.feed(element)
            except ElementError:
                return False
            misfits += len(tally.reports)
        return misfits <= self._spared


def _explain(source: Input, number: int, record: OpenRecord) -> str:
    gate = source.gates[number]
    by_key = "" if gate.is_keyed else ". The key may settle it too"
    return f"{source.name_of(number)}: {cause_and_remedy(gate, record)}{by_key}"
