"""One spill, or all the `subtask-N` spills of one operator, as the input of an operation."""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field

from spill.errors import CorruptionError, SpillError, UsageError
from spill.files.locations import is_url
from spill.files.storage import Storage
from spill.flink.graph.edges import Edge
from spill.flink.metadata.model import id_of_uid
from spill.flink.paths import METADATA
from spill.records.gate import Gate, Gates, gates_by_number
from spill.records.spec import UNTYPED
from spill.scan.inputs import Wanted, apply_senders
from spill.sources.layouts import prove_layouts, settle_layouts
from spill.sources.spills.channels import SpillBundle
from spill.sources.spills.gates import StoredSpills, gates_of
from spill.store.blocks import SegmentFile
from spill.store.directory import SUBTASK_NAME, subtask_name
from spill.store.manifest import (
    MANIFEST,
    SEGMENT_NAME,
    UNFINISHED_MANIFEST,
    Manifest,
    no_manifest,
    parse_manifest,
    segment_name,
)
from spill.store.state import FetchedChannelState, files_of, state_of
from spill.store.summary import SUMMARY, read_summary, summary_listing

log = logging.getLogger("spill")
_FLINK_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(eq=False)
class SpillSet(StoredSpills):
    # Whether this is a directory of all subtasks, and not one spill.
    whole: bool = field(kw_only=True)
    # Whether these are Flink's own files, which have no manifest.
    bare: bool = field(kw_only=True)

    @property
    def ownerless(self) -> bool:
        return not self.whole and super().ownerless

    def holds_elements(self, gate: int) -> bool:
        """An engine may spill any bytes where it gives no type."""
        return self.bare or gate in self.gates

    def bundles(self, wanted: Wanted | None = None) -> Iterator[SpillBundle]:
        if self.bare and not self.gates_in_flight():  # damage may hide the first channel, and must still be met
            return (SpillBundle(state, subtask, []) for subtask, state in self.states.items())
        return super().bundles(wanted)


def holds_spills(storage: Storage, path: str) -> bool:
    folder, name = posixpath.split(path)
    if (is_spill_file(name) or name == SUMMARY) and storage.exists(path):
        raise UsageError(f"{path} is one file of a spill: give its directory, {folder}")
    if storage.exists(f"{path}/{METADATA}") or storage.exists(path):
        return False
    names = storage.of(path).names(path)
    return any(is_spill_file(name) or name == SUMMARY or SUBTASK_NAME.fullmatch(name) for name in names)


def is_spill_file(name: str) -> bool:
    return name in (MANIFEST, UNFINISHED_MANIFEST) or SEGMENT_NAME.fullmatch(name) is not None


def spill_directories(storage: Storage, path: str) -> dict[int, str] | None:
    """By subtask, or None if `path` is itself a spill."""
    names = storage.of(path).names(path)
    if any(map(is_spill_file, names)):
        return None
    return dict(sorted((int(found[1]), f"{path}/{name}") for name in names if (found := SUBTASK_NAME.fullmatch(name))))


def _open_spill(storage: Storage, directory: str) -> FetchedChannelState:
    if not is_url(directory):
        return FetchedChannelState.open(directory)
    if not storage.exists(path := f"{directory}/{MANIFEST}"):
        raise no_manifest(path)
    manifest = parse_manifest(b"".join(storage.pieces(path)), path)
    return state_of(directory, manifest, elsewhere=storage.remote(directory))


def _open_bare(storage: Storage, directory: str) -> FetchedChannelState | None:
    """The files that Flink itself spills, or None where anything shows that they are of an unfinished spill."""
    files = storage.of(directory)
    names = list(filter(is_spill_file, files.names(directory)))
    if SUBTASK_NAME.fullmatch(posixpath.basename(directory)) or not all(name.endswith(".bin") for name in names):
        return None
    elsewhere = storage.remote(directory) if is_url(directory) else None
    segments = []
    for number in range(len(names)):
        path = f"{directory}/{segment_name(number, None)}"
        if not storage.exists(path):
            raise CorruptionError(path, 0, "this file of the spill is missing")
        segments.append(SegmentFile(path, files.size(path), remote=elsewhere))
    state = state_of(directory, Manifest(), bare_files=segments)
    channels = set()
    with suppress(CorruptionError), state.reader() as reader:  # damage is for the real pass to report
        for segment in reader:
            channels.add(segment.channel)
    files_of(state).manifest.channels = sorted(channels)
    return state


@contextmanager
def open_spills(
    storage: Storage,
    path: str,
    operator: str | None,
    edges: Sequence[Edge],
    gates: Gate | Gates | None,
    senders: int | None,
) -> Iterator[SpillSet]:
    directories = spill_directories(storage, path)
    with ExitStack() as stack:
        bare = _open_bare(storage, path) if directories is None else None
        if directories is None:
            state = stack.enter_context(bare or _open_spill(storage, path))
            states = {files_of(state).manifest.origin.subtask or 0: state}
            needs_name = operator or edges
            summary = (
                summary_listing(storage, posixpath.dirname(path), files_of(state).identity) if needs_name else None
            )
        else:
            states = {n: stack.enter_context(_open_spill(storage, folder)) for n, folder in directories.items()}
            summary = read_summary(storage, path)
            check_set(path, states, summary.spills if summary else None)
        origin = files_of(next(iter(states.values()))).manifest.origin
        spills = SpillSet(
            origin.operator,
            origin.operator,
            origin.parallelism,
            origin.max_parallelism,
            origin.checkpoint_id,
            name=summary.operator_name if summary else None,
            states=states,
            whole=directories is not None,
            bare=bare is not None,
        )
        _describe(spills, _own_edges(edges, spills, operator), gates, senders)
        yield spills


def _own_edges(edges: Sequence[Edge], spills: SpillSet, operator: str | None) -> list[Edge]:
    """A job may describe several operators. Where the spills' name is not known, an edge that gives one needs help."""
    receivers = sorted({edge.receiver for edge in edges if edge.receiver})
    own = {receiver for receiver in receivers if _is_named(spills, receiver)}
    if operator is not None and not _is_named(spills, operator):
        if spills.id and (own or not (operator in receivers or _may_be_named(spills, operator))):
            called = f"{spills.name!r:.80} ({spills.id})" if spills.name else spills.id
            raise UsageError(f"these are the spills of the operator {called}, not of {operator!r:.80}")
        own = {operator}
    elif not own and len(receivers) == 1 and all(edge.receiver for edge in edges):
        own = set(receivers)
    for guess in own:
        if not _is_named(spills, guess):
            log.warning("the spills are taken to be those of %.80r, which their manifests do not confirm", guess)
    chosen = [edge for edge in edges if edge.receiver is None or edge.receiver in own]
    if edges and not chosen:
        raise UsageError(f"say whose spills these are with --operator, as the job spells it: {', '.join(receivers)}")
    return chosen


def _is_named(spills: SpillSet, text: str) -> bool:
    """By its id or the start of it, by its uid or name, or by whatever an engine called it."""
    if not (spills.id and text):
        return False
    is_start = _FLINK_ID.fullmatch(spills.id) is not None and spills.id.startswith(text.lower())
    return is_start or spills.id in (text, text.lower(), id_of_uid(text)) or spills.name in (text, f"Source: {text}")


def _may_be_named(spills: SpillSet, text: str) -> bool:
    """Whether `text` could be the name of a Flink operator, in spills that do not say what that was."""
    return spills.name is None and bool(_FLINK_ID.fullmatch(spills.id or "")) and not re.fullmatch("[0-9a-fA-F]*", text)


def check_set(path: str, states: dict[int, FetchedChannelState], listed: dict[int, str] | None) -> None:
    """Raise unless these are all the subtasks of one operator in one checkpoint."""
    if not states:
        raise SpillError(f"{path} is incomplete: it has no subtask-N directory")
    first = next(iter(states.values()))
    expected = asdict(files_of(first).manifest.origin)
    entries = dict(files_of(first).manifest.gates)
    for subtask, state in states.items():
        found = asdict(files_of(state).manifest.origin)
        if found["subtask"] not in (None, subtask):
            raise SpillError(f"{files_of(state).location} holds the spill of subtask {found['subtask']}")
        for name in ("checkpoint_id", "operator", "parallelism", "max_parallelism"):
            if found[name] != expected[name]:
                raise SpillError(
                    f"{path} mixes checkpoints: {name.replace('_', ' ')} is {expected[name]} in {files_of(first).location}, "
                    f"but {found[name]} in {files_of(state).location}"
                )
        for number, entry in files_of(state).manifest.gates.items():
            if entries.setdefault(number, entry) != entry:
                raise SpillError(
                    f"{path} mixes spills: gate {number} is described differently in {files_of(state).location}"
                )
        if listed is not None and listed.get(subtask) != files_of(state).manifest.identity:
            raise SpillError(f"{path} mixes spills: {files_of(state).location} is not the one that {SUMMARY} lists")
    parallelism = expected["parallelism"] or (len(listed) if listed else max(states) + 1)
    if max(states) >= parallelism:
        raise SpillError(f"{path} has {subtask_name(max(states))}, but a parallelism of {parallelism}")
    if len(states) < parallelism:
        missing = next(subtask for subtask in range(parallelism) if subtask not in states)
        raise SpillError(
            f"{path} is incomplete: it lacks {subtask_name(missing)}, and has {len(states)} of {parallelism}"
        )


def _describe(spills: SpillSet, edges: Sequence[Edge], gates: Gate | Gates | None, senders: int | None) -> None:
    by_gate = {edge.gate: edge for edge in edges}
    if len(by_gate) < len(edges):
        raise UsageError("two edges lead to one gate: give each its own `gate`")
    counts: dict[int, int | None] = {}
    described: set[int] = set()
    stated = {number: gate for number, edge in by_gate.items() if (gate := edge._described())}
    for state in spills.states.values():
        manifest = files_of(state).manifest
        counts |= {number: entry.senders for number, entry in manifest.gates.items()}
        numbers = {*manifest.gates, *(gate for gate, _ in manifest.channels)}
        if not described or not numbers <= described:  # compiling a gate for each of thousands of spills is slow
            spills.gates |= gates_of(state, gates if isinstance(gates, Gate) else gates_by_number(gates) | stated)
            described |= numbers
    for number in sorted(stated.keys() - described):
        log.warning("the job describes gate %d, which these spills do not have", number)
    spills.gates |= stated
    for number in sorted({*spills.gates, *spills.gates_in_flight()}):
        old, new = counts.get(number), (by_gate[number].senders if number in by_gate else None) or senders
        if (gate := spills.gates.get(number, UNTYPED if new else None)) is None:
            continue
        seen = [
            channel
            for state in spills.states.values()
            for at, channel in files_of(state).manifest.channels
            if at == number
        ]
        if new and old is None and not gate.senders and seen:
            old = max(seen) + 1
            log.warning(
                "the spills do not say how many senders gate %d had; taking %d from their channels", number, old
            )
        spills.gates[number] = apply_senders(gate, old, new)
    if gates is not None or edges:
        settle_layouts(spills, flagged_first=False)
    prove_layouts(spills)
