"""`spill verify`: read every byte, and name each damaged place."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Unpack

from spill.errors import MismatchError, SpillError
from spill.files.locations import Location, absolute
from spill.rescale.key_advice import with_key_advice
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle
from spill.scan.progress import Meter, Progress
from spill.scan.tally import BundleTally, Problem, tally_table
from spill.sources.description import Description
from spill.sources.findings import collect_problem
from spill.sources.inputs import AnyInput
from spill.sources.opening import member_sources, open_source
from spill.sources.source import doubts_of

log = logging.getLogger("spill")

# After this many, the type or key is plainly wrong, and the gate's other channels are checked without it.
_MOST_MISMATCHES = 10


@dataclass(slots=True)
class Verification:
    """What `verify` found. The input is sound if both `problems` and `doubts` are empty.

    Attributes:
        channels: How many channels were read.
        records: How many records they hold.
        bytes: How many bytes were read.
        untyped_records: How many of the records had no known type, so that only their framing was checked.
        problems: An error for each damaged place or missing file. A `CorruptionError` has `file` and `offset`.
        doubts: A sentence for each thing that is absent or could not be checked.
    """

    channels: int = 0
    records: int = 0
    bytes: int = 0
    untyped_records: int = 0
    problems: list[Problem] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def verify(source: Location, *, progress: Progress | None = None, **description: Unpack[Description]) -> Verification:
    """Check all data in flight, and its types and keys where they are known.

    The files of a checkpoint's other state are looked for, but not read. Damage is returned, not raised.

    Args:
        source: A checkpoint, a spill, or a directory of `subtask-N` spills, as a path or a URL.
        progress: Called now and then with the bytes read so far, and their total.
        **description: `operator`, `gate`, `gates`, `job`, `plan`, `jar`, `senders`, `path_map` and `storage_options`:
            see `inspect`.

    Returns:
        What was read, and each problem and doubt.
    """
    result = Verification()
    _verify_source(absolute(source), description, progress, result)
    # One missing or cut file is the same problem for every channel in it.
    result.problems = list({str(problem): problem for problem in result.problems}.values())
    result.doubts = list(dict.fromkeys(result.doubts))
    for doubt in result.doubts:
        log.warning("%s", doubt)
    return result


def _verify_source(path: str, description: Description, progress: Progress | None, result: Verification) -> None:
    could_open = False
    with collect_problem(result.problems), open_source(path, description) as source:
        could_open = True
        inputs = [*source.inputs, *source.lone_outputs]
        source.warn_of_unpaired()
        result.doubts += doubts_of(source, inputs)
        verify_channels(inputs, progress, result)
        findings = source.check_files(damage_found=bool(result.problems))
        result.bytes += findings.bytes_read
        result.problems += findings.problems
        result.doubts += findings.doubts
        for warning in findings.warnings:
            log.warning("%s", warning)
    if not could_open and isinstance(result.problems[-1], SpillError):
        with collect_problem(result.problems):
            for member in member_sources(path, description):
                _verify_source(member, description, None, result)


def verify_channels(inputs: Sequence[AnyInput], progress: Progress | None, result: Verification) -> None:
    meter = Meter(progress, lambda: sum(operator_input.channels.size() for operator_input in inputs))
    for operator_input in inputs:
        _InputCheck(operator_input, result).run(meter)
    meter.finish()


class _InputCheck:
    """One pass over an operator's channels, which adds what it finds to `result`."""

    def __init__(self, operator_input: AnyInput, result: Verification) -> None:
        self._input = operator_input
        self._result = result
        # Both by gate.
        self._mismatches: Counter[int] = Counter()
        self._unreadable: Counter[int] = Counter()

    def run(self, meter: Meter) -> None:
        tally_table(self._input.channels, self, meter)
        doubts, gates = self._result.doubts, self._input.gates
        doubts += self._input.unchecked_keys()
        doubts += [gate.key_contradiction for gate in self._input.gates_in_flight if gate.key_contradiction]
        doubts += [gates[number].unreadable_warning(count) for number, count in self._unreadable.items() if count]

    def take_sound(self, subtask: int, gate: int, channels: int, size: int, tally: Tally) -> None:
        self._result.channels += channels
        self._result.bytes += size
        self._add_records(gate, tally)

    def take_bundle(self, bundle: Bundle, found: BundleTally) -> None:
        self._result.channels += len(found.sizes)
        self._result.bytes += found.sizes.total()
        for (gate, _), tally in found.tallies.items():
            self._add_records(gate, tally)
        for channel, problem in found.problems:
            if channel and isinstance(problem, MismatchError):
                problem = self._count_mismatch(channel[0], problem)
            self._result.problems.append(problem)

    def _add_records(self, gate: int, tally: Tally) -> None:
        self._result.records += tally.records
        if not self._input.gates[gate].has_values:
            self._result.untyped_records += tally.records
        self._unreadable[gate] += tally.unreadable

    def open_tally(self, subtask: int, gate: int, *, counts_keys: bool) -> Tally | None:
        if not self._input.holds_elements(gate):
            return None
        return self._input.open_tally(gate, subtask) if self._mismatches[gate] < _MOST_MISMATCHES else Tally()

    def _count_mismatch(self, gate: int, error: MismatchError) -> MismatchError:
        """Return the error as the user gets it. Only a gate's first has advice."""
        self._mismatches[gate] += 1
        return with_key_advice(self._input, error) if self._mismatches[gate] == 1 else MismatchError(str(error))
