"""Writes the repaired checkpoint, and reads it back before it appears."""

from spill.errors import PairingError, SpillError
from spill.files.outputs import Output
from spill.files.storage import Storage
from spill.flink.graph.adapted import ADAPTED, CHANNEL_STATE, find_adapted
from spill.flink.graph.topology import Topology
from spill.flink.metadata.splicing import NewChannelState
from spill.flink.paths import METADATA
from spill.operations.preflight.reading import metered
from spill.operations.repair.moves import Moves
from spill.operations.repair.removals import Removals
from spill.operations.repair.rewriting import Rewrite, stored_sides
from spill.operations.repair.state_files import StateFilePlan
from spill.operations.verify import Verification, verify_channels
from spill.scan.progress import Meter
from spill.sources.checkpoint.checks import check_channel_state
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.findings import Findings
from spill.sources.statement import Statement


def write_checkpoint(
    rewrite: Rewrite, moves: Moves, removals: Removals, state_files: StateFilePlan, output: Output, meter: Meter
) -> int:
    """Return how many bytes the new checkpoint is to have in flight."""
    original, name = rewrite.source.checkpoint, state_files.free_name(CHANNEL_STATE)
    with output.create(name) as file:
        channel_state = NewChannelState(original.metadata, file)
        stored = stored_sides(rewrite.source, removals)
        left_out = moves.write(channel_state, metered(removals.remaining, meter), stored)
    if not channel_state:
        (output.stage / name).unlink()
    for folder in sorted(state_files.folders):
        output.make_folder(folder)
    for target, copy in state_files.copies.items():
        output.copy_in(original.storage, copy.source, target, link=copy.may_link)
    new_paths = {at: f"{output.uri}/{target}" for at, target in state_files.new_names.items()}
    if graph := rewrite.adapted_graph():
        with output.create(ADAPTED) as file:
            file.write(graph)
    elif earlier := find_adapted(original):
        output.copy_in(original.storage, earlier, ADAPTED, link=False)
    with output.create(METADATA) as file:
        file.writelines(channel_state.metadata(name, new_paths, moves.added))
    return sum(table.payload_size for table in original.metadata.handle_tables()) + removals.size_change - left_out


def verify_written(rewrite: Rewrite, expected: int, output: Output, *, salvage: bool) -> None:
    """Read the result as a stranger would, but with the same pairs: a dropped record may have been the evidence."""
    original, channels, rest = rewrite.source.topology, Verification(), Findings()
    pairs = None if rewrite.adaptation else original.pairing.senders
    with Storage() as storage:
        written = CheckpointSource(storage, str(output.stage), Statement(), pairs)
        verify_channels([*written.inputs, *written.lone_outputs], None, channels)
        check_channel_state(written.topology, rest, damage_found=bool(channels.problems))
    for problem in channels.problems + rest.problems:
        if not isinstance(problem, PairingError):  # channels that were only copied need no pairing
            cause = str(problem).replace(str(output.stage), output.location)
            advice = _advice(original, salvage=salvage)
            raise SpillError(f"the repaired checkpoint would not restore, so nothing was written{advice}: {cause}")

    if (found := channels.bytes + rest.bytes_read) != expected:
        raise SpillError(f"the repaired checkpoint has {found} bytes in flight, not {expected}; nothing was written")
    if rewrite.adaptation:
        rewrite.adaptation.verify(str(output.stage))


def _advice(original: Topology, *, salvage: bool) -> str:
    if not salvage:
        return "; try `salvage=True`"
    if original.gate is not None:
        return "; leave out `gate=`"
    return "; leave out `operator=`" if original.chosen else ""
