"""Many keys tried on one sample."""

import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.checkpoints import Operator, write_checkpoint
from support.spills import native

from spill import Gate, MismatchError, UsageError, operations
from spill.records import spec as specs
from spill.records.gate import spec_of
from spill.records.keys import MAX_PARALLELISM
from spill.rescale.key_trials import KeyTrials
from spill.scan.sampling import SampledRecord
from spill.sources.operators import Receiver

ALONE = Receiver(parallelism=1, max_parallelism=MAX_PARALLELISM)
AVRO = """avro<{"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"},
    {"name": "user", "type": ["null", "string"]}, {"name": "kind", "type": {"type": "enum", "name": "K",
    "symbols": ["A", "B"]}}]}>"""


def assert_hashes_as_its_gate(gate, elements):
    spec = spec_of(gate)
    sample = [SampledRecord(0, len(element), element, None, 0) for element in elements]
    key = ((),) if gate.key == "*" else spec.key_paths
    (fit,) = KeyTrials(spec, ALONE, sample).fitting([key], spec.hash, [spec.key_as])
    assert fit.spec == spec
    assert fit.groups == [spec.plan.key_group(record.value(), MAX_PARALLELISM) for record in sample]


@given(strategies.gates(), st.sampled_from([None, "field", "row", "tuple", "objects", "lombok"]), st.data())
def test_a_tried_key_hashes_as_a_gate_with_that_key_does(drawn, form, data):
    gate = native(drawn)
    with suppress(UsageError):
        gate = Gate(gate.type, gate.key, key_as=form)
    if gate.key == "*" or () not in spec_of(gate).key_paths:
        records = strategies.records(drawn.type, drawn.key)
        assert_hashes_as_its_gate(gate, data.draw(st.lists(records, min_size=1, max_size=3)))


@pytest.mark.parametrize("key", ["n", "user", "user,n"])
def test_avro_fields_hash_as_their_gate_does(key):
    gate = Gate(AVRO, key)
    assert_hashes_as_its_gate(gate, [gate.encode({"n": 7, "user": user, "kind": "B"}) for user in ("zoë", None)])


@pytest.mark.parametrize(("key", "hash"), [(0, "kafka"), (1, "kafka"), (0, "identity")])
def test_the_other_hashes_do_too(key, hash):
    gate = Gate("sql<bigint,string>", key, hash=hash)
    assert_hashes_as_its_gate(gate, [gate.encode((7, "zoë"))])


def test_the_whole_row_is_hashed_with_its_kind():
    assert_hashes_as_its_gate(Gate("row<long>", "*"), [twin.record("row<long>", (7,), None, 3)])


@pytest.mark.parametrize(
    ("type_", "key"),
    [("row<{}>", "170"), ("row<{}>", "3,170"), ("sql<{}>", "3,170"), ("tuple<row<{}>>", "0.170")],
)
def test_a_wide_type_is_compiled_only_a_few_times_to_find_its_key(tmp_path, monkeypatch, type_, key):
    is_nested = type_.startswith("tuple")
    gate, chance = Gate(type_.format(",".join(["bigint" if "sql" in type_ else "long"] * 200)), key), random.Random(1)
    rows = [tuple(chance.getrandbits(60) for _ in range(200)) for _ in range(80)]
    parts = gate.partition([(row,) for row in rows] if is_nested else rows, 4, 128)
    sink = Operator("sink", 4, input={(subtask, 0, 0): part for subtask, part in enumerate(parts)})
    checkpoint = write_checkpoint(tmp_path, [Operator("source"), sink])
    sizes, compile_plan = [], specs.compile_plan

    def counted(root, *arguments):
        sizes.append(root.count_fields())
        return compile_plan(root, *arguments)

    monkeypatch.setattr(specs, "compile_plan", counted)
    with pytest.raises(MismatchError, match=rf"would fit key {key}\.$"):
        operations.rescale(checkpoint, tmp_path / "out", 3, gates=Gate(gate.type, "0.1" if is_nested else 1))
    assert sum(sizes) < 40 * 200
