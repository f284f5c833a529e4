"""Whole jobs as library calls: what each of the `spill` commands does."""

from spill.flink.graph.job_file import load_job
from spill.operations.cat import cat
from spill.operations.inspect.report import Inspection
from spill.operations.inspect.survey import inspect
from spill.operations.repair.driver import Repaired, repair
from spill.operations.rescale.driver import rescale
from spill.operations.uploads import Upload, Uploads, uploads
from spill.operations.verify import Verification, verify
from spill.store.summary import Rescaled

__all__ = [
    "Inspection",
    "Repaired",
    "Rescaled",
    "Upload",
    "Uploads",
    "Verification",
    "cat",
    "inspect",
    "load_job",
    "repair",
    "rescale",
    "uploads",
    "verify",
]
