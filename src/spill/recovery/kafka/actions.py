"""The action log on a topic. An entry is a message, with its key and value as they are."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from spill.errors import UsageError
from spill.recovery.kafka.client import Client
from spill.recovery.kafka.topic import Topic
from spill.recovery.store_thread import wait_for_jobs_of
from spill.runtime._exclusion import Mutex

_READER_DEFAULTS = {
    # The client demands a group, but a reader never joins it or commits to it.
    "group.id": "spill-action-log",
    # The client's own defaults read 64 MiB ahead, and pause for a second whenever that is reached.
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 50,
}
_READER = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    # Any other choice jumps over deleted entries without a word, and their actions would run again.
    "auto.offset.reset": "error",
}


class KafkaActionStore:
    """An `ActionStore` on a Kafka topic. Threads may share it, but a forked process makes its own.

    Args:
        config: confluent-kafka's settings, with at least "bootstrap.servers".
        topic: The topic's name. It must exist.
        timeout: The seconds of silence from the cluster after which a call fails.
    """

    def __init__(self, config: Mapping[str, Any], topic: str, *, timeout: float = 30.0) -> None:
        if not 0.1 <= timeout <= 3600:
            raise UsageError(f"timeout must be from 0.1 to 3600 seconds, not {timeout}")
        self._client = client = Client(config, topic)
        self._timeout = timeout
        self._lock = Mutex()
        # A mistyped name must not become an empty log.
        existing = {"allow.auto.create.topics": False}
        durable = {"acks": "all", "delivery.report.only.error": False, "message.timeout.ms": int(timeout * 1000)}
        self._clients: tuple[Any, Topic] | None = (
            client.make(client.kafka.Producer, {"linger.ms": 0, "enable.idempotence": True}, existing | durable),
            Topic(client, timeout),
        )
        try:
            self._partitions()
        except BaseException:
            self.close()
            raise

    def append(self, key: bytes, value: bytes | None) -> tuple[int, int]:
        """Add an entry durably, and return its partition and offset. See `ActionStore.append`."""
        return self._append([(key, value)])[0]

    def append_many(self, entries: Sequence[tuple[bytes, bytes | None]]) -> list[tuple[int, int]]:
        """Add entries durably, and return the partition and offset of each. If this raises, some may be stored.

        Args:
            entries: The key and value of each.
        """
        return self._append(entries)

    def identity(self) -> str:
        """Return the topic's id as it is now. It is empty on a broker that has no such ids."""
        return self._open()[1].identity()

    def offsets(self) -> dict[int, tuple[int, int]]:
        """Return each partition's first offset, and the one past its last."""
        return self._bounds(self._partitions())

    def read(self, partition: int, start: int, end: int) -> Iterator[tuple[int, bytes, bytes | None]]:
        """Yield the entries in a range of offsets. See `ActionStore.read`."""
        if start >= end:
            return
        client, doing = self._client, f"reading offsets {start} to {end}"
        first, last = self._bounds([partition])[partition]
        if start < first or end > last:
            raise client.failure(doing, f"the log holds only {first} to {last}", partition)
        consumer = client.make(client.kafka.Consumer, _READER_DEFAULTS, _READER)
        try:
            with client.errors(doing, partition):
                consumer.assign([client.at(partition, start)])
            position = start
            while position < end:
                client.require_own_process()
                with client.errors(doing, partition):
                    message = self._next(consumer, end)
                if message is None:
                    raise client.failure(doing, f"timed out at {position}, after {self._timeout:g} s", partition)
                if message.offset() >= end:
                    return
                position = message.offset() + 1
                yield message.offset(), message.key() or b"", message.value()
        finally:
            if not client.forked:
                consumer.close()

    def trim(self, partition: int, offset: int) -> None:
        """Delete the entries before an offset. See `ActionStore.trim`.

        A topic that is only compacted forbids that, and keeps them.
        """
        # Kafka takes -1 for "all".
        if offset > 0:
            self._open()[1].delete_before(partition, offset)

    def close(self) -> None:
        """Disconnect. Safe to repeat."""
        wait_for_jobs_of(self)
        # Nothing is left to deliver, and the clients disconnect with their last reference.
        self._clients = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _append(self, entries: Sequence[tuple[bytes, bytes | None]]) -> list[tuple[int, int]]:
        # Before the lock, which a thread of the parent may have held at the fork.
        self._client.require_own_process()
        with self._client.errors("appending"):
            reports = self._lock.run(self._produce, entries)
        return [self._place(reports.get(number)) for number in range(len(entries))]

    def _produce(self, entries: Sequence[tuple[bytes, bytes | None]]) -> dict[int, tuple[Any, Any]]:
        """The delivery reports that came in time, by the entry's number."""
        producer, _ = self._open()
        reports: dict[int, tuple[Any, Any]] = {}

        def note(number: int, error: Any, message: Any) -> None:
            reports[number] = error, message

        # The client looks for expired messages once a second, and its report says more than ours could.
        patience = self._timeout + 2
        try:
            for number, (key, value) in enumerate(entries):
                producer.produce(self._client.topic, value, key, on_delivery=partial(note, number))
        except Exception:
            producer.flush(patience)  # so that no entry lands after the error
            raise
        producer.flush(patience)
        return reports

    def _place(self, report: tuple[Any, Any] | None) -> tuple[int, int]:
        client = self._client
        if report is None:
            raise client.failure("appending", f"no answer in {self._timeout:g} s")
        error, message = report
        partition, offset = message.partition(), message.offset()
        if error is not None:
            raise client.failure("appending", error, partition if partition is not None and partition >= 0 else None)
        if offset is None or offset < 0:
            raise client.failure("appending", "the broker did not say at which offset it put the entry", partition)
        return partition, offset

    def _open(self) -> tuple[Any, Topic]:
        self._client.require_own_process()
        if self._clients is None:
            raise self._client.failure("connecting", "the store is closed")
        return self._clients

    def _partitions(self) -> list[int]:
        client, (producer, _) = self._client, self._open()
        with client.errors("listing partitions"):
            found = producer.list_topics(client.topic, timeout=self._timeout).topics[client.topic]
        if found.error is not None:
            raise client.failure("listing partitions", found.error)
        return sorted(found.partitions)

    def _bounds(self, partitions: list[int]) -> dict[int, tuple[int, int]]:
        return self._open()[1].bounds(partitions)

    def _next(self, consumer: Any, end: int) -> Any:
        """An entry, or news of the log's end at or past `end`, or None after the timeout.

        Compaction and transactions leave offsets without an entry, so one at `end - 1` may never come.
        """
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            message = consumer.poll(left)
            if message is None:
                continue
            if message.error() is None:
                return message
            if not self._client.has_code(message.error(), "_PARTITION_EOF"):
                raise self._client.kafka.KafkaException(message.error())
            if message.offset() >= end:
                return message
        return None
