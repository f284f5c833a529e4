"""The rescales of data in flight that some release of Flink is known to fail. `docs/preflight.md` lists them.

Flink works out which old subtasks' data goes to which new ones for one *side* of a task at a time: all its gates, or
all its partitions. It does so for a side that is rescaled, and then for sides across the edges, in the order of a hash
table. So a side counts as *mapped* here if any chain of edges links it to one that is rescaled.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.reach import reachable
from spill.flink.metadata.model import NO_HANDLES, Handles
from spill.operations.preflight.new_job import ALIGNED, NewJob
from spill.records.keys import MAX_PARALLELISM, key_groups_of, owner_of

# The first release of each line that has a fix. Later lines have it too.
_MAPS_EACH_EDGE = ((1, 20, 3), (2, 0, 1), (2, 1, 1), (2, 2, 0))  # FLINK-38267
_MAPS_STATELESS_TASKS = ((1, 16, 2), (1, 17, 1), (1, 18, 0))  # FLINK-31963
_COPIES_CUSTOM_INPUT_SINCE = (1, 19, 1)
_FAILS_AN_IDLE_GATE = (1, 20, 3)  # FLINK-38483

_TO_INPUT = "Run `spill repair` with `to_input=True`"
_NO_RESCALE = "Restore at the checkpoint's own parallelisms, and rescale from a savepoint of that run"
_UPGRADE = f"{_NO_RESCALE}, or restore with the latest patch release of Flink"

# A task, and whether it is its gates.
_Side = tuple[str, bool]


class Fault(NamedTuple):
    connection: Connection
    reason: str
    remedy: str


class _Edge(NamedTuple):
    """As Flink finds it in the checkpoint. A handle counts even if its chunks are empty."""

    connection: Connection
    inputs: Handles
    outputs: Handles
    old_senders: int
    senders: int
    old_receivers: int
    receivers: int

    @property
    def has_handles(self) -> bool:
        return bool(self.inputs or self.outputs)

    @property
    def unsent_to(self) -> set[int]:
        return {receiver for _, receiver, size in self.outputs.table.payload_sizes() if size}

    @property
    def loses_a_sender(self) -> bool:
        """Whether it has bytes from a subtask that is no more."""
        sizes = (*self.inputs.table.payload_sizes(), *self.outputs.table.payload_sizes())
        return any(size and sender >= self.senders for sender, _, size in sizes)

    def targets(self) -> dict[int, range]:
        """By old receiver, the new ones that get its bytes."""
        old, new, kind = self.old_receivers, self.receivers, self.connection.partitioner
        if kind == "hash":  # whatever the real count of key groups
            groups = {subtask: key_groups_of(subtask, old, MAX_PARALLELISM) for subtask in range(old)}
            return {
                subtask: range(owner_of(own[0], new, MAX_PARALLELISM), owner_of(own[-1], new, MAX_PARALLELISM) + 1)
                for subtask, own in groups.items()
            }
        if kind in ("custom", "global"):
            return dict.fromkeys(range(old), range(new if kind == "custom" else 1))
        return {subtask: range(subtask % new, subtask % new + 1) for subtask in range(old)}

    @property
    def moves_unsent(self) -> bool:
        targets = self.targets()
        return any(targets.get(subtask) != range(subtask, subtask + 1) for subtask in self.unsent_to)


def known_faults(job: NewJob) -> list[Fault]:
    return list(_Rescale(job).faults())


class _Rescale:
    def __init__(self, job: NewJob) -> None:
        self._job = job
        numbers = re.match(r"([0-9]+)\.([0-9]+)(?:\.([0-9]+))?", job.graph.flink_version)
        self._version = tuple(map(int, numbers.groups("0"))) if numbers else (0, 0, 0)
        self._flink = f"Flink {job.graph.flink_version}"
        self._maps_each_edge = self._has_fix(_MAPS_EACH_EDGE)
        self._edges = [self._edge(connection) for connection in job.graph.connections]
        self._at: defaultdict[_Side, list[_Edge]] = defaultdict(list)
        for edge in self._edges:
            for side in _sides_of(edge):
                self._at[side].append(edge)
        self._mapped = self._mapped_sides()

    def _has_fix(self, firsts: tuple[tuple[int, ...], ...]) -> bool:
        return self._version >= firsts[-1] or any(
            first[:2] == self._version[:2] and self._version >= first for first in firsts
        )

    def _edge(self, connection: Connection) -> _Edge:
        job, tail = self._job, self._job.tail_of(connection.sender)
        head_entry, tail_entry = job.entries.get(connection.receiver), job.entries.get(tail)
        sender, receiver = job.ends_of(connection)
        return _Edge(
            connection,
            head_entry.inputs.get(connection.gate, NO_HANDLES) if head_entry else NO_HANDLES,
            tail_entry.outputs.get(connection.partition, NO_HANDLES) if tail_entry else NO_HANDLES,
            job.old_parallelism(tail),
            sender.parallelism,
            job.old_parallelism(connection.receiver),
            receiver.parallelism,
        )

    def _mapped_sides(self) -> set[_Side]:
        def linked(side: _Side) -> list[_Side]:
            edges = (edge for edge in self._at[side] if edge.has_handles or not self._maps_each_edge)
            return [each for edge in edges for each in _sides_of(edge)]

        return reachable([side for side in self._at if self._starts_a_mapping(side)], linked)

    def _starts_a_mapping(self, side: _Side) -> bool:
        edges, is_input = self._at[side], side[1]
        around = edges
        if not self._maps_each_edge:  # any handle at the far side counts
            around = [each for edge in edges for each in self._at[_sides_of(edge)[not is_input]]]
        if not any(edge.has_handles for edge in around):
            return False
        if is_input:
            return edges[0].old_receivers != edges[0].receivers or self._copies_input(edges)
        return edges[0].old_senders != edges[0].senders

    def _copies_input(self, gates: list[_Edge]) -> bool:
        """Whether every receiver gets the input of all, to filter it."""
        has_custom = any(edge.connection.partitioner == "custom" for edge in gates)
        differs = any(edge.senders != edge.old_receivers for edge in gates)
        return has_custom and differs and self._version >= _COPIES_CUSTOM_INPUT_SINCE

    def faults(self) -> Iterator[Fault]:
        checks = self._twins, self._custom, self._beside_aligned, self._beside_idle, self._one_sided, self._too_wide
        for edge in self._edges:
            if edge.has_handles and edge.connection.partitioner not in ALIGNED:
                yield from (Fault(edge.connection, *found) for check in checks if (found := check(edge)))

    def _first_twin(self, edge: _Edge) -> _Edge:
        gates = self._at[_sides_of(edge)[1]]
        return next(each for each in gates if each.connection.sender == edge.connection.sender)

    def _stays_by_its_twin(self, edge: _Edge) -> bool:
        """Whether the first edge's mapping leaves a custom edge's output with its receivers, which still own it."""
        first = self._first_twin(edge)
        is_mapped_alone = first.has_handles and first.connection.partitioner in ("hash", "rebalance")
        return is_mapped_alone and edge.connection.partitioner == "custom" and edge.old_receivers == edge.receivers

    def _twins(self, edge: _Edge) -> tuple[str, str] | None:
        output, gates = _sides_of(edge)
        first = self._first_twin(edge)
        if first is edge or not {output, gates} & self._mapped:
            return None
        twin = f"it is the second edge between the same two tasks, and {self._flink} rescales it"
        if first.connection.partitioner in ALIGNED:
            return f"{twin} as the first, a {first.connection.partitioner} edge, which fails", _NO_RESCALE
        theirs, own = first.targets(), edge.targets()
        is_misled = any(theirs.get(subtask) != own.get(subtask) for subtask in edge.unsent_to)
        if output in self._mapped and is_misled and not self._stays_by_its_twin(edge):
            return f"{twin} as the first: the restore fails, or loses the senders' records in silence", _TO_INPUT
        if self._maps_each_edge and not first.has_handles:
            is_unsure = (
                edge.moves_unsent
                if edge.old_senders == edge.senders
                else edge.old_receivers == edge.receivers and edge.loses_a_sender
            )
            if is_unsure:
                return f"{twin} as the first, which has nothing in flight: the restore fails at random", _TO_INPUT
        return None

    def _custom(self, edge: _Edge) -> tuple[str, str] | None:
        output, gates = _sides_of(edge)
        if edge.connection.partitioner != "custom" or output not in self._mapped or self._copies_input(self._at[gates]):
            return None
        if edge.old_receivers == edge.receivers > 1 and edge.unsent_to and not self._stays_by_its_twin(edge):
            return (
                f"it has a custom partitioner, and {self._flink} gives each receiver the others' halves of records",
                _TO_INPUT,
            )
        return None

    def _beside_aligned(self, edge: _Edge) -> tuple[str, str] | None:
        if self._maps_each_edge or not {*_sides_of(edge)} & self._mapped:
            return None
        kinds = (each.connection.partitioner for side in self._mapped for each in self._at[side])
        if kind := next((kind for kind in kinds if kind in ALIGNED), None):
            return f"{self._flink} refuses a rescale that reaches a task which also has a {kind} edge", _UPGRADE
        return None

    def _beside_idle(self, edge: _Edge) -> tuple[str, str] | None:
        gates, kind = _sides_of(edge)[1], edge.connection.partitioner
        if self._version != _FAILS_AN_IDLE_GATE or gates not in self._mapped:
            return None
        is_resized = (
            edge.receivers < edge.old_receivers if kind == "rebalance" else edge.receivers != edge.old_receivers
        )
        is_mapped = is_resized or edge.senders < edge.old_senders or kind in ("global", "custom")
        if is_mapped and not all(each.has_handles for each in self._at[gates]):
            return f"{self._flink} fails to rescale a task that has another input with nothing in flight", _UPGRADE
        return None

    def _one_sided(self, edge: _Edge) -> tuple[str, str] | None:
        if self._has_fix(_MAPS_STATELESS_TASKS):
            return None
        output, gates = _sides_of(edge)
        reason = f"{self._flink} does not rescale an edge whose rescaled end has nothing in flight"
        if edge.old_receivers == edge.receivers:
            is_lost = edge.loses_a_sender and not any(each.outputs for each in self._at[output])
            return (reason, _UPGRADE) if is_lost else None
        is_lost = (
            edge.old_senders == edge.senders and edge.moves_unsent and not any(each.inputs for each in self._at[gates])
        )
        return (reason, _TO_INPUT) if is_lost else None

    def _too_wide(self, edge: _Edge) -> tuple[str, str] | None:
        old, new, groups = edge.old_receivers, edge.receivers, self._job.key_groups(edge.connection.receiver)
        if edge.connection.partitioner != "hash" or old == new or max(old, new) > groups:
            return None
        targets = edge.targets()
        for group in range(groups):
            if owner_of(group, new, groups) not in targets[owner_of(group, old, groups)]:
                reason = (
                    f"from {old} to {new} subtasks, Flink loses the records of key group {group} of {groups} in silence"
                )
                return reason, f"Choose another parallelism. Or: {_NO_RESCALE.lower()}"
        return None


def _sides_of(edge: _Edge) -> tuple[_Side, _Side]:
    return (edge.connection.sender, False), (edge.connection.receiver, True)
