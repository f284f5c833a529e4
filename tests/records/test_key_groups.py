"""The native hash against vectors from real Flink, and against the twin."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import fan_out, native

from spill import Gate, Rescale


def from_json(type_, value):
    if value is not None and type_.children:
        return tuple(map(from_json, type_.children, value))
    return float(value) if value is not None and type_.name in ("float", "double") else value


def vectors():
    _, *rows = (Path(__file__).parents[1] / "data" / "keygroups.tsv").read_text(encoding="utf-8").splitlines()
    assert len(rows) > 250
    for row in rows:
        type_, value, _, *numbers = row.split("\t")
        value, gate = from_json(twin.parse(type_), json.loads(value)), Gate(type_, key="*")
        if type_.startswith("tuple") and None in value:
            # A tuple cannot be sent with a null number in it, but a key can be made of a row's null fields.
            gate = Gate(type_.replace("tuple", "row", 1), key=list(range(len(value))), key_as="tuple")
        yield row, gate, value, *map(int, numbers)


def test_a_gate_gives_flinks_key_group_and_owner():
    for row, gate, value, groups, group, parallelism, subtask in vectors():
        assert (gate.key_group(value, groups), gate.owner(value, parallelism, groups)) == (group, subtask), row


def test_the_filter_keeps_a_record_for_flinks_owner(tmp_path):
    for row, gate, value, groups, group, parallelism, subtask in vectors():
        record = gate.encode(value)
        # With one old subtask for each key group, the filter also refuses any other group.
        rescale, subtasks = Rescale(groups, parallelism, groups), range(subtask, subtask + 1)
        assert fan_out(tmp_path, [gate], rescale, [(0, 0, group, record)], subtasks=subtasks) == [{(0, 0): record}], row


@given(strategies.gates(), st.data())
def test_any_key_hashes_like_the_twin(gate, data):
    value = data.draw(strategies.keyed_values(gate.type, gate.key))
    code = twin.key_hash(gate.type, value, gate.key, gate.key_as)
    assert native(gate).key_group(value, 32767) == twin.key_group(code, 32767)


def test_a_key_function_can_hash_as_a_row():
    gate = Gate("long", key=str, key_type="string", key_as="row")
    assert gate.key_group(7, 32767) == twin.key_group(twin.hash_code("row<string>", ("7",)), 32767)
