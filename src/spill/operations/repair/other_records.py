"""Checks a gate's type and key on the records that stay, since a new record is written and routed by those."""

from collections.abc import Iterator

from spill.errors import ElementError, MismatchError
from spill.flink.channels import ChannelBundle
from spill.operations.repair.removals import Removals
from spill.rescale.key_advice import with_key_advice
from spill.scan._tally import Tally
from spill.scan.bundles import locate_error
from spill.scan.job_streams import ThrownError, picks_subtask
from spill.sources.checkpoint.inputs import CheckpointInput
from spill.sources.resolved import ResolvedGate

# More values than this that do not fit show a wrong type.
_MOST_MISFITS = 2


def check_other_records(operator_input: CheckpointInput, gate: ResolvedGate, removals: Removals) -> int:
    """Return how many fit, or raise if they speak against either. Other damage is for the check of the result."""
    assert gate.spec
    fitting, misfits = 0, []
    for bundle in operator_input.channels.of_gate(gate.number).bundles():
        assert isinstance(bundle, ChannelBundle)
        tally = operator_input.open_tally(gate.number, bundle.subtask)
        reports = _reports(tally, removals.kept(bundle))
        fitting += tally.records - tally.unreadable - len(reports)
        for report in reports:
            # That a partitioner chooses another subtask is told as a failure of the job's code.
            if report.kind != ElementError.DAMAGE or (picks_subtask(gate.spec) and isinstance(report, ThrownError)):
                kind = ElementError.KEY if report.kind == ElementError.KEY else ElementError.TYPE
                moved = ElementError(kind, removals.original_offset(bundle, report.offset), report.cause)
                error = locate_error(bundle, bundle.channel, moved)
                assert isinstance(error, MismatchError)
                if kind == ElementError.KEY:
                    raise with_key_advice(operator_input, error)
                misfits.append(error)
        if len(misfits) > _MOST_MISFITS:
            break
    if len(misfits) > _MOST_MISFITS or (misfits and len(misfits) >= fitting):
        raise MismatchError(
            f"{misfits[0]}. Too many of the other records fail so for `replace=` to trust the type: correct it, or "
            "replace or drop those too"
        )
    return fitting


def _reports(tally: Tally, pieces: Iterator[bytes]) -> list[ElementError]:
    try:
        for data in pieces:
            tally.feed(data)
    except ElementError as last:
        return [*tally.reports, last]
    return tally.reports
