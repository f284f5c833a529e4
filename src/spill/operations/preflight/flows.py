"""The checkpoint's edges, or the halves of those that are not paired, with all that is known of their ends."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from spill.flink.graph.adapted import find_adapted
from spill.flink.graph.edges import Edge, spec_of_edge
from spill.flink.graph.ends import End, has_bytes, highest_receiver, highest_sender, inputs_of, outputs_of
from spill.flink.graph.evidence import Start
from spill.flink.graph.job_graph import Link, Task
from spill.flink.graph.topology import Topology
from spill.flink.graph.wiring import links_by_gate
from spill.flink.metadata.model import Operator
from spill.records.spec import GateSpec


class OldTask(NamedTuple):
    """Without a plan it is one operator, whose neighbours in its chain are not known."""

    title: str
    # Those of its operators that are known.
    ids: frozenset[str]
    # The first is that of its first operator.
    names: tuple[str, ...]
    # The id of its first operator, if that is known.
    head: str | None
    is_whole: bool
    descriptions: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Flow:
    gate: End | None
    partition: End | None
    sender: OldTask | None
    receiver: OldTask | None
    link: Link | None = None
    stated: Edge | None = None
    # For an unpaired partition: the gates that it may feed, with None for one that nothing shows, and how to read it.
    may_feed: Sequence[End | None] = ()
    starts: Mapping[tuple[int, int], Start] = field(default_factory=dict)
    # Whether an element is cut between it and a half that it is not paired with.
    is_cut: bool = False
    # How many edges lay between its two tasks, if a plan shows that.
    twins: int | None = None

    def __str__(self) -> str:
        sender = self.sender.title if self.sender else "a sender"
        receiver = self.receiver.title if self.receiver else "a receiver"
        partition = f" (partition {self.partition.number})" if self.partition else ""
        return f"{sender}{partition} -> {receiver}" + (f" (gate {self.gate.number})" if self.gate else "")

    @property
    def sides(self) -> list[tuple[End, bool]]:
        """Those that are known, in the order of a channel's bytes. Each comes with whether it is the gate."""
        return [(end, is_input) for end, is_input in ((self.gate, True), (self.partition, False)) if end]

    @property
    def has_input(self) -> bool:
        return inputs_of(self.gate).table.payload_size > 0

    @property
    def has_output(self) -> bool:
        return has_bytes(self.partition)

    @property
    def has_data(self) -> bool:
        return self.has_input or self.has_output

    @property
    def size(self) -> int:
        return inputs_of(self.gate).table.payload_size + outputs_of(self.partition).table.payload_size

    @property
    def least_receivers(self) -> int:
        """How many subtasks the numbers of its channels take."""
        return 1 + max(
            inputs_of(self.gate).table.highest_receiver, highest_receiver(self.partition) if self.partition else 0
        )

    @property
    def least_senders(self) -> int:
        return 1 + max(highest_sender(self.gate) if self.gate else 0, outputs_of(self.partition).table.highest_sender)

    @property
    def spec(self) -> GateSpec | None:
        """What the user or a plan says that its records are."""
        return (self.stated and spec_of_edge(self.stated)) or (self.link and self.link.spec) or None

    def joined_with(self, output: "Flow") -> "Flow":
        sender, stated = self.sender or output.sender, self.stated or output.stated
        return Flow(self.gate, output.partition, sender, self.receiver, self.link, stated)


class OldJob:
    """`flows` has one for each edge that the checkpoint or the plan shows, and one for each unpaired output.

    `uids` are known by id from elsewhere, since a checkpoint of Flink 1 has none.
    """

    def __init__(self, topology: Topology, uids: Mapping[str, str]) -> None:
        self._uids = uids
        self.topology = topology
        self.graph = topology.graph if topology.chains.is_whole else None
        self.is_adapted = bool(find_adapted(topology.checkpoint))
        self.operators = topology.checkpoint.operators
        members = defaultdict(set)
        for operator in self.operators if self.graph else ():
            if len(tasks := topology.chains.tasks_of(operator)) == 1:
                members[tasks[0].id].add(operator.id)
        self.tasks = {task.id: _old_task(task, members[task.id]) for task in self.graph.tasks} if self.graph else {}
        self._links = links_by_gate(topology.chains)
        self._twins = Counter((link.sender, link.receiver) for link in self.graph.links) if self.graph else Counter()
        shown = [End(operator, number) for operator in self.operators for number in sorted(operator.inputs)]
        gates = dict.fromkeys([*self._links, *shown, *topology.pairing.senders, *topology.edges])
        self.flows = [*map(self._flow_to, gates), *map(self._flow_from, topology.pairing.unpaired)]

    def _flow_to(self, gate: End) -> Flow:
        topology, link = self.topology, self._links.get(gate)
        partition = topology.pairing.senders.get(gate)
        sender = self.tasks.get(link.sender) if link else None
        if partition and sender and partition.operator.outputs:
            sender = sender._replace(ids=sender.ids | {partition.operator.id})
        elif partition and not sender:
            sender = self._alone(partition.operator, is_head=False)
        receiver = self.tasks.get(gate.operator.id) or self._alone(gate.operator, is_head=True)
        is_cut = gate in topology.open_outputs.cut_gates
        twins = self._twins.get((link.sender, link.receiver)) if link else None
        return Flow(gate, partition, sender, receiver, link, topology.edges.get(gate), is_cut=is_cut, twins=twins)

    def _flow_from(self, partition: End) -> Flow:
        topology = self.topology
        tasks = topology.chains.tasks_of(partition.operator) if self.graph else []
        sender = self.tasks[tasks[0].id] if len(tasks) == 1 else self._alone(partition.operator, is_head=False)
        starts = topology.open_outputs.readable.get(partition, {})
        stated, gates = topology.output_edges.get(partition), topology.pairing.unpaired[partition]
        return Flow(None, partition, sender, None, None, stated, gates, starts, is_cut=bool(starts))

    def _alone(self, operator: Operator, *, is_head: bool) -> OldTask:
        title = str(replace(operator, uid=operator.uid or self._uids.get(operator.id, "")))
        names = (operator.name,) if operator.name else ()
        return OldTask(title, frozenset([operator.id]), names, operator.id if is_head else None, is_whole=False)

    def names(self) -> list[str]:
        """Those of all its operators, as far as they are known."""
        if self.graph:
            return [name for task in self.tasks.values() for name in task.names]
        return [operator.name for operator in self.operators if operator.name]


def _old_task(task: Task, members: set[str]) -> OldTask:
    ids = frozenset([task.id, *task.operators, *members])
    return OldTask(
        f"{task.name!r:.160}", ids, task.operator_names, task.id, is_whole=True, descriptions=task.descriptions
    )
