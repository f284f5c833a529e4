"""`key_as` for classes and for SQL's columns, a key whose form is open, and how all those are stored."""

import json
import pickle
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest
from support import runs
from support.command import spill
from support.spills import resign

from spill import Gate, MismatchError, Rescale, SpillingFanOutHandler, UsageError
from spill.checkpoints import job as engine_job
from spill.records.gate import spec_of
from spill.recovery.action_keys import OwnedKeys

TRADE = "pojo<id:long,book:pojo<number:int,desk:string>>"
VALUE = {"id": 1, "book": {"desk": "a", "number": 5}}
SQL = "sql<name:string,n:int>"
ROWS = [(f"name {number}", number) for number in range(60)]


def hash_code(gate, value):
    return spec_of(gate).plan.hash_code(gate.encode(value)[5:])


@pytest.mark.parametrize(
    ("key_as", "desk", "code"),
    [
        ("record", "a", 31 * 97 + 5),
        ("record", None, 5),
        ("objects", "a", (31 + 97) * 31 + 5),
        ("lombok", "a", (59 + 97) * 59 + 5),
        ("lombok", None, (59 + 43) * 59 + 5),
    ],
)
def test_a_class_hashes_its_fields_in_the_order_of_the_key(key_as, desk, code):
    gate = Gate(TRADE, "book.desk,book.number", key_as=key_as)
    assert hash_code(gate, {"id": 1, "book": {"desk": desk, "number": 5}}) == code


@pytest.mark.parametrize(
    ("column", "java", "value"),
    [("string", "string", "zoë 🙂"), ("decimal(5,2)", "bigdecimal", Decimal("2.50")), ("date", "local_date", date.max)],
)
@pytest.mark.parametrize("key_as", ["field", "tuple", "row"])
def test_with_key_as_a_column_hashes_as_its_java_object(column, java, value, key_as):
    as_java = Gate(f"tuple<{java}>", 0, key_as=key_as)
    assert hash_code(Gate(f"sql<{column}>", 0, key_as=key_as), (value,)) == hash_code(as_java, (value,))
    assert hash_code(Gate(f"sql<{column}>", 0), (value,)) != hash_code(as_java, (value,))


@pytest.mark.parametrize(("key", "key_as"), [("book", None), ("book", "record"), ("*", "lombok")])
def test_an_open_key_reads_but_never_routes(key, key_as, tmp_path):
    gate = Gate(TRADE, key, key_as=key_as)
    assert (gate.key, gate.key_as, pickle.loads(pickle.dumps(gate))) == (key, key_as, gate)

    def rescale():
        with SpillingFanOutHandler(tmp_path / "out", [gate], Rescale(old=1, new=2)) as handler:
            handler.recover((0, 0), gate.encode(VALUE))

    for route in (lambda: gate.owner(VALUE, 2), lambda: gate.partition([], 2), rescale):
        with pytest.raises(UsageError, match=r"hashes by its class's own hashCode.*Name the fields"):
            route()


def test_a_settled_key_is_as_if_it_had_been_stated():
    stated = spec_of(Gate(TRADE, "book.number,book.desk", key_as="objects"))
    assert spec_of(Gate(TRADE, "book")).with_key(stated.key_paths, "objects") == stated


def test_what_a_key_function_returns_cannot_be_open():
    with pytest.raises(UsageError, match="Name the fields"):
        Gate("long", abs, key_type="pojo<a:int>", key_as="record")


def spills_of(directory, gate, values):
    with SpillingFanOutHandler(directory, [gate], Rescale(old=1, new=3), durable=True) as handler:
        handler.recover((0, 0), gate.encode_batch(values))
        for state in handler.finish().values():
            state.close()
    return json.loads((directory / "subtask-0/manifest.json").read_text())["gates"][0]


def owners_after_rescale(directory, out):
    assert spill("rescale", directory, "--parallelism", 5, "--out", out).status == 0
    return {tuple(line["value"]): line["subtask"] for line in spill("cat", out).lines}


def test_a_java_row_of_columns_is_stored_under_a_word_that_earlier_releases_refuse(tmp_path):
    gate = Gate(SQL, "name", key_as="row")
    assert spills_of(tmp_path / "in", gate, ROWS)["key_as"] == "java_row"
    assert owners_after_rescale(tmp_path / "in", tmp_path / "out") == {row: gate.owner(row, 5) for row in ROWS}


def test_the_key_as_that_earlier_releases_ignored_still_is_in_their_spills(tmp_path):
    gate = Gate(SQL, "name")
    spills_of(tmp_path / "in", gate, ROWS)
    for subtask in range(3):
        resign(tmp_path / f"in/subtask-{subtask}", lambda manifest: manifest["gates"][0].update(key_as="row"))
    assert owners_after_rescale(tmp_path / "in", tmp_path / "out") == {row: gate.owner(row, 5) for row in ROWS}


def test_and_so_it_is_in_their_checkpoints(tmp_path, monkeypatch):
    gate, stored_gate = Gate(SQL, "name"), engine_job._stored_gate
    with monkeypatch.context() as patch:
        patch.setattr(engine_job, "_stored_gate", lambda *pair: replace(stored_gate(*pair), key_as="row"))
        runs.write_checkpoint(tmp_path, runs.job(gate=gate), {(0, 0, 0): gate.encode_batch(ROWS)})
    with pytest.raises(MismatchError, match="key_as"):
        runs.restored(tmp_path, runs.job(gate=Gate(SQL, "name", key_as="row")))
    assert runs.restored(tmp_path, runs.job(gate=gate))


def test_a_logs_binary_key_keeps_its_group_and_its_name():
    keys = OwnedKeys(SQL, "row", "flink", None, None, 128, None)
    assert (keys.type_text, keys.identify(ROWS[0])[0]) == (f"{SQL} as row", Gate(SQL, "*").key_group(ROWS[0]))
    with pytest.raises(UsageError, match="cannot be wrapped as 'lombok'"):
        OwnedKeys("long", "lombok", "flink", None, None, 128, None)
