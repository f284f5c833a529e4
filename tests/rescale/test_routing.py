"""Where the filter and the fan-out send records and control elements."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies, twin
from support.spills import by_channel, fan_out, native, segments
from support.twin.segments import BLOCK_SIZE

from spill import (
    ChannelStateFilteringHandler,
    FetchedChannelState,
    Gate,
    Rescale,
    SpillError,
    SpillingFanOutHandler,
    SpillingWithFilteringHandler,
)

LONGS = Gate("long", key=0)
TWIN_LONGS = twin.Gate("long", [()])
NUMBERS = [(0, 0, 0, b"".join(map(LONGS.encode, range(2000))))]


@st.composite
def rescales(draw):
    groups = draw(st.sampled_from([128, 1, 4, 7, 1000]))
    parallelisms = st.integers(1, min(groups, 4))
    return Rescale(draw(parallelisms), draw(parallelisms), groups)


@st.composite
def edges(draw, gates):
    gate = draw(gates)
    partitioner = draw(st.sampled_from(["hash", "hash", "rebalance", "global"]))
    senders = draw(st.none() | st.tuples(st.integers(1, 3), st.integers(1, 3)))
    return (gate if partitioner == "hash" else twin.Gate(gate.type))._replace(partitioner=partitioner, senders=senders)


def holder(gate, element, rescale, otherwise):
    """The old subtask that could have held an element."""
    fields = twin.decode_element(gate.type, element)
    if fields["kind"] != "record" or not gate.key:
        return otherwise
    code = twin.key_hash(gate.type, fields["value"], gate.key, gate.key_as, fields["row_kind"])
    return twin.owner(twin.key_group(code, rescale.max_parallelism), rescale.old, rescale.max_parallelism)


@st.composite
def jobs(draw, gates, most):
    """Gates, a rescale, and the buffers of their channels: cut anywhere, and interleaved."""
    rescale, gates = draw(rescales()), draw(st.lists(edges(gates), min_size=1, max_size=2))
    streams = {}
    for number, gate in enumerate(gates):
        channels = st.integers(0, gate.senders[0] - 1 if gate.senders else 1)
        elements = st.booleans().flatmap(
            {False: strategies.records(gate.type, gate.key), True: strategies.controls()}.get
        )
        for _ in range(draw(st.integers(1, most))):
            element = draw(elements)
            source = number, draw(channels), holder(gate, element, rescale, draw(st.integers(0, rescale.old - 1)))
            streams[source] = streams.get(source, b"") + element
    queues = {source: draw(strategies.buffers(data, max_cuts=4)) for source, data in streams.items()}
    order = draw(st.permutations([source for source, queue in queues.items() for _ in queue]))
    return gates, rescale, [(*source, queues[source].pop(0)) for source in order]


def assert_routed_like_the_twin(directory, gates, rescale, buffers, subtask):
    expected = twin.route(gates, rescale.old, rescale.new, rescale.max_parallelism, buffers)
    gates = list(map(native, gates))
    assert fan_out(directory, gates, rescale, buffers) == expected
    keep = ChannelStateFilteringHandler(gates, rescale, subtask % rescale.new)
    with SpillingWithFilteringHandler(directory, keep, max_file_size=50) as handler:
        for gate, channel, old_subtask, buffer in buffers:
            handler.recover((gate, channel), buffer, old_subtask)
        state = handler.finish()
    assert all(twin.split(body) for _, _, body in segments(state.reader()))
    assert by_channel(state) == expected[subtask % rescale.new]


@given(jobs(strategies.gates(), most=3), st.integers(0, 3))
def test_any_type_and_key_is_routed_like_the_twin(tmp_path, job, subtask):
    assert_routed_like_the_twin(tmp_path, *job, subtask)


@given(jobs(st.just(TWIN_LONGS), most=30), st.integers(0, 3))
def test_busy_channels_are_merged_like_the_twin(tmp_path, job, subtask):
    assert_routed_like_the_twin(tmp_path, *job, subtask)


@pytest.mark.parametrize("count", [255, 256, 257, 512, 2000])
def test_long_runs_of_records_keep_their_order(tmp_path, count):
    data = b"".join(map(LONGS.encode, range(count))) + twin.watermark(1) + LONGS.encode(-1)
    assert_routed_like_the_twin(tmp_path, [TWIN_LONGS], Rescale(1, 3), [(0, 0, 0, data)], 1)


def test_half_records_on_the_same_channel_of_two_gates_never_mix(tmp_path):
    gates = [Gate("string", key=0), Gate("string", key=0)]
    first, second = gates[0].encode("first", 1), gates[1].encode("other", 2)
    for cut in range(len(first) + 1):
        halves = [(0, 0, 0, first[:cut]), (1, 0, 0, second[:cut]), (0, 0, 0, first[cut:]), (1, 0, 0, second[cut:])]
        assert fan_out(tmp_path, gates, Rescale(1, 1), halves) == [{(0, 0): first, (1, 0): second}]


def merged(directory, arrivals):
    """What one new channel gets from (old channel, element)s of two old ones."""
    gate = Gate("long", key=0, senders=(2, 1))
    (channels,) = fan_out(directory, [gate], Rescale(1, 1), [(0, channel, 0, data) for channel, data in arrivals])
    return twin.split(channels.get((0, 0), b""))


def test_one_channels_watermark_cannot_make_a_merged_channels_record_late(tmp_path):
    record = LONGS.encode(1, timestamp=50)
    arrivals = [(0, LONGS.encode_watermark(100)), (1, record), (1, LONGS.encode_watermark(60))]
    assert merged(tmp_path, arrivals[:2]) == [record]
    assert merged(tmp_path, arrivals) == [record, twin.watermark(60)]


@pytest.mark.parametrize("senders", [3, 4, 5, 13, 64, 100])
def test_many_merged_channels_pass_the_lowest_of_their_latest_watermarks(tmp_path, senders):
    """Times go back too, and tie. Of those that tie, the first channel's passes, which its subpartition shows."""
    dice = random.Random(senders)
    channels = [dice.randrange(senders) for _ in range(30 * senders)]
    arrivals = [
        (0, channel, 0, twin.internal_watermark(dice.randrange(-9, 3 * senders), channel)) for channel in channels
    ]
    gate = twin.Gate("long", [()], senders=(senders, 1))
    expected = twin.route([gate], 1, 1, 128, arrivals)
    assert len(set(twin.split(expected[0][0, 0]))) > 10
    assert fan_out(tmp_path, [native(gate)], Rescale(1, 1), arrivals) == expected


def test_merged_channels_are_idle_only_while_both_are(tmp_path):
    idle, active = LONGS.encode_status(idle=True), LONGS.encode_status(idle=False)
    assert merged(tmp_path, [(0, idle), (0, idle), (1, idle), (0, active)]) == [active, active, idle, active]


def test_a_watermark_reaches_every_heir_that_waits_for_no_other_old_subtask(tmp_path):
    mark = twin.watermark(5)
    assert fan_out(tmp_path, [LONGS], Rescale(2, 5), [(0, 0, 0, mark)]) == [{(0, 0): mark}] * 2 + [{}] * 3


@pytest.mark.parametrize(
    "size", [BLOCK_SIZE - 22, BLOCK_SIZE - 21, BLOCK_SIZE - 20, 2 * BLOCK_SIZE - 21, 3 * BLOCK_SIZE]
)
def test_a_record_as_large_as_a_block_or_larger_than_a_file_stays_in_one_segment(tmp_path, size):
    gate = Gate("bytes", key=0)
    small, large = gate.encode(b"x"), gate.encode((bytes(range(251)) * 13_000)[:size])
    data = small + large + small
    keep = ChannelStateFilteringHandler([gate], Rescale(1, 1), 0)
    with SpillingWithFilteringHandler(tmp_path, keep, max_file_size=1000) as handler:
        for start in range(0, len(data), 32768):
            handler.recover((0, 0), data[start : start + 32768])
        with handler.finish() as state:
            assert [body for _, _, body in segments(state.reader())] == [small, large, small]


def test_a_key_function_routes_like_the_field_that_it_returns(tmp_path):
    by_field = Gate("tuple<long,string>", key=1)
    by_function = Gate("tuple<long,string>", key=lambda value: value[1], key_type="string")
    buffers = [(0, 0, 0, by_field.encode((number, f"user {number}"))) for number in range(50)]
    routed = fan_out(tmp_path, [by_function], Rescale(1, 3), buffers)
    assert all(routed)
    assert routed == fan_out(tmp_path, [by_field], Rescale(1, 3), buffers)


def test_a_key_group_function_replaces_the_hash(tmp_path):
    gate = Gate("long", key_group=lambda value: value % 4)
    routed = fan_out(tmp_path, [gate], Rescale(1, 2, 4), [(0, 0, 0, gate.encode(number)) for number in range(6)])
    assert routed == [{(0, 0): b"".join(map(gate.encode, numbers))} for numbers in ([0, 1, 4, 5], [2, 3])]
    assert [gate.owner(number, 2, 4) for number in range(4)] == [0, 0, 1, 1]


def test_a_channel_may_be_a_list_and_a_sole_old_subtask_left_out(tmp_path):
    record = LONGS.encode(1)
    with SpillingFanOutHandler(tmp_path, [LONGS], Rescale(1, 1)) as handler:
        handler.recover([0, 1], record[:6])
        handler.recover((0, 1), bytearray(record[6:]), 0)
        assert by_channel(handler.finish()[0]) == {(0, 1): record}


def test_a_fan_out_can_be_written_to_one_directory_in_ranges(tmp_path):
    for subtasks in (range(2), range(2, 5)):
        fan_out(tmp_path, [LONGS], Rescale(1, 5), NUMBERS, subtasks=subtasks, durable=True)
    stored = [by_channel(FetchedChannelState.open(tmp_path / f"subtask-{subtask}")) for subtask in range(5)]
    assert stored == twin.route([TWIN_LONGS], 1, 5, 128, NUMBERS)


@pytest.mark.parametrize("subtask", [1, 4])
def test_a_fan_out_refuses_a_durable_spill_in_its_way_or_past_its_parallelism(tmp_path, subtask):
    fan_out(tmp_path, [LONGS], Rescale(1, 5), NUMBERS, subtasks=range(subtask, subtask + 1), durable=True)
    with pytest.raises(SpillError, match=f"subtask-{subtask} holds a durable spill"):
        SpillingFanOutHandler(tmp_path, [LONGS], Rescale(1, 2))


def test_each_subtasks_spill_goes_with_its_own_last_grant(tmp_path):
    with SpillingFanOutHandler(tmp_path / "out", [LONGS], Rescale(1, 2)) as handler:
        states = handler.finish()
    states[0].close()
    assert os.listdir(tmp_path / "out") == ["subtask-1"]
    states[1].close()
    assert not os.listdir(tmp_path)
