"""The library's introductory examples."""

from support.spills import by_channel

from spill import (
    ChannelInfo,
    ChannelStateFilteringHandler,
    Gate,
    Rescale,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
)


def test_spill_a_buffer_and_read_it_back(tmp_path):
    directory, delivered = tmp_path / "spill", []
    with SpillingNoFilteringHandler(directory) as handler:
        handler.recover(ChannelInfo(gate=0, channel=3), b"in flight")
        state = handler.finish()

    with state, state.reader() as reader:
        for segment in reader:
            delivered.append((segment.channel, segment.read()))
            segment.commit()
        with reader.snapshot() as snapshot, snapshot.reader() as rest:
            assert not list(rest)

    assert delivered == [(ChannelInfo(0, 3), b"in flight")]
    assert not directory.exists()


def test_only_the_new_owner_keeps_a_record(tmp_path):
    gates = [Gate("tuple<long,string,double>", key=1)]
    buffer = gates[0].encode((7, "zoë", 2.5), timestamp=1700000000000)
    for subtask in range(5):
        keep = ChannelStateFilteringHandler(gates, Rescale(old=1, new=5, max_parallelism=128), subtask=subtask)
        with SpillingWithFilteringHandler(tmp_path, keep) as handler:
            handler.recover(ChannelInfo(0, 1), buffer, old_subtask=0)
            state = handler.finish()
        assert by_channel(state) == ({(0, 1): buffer} if subtask == gates[0].owner((7, "zoë", 2.5), 5) else {})
