"""What the filter refuses: damaged elements, wrong types and keys, and the caller's mistakes."""

import os
import struct

import pytest
from support import twin
from support.spills import by_channel, fan_out

from spill import (
    ChannelStateFilteringHandler,
    CorruptionError,
    Gate,
    MismatchError,
    QuotaError,
    Rescale,
    SpillingFanOutHandler,
    SpillingWithFilteringHandler,
    UsageError,
)

LONGS = Gate("long", key=0)
RECORD = LONGS.encode(1)  # in key group 86 of 128
PLACE = f"gate 0, channel 2 of old subtask 0, offset {len(RECORD)} of the channel: "


def element(length, tag):
    return struct.pack(">iB", length, tag).ljust(4 + min(length, 40), b"\0")


@pytest.mark.parametrize("gate", [LONGS, Gate("long", partitioner="rebalance")])
@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (element(0, 1), "declares 0 bytes"),
        (element(-1, 1), "declares -1 bytes"),
        (element(2**30 + 1, 1), "declares 1073741825 bytes"),
        (element(2**31 - 1, 1), "declares 2147483647 bytes"),
        (element(2**30, 1), "only 44 of its 1073741828 bytes"),
        (element(9, 7), "unknown tag 7"),
        (element(9, 255), "unknown tag 255"),
        (element(8, 0), "tag 0 cannot have 8 bytes"),
        (element(8, 2), "tag 2 cannot have 8 bytes"),
        (element(30, 3), "tag 3 cannot have 30 bytes"),
        (element(4, 4), "tag 4 cannot have 4 bytes"),
        (element(1, 5), "tag 5 cannot have 1 bytes"),
        (element(14, 6), "tag 6 cannot have 14 bytes"),
        (RECORD[:3], "ends inside an element's length"),
        (RECORD[:4], "only 4 of its 13 bytes"),
        (RECORD[:-1], "only 12 of its 13 bytes"),
    ],
)
def test_damage_is_located_however_the_buffers_are_cut_and_leaves_nothing(tmp_path, gate, damaged, cause):
    data = RECORD + damaged
    for cut in range(len(RECORD), len(RECORD) + 7):
        with pytest.raises(CorruptionError, match=f"{PLACE}.*{cause}"):
            fan_out(tmp_path / "out", [gate], Rescale(1, 2), [(0, 2, 0, data[:cut]), (0, 2, 0, data[cut:])])
        assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ("tuple<long>", "3 are left over"),
        ("tuple<long,string,int>", "field 2 needs more bytes than remain"),
        ("tuple<long,boolean,short>", "field 1 is neither 0 nor 1"),
        ("tuple<long,bytes>", "field 1 declares more than the bytes that remain"),
        ("pojo<id:long>", "the value does not start with a POJO's flag"),
    ],
)
def test_a_wrong_type_is_refused_with_the_field_at_fault(tmp_path, stated, cause):
    buffers = [(0, 0, 0, twin.record("tuple<long,string>", (1, "ab")))]
    with pytest.raises(MismatchError, match=f"does not fit the record's 11 bytes: {cause}"):
        fan_out(tmp_path, [Gate(stated, key=0)], Rescale(1, 2), buffers)


@pytest.mark.parametrize("new", [2, 3])
@pytest.mark.parametrize("gate", [LONGS, Gate("long", key=int, key_type="long")])
def test_a_key_that_contradicts_the_old_subtask_is_refused(tmp_path, gate, new):
    owned = next(number for number in range(99) if LONGS.owner(number, 2) == 0)
    with pytest.raises(MismatchError, match=f"{PLACE}.*key group 86, .* groups 0 to 63"):
        fan_out(tmp_path, [gate], Rescale(2, new), [(0, 2, 0, LONGS.encode(owned) + RECORD)])
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("group", [-1, 128, 1.0, None])
def test_a_key_group_function_must_give_a_key_group(tmp_path, group):
    with pytest.raises(UsageError, match="not one of 0 to 127"):
        fan_out(tmp_path, [Gate("long", key_group=lambda _: group)], Rescale(1, 2), [(0, 0, 0, RECORD)])


def test_finish_cannot_succeed_after_a_key_function_raised(tmp_path):
    gate = Gate("long", key=lambda value: value // 0, key_type="long")
    with SpillingFanOutHandler(tmp_path, [gate], Rescale(1, 2)) as handler:
        with pytest.raises(ZeroDivisionError):
            handler.recover((0, 0), RECORD)
        with pytest.raises(UsageError, match=r"it failed.*by zero"):
            handler.finish()
    assert not os.listdir(tmp_path)


def test_calls_after_finish_do_not_claim_that_the_spill_is_gone(tmp_path):
    with SpillingWithFilteringHandler(tmp_path, ChannelStateFilteringHandler([LONGS], Rescale(2, 1), 0)) as handler:
        handler.recover((0, 0), RECORD, 1)
        state = handler.finish()
        for old_subtask in (1, 1, None):
            with pytest.raises(UsageError, match="it has finished"):
                handler.recover((0, 0), RECORD, old_subtask)
    assert by_channel(state) == {(0, 0): RECORD}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((0, 0, None), "needs old_subtask"),
        ((0, 0, 2), "old_subtask must be from 0 to 1"),
        ((0, 0, ""), "old_subtask must be from 0 to 1"),
        ((0, 3, 1), "by its senders, must be from 0 to 2"),
        ((0, -1, 1), "a channel is ChannelInfo"),
        ((1, 0, 1), "gate 1 has data, but no Gate"),
    ],
)
def test_a_buffer_from_nowhere_is_refused(tmp_path, source, cause):
    with pytest.raises(UsageError, match=cause):
        fan_out(tmp_path, [Gate("long", key=0, senders=(3, 2))], Rescale(2, 3), [(*source, RECORD)])


def test_a_hash_gate_needs_a_key_only_to_be_rescaled(tmp_path):
    assert fan_out(tmp_path, [Gate("long")], Rescale(2, 2), [(0, 0, 1, RECORD)]) == [{}, {(0, 0): RECORD}]
    with pytest.raises(UsageError, match="gate 0 needs a key"):
        ChannelStateFilteringHandler([Gate("long")], Rescale(2, 3), 0)


def test_max_bytes_counts_all_subtasks_together(tmp_path):
    data = b"".join(map(LONGS.encode, range(20)))
    assert all(fan_out(tmp_path, [LONGS], Rescale(1, 2), [(0, 0, 0, data)], max_bytes=len(data)))
    with pytest.raises(QuotaError):
        fan_out(tmp_path, [LONGS], Rescale(1, 2), [(0, 0, 0, data)], max_bytes=len(data) - 1)


def test_the_largest_parallelism_routes(tmp_path):
    owner = LONGS.owner(1, 32768, 32768)
    routed = fan_out(tmp_path, [LONGS], Rescale(1, 32768, 32768), [(0, 0, 0, RECORD)], subtasks=range(owner, owner + 1))
    assert routed == [{(0, 0): RECORD}]


@pytest.mark.parametrize("numbers", [(1, 1, 32769), (1, 129, 128), (129, 1, 128), (0, 1), (1, 0), (1, 2.0), (True, 2)])
def test_a_parallelism_out_of_range_is_refused(numbers):
    with pytest.raises(UsageError, match="whole number from 1 to"):
        Rescale(*numbers)


@pytest.mark.parametrize("subtasks", [range(0), range(4), range(-1, 2), range(0, 3, 2), [0]])
def test_subtasks_outside_the_rescale_are_refused(tmp_path, subtasks):
    with pytest.raises(UsageError, match=r"within range\(3\)"):
        SpillingFanOutHandler(tmp_path, [LONGS], Rescale(1, 3), subtasks=subtasks)
