"""Writes the salvaged spills, and reads each back before it appears."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from spill.errors import SpillError
from spill.files import disk
from spill.files.storage import Storage
from spill.rescale.handlers import SpillingNoFilteringHandler
from spill.scan._tally import Tally
from spill.scan.tally import tally_bundle
from spill.sources.spills.channels import SpillBundle
from spill.store.channel import ChannelInfo
from spill.store.manifest import Manifest
from spill.store.state import FetchedChannelState, files_of
from spill.store.summary import SUMMARY, Rescaled, Share, encode_summary
from spill.store.writer import SpillWriter, WriteOptions


class _CopyingHandler(SpillingNoFilteringHandler):
    """It takes the gates and the owner as a manifest has them: one subtask's does not hold the table of owners."""

    def __init__(self, directory: Path, original: Manifest) -> None:
        options = WriteOptions(durable=True, compression=original.compression)
        writer = SpillWriter(directory, {"": original.origin}, original.gates, options)
        self._own(writer)
        self._attach(writer.encoders[0], options.quota)


def write_spill(
    stage: Path,
    name: str | None,
    original: Manifest,
    parts: Iterable[tuple[ChannelInfo, memoryview]],
    holds_elements: Callable[[int], bool],
) -> Share:
    """Into the subdirectory `name`, or else into `stage` itself. Records are counted in the gates of elements."""
    directory = stage / "unfinished"  # a handler locks its directory, and the stage is locked already
    sizes = Counter[tuple[int, int]]()
    with _CopyingHandler(directory, original) as handler:
        for channel, data in parts:
            handler.recover(channel, data)
            sizes[channel] += len(data)
        handler.finish().close()
    with FetchedChannelState.open(directory) as state:
        records = _read_back(state, sizes, holds_elements)
        share = Share(original.origin.subtask or 0, records, SpillBundle(state).size, files_of(state).identity)
    if name:
        disk.rename(directory, stage / name)
    else:
        for path in sorted(directory.iterdir()):
            disk.rename(path, stage / path.name)
        directory.rmdir()
    return share


def _read_back(
    state: FetchedChannelState, sizes: Counter[tuple[int, int]], holds_elements: Callable[[int], bool]
) -> int:
    read = tally_bundle(SpillBundle(state), lambda channel: Tally() if holds_elements(channel[0]) else None, _ignore)
    if read.problems or read.sizes != sizes:
        cause = read.problems[0][1] if read.problems else "its channels have other sizes"
        raise SpillError(f"the salvaged spill does not read back as it should, so nothing was written: {cause}")
    if index := files_of(state).channel_index:
        index.check()
    return sum(tally.records for tally in read.tallies.values())


def _ignore(size: int) -> None:
    """Progress counts the bytes of the original."""


def write_summary(storage: Storage, original: str, stage: Path, shares: list[Share]) -> None:
    """The original's, which must be sound, with the new spills in place of the old."""
    old = json.loads(b"".join(storage.pieces(f"{original}/{SUMMARY}")))
    counts = old["old_parallelism"], old["parallelism"], old["max_parallelism"]
    new = Rescaled(old["checkpoint_id"], old["operator"], *counts, shares, old.get("owners"))
    disk.append(stage / SUMMARY, encode_summary(new, old.get("operator_name")), create=True)
    disk.sync(stage / SUMMARY)
