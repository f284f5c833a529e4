"""Route, store and replay the in-flight data of a stream job's checkpoint."""

from spill.errors import (
    CorruptionError,
    LockedError,
    MismatchError,
    NoMatchError,
    OutputExistsError,
    PairingError,
    QuotaError,
    SpillError,
    StoreError,
    UnsupportedError,
    UsageError,
)
from spill.flink.graph.jar.jar import Jar
from spill.records.decoder import Decoder, Record, Watermark, WatermarkStatus
from spill.records.forms.arrow.tables import ArrowBatch
from spill.records.forms.numpy import Batch
from spill.records.gate import Gate
from spill.replay.arrow import ArrowReader, read_arrow
from spill.replay.async_drainer import AsyncDrainer
from spill.replay.drainer import Channels, Drainer
from spill.replay.reading import read_batches, read_records
from spill.replay.remainder import Remainder
from spill.replay.replay import Replay
from spill.rescale.base_handlers import AbstractSpillingHandler
from spill.rescale.handlers import (
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
)
from spill.rescale.ownership import Rescale
from spill.rescale.restore import SequentialChannelStateReader
from spill.rescale.routing import ChannelStateFilteringHandler
from spill.store.channel import ChannelInfo
from spill.store.reader import FetchedChannelStateReader, FetchedChannelStateSnapshot, Segment
from spill.store.state import FetchedChannelState

__all__ = [
    "AbstractSpillingHandler",
    "ArrowBatch",
    "ArrowReader",
    "AsyncDrainer",
    "Batch",
    "ChannelInfo",
    "ChannelStateFilteringHandler",
    "Channels",
    "CorruptionError",
    "Decoder",
    "Drainer",
    "FetchedChannelState",
    "FetchedChannelStateReader",
    "FetchedChannelStateSnapshot",
    "Gate",
    "Jar",
    "LockedError",
    "MismatchError",
    "NoMatchError",
    "OutputExistsError",
    "PairingError",
    "QuotaError",
    "Record",
    "Remainder",
    "Replay",
    "Rescale",
    "Segment",
    "SequentialChannelStateReader",
    "SpillError",
    "SpillingFanOutHandler",
    "SpillingNoFilteringHandler",
    "SpillingWithFilteringHandler",
    "StoreError",
    "UnsupportedError",
    "UsageError",
    "Watermark",
    "WatermarkStatus",
    "read_arrow",
    "read_batches",
    "read_records",
]
