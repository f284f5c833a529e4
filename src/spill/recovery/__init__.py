"""Exactly once beyond the stream. The stores are in `spill.recovery.sqlite`, `.kafka` and `.fluss`."""

from spill.recovery.actions import ActionLog
from spill.recovery.handoff import HandOff
from spill.recovery.stores import ActionStore, Bucket, Change, SnapshotStore, TableStore
from spill.recovery.undo import Undo

__all__ = ["ActionLog", "ActionStore", "Bucket", "Change", "HandOff", "SnapshotStore", "TableStore", "Undo"]
