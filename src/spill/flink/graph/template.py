"""Tells the user what a pairing leaves open, and writes the `job.toml` that will settle it."""

from collections.abc import Callable, Mapping

from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.edge_tables import Setting, comment, edge_table, operator_setting
from spill.flink.graph.edges import Edge
from spill.flink.graph.ends import End
from spill.flink.graph.pairing import Pairing
from spill.flink.metadata.model import Operator

_MOST_CHOICES = 8
_UNSTATED = Edge()


def explain_unpaired(pairing: Pairing, partition: End) -> str:
    places = [_place(gate) for gate in pairing.unpaired[partition]]
    verdict = f"may feed {', or '.join(places)}" if places else "fits no free gate: it may be damaged"
    return f"partition {partition.number} of {partition.operator} {verdict}"


def job_template(
    checkpoint: Checkpoint, pairing: Pairing, stated: Mapping[End, Edge], receivers_of: Callable[[End], list[Operator]]
) -> str:
    """A `job.toml` with what is known, and blanks for the rest."""
    tables = []
    for gate, partition in pairing.senders.items():
        tables.append(_table([*_sender_settings(partition), *_receiver_settings(gate)], stated.get(gate, _UNSTATED)))
    for partition in pairing.unpaired:
        blanks = _blank_settings(receivers_of(partition))
        tables.append(_table([*_sender_settings(partition), *blanks], _UNSTATED))

    gates = [End(operator, number) for operator in checkpoint.operators for number in sorted(operator.inputs)]
    candidates = {gate for choices in pairing.unpaired.values() for gate in choices}
    reminders = []
    for gate in gates:
        if gate in pairing.senders:
            continue
        if gate in candidates:
            reminders.append(comment(f"Some edge must lead to {_place(gate)}.") + "\n")
        else:  # its sender had nothing in flight, and it needs a type all the same
            tables.append(_table(_receiver_settings(gate), stated.get(gate, _UNSTATED)))
    if reminders:
        tables.append("".join(reminders))
    return "\n".join(tables)


def _place(gate: End | None) -> str:
    return f"gate {gate.number} of {gate.operator}" if gate else "a gate that has no input of its own in flight"


def _sender_settings(partition: End) -> list[Setting]:
    return [operator_setting("from", partition.operator), Setting("partition", partition.number)]


def _receiver_settings(gate: End) -> list[Setting]:
    return [operator_setting("to", gate.operator), Setting("gate", gate.number)]


def _blank_settings(receivers: list[Operator]) -> list[Setting]:
    names = [str(operator) for operator in receivers[:_MOST_CHOICES]]
    if len(receivers) > _MOST_CHOICES:
        names.append("...")
    return [
        Setting("to", "", f"fill in: {', '.join(names)}"),
        Setting("gate", 0, "fill in, if that operator has several incoming edges"),
    ]


def _table(ends: list[Setting], stated: Edge) -> str:
    settings = [
        *ends,
        Setting("type", stated.type),
        Setting("key", stated.key),
        Setting("key_as", stated.key_as),
        Setting("hash", None if stated.hash == "flink" else stated.hash),
        Setting("partitioner", None if stated.partitioner == "hash" else stated.partitioner),
        Setting("senders", stated.senders),
    ]
    if not stated.type:
        settings += [Setting("type", None, 'type = "tuple<long,string>"'), Setting("key", None, "key = 1")]
    return edge_table(settings)
