"""Flink's own formats: `_metadata`, channel state, the edges between operators, and S3 upload state."""

from spill.flink.graph.edges import Edge
from spill.flink.sinks.upload_state import UploadState

__all__ = ["Edge", "UploadState"]
