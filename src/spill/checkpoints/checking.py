"""Checks a checkpoint's records as a restore will, so that one that cannot be restored never replaces another."""

from spill.checkpoint_files.channels import ChannelBundle
from spill.checkpoints.job import Job
from spill.errors import ElementError
from spill.rescale._filter import Lane
from spill.rescale.routing import Routing
from spill.store.channel import ChannelInfo

_HINT = "Was each buffer of that channel handed over once, by the receiver or as its sender's unsent output?"


class RecordCheck:
    """For the channels of one operator: their framing, their types, and that each subtask owns its keys."""

    def __init__(self, job: Job, operator: int, checkpoint_id: int) -> None:
        specs = {gate: job.spec(operator, gate) for gate in range(len(job.operators[operator].gates))}
        self._routing = Routing(specs, job.rescale(operator))
        self._checkpoint_id = checkpoint_id
        # By subtask and gate, the last lane if it stands between two elements. A new one costs more than a small check.
        self._spare: dict[tuple[int, int], Lane] = {}

    def run(self, bundle: ChannelBundle, start: int = 0, *, to_the_end: bool) -> int:
        """From the element at `start` on. Returns how many bytes of an unfinished element the channel ends with."""
        key = bundle.subtask, bundle.channel[0]
        lane = self._spare.pop(key, None) or self._routing.lane(ChannelInfo(*bundle.channel), bundle.subtask)
        shift = start - lane.offset
        try:
            for _, piece in bundle.pieces(start):
                lane.feed(piece)
            if to_the_end:
                lane.end()
        except ElementError as report:
            cause = report.cause if report.kind == ElementError.KEY else f"{report.cause}. {_HINT}"
            place = f"checkpoint {self._checkpoint_id} is abandoned: {bundle.describe(bundle.channel)}"
            raise ElementError(report.kind, shift + report.offset, cause).located(place) from None
        unfinished = len(lane.held)
        self._spare = {} if unfinished else {key: lane}
        return unfinished
