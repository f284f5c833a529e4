"""What holds for the Kafka classes without confluent-kafka. The rest is in `live/test_live_kafka*.py`."""

import subprocess
import sys

import pytest

from spill import UnsupportedError, UsageError
from spill.recovery.kafka import KafkaActionStore, KafkaHandOff


def test_importing_does_not_load_the_client():
    program = "import sys, spill.recovery, spill.recovery.kafka; print('confluent_kafka' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    "make", [lambda: KafkaActionStore({}, "log"), lambda: KafkaHandOff({"group.id": "g"}, "orders", None, max)]
)
def test_a_missing_client_names_the_extra(monkeypatch, make):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(UnsupportedError, match=r"channel-spill\[kafka\]"):
        make()


def test_an_async_fold_is_refused_before_anything_connects(monkeypatch):
    async def fold(state, message):
        return state

    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(UsageError, match="the fold is a coroutine function"):
        KafkaHandOff({"group.id": "g"}, "orders", None, fold)
