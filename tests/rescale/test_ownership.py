"""The handlers under each hash, under tables of owners, and on forward and broadcast edges."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import by_channel, fan_out, native

from spill import (
    ChannelStateFilteringHandler,
    Gate,
    MismatchError,
    Rescale,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
    UsageError,
)
from spill._segment import SegmentEncoder
from spill.records.gate import gates_by_number
from spill.rescale.routing import Routing
from spill.store.channel import ChannelInfo

GROUP = Gate("int", key=0, hash="identity")
SWAP = Rescale(2, 2, 4, old_owners=[0, 1, 0, 1], new_owners=[1, 0, 0, 1])
KEY_TYPES = {
    "flink": ["string", "long", "int", "bytes"],
    "kafka": ["string", "bytes", "short", "int", "long"],
    "identity": ["byte", "short", "int", "long"],
}
# A type around a key, the key's path, and a value around a key.
SHAPES = [
    ("{}", (), lambda key: key),
    ("tuple<long,{},double>", (1,), lambda key: (7, key, 0.5)),
    ("tuple<string,tuple<{},bytes>>", (1, 0), lambda key: ("é", (key, b"abc"))),
    ("row<{},string>", (0,), lambda key: (key, None)),
]


@st.composite
def rescales(draw):
    groups, sides = draw(st.sampled_from([1, 4, 7, 12])), []
    for _ in range(2):
        has_table = draw(st.sampled_from([True, True, False]))
        count = draw(st.integers(1, 4 if has_table else min(4, groups)))
        table = st.lists(st.integers(0, count - 1), min_size=groups, max_size=groups).map(tuple)
        sides.append((count, draw(table) if has_table else None))
    (old, old_table), (new, new_table) = sides
    return old, new, groups, (old_table, new_table)


@st.composite
def jobs(draw, hash):
    """A keyed gate and one without a key, a rescale, and their buffers: cut anywhere, and interleaved."""
    old, _, groups, tables = change = draw(rescales())
    key_type, (shape, path, around) = draw(st.sampled_from(KEY_TYPES[hash])), draw(st.sampled_from(SHAPES))
    senders = draw(st.sampled_from([None, (2, 2), (2, 1), (2, 3)]))
    keyed = twin.Gate(shape.format(key_type), [path], senders=senders, hash=hash)
    keyless = twin.Gate("long", partitioner=draw(st.sampled_from(["rebalance", "global"])))
    keys = st.integers(0, groups - 1) if hash == "identity" else strategies.keyed_values(twin.parse(key_type), [()])
    streams = {}

    def add(gate, holder, element):
        source = gate, draw(st.integers(0, 1)), draw(st.integers(0, old - 1)) if holder is None else holder
        streams[source] = streams.get(source, b"") + element

    for kind in draw(st.lists(st.sampled_from(["keyed", "keyed", "control", "control", "keyless"]), max_size=40)):
        if kind == "keyed":
            value = around(draw(keys))
            holder = twin.owner(twin.group_of_record(keyed, value, 0, groups), old, groups, tables[0])
            add(0, holder, twin.record(keyed.type, value))
        elif kind == "control":
            add(draw(st.sampled_from([0, 0, 1])), None, draw(strategies.controls()))
        else:
            add(1, None, twin.record("long", len(streams)))
    queues = {source: draw(strategies.buffers(data, max_cuts=3)) for source, data in streams.items()}
    order = draw(st.permutations([source for source, queue in queues.items() for _ in queue]))
    return [keyed, keyless], change, [(*source, queues[source].pop(0)) for source in order]


@pytest.mark.parametrize("hash", KEY_TYPES)
@given(data=st.data())
def test_each_hash_and_any_tables_route_like_the_twin(tmp_path, hash, data):
    gates, (old, new, groups, tables), buffers = data.draw(jobs(hash))
    expected = twin.route(gates, old, new, groups, buffers, tables)
    gates, rescale = list(map(native, gates)), Rescale(old, new, groups, old_owners=tables[0], new_owners=tables[1])
    assert fan_out(tmp_path, gates, rescale, buffers) == expected
    subtask = data.draw(st.integers(0, new - 1))
    with SpillingWithFilteringHandler(tmp_path, ChannelStateFilteringHandler(gates, rescale, subtask)) as handler:
        for gate, channel, old_subtask, buffer in buffers:
            handler.recover((gate, channel), buffer, old_subtask)
        assert by_channel(handler.finish()) == expected[subtask]


def test_the_twins_kafka_hash_gives_the_figures_of_kafkas_own_tests():
    for key, signed in {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}.items():
        assert twin.kafka_partition("bytes", key, 2**31) == signed % 2**31


@pytest.mark.parametrize("gate", [GROUP, Gate("int", key_group=lambda value: value)], ids=["native", "function"])
@pytest.mark.parametrize("sound", [0, 1, 255, 256, 3000])
def test_a_record_that_the_old_table_gave_to_another_subtask_is_found_anywhere_in_a_run(tmp_path, gate, sound):
    data = gate.encode(2) * sound + gate.encode(1) + gate.encode(0) * 10
    with pytest.raises(MismatchError, match=f"offset {9 * sound} .*key group 1, .* gave to subtask 1"):
        fan_out(tmp_path, [gate], SWAP, [(0, 0, 0, data)])


def test_a_new_table_alone_moves_records_and_merges_watermarks(tmp_path):
    early, late = twin.watermark(5), twin.watermark(9)
    buffers = [(0, 0, 0, GROUP.encode(0) + late), (0, 0, 1, GROUP.encode(1) + early)]
    routed = fan_out(tmp_path, [GROUP], SWAP, buffers)
    assert routed == [{(0, 0): GROUP.encode(1) + early}, {(0, 0): GROUP.encode(0) + early}]


@pytest.mark.parametrize(("gates", "message"), [([Gate("int")], "needs a key"), ([], "no Gate describes it")])
def test_a_new_table_alone_needs_each_gates_key(tmp_path, gates, message):
    with pytest.raises(UsageError, match=message):
        fan_out(tmp_path, gates, SWAP, [(0, 0, 0, GROUP.encode(0))])


def test_a_subtask_that_owned_nothing_holds_no_watermark_back(tmp_path):
    rescale, mark = Rescale(3, 1, 2, old_owners=[2, 0]), twin.watermark(5)
    assert fan_out(tmp_path, [GROUP], rescale, [(0, 0, 0, mark), (0, 0, 2, mark)]) == [{(0, 0): mark}]


def test_a_valve_is_kept_until_its_last_old_subtask_has_passed():
    rescale = Rescale(3, 2, 4, old_owners=[0, 2, 1, 0], new_owners=[0, 0, 1, 1])
    encoders = [SegmentEncoder(lambda *_: None, 1 << 16, 1 << 20) for _ in range(2)]
    routing = Routing(gates_by_number([GROUP]), rescale, range(2), encoders, 1 << 20)
    routing.lane(ChannelInfo(0, 0), 0).feed(twin.watermark(1))
    for old_subtask, waiting in ((1, [(0, 0), (0, 1)]), (2, [(0, 0)]), (3, [])):
        routing.retire(old_subtask)
        assert list(routing._valves) == waiting


def test_a_table_is_kept_in_one_form_however_it_was_given():
    as_dict = Rescale(2, 2, 4, old_owners={3: 1, 2: 0, 1: 1, 0: 0}, new_owners=np.array([1, 0, 0, 1]))
    assert len({SWAP, as_dict, pickle.loads(pickle.dumps(SWAP)), replace(SWAP)}) == 1
    assert as_dict.new_owners == (1, 0, 0, 1)
    assert Rescale(2, 2, 4, old_owners=[0, 0, 1, 1]) == Rescale(2, 2, 4) != SWAP


def test_a_rescale_that_was_pickled_without_tables_has_none():
    pickled = b"\x80\x02cspill.rescale.ownership\nRescale\n)\x81](K\x02K\x05K\x80eb."
    assert pickle.loads(pickled) == Rescale(2, 5)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"old_owners": [0, 1]}, "`old_owners=` has 2 key groups, but the max parallelism is 4"),
        ({"new_owners": [0, 1, 2, 0]}, "`new_owners=` gives key group 2 to 2, not to a subtask from 0 to 1"),
    ],
)
def test_a_bad_table_is_refused_by_its_name(tables, message):
    with pytest.raises(UsageError, match=message):
        Rescale(2, 2, 4, **tables)


def test_a_table_for_a_verbatim_spill_needs_to_know_whose_the_spill_is(tmp_path):
    with pytest.raises(UsageError, match="`owners=` needs `subtask=`"):
        SpillingNoFilteringHandler(tmp_path, parallelism=2, max_parallelism=4, owners=[0, 1, 0, 1])


@pytest.mark.parametrize(
    ("partitioner", "rescale"), [("forward", Rescale(2, 2)), ("broadcast", Rescale(2, 2)), ("broadcast", SWAP)]
)
def test_an_edge_that_nothing_changes_keeps_every_element_in_place(tmp_path, partitioner, rescale):
    data = GROUP.encode(3) + twin.watermark(1) + twin.record_attributes(True)
    routed = fan_out(tmp_path, [Gate("int", partitioner=partitioner)], rescale, [(0, 1, 1, data)])
    assert routed == [{}, {(0, 1): data}]


def test_each_subtask_merges_its_own_copies_of_a_broadcast_when_the_senders_change(tmp_path):
    gate, record = Gate("int", partitioner="broadcast", senders=(2, 1)), GROUP.encode(3)
    buffers = [(0, 0, 0, twin.watermark(9)), (0, 1, 0, record + twin.watermark(5)), (0, 1, 1, record)]
    routed = fan_out(tmp_path, [gate], Rescale(2, 2), buffers)
    assert routed == [{(0, 0): record + twin.watermark(5)}, {(0, 0): record}]


@pytest.mark.parametrize(
    ("partitioner", "senders", "rescale", "message"),
    [
        ("forward", None, Rescale(2, 3), "cannot change from 2 to 3"),
        ("forward", None, Rescale(2, 1), "cannot change from 2 to 1"),
        ("forward", None, SWAP, "stay behind while key groups move"),
        ("forward", (2, 3), Rescale(2, 2), "each subtask has one sender"),
        ("broadcast", None, Rescale(1, 3), "cannot change from 1 to 3"),
        ("broadcast", None, Rescale(2, 1), "cannot change from 2 to 1"),
    ],
)
def test_an_unclear_change_is_refused_only_if_the_edge_has_data(tmp_path, partitioner, senders, rescale, message):
    gates = [Gate("int", partitioner=partitioner, senders=senders)]
    with pytest.raises(UsageError, match=f"gate 0 is a {partitioner} edge with data in flight.*{message}"):
        fan_out(tmp_path, gates, rescale, [(0, 0, 0, GROUP.encode(0))])
    assert fan_out(tmp_path, gates, rescale, []) == [{}] * rescale.new
