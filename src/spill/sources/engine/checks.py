"""What `verify` checks in an engine's checkpoint beside the channels of its inputs: every other byte of every file."""

from collections.abc import Collection

from spill.checkpoint_files.reader import StoredCheckpoint
from spill.sources.findings import Findings, collect_problem


def check_files(checkpoint: StoredCheckpoint, read_before: Collection[int]) -> Findings:
    """`read_before` has the operators whose channels are known to be sound."""
    findings = Findings()
    with collect_problem(findings.problems):
        checkpoint.index.check()
    for operator, content in enumerate(checkpoint.manifest.contents):
        for subtask, part in enumerate(content.parts):
            with collect_problem(findings.problems):
                checkpoint.state(operator, subtask)
            with collect_problem(findings.problems):
                checkpoint.markers(operator, subtask)
            with collect_problem(findings.problems):
                checkpoint.part_file(operator, subtask).read(part.tail, "the part's table and footer")
            if operator not in read_before:
                with collect_problem(findings.problems):
                    _check_each_chunk(checkpoint, operator, subtask, findings)
    return findings


def _check_each_chunk(checkpoint: StoredCheckpoint, operator: int, subtask: int, findings: Findings) -> None:
    """Reading a channel stops at its first bad chunk, so this tries each on its own."""
    for bundle in checkpoint.bundles(operator, subtask):
        for chunk in bundle.chunks:
            with collect_problem(findings.problems):
                bundle.read(chunk)
