"""What `verify` checks in a checkpoint beside its channels."""

import errno
import posixpath
from collections import defaultdict

from spill.errors import CorruptionError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.ends import End, has_bytes, outputs_of
from spill.flink.graph.topology import Topology
from spill.flink.metadata.model import StreamKind
from spill.flink.metadata.properties import check_properties
from spill.flink.packs import chunks_by_channel
from spill.flink.state_files import StateFile, check_state_files
from spill.sources.findings import Findings, collect_problem

_WHOLE_FILES = (StreamKind.RELATIVE, StreamKind.ABSOLUTE)


def check_channel_state(topology: Topology, findings: Findings, *, damage_found: bool) -> None:
    """What no pass over a channel covers: the properties, empty and unreadable outputs, and the files' sizes."""
    checkpoint = topology.checkpoint
    with collect_problem(findings.problems):
        if ignored := check_properties(checkpoint.metadata, checkpoint.path):
            findings.warnings.append(f"{checkpoint.path} ends in {ignored} bytes that Flink does not read")
    for partition in _unread_outputs(topology):
        for _, chunks in chunks_by_channel(checkpoint, outputs_of(partition)):
            with collect_problem(findings.problems):
                findings.bytes_read += sum(map(len, chunks))
    for partition in topology.unpaired_for(topology.chosen):
        starts = topology.open_outputs.readable.get(partition, {}).values()
        findings.bytes_read += sum(start.skip - len(start.head) for start in starts)
    with collect_problem(findings.problems):
        topology.require_readable(topology.chosen)
    if not (topology.chosen or topology.gate is not None or damage_found or findings.problems):
        _check_file_sizes(checkpoint, findings)


def _unread_outputs(topology: Topology) -> list[End]:
    unreadable = [each for each in topology.unpaired_for(topology.chosen) if each not in topology.open_outputs.readable]
    idle = [
        partition
        for gate, partition in topology.pairing.senders.items()
        if topology.chosen in (None, gate.operator)
        and not (gate.number in gate.operator.inputs or has_bytes(partition))
    ]
    return unreadable + idle


def _check_file_sizes(checkpoint: Checkpoint, findings: Findings) -> None:
    for stream in checkpoint.metadata.channel_files:
        if stream.kind not in _WHOLE_FILES:
            continue
        file = checkpoint.file_of(stream)
        size = checkpoint.storage.of(file).size(file)
        if size != stream.size:
            cause = f"the file has {size} bytes, but the checkpoint gives it {stream.size}"
            findings.problems.append(CorruptionError(file, min(size, stream.size), cause))


def check_other_state(checkpoint: Checkpoint, findings: Findings) -> None:
    """Look for the files of keyed and operator state."""
    channel_files = {stream.path for stream in checkpoint.metadata.channel_files}
    by_folder: defaultdict[str, list[StateFile]] = defaultdict(list)
    for file in check_state_files(checkpoint):
        by_folder[posixpath.dirname(file.path)].append(file)
    for folder, files in by_folder.items():
        _check_folder(folder, files, channel_files, findings)


def _check_folder(folder: str, files: list[StateFile], channel_files: set[str], findings: Findings) -> None:
    """People copy a checkpoint without its large state, so a folder that lacks all of it is no problem."""
    findings.problems += [file.cause for file in files if file.status == "damaged" and file.cause]
    paths: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        paths[file.status].append(file.path)
    in_place = {*paths["present"], *paths["outside"]} - channel_files
    copied = set(paths["copy"]) - channel_files

    if in_place or copied:
        cause = "This file of keyed or operator state is missing, though others in its folder are there"
        gone = paths["missing"] + paths["copy"] if in_place else paths["missing"]
        findings.problems += [FileNotFoundError(errno.ENOENT, cause, path) for path in gone]
    elif paths["missing"]:
        findings.doubts.append(f"{_files_are(folder, paths['missing'])} missing: Flink cannot restore this as it is")
    if paths["unchecked"]:
        why = next(file.cause for file in files if file.status == "unchecked")
        findings.doubts.append(f"{_files_are(folder, paths['unchecked'])} not checked: {why}")
    if paths["copy"] and not in_place:
        subject = _files_are(folder, paths["copy"])
        findings.warnings.append(f"{subject} here only as a copy, which Flink does not look for")
    if paths["outside"]:
        subject = _files_are(folder, paths["outside"])
        findings.warnings.append(f"{subject} not in this job folder, and must stay in place")


def _files_are(folder: str, paths: list[str]) -> str:
    if len(paths) == 1:
        return f"{paths[0]}, a file of keyed or operator state, is"
    return f"{len(paths):,} files of keyed or operator state in {folder}, such as {posixpath.basename(paths[0])}, are"
