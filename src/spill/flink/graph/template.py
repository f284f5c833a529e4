"""Tells the user what a pairing leaves open, and writes the `job.toml` that will settle it."""

import json
from collections.abc import Mapping

from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.edges import Edge
from spill.flink.graph.ends import End
from spill.flink.graph.pairing import Pairing, candidate_receivers
from spill.flink.metadata.model import Operator

_MOST_CHOICES = 8
_UNSTATED = Edge()


def explain_unpaired(pairing: Pairing, partition: End) -> str:
    places = [_place(gate) for gate in pairing.unpaired[partition]]
    verdict = f"may feed {', or '.join(places)}" if places else "fits no free gate: it may be damaged"
    return f"partition {partition.number} of {partition.operator} {verdict}"


def job_template(checkpoint: Checkpoint, pairing: Pairing, stated: Mapping[End, Edge]) -> str:
    """A `job.toml` with what is known, and blanks for the rest."""
    tables = []
    for gate, partition in pairing.senders.items():
        tables.append(_table([*_sender_lines(partition), *_receiver_lines(gate)], stated.get(gate, _UNSTATED)))
    for partition in pairing.unpaired:
        blanks = _blank_lines(candidate_receivers(checkpoint, pairing, partition))
        tables.append(_table([*_sender_lines(partition), *blanks], _UNSTATED))

    gates = [End(operator, number) for operator in checkpoint.operators for number in sorted(operator.inputs)]
    candidates = {gate for choices in pairing.unpaired.values() for gate in choices}
    reminders = []
    for gate in gates:
        if gate in pairing.senders:
            continue
        if gate in candidates:
            reminders.append(f"# Some edge must lead to {_place(gate)}.\n")
        else:  # its sender had nothing in flight, and it needs a type all the same
            tables.append(_table(_receiver_lines(gate), stated.get(gate, _UNSTATED)))
    if reminders:
        tables.append("".join(reminders))
    return "\n".join(tables)


def _place(gate: End | None) -> str:
    return f"gate {gate.number} of {gate.operator}" if gate else "a gate that has no input of its own in flight"


def _sender_lines(partition: End) -> list[str]:
    return [f"from = {_operator_text(partition.operator)}", f"partition = {partition.number}"]


def _receiver_lines(gate: End) -> list[str]:
    return [f"to = {_operator_text(gate.operator)}", f"gate = {gate.number}"]


def _blank_lines(receivers: list[Operator]) -> list[str]:
    names = [str(operator) for operator in receivers[:_MOST_CHOICES]]
    if len(receivers) > _MOST_CHOICES:
        names.append("...")
    return [
        f'to = ""  # fill in: {", ".join(names)}',
        "gate = 0  # fill in, if that operator has several incoming edges",
    ]


def _table(end_lines: list[str], stated: Edge) -> str:
    settings = {
        "type": stated.type,
        "key": stated.key,
        "key_as": stated.key_as,
        "hash": None if stated.hash == "flink" else stated.hash,
        "partitioner": None if stated.partitioner == "hash" else stated.partitioner,
        "senders": stated.senders,
    }
    lines = ["[[edge]]", *end_lines]
    lines += [f"{name} = {_toml(value)}" for name, value in settings.items() if value is not None]
    if not stated.type:
        lines += ['# type = "tuple<long,string>"', "# key = 1"]
    return "\n".join(lines) + "\n"


def _operator_text(operator: Operator) -> str:
    """Its uid if that can be typed, or else its id, with its name as a comment."""
    uid, name = operator.uid, operator.name
    if uid and uid.isprintable() and uid == uid.strip():
        return _toml(uid)
    comment = f"  # {name:.40}" if name and name.isprintable() else ""
    return _toml(operator.id) + comment


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
