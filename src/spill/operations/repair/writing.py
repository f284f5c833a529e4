"""Writes the repaired checkpoint, and reads it back before it appears."""

from collections.abc import Iterator

from spill.errors import PairingError, SpillError
from spill.files.outputs import Output
from spill.files.storage import Storage
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.topology import Topology
from spill.flink.metadata.splicing import NewChannelState, Side
from spill.flink.paths import METADATA
from spill.operations.repair.removals import Removals
from spill.operations.repair.state_files import StateFilePlan
from spill.operations.verify import Verification, verify_channels
from spill.scan.progress import Meter
from spill.sources.checkpoint.checks import check_channel_state
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.findings import Findings
from spill.sources.statement import Statement


def write_checkpoint(
    original: Checkpoint, removals: Removals, state_files: StateFilePlan, output: Output, meter: Meter
) -> None:
    def metered(chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            meter(len(chunk))
            yield chunk

    name = state_files.free_name("channel-state")
    with output.create(name) as file:
        channel_state = NewChannelState(original.metadata, file)
        places = {operator: place for place, operator in enumerate(original.operators)}
        ends = [(end, is_input) for is_input in (True, False) for end in removals.ends(is_input=is_input)]
        for end, is_input in sorted(ends, key=lambda each: places[each[0].operator]):
            channels = ((channel, metered(chunks)) for channel, chunks in removals.remaining(end, is_input=is_input))
            channel_state.write(Side(end.operator.id, end.number, is_input), channels)
    if not channel_state:
        (output.stage / name).unlink()
    for folder in sorted(state_files.folders):
        output.make_folder(folder)
    for target, copy in state_files.copies.items():
        output.copy_in(original.storage, copy.source, target, link=copy.may_link)
    new_paths = {at: f"{output.uri}/{target}" for at, target in state_files.new_names.items()}
    with output.create(METADATA) as file:
        file.writelines(channel_state.metadata(name, new_paths))


def verify_written(original: Topology, removals: Removals, output: Output, *, salvage: bool) -> None:
    """Read the result as a stranger would, but with the same pairs: a dropped record may have been the evidence."""
    channels, rest = Verification(), Findings()
    with Storage() as storage:
        written = CheckpointSource(storage, str(output.stage), Statement(), original.pairing.senders)
        verify_channels([*written.inputs, *written.lone_outputs], None, channels)
        check_channel_state(written.topology, rest, damage_found=bool(channels.problems))
    for problem in channels.problems + rest.problems:
        if not isinstance(problem, PairingError):  # channels that were only copied need no pairing
            cause = str(problem).replace(str(output.stage), output.location)
            advice = _advice(original, salvage=salvage)
            raise SpillError(f"the repaired checkpoint would not restore, so nothing was written{advice}: {cause}")

    original_size = sum(table.payload_size for table in original.checkpoint.metadata.handle_tables())
    expected = original_size + removals.size_change
    if (found := channels.bytes + rest.bytes_read) != expected:
        raise SpillError(f"the repaired checkpoint has {found} bytes in flight, not {expected}; nothing was written")


def _advice(original: Topology, *, salvage: bool) -> str:
    if not salvage:
        return "; try `salvage=True`"
    if original.gate is not None:
        return "; leave out `gate=`"
    return "; leave out `operator=`" if original.chosen else ""
