"""A POJO as the key: the records show how its class hashes, or the gate is left without a key."""

import pytest
from support.command import DATA, assert_as_flink_delivered, spill
from support.delivered import lines_of
from support.tables import MemoryTable

from spill import Gate
from spill.records.gate import spec_of
from spill.sources.claims import Claim, FactOrigin
from spill.sources.operators import Receiver
from spill.sources.resolve import resolve_gates

TYPE = "pojo<id:long,book:pojo<desk:string,number:int,open:boolean,side:enum<BUY,SELL>>>"
ALL = "book.desk,book.number,book.open"


def trades(count, **fixed):
    books = ({"desk": f"d{n % 7}", "number": n, "open": n % 3 == 0, "side": "BUY"} | fixed for n in range(count))
    return [{"id": number, "book": book} for number, book in enumerate(books)]


def resolved(values, true_key, true_form, *, parallelism=3, type_=TYPE, subtasks=None, **stated):
    """The gate that is stated with the key `book`, when the records lie by the true key."""
    true, held = Gate(type_, true_key, key_as=true_form), {}
    for value in values:
        held.setdefault((true.owner(value, parallelism), 0), []).append(true.encode(value))
    table = MemoryTable({at: b"".join(data) for at, data in held.items() if subtasks is None or at[0] in subtasks})
    claim = Claim(FactOrigin.ARGUMENT, 0, spec_of(Gate(type_, "book", **stated)))
    return resolve_gates([claim], Receiver("totals", parallelism=parallelism, max_parallelism=128), table).gates[0]


def assert_unproved(gate, cause):
    assert (gate.is_keyed, gate.spec.is_keyed, bool(gate.why_keyed)) == (False, False, True)
    assert gate.unproved_key.startswith("gate 0 of totals: the hash of the key book is not proved: ")
    assert cause in gate.unproved_key


@pytest.mark.parametrize("form", ["record", "objects", "lombok"])
@pytest.mark.parametrize("key", [ALL, "book.open,book.desk,book.number", "book.number,book.desk", "book.number"])
def test_the_form_the_fields_and_their_order_are_found(key, form):
    gate = resolved(trades(100), key, form)
    assert (gate.spec.key, gate.spec.key_as, gate.unproved_key, gate.is_keyed) == (key, form, None, True)


def test_one_subtask_with_data_is_enough_though_coarse_keys_then_fit_by_chance():
    for subtask in range(3):
        assert resolved(trades(200, open=True), ALL, "objects", subtasks=[subtask]).spec.key == ALL


def test_the_stated_order_of_many_fields_is_found_and_so_is_one_field_of_them():
    names = [f"n{number}" for number in reversed(range(20))]
    type_ = f"pojo<book:pojo<{','.join(f'{name}:int' for name in names)}>>"
    values = [{"book": {name: (n + 1) ** 2 * (at + 3) % 1009 for at, name in enumerate(names)}} for n in range(80)]
    for key in ",".join(f"book.{name}" for name in names), "book.n4":
        assert resolved(values, key, "objects", type_=type_).spec.key == key


def test_a_stated_form_is_the_only_one_tried():
    assert resolved(trades(100), ALL, "lombok", key_as="lombok").spec.key == ALL
    assert_unproved(resolved(trades(100), ALL, "lombok", key_as="record"), "no usual hash")


def test_parallelism_1_proves_nothing():
    assert_unproved(resolved(trades(100), ALL, "record", parallelism=1), "parallelism 1")


def test_many_records_of_few_keys_prove_nothing():
    assert_unproved(resolved(trades(10) * 50, ALL, "record"), "too few different keys are in flight, only 10")


def test_a_hash_of_few_values_proves_nothing_though_the_other_fields_vary():
    assert_unproved(resolved(trades(100), "book.desk", "record"), "to rule out chance")


def test_a_later_candidate_needs_more_keys():
    assert resolved(trades(16), ALL, "record").is_keyed
    assert_unproved(resolved(trades(16), "book.open,book.number,book.desk", "lombok"), "to rule out chance")


def test_another_key_is_not_taken_for_the_pojo():
    values = [value | {"id": value["id"] * 7919 + 1} for value in trades(100)]
    assert_unproved(resolved(values, "id", None), "no usual hash")


def test_of_hashes_that_agree_on_every_record_the_likeliest_is_taken():
    assert resolved(trades(100, desk=None), "book.number,book.open", "record").spec.key == ALL


def rare_desks():
    """Past any sample, one trade with a desk: by whether the hashes with and without it have the same owner."""
    with_desk, without = Gate(TYPE, ALL, key_as="record"), Gate(TYPE, "book.number,book.open", key_as="record")
    return {with_desk.owner(rare, 3) == without.owner(rare, 3): rare for rare in trades(20)}


@pytest.mark.parametrize("key", [ALL, "book.number,book.open"])
def test_one_late_record_decides_between_hashes_that_agree_on_the_sample(key, monkeypatch):
    monkeypatch.setattr("spill.sources.pojo_keys._MOST_KEYS", 60)
    assert resolved([*trades(200, desk=None), rare_desks()[False]], key, "record").spec.key == key


def test_hashes_that_both_fit_and_would_route_one_record_differently_prove_nothing():
    gate = resolved([*trades(200, desk=None), rare_desks()[True]], ALL, "record")
    assert_unproved(gate, f"fit {ALL} as record as well as book.number,book.open as record")


TRADES = DATA / "jobs" / "java-record"
TRADE = (
    "pojo<tradeId:long,book:pojo<number:int,desk:string>,symbol:string,side:enum<BUY,SELL>,quantity:int,"
    "price:double,parentId:long>"
)


def test_a_java_record_is_routed_as_flink_routes_it_and_the_spills_carry_its_hash(tmp_path):
    options = "--parallelism", 5, "--out", tmp_path / "five"
    done = spill("rescale", TRADES / "job", "--type", TRADE, "--key", "book", *options)
    assert (done.status, "warning" in done.err) == (0, False), done.err
    expected = lines_of(TRADES / "expected.jsonl.gz")
    assert_as_flink_delivered(tmp_path / "five", 5, expected)
    assert spill("rescale", tmp_path / "five", "--parallelism", 2, "--out", tmp_path / "two").status == 0
    owners = {line["element"]: line["subtask"] for line in spill("cat", "--raw", tmp_path / "two").lines}
    assert owners == {line["element"]: line["owner"]["2"] for line in expected}


def test_an_unproved_key_stops_only_a_rescale(tmp_path):
    stated = TRADES / "job", "--type", TRADE, "--key", "book", "--key-as", "lombok"
    assert len(spill("cat", *stated).lines) == len(lines_of(TRADES / "expected.jsonl.gz"))
    verified = spill("verify", *stated)
    assert (verified.status, "Sound" in verified.out, "is not proved" in verified.err) == (0, False, True)
    refused = spill("rescale", *stated, "--parallelism", 5, "--out", tmp_path / "out")
    assert refused.status != 0
    assert "is not proved: no usual hash" in refused.err
    assert "book.number,book.desk" in refused.err


def test_a_wrong_order_gets_the_right_one_as_advice():
    refused = spill("verify", TRADES / "job", "--type", TRADE, "--key", "book.number,book.desk", "--key-as", "record")
    assert "would fit key book.desk,book.number with key_as record." in refused.out + refused.err
