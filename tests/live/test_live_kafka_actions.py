"""The action log on a real Kafka broker."""

import asyncio
import random
import signal
import traceback
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer
from kafka_groups import PATIENCE, until
from support.contracts.actions import ActionLogContract, never, returning

from spill import StoreError, UsageError
from spill.recovery import ActionLog
from spill.recovery.kafka import KafkaActionStore

pytestmark = pytest.mark.xdist_group("servers")


class TestActionLog(ActionLogContract):
    @pytest.fixture
    def open_store(self, kafka, stack):
        topic = kafka.topic(2)
        return lambda: stack.enter_context(KafkaActionStore(kafka.config, topic))


@contextmanager
def frozen(kafka):
    kafka.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        kafka.process.send_signal(signal.SIGCONT)


class TestActionStore:
    def test_a_read_ends_where_the_last_offsets_hold_no_entry(self, kafka):
        topic = kafka.topic()
        producer = Producer(kafka.config | {"transactional.id": topic})
        producer.init_transactions(PATIENCE)
        with KafkaActionStore(kafka.config, topic) as store:
            store.append(b"first", b"1")
            producer.begin_transaction()
            producer.produce(topic, b"2", b"aborted")
            producer.flush(PATIENCE)
            assert store.append(b"behind an open transaction", None) == (0, 2)
            assert store.offsets() == {0: (0, 3)}
            producer.abort_transaction(PATIENCE)
            until(lambda: store.offsets() == {0: (0, 4)})
            entries = [(0, b"first", b"1"), (2, b"behind an open transaction", None)]
            assert [list(store.read(0, 0, end)) for end in (0, 2, 3, 4)] == [[], entries[:1], entries, entries]

    @pytest.mark.parametrize(("start", "end"), [(1, 3), (2, 4)])
    def test_a_read_outside_the_log_is_refused(self, kafka, start, end):
        with KafkaActionStore(kafka.config | {"auto.offset.reset": "earliest"}, kafka.topic()) as store:
            for _ in range(3):
                store.append(b"key", b"value")
            store.trim(0, 2)
            with pytest.raises(StoreError, match=r"partition 0: .* holds only 2 to 3"):
                list(store.read(0, start, end))

    def test_a_start_that_is_deleted_just_as_the_read_begins_is_not_skipped(self, kafka, monkeypatch):
        with KafkaActionStore(kafka.config | {"auto.offset.reset": "earliest"}, kafka.topic()) as store:
            store.append(b"key", b"1"), store.append(b"key", b"2")
            before = store.offsets()
            store.trim(0, 1)
            monkeypatch.setattr(store, "_bounds", lambda partitions: before)
            with pytest.raises(StoreError, match=r"partition 0: .*out of range"):
                list(store.read(0, 0, 2))

    def test_a_compacted_topic_is_left_to_its_own_retention(self, kafka):
        with KafkaActionStore(kafka.config, kafka.topic(1, {"cleanup.policy": "compact"})) as store:
            store.append(b"key", b"value")
            store.trim(0, 1)
            assert store.offsets() == {0: (0, 1)}

    def test_an_entry_that_the_broker_refuses_is_an_error(self, kafka):
        with KafkaActionStore(kafka.config | {"acks": 0}, kafka.topic(1, {"max.message.bytes": "1000"})) as store:
            with pytest.raises(StoreError, match=r"partition 0: appending: .*too large"):
                store.append(b"key", bytes(2000))
            assert store.append(b"key", b"small") == (0, 0)

    @pytest.mark.parametrize(
        ("client", "topic", "size"),
        [
            ({"message.max.bytes": 1000}, {}, 20_000),
            ({}, {"max.message.bytes": "1000"}, 20_000),
            ({"queue.buffering.max.kbytes": 16}, {}, 50_000),
            ({}, {"max.message.bytes": "1000", "cleanup.policy": "compact"}, 20_000),
            ({"message.max.bytes": 10**9}, {}, 3_000_000),
            ({"compression.type": "zstd"}, {"max.message.bytes": "50000"}, 300_000),
        ],
    )
    def test_a_result_past_any_limit_is_recorded_in_parts(self, kafka, client, topic, size):
        result = random.Random(1).randbytes(size)
        with KafkaActionStore(kafka.config | client, kafka.topic(3, topic)) as store:
            log = ActionLog(store, "long")
            assert log.run(1, 1, "e", "a", lambda _: result) == result
            log.trim([marker := log.marker()])
            assert ActionLog(store, "long", [marker]).run(1, 1, "e", "a", never) == result
            keys = [key for n, span in store.offsets().items() for _, key, _ in store.read(n, *span)]
        # Compaction keeps one message for each key.
        assert len(set(keys)) == len(keys) > 2

    @pytest.mark.parametrize(
        ("client", "topic"), [({}, {"max.message.bytes": "1000"}), ({"queue.buffering.max.messages": 7}, {})]
    )
    def test_a_shared_commit_past_any_limit_is_recorded(self, kafka, client, topic):
        async def run_all():
            return await asyncio.gather(*(log.run_async(key, 1, "e", "a", returning(key)) for key in keys))

        keys = list(range(200))
        with KafkaActionStore(kafka.config | client, kafka.topic(2, topic)) as store:
            log = ActionLog(store, "long")
            assert asyncio.run(run_all()) == keys
            log.trim([marker := log.marker()])
            again = ActionLog(store, "long", [marker])
            assert [again.run(key, 1, "e", "a", never) for key in keys] == keys

    def test_a_topic_that_was_made_anew_takes_no_marker_of_the_old_one(self, kafka):
        topic = kafka.topic()
        with KafkaActionStore(kafka.config, topic) as before:
            before.append(b"key", b"1")
            marker = (old := ActionLog(before, "long")).marker()
            kafka.make_anew(topic)
            with KafkaActionStore(kafka.config, topic) as store:
                store.append(b"key", b"1"), store.append(b"key", b"2")
                with pytest.raises(StoreError, match="another log, or one that was made anew"):
                    ActionLog(store, "long").trim([marker])
                with pytest.raises(StoreError, match="made anew while it was open"):
                    old.trim([marker])
                assert store.offsets() == {0: (0, 2)}

    def test_a_missing_topic_is_an_error_and_is_not_created(self, kafka):
        with pytest.raises(StoreError, match=r"topic 'mistyped': .*Unknown topic"):
            KafkaActionStore(kafka.config, "mistyped", timeout=2)
        assert "mistyped" not in kafka.admin.list_topics(timeout=PATIENCE).topics

    def test_a_silent_broker_times_out(self, kafka, monkeypatch):
        with KafkaActionStore(kafka.config, kafka.topic(), timeout=2) as store:
            store.append(b"key", b"value")
            bounds = store.offsets()
            with frozen(kafka):
                with pytest.raises(StoreError, match="appending"):
                    store.append(b"key", b"value")
                with pytest.raises(StoreError, match="partition 0: listing offsets"):
                    list(store.read(0, 0, 1))
                monkeypatch.setattr(store, "_bounds", lambda partitions: bounds)
                with pytest.raises(StoreError, match=r"partition 0: .*timed out at 0"):
                    list(store.read(0, 0, 1))

    def test_an_error_shows_no_secret(self, kafka):
        secret = "open-sesame"
        with pytest.raises(UsageError, match=r"security\.protocol") as caught:
            KafkaActionStore(kafka.config | {"sasl.password": secret, "security.protocol": secret}, "log")
        assert secret not in "".join(traceback.format_exception(caught.value))
