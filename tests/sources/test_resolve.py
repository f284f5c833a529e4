"""The resolver alone: claims and records in memory go in, and gates come out."""

import logging
from dataclasses import FrozenInstanceError

import pytest
from support.tables import MemoryTable

from spill import Gate, UnsupportedError, UsageError
from spill.records.gate import spec_of
from spill.sources.claims import Claim, FactOrigin
from spill.sources.null_flags import NullFlags
from spill.sources.operators import Receiver, Sender
from spill.sources.resolve import resolve_gates
from spill.sources.resolved import FactOrigins

JOB, ARGUMENT, JAR, PLAN, MANIFEST, CHECKPOINT, DATA, NOWHERE = FactOrigin
TOTALS = Receiver("totals", parallelism=2, max_parallelism=128)
ORDERS = Sender("orders", "orders", partition=0, max_parallelism=16)


def describing(origin, *arguments, gate=0, **options):
    return Claim(origin, gate, spec_of(Gate(*arguments, **options)))


def resolve(*claims, held=None, null_flags=NullFlags.AS_STATED):
    return resolve_gates(claims, TOTALS, MemoryTable({(0, 0): b""} if held is None else held), null_flags)


def only_gate(*claims, **options):
    (gate,) = resolve(*claims, **options).gates.values()
    return gate


def at_owners(gate, values):
    held = {(0, 0): b"", (1, 0): b""}
    for value in values:
        held[gate.owner(value, 2), 0] += gate.encode(value)
    return held


def test_a_gate_with_data_and_no_claim_is_undescribed():
    gate = only_gate()
    assert (gate.title, gate.in_flight, gate.spec, gate.doubt) == ("gate 0 of totals", True, None, None)
    assert set(gate.origins) == {NOWHERE}


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(("first", "winner"), [(0, "long"), (1, "int"), (2, "string")])
def test_the_best_origin_wins_whatever_the_order(order, first, winner):
    claims = [describing(JOB, "long", 0), describing(ARGUMENT, "int", 0), describing(MANIFEST, "string", 0)][first:]
    gate, best = only_gate(*order(claims)), claims[0].origin
    assert gate.spec.type == winner
    assert gate.origins == FactOrigins(type=best, key=best, partitioner=best, layout=best)


def test_a_key_is_not_taken_from_a_description_that_lost():
    gate = only_gate(describing(ARGUMENT, "tuple<long,long>"), describing(MANIFEST, "tuple<long,long>", 1))
    assert (gate.is_keyed, gate.spec.key, gate.origins.key) == (False, None, NOWHERE)


@pytest.mark.parametrize("origin", [JAR, PLAN])
def test_a_stated_type_keeps_the_key_that_the_job_has_under_the_same_type(origin):
    known = describing(origin, "tuple<long,nullable_list<int>>", 0, key_as="row")
    gate = only_gate(describing(ARGUMENT, "tuple<long,list<int>>"), known)
    assert (gate.spec.type, gate.spec.key, gate.spec.key_as) == ("tuple<long,list<int>>", "0", "row")
    assert gate.origins == FactOrigins(type=ARGUMENT, key=origin, partitioner=origin, layout=ARGUMENT)


def test_a_key_of_the_job_means_nothing_under_another_type():
    assert not only_gate(describing(JOB, "tuple<long,rest>"), describing(JAR, "tuple<long,long>", 0)).is_keyed


def test_a_stated_type_keeps_the_partitioner_or_the_routing_code_of_the_job():
    stated = describing(JOB, "long")
    assert only_gate(stated, describing(PLAN, "rest", partitioner="broadcast")).partitioner == "broadcast"
    gate = only_gate(stated, describing(JAR, "rest", key_group=lambda value: value[-1]))
    assert (gate.spec.type, gate.origins.key) == ("long", JAR)
    assert gate.spec.group_of_bytes(128)((0x0105).to_bytes(8)) == 5


@pytest.mark.parametrize("true_type", ["row<id:long,name:string>", "sql<id:bigint,name:string>"])
def test_the_records_choose_between_the_two_rows_that_one_text_spells(true_type):
    held = at_owners(Gate(true_type, "id"), [(number, "a") for number in range(9)])
    pasted = describing(JOB, "ROW<`id` BIGINT, `name` STRING>", "id")
    assert only_gate(pasted, held=held, null_flags=NullFlags.PREFER_PLAIN).spec.type == true_type


def test_a_pasted_row_type_keeps_the_key_of_the_plan():
    planned = describing(PLAN, "sql<id:bigint,name:string>", "name")
    assert only_gate(describing(JOB, "ROW<`id` BIGINT, `name` STRING>"), planned).spec == planned.spec


@pytest.mark.parametrize("stated", [{"key": 1}, {"partitioner": "rebalance"}])
def test_a_stated_key_or_partitioner_wins_over_that_of_the_job(stated):
    ours = describing(JOB, "tuple<long,long>", **stated)
    assert only_gate(ours, describing(JAR, "tuple<long,long>", 0)).spec == ours.spec


def test_the_records_do_not_choose_the_null_flags_of_a_type_from_the_jar():
    gate = only_gate(describing(JAR, "list<int>"), null_flags=NullFlags.PREFER_FLAGGED)
    assert (gate.spec.type, gate.origins.layout) == ("list<int>", JAR)


def test_each_fact_has_its_own_origin():
    gate = only_gate(
        Claim(JOB, 0, new_senders=5),
        describing(ARGUMENT, "rest", partitioner="rebalance"),
        Claim(CHECKPOINT, 0, sender=ORDERS, old_senders=3),
    )
    assert (gate.spec.senders, gate.sender, gate.typed_spec) == ((3, 5), ORDERS, None)
    assert gate.origins == FactOrigins(partitioner=ARGUMENT, sender=CHECKPOINT, old_senders=CHECKPOINT, new_senders=JOB)


def test_only_data_or_a_description_makes_a_gate():
    gates = resolve(
        describing(JOB, "long", gate=7),
        Claim(JOB, 4, new_senders=2),
        Claim(CHECKPOINT, None, why_keyed="it has keyed state"),
        held={(0, 2): b""},
    ).gates
    assert [(number, gate.in_flight, gate.why_keyed) for number, gate in gates.items()] == [
        (2, True, "it has keyed state"),
        (7, False, "it has keyed state"),
    ]


def test_an_edge_without_a_key_contradicts_keyed_state():
    keyed = Claim(CHECKPOINT, None, why_keyed="totals has keyed state")
    assert only_gate(describing(JOB, "long"), keyed).key_contradiction is None
    gate = only_gate(describing(JOB, "long", partitioner="global"), keyed)
    assert gate.key_contradiction == "gate 0 is said to be a global edge, but totals has keyed state"


def test_an_unsupported_description_is_an_error_only_if_it_wins():
    later = Claim(MANIFEST, 0, unsupported="a later release wrote this")
    assert only_gate(later, describing(ARGUMENT, "long")).spec.type == "long"
    with pytest.raises(UnsupportedError, match="a later release wrote this"):
        resolve(later, Claim(JOB, 0, new_senders=2))


@pytest.mark.parametrize(
    ("claims", "new"),
    [
        ([], 4),
        ([Claim(ARGUMENT, None, new_senders=5)], 5),
        ([Claim(ARGUMENT, None, new_senders=5), Claim(JOB, 0, new_senders=6)], 6),
    ],
)
def test_an_edges_senders_win_over_the_argument_and_that_over_the_gates(claims, new):
    assert only_gate(describing(ARGUMENT, "long", senders=(3, 4)), *claims).spec.senders == (3, new)


def test_senders_stay_as_they_were_unless_others_are_asked_for():
    stored = Claim(MANIFEST, 0, old_senders=3)
    assert only_gate(stored).spec is None
    assert only_gate(stored, describing(JOB, "long")).spec.senders == (3, 3)
    assert only_gate(stored, Claim(ARGUMENT, None, new_senders=1)).spec.senders == (3, 1)


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        (
            [describing(ARGUMENT, "long", senders=(4, 4)), Claim(CHECKPOINT, 0, old_senders=3)],
            "said to have had 4 senders, but it had 3",
        ),
        ([Claim(ARGUMENT, None, new_senders=2)], "the sender of gate 0 is not known"),
        (
            [Claim(JOB, 0, new_senders=17), Claim(CHECKPOINT, 0, sender=ORDERS, old_senders=3)],
            "orders cannot have 17 subtasks: its max parallelism is 16",
        ),
    ],
)
def test_impossible_senders_are_refused_before_any_record_is_read(claims, message):
    table = MemoryTable({(0, 0): b""})
    with pytest.raises(UsageError, match=message):
        resolve_gates([*claims, describing(MANIFEST, "row<long,rest>")], TOTALS, table)
    assert table.reads == 0


def test_the_count_of_senders_is_guessed_only_where_needed_and_the_warning_is_returned(caplog):
    seen, asked = Claim(DATA, 0, old_senders=3), Claim(ARGUMENT, None, new_senders=2)
    with caplog.at_level(logging.DEBUG):
        gates, warnings = resolve(seen, asked)
    assert (gates[0].spec.senders, gates[0].origins.old_senders) == ((3, 2), DATA)
    assert warnings == ("the spills do not say how many senders gate 0 had; taking 3 from their channels",)
    assert caplog.records == []
    for claims, senders in [
        ([seen, describing(JOB, "long")], None),
        ([seen, asked, Claim(MANIFEST, 0, old_senders=8)], (8, 2)),
        ([seen, describing(ARGUMENT, "long", senders=(8, 1))], (8, 1)),
    ]:
        gates, warnings = resolve(*claims)
        assert (gates[0].spec.senders, warnings) == (senders, ())


@pytest.mark.parametrize("rule", [NullFlags.PREFER_PLAIN, NullFlags.PREFER_FLAGGED])
@pytest.mark.parametrize("flagged", [False, True])
def test_the_records_choose_whether_a_list_has_null_flags(flagged, rule):
    stated = describing(JOB, "list<long>")
    written = Gate(str(stated.spec.value_type.with_null_flags(everywhere=True)) if flagged else "list<long>")
    held = {(0, 0): written.encode([1, 2, 3])}
    gate = only_gate(stated, held=held, null_flags=rule)
    assert (gate.spec.type, gate.origins.type, gate.origins.layout) == (written.type, JOB, DATA if flagged else JOB)
    assert only_gate(stated, held=held).spec.type == "list<long>"


def test_the_keys_prove_that_a_row_is_wider_than_was_stated():
    written = Gate(f"row<{','.join(['long'] * 9)}>", key=0)
    held = at_owners(written, [(n * 7919, *range(8)) for n in range(100)])
    gate = only_gate(describing(ARGUMENT, "row<long,rest>", 0), held=held)
    assert (gate.spec.type, gate.doubt) == ("row<long,rest(6)>", None)
    assert (gate.origins.type, gate.origins.layout) == (ARGUMENT, DATA)


def test_a_layout_that_nothing_proves_stays_in_doubt():
    written = Gate("row<long,long>", key=0)
    gate = only_gate(describing(JOB, "row<long,rest>"), held=at_owners(written, [(n, n) for n in range(100)]))
    assert (gate.spec.type, gate.origins.layout, gate.doubt.refuted) == ("row<long,rest>", JOB, False)
    assert gate.doubt.text.startswith("gate 0 of totals: `rest` leaves the layout of row<long,rest> unproved")


def test_no_record_is_read_for_a_whole_type_or_an_idle_gate():
    table = MemoryTable({(0, 0): b""})
    claims = [describing(JOB, "tuple<long,string>", 1), describing(JOB, "row<list<long>,rest>", gate=1)]
    resolve_gates(claims, TOTALS, table, NullFlags.PREFER_FLAGGED)
    assert table.reads == 0


def test_the_result_repeats_and_cannot_be_changed():
    claims = [describing(JOB, "long", 0), Claim(CHECKPOINT, 0, sender=ORDERS, old_senders=3)]
    gates = resolve(*claims).gates
    assert gates == resolve(*claims).gates
    assert claims[0].spec.senders is None
    with pytest.raises(TypeError):
        gates[1] = gates[0]
    with pytest.raises(FrozenInstanceError):
        gates[0].spec = None
    with pytest.raises(FrozenInstanceError):
        gates[0].spec.senders = None
