"""What a subclass of a public class overrides is what the package uses."""

import pytest

from spill import (
    FetchedChannelState,
    Gate,
    Replay,
    Rescale,
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    read_batches,
    read_records,
)

LONGS = Gate("long")


class ThreeSendersBecomeOne(Gate):
    senders = (3, 1)


class SecondChannelOnly(FetchedChannelState):
    def reader(self, *, channels=None, start=None):
        return super().reader(channels=[(0, 1)], start=start)


class OwnConstructor(FetchedChannelState):
    def __init__(self):
        raise AssertionError("opening a spill runs no constructor of a subclass")


@pytest.fixture
def three_channels(tmp_path):
    with SpillingNoFilteringHandler(tmp_path, gates=[LONGS], durable=True) as handler:
        for channel in range(3):
            handler.recover((0, channel), LONGS.encode(channel))
        handler.finish().close()
    return tmp_path


def test_records_are_routed_by_the_senders_that_a_gate_says(tmp_path):
    gate = ThreeSendersBecomeOne("long", "*")
    with SpillingFanOutHandler(tmp_path, [gate], Rescale(1, 1)) as handler:
        for channel in range(3):
            handler.recover((0, channel), gate.encode(channel), 0)
        with handler.finish()[0] as state:
            assert [(record.channel, record.value) for record in read_records(state)] == [(0, 0), (0, 1), (0, 2)]


def test_a_state_is_read_through_its_own_reader(three_channels):
    with SecondChannelOnly.open(three_channels) as state, Replay(state) as replay:
        assert list(replay) == [((0, 1), LONGS.encode(1))]
        assert [record.value for record in read_records(state)] == [1]
        assert [list(batch.columns[0]) for batch in read_batches(state)] == [[1]]


def test_a_state_with_its_own_constructor_opens(three_channels):
    with OwnConstructor.open(three_channels) as state, OwnConstructor.from_files(state.files) as bare:
        assert (type(state), type(bare)) == (OwnConstructor, OwnConstructor)
        assert state.channels == bare.channels == [(0, 0), (0, 1), (0, 2)]
