"""NumPy's integers count as integers, and what comes back has Python's."""

import numpy as np
import pytest

from spill import Decoder, Gate, SpillingNoFilteringHandler, read_batches

TYPE = "tuple<long,string,int>"


@pytest.mark.parametrize("integer", [np.int64, np.uint8])
def test_a_gate_takes_them_everywhere(integer):
    gate = Gate(TYPE, [integer(2), integer(0)], senders=(integer(3), integer(2)))
    assert repr(gate) == repr(Gate(TYPE, [2, 0], senders=(3, 2)))
    for number in range(50):
        value = (integer(number), "a", integer(1))
        assert gate.encode(value, integer(5)) == gate.encode((number, "a", 1), 5)
        assert repr(gate.owner(value, integer(100), integer(200))) == repr(gate.owner(value, 100, 200))


def test_the_readers_take_them(scratch):
    gate, two = Gate("long"), np.int32(2)
    (record,) = Decoder({two: gate}).feed((two, two), gate.encode(1))
    assert repr(record) == "Record(gate=2, channel=2, timestamp=None, value=1, row_kind='insert')"
    with SpillingNoFilteringHandler(scratch) as handler:
        handler.recover((2, 0), gate.encode(1) * 3)
        with handler.finish() as state:
            assert list(map(len, read_batches(state, {two: gate}, batch_size=two))) == [2, 1]
