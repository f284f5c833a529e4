"""A consumer group on a fresh topic, and the members of a job in it."""

import json
import time
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition
from support.contracts.handoff import Unreliable

from spill.recovery.kafka import KafkaHandOff
from spill.recovery.sqlite.snapshots import SqliteSnapshotStore

PATIENCE = 60
KEYS = "abc"
CLASSIC = {"heartbeat.interval.ms": 100, "session.timeout.ms": 10_000}
PROTOCOLS = {
    "eager": CLASSIC,
    "cooperative": CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


class Group:
    """A fresh topic, and the offsets of a group of the same name."""

    def __init__(self, kafka, stack, partitions):
        self.topic = kafka.topic(partitions)
        self.config = kafka.config | {"group.id": self.topic, "fetch.wait.max.ms": 20}
        self.ends = dict.fromkeys(range(partitions), 0)
        self._consumer = stack.enter_context(closing(Consumer(self.config)))
        self._producer = Producer(kafka.config)

    def commit(self, offsets):
        self._consumer.commit(offsets=[TopicPartition(self.topic, *at) for at in offsets.items()], asynchronous=False)

    def committed(self):
        places = self._consumer.committed([TopicPartition(self.topic, n) for n in self.ends], PATIENCE)
        return {place.partition: place.offset for place in places if place.offset >= 0}

    def produce(self, count):
        for partition, end in self.ends.items():
            for offset in range(end, end + count):
                self._producer.produce(self.topic, b"", KEYS[offset % len(KEYS)], partition)
            self.ends[partition] += count
        assert self._producer.flush(PATIENCE) == 0

    def make_anew(self, kafka):
        kafka.make_anew(self.topic)
        self.ends, self._producer = {0: 0}, Producer(kafka.config)

    def expected(self):
        step = len(KEYS)
        return {(n, key): list(range(at, end, step)) for n, end in self.ends.items() for at, key in enumerate(KEYS)}


def until(condition, *members):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        if not any([member.poll(0.01) for member in members]):
            time.sleep(0.005)


class Job:
    """Members of one group, which share their snapshots. `folded` has the (partition, offset) of each fold."""

    def __init__(self, kafka, stack, directory, partitions=1):
        self.group, self.path = Group(kafka, stack, partitions), directory / "state.db"
        self.store = Unreliable(stack.enter_context(SqliteSnapshotStore(self.path)))
        self.folded, self.poison, self._stack = [], None, stack

    def fold(self, state, message):
        if message.offset() == self.poison:
            raise ZeroDivisionError
        self.folded.append((message.partition(), message.offset()))
        return [*(state or []), message.offset()]

    def join(self, settings=CLASSIC, save_every=1e9):
        config = self.group.config | settings
        member = KafkaHandOff(config, self.group.topic, self.store, self.fold, save_every=save_every)
        return self._stack.enter_context(member)

    def catch_up(self, *members):
        until(lambda: all((n, end - 1) in self.folded for n, end in self.group.ends.items()), *members)

    def saved(self):
        found = {(n, key): self.store.load(n, key.encode()) for n, key in self.group.expected()}
        return {place: json.loads(snapshot[1]) for place, snapshot in found.items() if snapshot}
