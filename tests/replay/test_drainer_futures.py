"""An `accept` that returns a future has not delivered yet, and other callbacks may not put their work off."""

from concurrent.futures import CancelledError, Future
from unittest.mock import Mock

import pytest
from support.engines import Engine
from support.spills import write

from spill import Drainer, UsageError

# All alike, so that only their identity tells them apart.
BUFFERS = [((0, 0), b"same")] * 3


@pytest.fixture
def state(scratch):
    with write(scratch, [(0, 0, b"same" * 3)]) as state:
        yield state


class Courier:
    """Channels that deliver when the test says so."""

    def __init__(self):
        self.sent, self.arrived = [], []

    def wait_for_room(self, channel, timeout):
        return True

    def accept(self, channel, data):
        self.sent.append((future := Future(), (channel, data)))
        return future

    def deliver(self):
        future, buffer = self.sent.pop(0)
        self.arrived.append(buffer)
        future.set_result(None)


def test_a_checkpoint_is_refused_while_a_buffer_is_neither_queued_nor_on_disk(state, scratch):
    courier = Courier()
    with state, Drainer(state, courier, buffer_size=4) as drainer:
        assert drainer.wait()
        for missing in (3, 2, 1):
            with pytest.raises(UsageError, match=f"would lack {missing} buffers"):
                drainer.checkpoint(lambda: courier.arrived)
            courier.deliver()
        with drainer.checkpoint(lambda: courier.arrived) as rest:
            assert list(rest) == BUFFERS
    assert not scratch.exists()


def test_queued_may_give_the_buffers_that_are_under_way(state):
    courier = Courier()
    with Drainer(state, courier, buffer_size=4) as drainer:
        drainer.wait()
        courier.deliver()
        with drainer.checkpoint(lambda: courier.arrived + [buffer for _, buffer in courier.sent]) as rest:
            assert list(rest) == BUFFERS


@pytest.mark.parametrize(
    ("fail", "error"), [(lambda future: future.set_exception(KeyError()), KeyError), (Future.cancel, CancelledError)]
)
def test_a_future_that_fails_after_the_drain_fails_the_wait_and_the_checkpoint(state, caplog, fail, error):
    courier = Courier()
    with Drainer(state, courier, buffer_size=4) as drainer:
        drainer.wait()
        fail(courier.sent[1][0])
        assert "a buffer was not delivered" in caplog.text
        for call in (drainer.wait, lambda: drainer.checkpoint(list)):
            with pytest.raises(error):
                call()


def test_nothing_is_delivered_behind_a_future_that_has_failed(state):
    (failed := Future()).set_exception(ConnectionError())
    channels = Mock(**{"wait_for_room.return_value": True, "accept.return_value": failed})
    with Drainer(state, channels, buffer_size=4) as drainer, pytest.raises(ConnectionError):
        drainer.wait()
    assert channels.accept.call_count == 1


def test_a_mocks_result_is_no_future(state):
    with Drainer(state, channels := Mock(), buffer_size=4) as drainer:
        assert drainer.wait()
    assert [call.args for call in channels.accept.call_args_list] == BUFFERS


def never_run():
    yield


async def never_run_either():
    yield


@pytest.mark.parametrize(
    ("name", "result", "kind"),
    [
        ("wait_for_room", Future, "future"),
        ("wait_for_room", never_run, "generator"),
        ("accept", never_run, "generator"),
        ("accept", never_run_either, "generator"),
    ],
)
def test_a_callback_that_puts_its_work_off_stops_the_drainer_and_loses_nothing(state, name, result, kind):
    engine = Engine(capacity=100)
    setattr(engine, name, lambda *arguments: result())
    with Drainer(state, engine, buffer_size=4) as drainer:
        with pytest.raises(UsageError, match=f"{name} returned a {kind}"):
            drainer.wait()
        with drainer.checkpoint(engine.queued) as rest:
            assert list(rest) == BUFFERS
