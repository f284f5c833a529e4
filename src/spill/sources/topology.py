"""A checkpoint's edges: what the user stated, what the data shows, and what stays open."""

import json
import logging
from collections.abc import Sequence

from spill.errors import PairingError, UsageError
from spill.flink.channels import OperatorInput
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.edges import Edge
from spill.flink.graph.pairing import End, outputs_of, pair, possible_receivers
from spill.flink.metadata.model import Operator
from spill.records.gate import Gate, Gates, gates_by_number, spec_of
from spill.records.spec import UNTYPED
from spill.scan.inputs import apply_senders
from spill.sources.layouts import prove_layouts, settle_layouts

log = logging.getLogger("spill")
_MOST_CHOICES = 8


class Topology:
    """A checkpoint together with what the user said of its edges.

    `gates` is one `Gate` for every gate, or a list of them, and applies where no edge gives a type.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        operator: str | None = None,
        edges: Sequence[Edge] = (),
        gates: Gate | Gates | None = None,
        senders: int | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.chosen = None if operator is None else checkpoint.operator(operator)
        self._gates = gates
        self._senders = senders
        self._edges: dict[End, Edge] = {}
        stated: dict[End, End] = {}
        taken: set[End] = set()
        for edge in edges:
            gate = End(self._receiver_of(edge), edge.gate)
            if self._edges.setdefault(gate, edge) is not edge:
                raise UsageError(f"two edges lead to gate {gate.number} of {gate.operator}: give each its own `gate`")
            if edge.sender is not None:
                partition = End(checkpoint.operator(edge.sender), edge.partition)
                if partition in taken:
                    raise UsageError(
                        f"two edges leave partition {partition.number} of {partition.operator}: "
                        "give each its own `partition`"
                    )
                stated[gate] = partition
                taken.add(partition)
        self.pairing = pair(checkpoint, stated)
        if self.chosen and (busy := self._with_input()) and self.chosen not in busy and not self.open_for(self.chosen):
            log.warning(
                "%s has no input in flight. A chain's input belongs to its first operator; these have some: %s",
                self.chosen,
                ", ".join(map(str, busy)),
            )

    def _receiver_of(self, edge: Edge) -> Operator:
        if edge.receiver is not None:
            return self.checkpoint.operator(edge.receiver)
        receivers = [self.chosen] if self.chosen else [op for op in self.checkpoint.operators if op.inputs]
        if len(receivers) != 1:
            raise UsageError("an edge needs `to`, unless exactly one operator has input in flight")
        return receivers[0]

    def settled_edges(self) -> list[Edge]:
        """The pairs, by id and without types, for another reading that must come to the same ones."""
        return [
            Edge(partition.operator.id, gate.operator.id, partition=partition.number, gate=gate.number)
            for gate, partition in self.pairing.senders.items()
        ]

    def receivers(self) -> list[Operator]:
        """The chosen operator, or else all that have input in flight."""
        return [self.chosen] if self.chosen else self._with_input()

    def _with_input(self) -> list[Operator]:
        fed = {gate.operator for gate, partition in self.pairing.senders.items() if outputs_of(partition)}
        found = [operator for operator in self.checkpoint.operators if operator.inputs or operator in fed]
        return sorted(found, key=lambda operator: operator.label)

    def sole_receiver(self) -> Operator | None:
        """None if nothing is in flight, and no operator is named."""
        receivers = self.receivers()
        if len(receivers) > 1:
            names = ", ".join(map(str, receivers))
            raise UsageError(f"several operators have input in flight; choose one with --operator: {names}")
        self.require_paired(self.chosen)
        named = {gate.operator for gate in self._edges}
        return receivers[0] if receivers else named.pop() if len(named) == 1 else None

    def input_of(self, operator: Operator) -> OperatorInput:
        """What is known to be the operator's. `require_paired` says whether that is all."""
        partitions = {gate.number: end for gate, end in self.pairing.senders.items() if gate.operator is operator}
        edges = {gate.number: edge for gate, edge in self._edges.items() if gate.operator is operator}
        metadata = self.checkpoint.metadata
        found = OperatorInput(
            operator.label,
            operator.id,
            operator.parallelism,
            operator.max_parallelism,
            metadata.checkpoint_id,
            name=operator.name,
            checkpoint=self.checkpoint,
            operator=operator,
            partitions=partitions,
            unsettled=bool(self.open_for(operator)),
        )
        if isinstance(self._gates, Gate):
            found.gates = dict.fromkeys([*found.gates_in_flight(), *edges] or [0], spec_of(self._gates))
        else:
            found.gates = gates_by_number(self._gates)
        found.gates |= {number: gate for number, edge in edges.items() if (gate := edge._described())}
        for number in sorted({*found.gates, *found.gates_in_flight()}):
            old = partitions[number].operator.parallelism if number in partitions else None
            new = (edges[number].senders if number in edges else None) or self._senders
            if (gate := found.gates.get(number, UNTYPED if new else None)) is None:
                continue
            if new and old is None and not gate.senders and number in found.gates_in_flight():
                raise UsageError(f"the sender of gate {number} is not known, so `senders` needs `from` in job.toml")
            if new and number in partitions and new > partitions[number].operator.max_parallelism:
                sender = partitions[number].operator
                raise UsageError(
                    f"{sender} cannot have {new} subtasks: its max parallelism is {sender.max_parallelism}"
                )
            found.gates[number] = apply_senders(gate, old, new)
        settle_layouts(found, flagged_first=metadata.version >= 5)
        prove_layouts(found)
        return found

    def open_for(self, operator: Operator | None) -> list[End]:
        """The unpaired partitions that may feed an operator, or any operator for None."""
        return [
            partition
            for partition, choices in self.pairing.open.items()
            if operator is None
            or any(gate.operator is operator for gate in choices if gate)
            or ((None in choices or not choices) and operator in possible_receivers(self.checkpoint, partition))
        ]

    def require_paired(self, operator: Operator | None) -> None:
        if partitions := self.open_for(operator):
            raise self.pairing.obstacle or PairingError(
                "\n".join(
                    [
                        "the checkpoint does not settle which sender feeds which gate:",
                        *(f"  {line}" for line in map(self.explain, partitions)),
                        "Fill in this job.toml, and pass it with --job:",
                        "",
                        self.template(),
                    ]
                )
            )

    def explain(self, partition: End) -> str:
        places = [_place(gate) for gate in self.pairing.open[partition]]
        verdict = f"may feed {', or '.join(places)}" if places else "fits no free gate: it may be damaged"
        return f"partition {partition.number} of {partition.operator} {verdict}"

    def template(self) -> str:
        """A `job.toml` with what is known, and blanks for the rest."""
        senders, unpaired = self.pairing.senders, self.pairing.open
        edges = [_edge_text(partition, _gate_lines(gate), self._edges.get(gate)) for gate, partition in senders.items()]
        edges += [_edge_text(partition, self._blank_lines(partition), None) for partition in unpaired]
        # A gate whose sender had nothing in flight needs a type all the same.
        taken = {*senders, *(gate for choices in unpaired.values() for gate in choices)}
        gates = [End(operator, number) for operator in self.checkpoint.operators for number in sorted(operator.inputs)]
        edges += [_edge_text(None, _gate_lines(gate), self._edges.get(gate)) for gate in gates if gate not in taken]
        if waiting := [gate for gate in gates if gate in taken and gate not in senders]:
            edges.append("".join(f"# Some edge must lead to {_place(gate)}.\n" for gate in waiting))
        return "\n".join(edges)

    def _blank_lines(self, partition: End) -> list[str]:
        choices = self.pairing.open[partition]
        operators = [gate.operator for gate in choices if gate]
        if None in choices or not choices:
            operators += possible_receivers(self.checkpoint, partition)
        names = [str(operator) for operator in dict.fromkeys(operators)]
        listed = ", ".join(names[:_MOST_CHOICES]) + (", ..." if len(names) > _MOST_CHOICES else "")
        return [
            f'to = ""  # fill in: {listed}',
            "gate = 0  # fill in, if that operator has several incoming edges",
        ]


def _place(gate: End | None) -> str:
    return f"gate {gate.number} of {gate.operator}" if gate else "a gate that has no input of its own in flight"


def _gate_lines(gate: End) -> list[str]:
    return [f"to = {_named(gate.operator)}", f"gate = {gate.number}"]


def _edge_text(partition: End | None, receiver: list[str], stated: Edge | None) -> str:
    sender = [f"from = {_named(partition.operator)}", f"partition = {partition.number}"] if partition else []
    settings = {name: getattr(stated, name, None) for name in ("type", "key", "key_as", "partitioner", "senders")}
    settings["partitioner"] = None if settings["partitioner"] == "hash" else settings["partitioner"]
    kept = [f"{name} = {_toml(value)}" for name, value in settings.items() if value is not None]
    kept += [] if settings["type"] else ['# type = "tuple<long,string>"', "# key = 1"]
    return "\n".join(["[[edge]]", *sender, *receiver, *kept, ""])


def _named(operator: Operator) -> str:
    if operator.uid and operator.uid.isprintable() and operator.uid == operator.uid.strip():
        return _toml(operator.uid)
    return _toml(operator.id) + (f"  # {operator.name:.40}" if operator.name.isprintable() and operator.name else "")


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
