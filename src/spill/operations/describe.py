"""`spill describe`: all that is known of a checkpoint's job, as a `job.toml`."""

import logging
from collections.abc import Iterator
from typing import Unpack

from spill.errors import UsageError
from spill.files.locations import Location, absolute
from spill.files.storage import Storage
from spill.flink.graph.edge_tables import Setting, comment, edge_table, operator_setting
from spill.flink.graph.edges import Edge
from spill.flink.graph.ends import End
from spill.flink.graph.job_file import parse_job
from spill.flink.graph.job_graph import Link
from spill.flink.graph.template import explain_unpaired
from spill.flink.graph.topology import Topology
from spill.flink.metadata.model import Operator
from spill.records.keys import path_text
from spill.records.spec import GateSpec
from spill.sources.checkpoint.inputs import open_job, resolve_input
from spill.sources.claims import FactOrigin
from spill.sources.description import Description, open_statement
from spill.sources.engine.finding import find_engine_checkpoint
from spill.sources.graphs.facts import JobFacts
from spill.sources.resolved import FactOrigins, ResolvedGate
from spill.sources.spills.directories import holds_spills
from spill.sources.statement import Statement

log = logging.getLogger("spill")

_ORIGINS = {
    FactOrigin.JOB: "as stated",
    FactOrigin.ARGUMENT: "as stated",
    FactOrigin.JAR: "from the jar",
    FactOrigin.PLAN: "from the plan",
    FactOrigin.CHECKPOINT: "from the checkpoint",
    FactOrigin.DATA: "from the data",
}


def describe(checkpoint: Location, **description: Unpack[Description]) -> str:
    """Write down all that the data, the plans, the jar and the other keywords say of a job's edges.

    Args:
        checkpoint: Flink's checkpoint, as `inspect` takes it.
        **description: `operator`, `gate`, `gates`, `job`, `plan`, `jar`, `senders`, `path_map` and `storage_options`:
            see `inspect`.

    Returns:
        The text of a `job.toml`, which later calls take as their `job`. Its comments say where each fact comes from,
        what is still open, and which edges still need the jar.

    Raises:
        MismatchError: A plan or the jar is that of another job.
    """
    path = absolute(checkpoint)
    with open_statement(description) as statement, Storage(description.get("storage_options")) as storage:
        if find_engine_checkpoint(storage, path) or holds_spills(storage, path):
            raise UsageError(
                f"{path} is no Flink checkpoint. Its manifests describe it, and `spill inspect` shows them"
            )
        topology, facts = open_job(storage, path, statement)
        if statement.gates_may_have_keys:
            topology.require_one_receiver()
        if topology.pairing.unpaired and topology.pairing.obstacle:
            raise topology.pairing.obstacle
        text = "\n".join(_Writer(topology, facts, statement).sections())
    try:
        parse_job(text.encode())
    except UsageError as refusal:
        log.warning("`job=` will not take all this: %s. Describe one `operator=` at a time", refusal)
    return text


class _Writer:
    def __init__(self, topology: Topology, facts: JobFacts, statement: Statement) -> None:
        self._topology = topology
        self._chains = topology.chains
        self._facts = facts
        self._statement = statement
        self._graph_origin = _ORIGINS[FactOrigin.JAR if facts.built else FactOrigin.PLAN]

    def sections(self) -> Iterator[str]:
        topology = self._topology
        yield _comments(self._heading())
        tables = [table for operator, numbers in self._gates().items() for table in self._tables(operator, numbers)]
        tables += [self._output_table(*stated) for stated in topology.output_edges.items()]
        yield from tables or [self._table_of_nothing()]
        if unpaired := topology.unpaired_for(topology.chosen):
            advice = "Give the job's jar" if topology.graph else "Give the job's plan or its jar"
            lines = [f"Open: {explain_unpaired(topology.pairing, partition)}." for partition in unpaired]
            yield _comments([*lines, f"{advice}, or give each such edge its from, partition, to and gate."])

    def _heading(self) -> list[str]:
        checkpoint, graph = self._topology.checkpoint, self._topology.graph
        lines = [f"The edges of the job of checkpoint {checkpoint.metadata.checkpoint_id}. Use: `spill cat --job FILE`"]
        if not (graph and graph.is_whole):
            lines.append("Edges with nothing in flight may be missing. The REST plan or the jar shows them all.")
        return lines

    def _gates(self) -> dict[Operator, list[int]]:
        """The numbers of each receiver's gates. Senders come before their receivers, as far as a graph tells."""
        topology = self._topology
        found = {}
        for operator in [topology.chosen] if topology.chosen else sorted(self._chains.operators, key=self._depth):
            numbers = {*operator.inputs, *(link.gate for link in self._chains.links_to[operator.id])}
            numbers |= {
                gate.number for gate in (*topology.pairing.senders, *topology.edges) if gate.operator is operator
            }
            if wanted := sorted(number for number in numbers if topology.gate in (None, number)):
                found[operator] = wanted
        return found

    def _depth(self, operator: Operator) -> tuple[int, str]:
        upstream, waiting = {operator.id}, [operator.id]
        while waiting:
            senders = {link.sender for link in self._chains.links_to[waiting.pop()]} - upstream
            upstream |= senders
            waiting += senders
        return len(upstream), operator.label

    def _tables(self, operator: Operator, numbers: list[int]) -> Iterator[str]:
        resolved = resolve_input(self._topology, operator, self._statement, self._facts, gates=numbers).gates
        links = {link.gate: link for link in self._chains.links_to[operator.id]}
        for number in numbers:
            end, link, gate = End(operator, number), links.get(number), resolved.get(number)
            partition = self._topology.pairing.senders.get(end) or (link and self._partition_of(link))
            if link and link.sender in self._chains.tasks:
                sender = self._chains.tasks[link.sender].name
            else:
                sender = self._task_name(partition.operator) if partition else "not known"
            heading = [f"Sender: {sender}", f"Receiver: {self._task_name(operator)}"]
            if not (gate and gate.in_flight):
                heading.append("Nothing is in flight, so no record bears this edge out.")
            settings = [
                *self._sender_settings(end, partition, link),
                operator_setting("to", operator),
                Setting("gate", number),
                *_record_settings(gate, link, self._graph_origin),
            ]
            yield _comments(heading) + edge_table(settings)

    def _task_name(self, operator: Operator) -> str:
        tasks = self._chains.tasks_of(operator)
        return tasks[0].name if len(tasks) == 1 else operator.name or operator.label

    def _partition_of(self, link: Link) -> End | None:
        """For an edge whose sender holds nothing. Any operator of a task names it, and its first one is known."""
        if link.partition is None or link.sender not in self._chains.tasks:
            return None
        tails = self._chains.tails_of_task(task := self._chains.tasks[link.sender])
        partition = End(tails[0] if task.operators and tails else self._chains.by_id[task.id], link.partition)
        is_free = partition not in self._topology.pairing.senders.values()
        return partition if is_free and not any(link.partition in tail.outputs for tail in tails) else None

    def _sender_settings(self, gate: End, partition: End | None, link: Link | None) -> list[Setting]:
        if partition is None:
            cause = "which of the sender's outputs this is" if link else "the sender"
            return [Setting("from", None, f"Open: {cause}. It is left to the data.")]
        if gate in self._topology.edges and self._topology.edges[gate].sender is not None:
            origin = _ORIGINS[FactOrigin.JOB]
        else:
            origin = self._graph_origin if link else _ORIGINS[FactOrigin.DATA]
        by_data = _ORIGINS[FactOrigin.DATA] if link and link.partition is None and origin == self._graph_origin else ""
        return [operator_setting("from", partition.operator, origin), Setting("partition", partition.number, by_data)]

    def _output_table(self, partition: End, edge: Edge) -> str:
        stated = _ORIGINS[FactOrigin.JOB]
        settings = [
            operator_setting("from", partition.operator, stated),
            Setting("partition", partition.number),
            Setting("to", None, "Open: the receiver."),
            *(
                Setting(name, value, stated)
                for name in ("type", "key", "key_as", "senders")
                if (value := getattr(edge, name)) is not None
            ),
            Setting("hash", None if edge.hash == "flink" else edge.hash),
            Setting("partitioner", None if edge.partitioner == "hash" else edge.partitioner),
        ]
        return _comments([f"Sender: {self._task_name(partition.operator)}"]) + edge_table(settings)

    def _table_of_nothing(self) -> str:
        """A `job.toml` needs an edge, and one that says nothing changes nothing."""
        operators = [self._topology.chosen] if self._topology.chosen else self._chains.operators
        likely = sorted(operators, key=lambda operator: (not operator.has_keyed_state, operator.is_source))
        settings = [operator_setting("to", operator) for operator in likely[:1]]
        return _comments(["No edge is known. This one is a blank to fill in."]) + edge_table(settings)


def _comments(lines: list[str]) -> str:
    return "".join(comment(line) + "\n" for line in lines)


def _record_settings(gate: ResolvedGate | None, link: Link | None, graph_origin: str) -> Iterator[Setting]:
    spec = gate.spec if gate else None
    origins = gate.origins if gate else FactOrigins()
    if spec and spec.job_code:
        yield Setting("type", None, "The values need the jar: only the job's own code reads them.")
    elif spec and not spec.is_untyped:
        chosen = ", with the layout that the data shows" if origins.layout is FactOrigin.DATA else ""
        yield Setting("type", spec.type, _ORIGINS[origins.type] + chosen)
    else:
        yield Setting("type", None, "Open: the type.")
    if gate and gate.doubt:
        yield Setting("type", None, f"In doubt: {gate.doubt.text}")

    if spec and spec.partitioner != "hash":
        yield Setting("partitioner", spec.partitioner, _ORIGINS[origins.partitioner])
    elif spec and spec.is_keyed:
        yield from _key_settings(spec, origins.key)
    elif link and link.partitioner in ("rescale", "custom"):
        yield Setting("partitioner", None, f"A {link.partitioner} edge ({graph_origin}), which this file cannot state.")
    elif gate and gate.why_keyed:
        yield Setting("key", None, f"Open: the key. There is one, since {gate.why_keyed}.")
    else:
        yield Setting(
            "key", None, "Open: the key." if link and link.partitioner else "Open: the key, or the partitioner."
        )
    if spec and spec.senders and origins.new_senders is not FactOrigin.NOWHERE:
        yield Setting("senders", spec.senders[1], _ORIGINS[origins.new_senders])


def _key_settings(spec: GateSpec, origin: FactOrigin) -> Iterator[Setting]:
    if spec.key is None:
        needs = "the jar: only the job's own code routes the records" if origin is FactOrigin.JAR else "its function"
        yield Setting("key", None, f"The key needs {needs}.")
        return
    fields = [path_text(spec.value_type, path) for path in spec.key_paths]
    yield Setting("key", fields if len(fields) > 1 else spec.key, _ORIGINS[origin])
    yield Setting("key_as", spec.key_as)
    yield Setting("hash", None if spec.hash == "flink" else spec.hash)
