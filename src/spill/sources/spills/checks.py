"""Whether spills belong together, and what `verify` checks in a spill beside its channels."""

from collections.abc import Mapping
from contextlib import closing

from spill.errors import CorruptionError, SpillError
from spill.sources.findings import Findings, collect_problem
from spill.store.blocks import BlockReader
from spill.store.directory import subtask_name
from spill.store.manifest import GateEntry, Origin, owners_checksum
from spill.store.state import FetchedChannelState, files_of
from spill.store.summary import SUMMARY

_SHARED_FIELDS = ("checkpoint_id", "operator", "parallelism", "max_parallelism")


def require_whole_set(path: str, states: Mapping[int, FetchedChannelState], listed: Mapping[int, str] | None) -> None:
    """Raise unless these are all the subtasks of one operator in one checkpoint. `listed` has their identities."""
    if not states:
        raise SpillError(f"{path} is incomplete: it has no subtask-N directory")
    first = files_of(next(iter(states.values())))
    entries: dict[int, GateEntry] = {}
    for subtask, state in states.items():
        manifest, location = files_of(state).manifest, files_of(state).location
        if manifest.origin.subtask not in (None, subtask):
            raise SpillError(f"{location} holds the spill of subtask {manifest.origin.subtask}")
        for name in _SHARED_FIELDS:
            expected, found = getattr(first.manifest.origin, name), getattr(manifest.origin, name)
            if found != expected:
                raise SpillError(
                    f"{path} mixes checkpoints: {name.replace('_', ' ')} is {expected} in {first.location}, "
                    f"but {found} in {location}"
                )
        if manifest.origin.owners != first.manifest.origin.owners:
            raise SpillError(f"{path} mixes spills: {first.location} and {location} differ in who owns the key groups")
        for number, entry in manifest.gates.items():
            if entries.setdefault(number, entry) != entry:
                raise SpillError(f"{path} mixes spills: gate {number} is described differently in {location}")
        if listed is not None and listed.get(subtask) != manifest.identity:
            raise SpillError(f"{path} mixes spills: {location} is not the one that {SUMMARY} lists")

    parallelism = first.manifest.origin.parallelism or (len(listed) if listed else max(states) + 1)
    if max(states) >= parallelism:
        raise SpillError(f"{path} has {subtask_name(max(states))}, but a parallelism of {parallelism}")
    if len(states) < parallelism:
        missing = next(subtask for subtask in range(parallelism) if subtask not in states)
        raise SpillError(
            f"{path} is incomplete: it lacks {subtask_name(missing)}, and has {len(states)} of {parallelism}"
        )
    if first.manifest.origin.owners:
        _require_whole_table(path, [files_of(state).manifest.origin for state in states.values()])


def _require_whole_table(path: str, origins: list[Origin]) -> None:
    claimed = sorted((group, origin.subtask or 0) for origin in origins for group in origin.key_groups or ())
    has_each_once = [group for group, _ in claimed] == list(range(origins[0].max_parallelism or 0))
    if not has_each_once or owners_checksum([subtask for _, subtask in claimed]) != origins[0].owners:
        raise SpillError(f"{path} mixes spills: their key groups do not add up to the table of owners that they name")


def check_index(state: FetchedChannelState, findings: Findings, *, damage_found: bool) -> None:
    """A pass over all channels does not read the index. With `damage_found`, that pass did not prove the data."""
    if (index := files_of(state).channel_index) is None:
        return
    remedy = "" if damage_found else ". The data is sound, and a repair with `salvage=True` copies it with a new index"
    with collect_problem(findings.problems):
        try:
            index.check()
        except FileNotFoundError:  # a program may have copied only `state.files` and the manifest
            findings.doubts.append(f"{index.path} is missing, so reading one channel reads all the others too{remedy}")
        except CorruptionError as error:
            raise CorruptionError(error.file, error.offset, error.cause + remedy) from None


def check_each_block(state: FetchedChannelState, findings: Findings) -> None:
    """Reading a spill stops at its first bad block, so this tries each on its own."""
    files = files_of(state).files
    with closing(BlockReader(files, check_sizes=False)) as reader:
        for number, file in enumerate(files):
            present = 0
            with collect_problem(findings.problems):
                present = file.present_size()
                file.check_size()
            assert file.blocks
            for plain_start, stored_end in zip(file.blocks.plain_ends, file.blocks.stored_ends[1:], strict=False):
                if stored_end <= present:
                    with collect_problem(findings.problems):
                        reader.view(number, plain_start, 1)
