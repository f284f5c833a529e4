"""Whole jobs as library calls: what each of the `spill` commands does."""

from spill.flink.graph.job_file import load_job
from spill.flink.metadata.sizes import StateSizes
from spill.operations.cat import cat
from spill.operations.describe import describe
from spill.operations.export.operation import export
from spill.operations.inspect.operation import inspect
from spill.operations.inspect.report import ChannelReport, GateReport, HotKey, Inspection, Load, OperatorReport
from spill.operations.preflight.operation import preflight
from spill.operations.preflight.report import Preflight, Risk
from spill.operations.repair.operation import Repaired, repair
from spill.operations.repair.salvage import Salvaged
from spill.operations.rescale.operation import rescale
from spill.operations.uploads import Upload, Uploads, uploads
from spill.operations.verify import Verification, verify
from spill.sources.source import UnpairedOutput
from spill.store.summary import Rescaled, Share

__all__ = [
    "ChannelReport",
    "GateReport",
    "HotKey",
    "Inspection",
    "Load",
    "OperatorReport",
    "Preflight",
    "Repaired",
    "Rescaled",
    "Risk",
    "Salvaged",
    "Share",
    "StateSizes",
    "UnpairedOutput",
    "Upload",
    "Uploads",
    "Verification",
    "cat",
    "describe",
    "export",
    "inspect",
    "load_job",
    "preflight",
    "repair",
    "rescale",
    "uploads",
    "verify",
]
