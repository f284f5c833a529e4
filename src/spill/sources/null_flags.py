"""Chooses between the layouts of `list` and `map`, which depend on how the job declared them.

Flink 2 adds null flags where it finds a collection by reflection, as in a POJO. The layout under which the most
sampled records are consumed exactly wins, and every record is checked against it when it is read. If the sample
cannot tell, as when its collections are all null, the first layout that fits the whole gate wins.

A row type as SQL writes it may also spell Java's `Row`. The records choose between those two in the same way.
"""

from contextlib import suppress
from enum import Enum, auto

from spill.errors import ElementError, SpillError, UsageError
from spill.records.forms._objects import decode
from spill.records.spec import GateSpec
from spill.records.types.structs import Row
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle, Channel, feed_bundle
from spill.scan.sampling import sample_records
from spill.scan.table import ChannelTable


class NullFlags(Enum):
    """Whether the records choose the layout, and which one wins if they fit several."""

    AS_STATED = auto()
    PREFER_PLAIN = auto()
    PREFER_FLAGGED = auto()


def choose_null_flags(spec: GateSpec, gate: int, channels: ChannelTable, rule: NullFlags) -> GateSpec:
    if rule is NullFlags.AS_STATED:
        return spec
    plain = spec.value_type
    all_flagged = plain.with_null_flags(everywhere=True)
    flagged = plain.with_null_flags(everywhere=False)
    layouts = [flagged, plain] if rule is NullFlags.PREFER_FLAGGED else [plain, flagged]
    candidates = [spec.with_type(layout) for layout in dict.fromkeys([*layouts, all_flagged])]
    if isinstance(plain, Row) and plain.as_sql:
        with suppress(UsageError):  # its key may be one that no binary row can have
            as_sql = spec.with_type(plain.as_sql)
            as_sql.plan  # noqa: B018
            candidates.append(as_sql)
    if len(candidates) == 1:
        return spec

    sample = sample_records(channels, gate)
    scores = [sum(_fits_value(candidate, record.value()) for record in sample) for candidate in candidates]
    best = [candidate for candidate, score in zip(candidates, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        for candidate in best:
            bundles = channels.of_gate(gate).bundles()
            if all(_fits_bundle(candidate, bundle) for bundle in bundles):
                return candidate
    return best[0]


def _fits_value(spec: GateSpec, value: bytes) -> bool:
    try:
        decode(spec.plan, value)
    except ValueError:
        return False
    return True


def _fits_bundle(spec: GateSpec, bundle: Bundle) -> bool:
    tallies: list[Tally] = []

    def open_tally(channel: Channel) -> Tally:
        tallies.append(Tally(spec.plan))
        return tallies[-1]

    with suppress(SpillError):  # damage is for the real pass to report
        for _ in feed_bundle(bundle, open_tally):
            pass
    return not any(report.kind == ElementError.TYPE for tally in tallies for report in tally.reports)
