"""Checks a checkpoint's records as a restore will, so that one that cannot be restored never replaces another."""

from spill.checkpoint_files.channels import ChannelBundle
from spill.checkpoints.job import Job
from spill.errors import ElementError
from spill.rescale.routing import Routing
from spill.store.channel import ChannelInfo

_HINT = "Was each buffer of that channel handed over once, by the receiver or as its sender's unsent output?"


class RecordCheck:
    """For the channels of one operator: their framing, their types, and that each subtask owns its keys."""

    def __init__(self, job: Job, operator: int, checkpoint_id: int) -> None:
        specs = {gate: job.spec(operator, gate) for gate in range(len(job.operators[operator].gates))}
        self._routing = Routing(specs, job.rescale(operator))
        self._checkpoint_id = checkpoint_id

    def run(self, bundle: ChannelBundle, start: int = 0, *, to_the_end: bool) -> int:
        """From the element at `start` on. Returns how many bytes of an unfinished element the channel ends with."""
        lane = self._routing.lane(ChannelInfo(*bundle.channel), bundle.subtask)
        try:
            for _, piece in bundle.pieces(start):
                lane.feed(piece)
            if to_the_end:
                lane.end()
        except ElementError as report:
            cause = report.cause if report.kind == ElementError.KEY else f"{report.cause}. {_HINT}"
            place = f"checkpoint {self._checkpoint_id} is abandoned: {bundle.describe(bundle.channel)}"
            raise ElementError(report.kind, start + report.offset, cause).located(place) from None
        return len(lane.held)
