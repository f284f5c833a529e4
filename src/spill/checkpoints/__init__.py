"""An engine's own unaligned checkpoints: write them from many processes, and restore them at any parallelism."""

from spill.checkpoints.checkpoint import Checkpoint, latest
from spill.checkpoints.job import Operator
from spill.checkpoints.part import Part
from spill.checkpoints.run import Run
from spill.checkpoints.subtask import Subtask

__all__ = ["Checkpoint", "Operator", "Part", "Run", "Subtask", "latest"]
