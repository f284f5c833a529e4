"""`spill verify`: walk every byte, and name each damaged place."""

import errno
import logging
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Unpack

from spill.errors import CorruptionError, MismatchError, SpillError, UsageError
from spill.files.locations import Location, absolute
from spill.files.storage import Storage
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.pairing import outputs_of
from spill.flink.metadata.model import StreamKind
from spill.flink.metadata.properties import check_properties
from spill.flink.state_files import StateFile, check_state_files
from spill.rescale.key_checks import explained
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle, Channel
from spill.scan.inputs import Input
from spill.scan.progress import Meter, Progress
from spill.scan.tally import Problem, tally_for, unchecked_keys, unreadable_records, walk
from spill.sources.description import Description
from spill.sources.source import Source, open_source
from spill.sources.spills.source import holds_spills, spill_directories
from spill.sources.topology import Topology
from spill.store.blocks import BlockReader
from spill.store.state import FetchedChannelState, files_of

log = logging.getLogger("spill")

# After this many, the type or key is plainly wrong, and the gate's other channels are checked without it.
_MOST_MISMATCHES = 10


@dataclass(slots=True)
class Verification:
    """No damage was found if `problems` is empty. A `CorruptionError` among them has `file` and `offset`.

    The input is sound if `doubts` is empty too, which says what is missing or could not be checked.
    """

    channels: int = 0
    records: int = 0
    bytes: int = 0
    # Records that no type was known for, so that only their framing was checked.
    untyped_records: int = 0
    problems: list[Problem] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def verify(source: Location, *, progress: Progress | None = None, **description: Unpack[Description]) -> Verification:
    """Check a checkpoint's channel state or a spill, and the types and keys if they are known.

    The files of a checkpoint's other state are looked for, but not read.
    """
    result = Verification()
    _verify(absolute(source), description, progress, result)
    # One missing or cut file is the same problem for every channel in it.
    result.problems = list({str(problem): problem for problem in result.problems}.values())
    result.doubts = list(dict.fromkeys(result.doubts))
    for doubt in result.doubts:
        log.warning("%s", doubt)
    return result


def verify_in_flight(opened: Source, progress: Progress | None, result: Verification) -> None:
    inputs = opened.inputs(paired=False)
    result.doubts += opened.doubts(inputs)
    meter = Meter(progress, lambda: sum(stored.size() for stored in inputs))
    for stored in inputs:
        mismatches, unreadable = Counter[int](), Counter[int]()
        for part in stored.bundles():
            unreadable += _verify_part(stored, part, mismatches, meter, result)
        result.doubts += unchecked_keys(stored)
        result.doubts += filter(None, map(stored.denied_key, stored.gates_in_flight()))
        result.doubts += [unreadable_records(stored, gate, count) for gate, count in unreadable.items()]
    if opened.topology:
        _verify_the_rest(opened.topology, result)
    if opened.spills and not opened.spills.bare:
        for state in opened.spills.states.values():
            _verify_blocks(state, result)
    meter.finish()


def _verify(path: str, description: Description, progress: Progress | None, result: Verification) -> None:
    could_open = False
    with _noting(result), open_source(path, description) as opened:
        could_open = True
        verify_in_flight(opened, progress, result)
        if opened.topology:
            checkpoint = opened.topology.checkpoint
            _verify_other_state(checkpoint, result)
            if ignored := check_properties(checkpoint.metadata, checkpoint.path):
                log.warning("%s ends in %d bytes that Flink does not read", checkpoint.path, ignored)
    # A set of spills may be unsound, and each of them can still be walked.
    if not could_open and isinstance(result.problems[-1], SpillError):
        with _noting(result), Storage(description.get("storage_options")) as storage:
            directories = spill_directories(storage, path) if holds_spills(storage, path) else None
            for directory in (directories or {}).values():
                _verify(directory, description, None, result)


@contextmanager
def _noting(result: Verification) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (SpillError, OSError) as problem:
        result.problems.append(problem)


def _verify_part(
    stored: Input, part: Bundle, mismatches: Counter[int], meter: Meter, result: Verification
) -> Counter[int]:
    """Return, by gate, how many records its type could not read."""
    unreadable = Counter[int]()
    tallies, sizes, problems = walk(part, partial(_tally, stored, part, mismatches), meter)
    result.channels += len(sizes)
    result.bytes += sizes.total()
    for channel, tally in tallies.items():
        result.records += tally.records
        result.untyped_records += 0 if stored.type_of(channel[0]) else tally.records
        unreadable[channel[0]] += tally.unreadable
    for where, problem in problems:
        if where and isinstance(problem, MismatchError):
            mismatches[where[0]] += 1
            problem = explained(stored, problem) if mismatches[where[0]] == 1 else problem
        result.problems.append(problem)
    return unreadable


def _tally(stored: Input, part: Bundle, mismatches: Counter[int], channel: Channel) -> Tally | None:
    if not stored.holds_elements(channel[0]):
        return None
    gate = stored.gates.get(channel[0])
    return tally_for(stored, gate if mismatches[channel[0]] < _MOST_MISMATCHES else None, part.subtask)


def _verify_blocks(state: FetchedChannelState, result: Verification) -> None:
    """Reading a spill stops at its first bad block, so if there was one, try each on its own."""
    if not result.problems:
        return
    files = files_of(state).files
    with closing(BlockReader(files, check_sizes=False)) as blocks:
        for number, file in enumerate(files):
            present = 0
            with _noting(result):
                present = file.present_size()
                file.check_size()
            assert file.blocks
            for offset, end in zip(file.blocks.plain_ends, file.blocks.stored_ends[1:], strict=False):
                if end <= present:
                    with _noting(result):
                        blocks.view(number, offset, 1)


def _verify_the_rest(topology: Topology, result: Verification) -> None:
    """What no channel's walk covers: the properties, the files' sizes, and outputs that could not be paired."""
    checkpoint = topology.checkpoint
    with _noting(result):
        check_properties(checkpoint.metadata, checkpoint.path)
    for partition in topology.open_for(topology.chosen):
        for handle in outputs_of(partition).values():
            with _noting(result):
                result.bytes += sum(len(piece.data) for piece in checkpoint.pieces(handle))
    with _noting(result):
        topology.require_paired(topology.chosen)
    if topology.chosen or result.problems:
        return
    whole_files = (StreamKind.RELATIVE, StreamKind.ABSOLUTE)
    for stream in {
        handle.stream[:4]: handle.stream for handle in checkpoint.handles() if handle.stream.kind in whole_files
    }.values():
        file = checkpoint.file_of(stream)
        if (size := checkpoint.storage.of(file).size(file)) != stream.size:
            cause = f"the file has {size} bytes, but the checkpoint gives it {stream.size}"
            result.problems.append(CorruptionError(file, min(size, stream.size), cause))


def _verify_other_state(checkpoint: Checkpoint, result: Verification) -> None:
    """People copy a checkpoint without its large state, so a folder that lacks all of it is no problem."""
    in_flight = {handle.stream.path for handle in checkpoint.handles()}
    by_folder: defaultdict[str, list[StateFile]] = defaultdict(list)
    for file in check_state_files(checkpoint):
        by_folder[posixpath.dirname(file.path)].append(file)
    for folder, files in by_folder.items():
        result.problems += [file.cause for file in files if file.status == "damaged" and file.cause]
        paths: defaultdict[str, list[str]] = defaultdict(list)
        for file in files:
            paths[file.status].append(file.path)
        in_place = {*paths["present"], *paths["outside"]} - in_flight
        if in_place or set(paths["copy"]) - in_flight:
            cause = "This file of keyed or operator state is missing, though others in its folder are there"
            gone = paths["missing"] + (paths["copy"] if in_place else [])
            result.problems += [FileNotFoundError(errno.ENOENT, cause, path) for path in gone]
        elif paths["missing"]:
            result.doubts.append(f"{_files_in(folder, paths['missing'])} missing: Flink cannot restore this as it is")
        if paths["unchecked"]:
            why = next(file.cause for file in files if file.status == "unchecked")
            result.doubts.append(f"{_files_in(folder, paths['unchecked'])} not checked: {why}")
        if paths["copy"] and not in_place:
            log.warning("%s here only as a copy, which Flink does not look for", _files_in(folder, paths["copy"]))
        if paths["outside"]:
            log.warning("%s not in this job folder, and must stay in place", _files_in(folder, paths["outside"]))


def _files_in(folder: str, paths: list[str]) -> str:
    if len(paths) == 1:
        return f"{paths[0]}, a file of keyed or operator state, is"
    return f"{len(paths):,} files of keyed or operator state in {folder}, such as {posixpath.basename(paths[0])}, are"
