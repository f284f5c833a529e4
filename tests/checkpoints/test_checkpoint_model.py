"""Random jobs against a plain model: each record that was sent before a checkpoint is processed or restored, once."""

import os
import random
from collections import defaultdict, deque
from itertools import count

import pytest
from support.sweeps import sampled

from spill import Decoder, Gate, LockedError, Replay
from spill.checkpoints import Operator, Run, latest

GROUPS = 12
GATES = [Gate("tuple<long,string>", key=0), Gate("tuple<long,string>", partitioner="rebalance")]
SENDERS = ["left", "right"]


class Life:
    """One run, in which all subtasks take random steps. `sent` has, by checkpoint, the records sent before it."""

    def __init__(self, directory, dice, numbers, sent):
        self.dice, self.numbers, self.sent = dice, numbers, sent
        self.sinks = dice.randint(1, 4)
        self.owners = dice.choice([None, [dice.randrange(self.sinks) for _ in range(GROUPS)]])
        operators = {name: Operator(dice.randint(1, 3)) for name in SENDERS}
        inputs = list(zip(SENDERS, GATES, strict=True))
        operators["sink"] = Operator(self.sinks, inputs, max_parallelism=GROUPS, owners=self.owners or "ranges")
        self.run = Run(directory, operators, keep=dice.randint(1, 2))
        self.last_id = self.run.checkpoint_id or 0
        self.so_far = list(sent[self.last_id])
        self.channels = [(gate, n) for gate, name in enumerate(SENDERS) for n in range(operators[name].parallelism)]
        self.sources = {(gate, n): self.run.restore(SENDERS[gate], n) for gate, n in self.channels}
        self.receivers = [Receiver(self.run.restore("sink", n), n, dice) for n in range(self.sinks)]
        self.unsent = defaultdict(bytearray)
        self.unfinished = []
        self.completed = []

    def owner(self, number):
        return GATES[0].owner((number, ""), self.sinks, GROUPS, owners=self.owners)

    def produce(self):
        channel, number = self.dice.choice(self.channels), next(self.numbers)
        receiver = self.dice.randrange(self.sinks) if channel[0] else self.owner(number)
        self.unsent[channel, receiver] += GATES[0].encode((number, "x" * self.dice.randrange(40)))
        self.so_far.append(number)

    def send(self):
        if waiting := [address for address, output in self.unsent.items() if output]:
            channel, receiver = address = self.dice.choice(waiting)
            size = self.dice.randint(1, 60)
            self.receivers[receiver].wires[channel].append(bytes(self.unsent[address][:size]))
            del self.unsent[address][:size]

    def receive(self):
        self.unfinished += self.dice.choice(self.receivers).receive()

    def process(self):
        for gate, number in (receiver := self.dice.choice(self.receivers)).process():
            assert gate or self.owner(number) == receiver.index

    def begin(self):
        self.last_id += self.dice.randint(1, 2)
        self.sent[self.last_id] = list(self.so_far)
        for channel, source in self.sources.items():
            self.unfinished.append((self.last_id, part := source.begin(self.last_id)))
            for receiver in self.receivers:
                part.unsent("sink", receiver.index, self.unsent[channel, receiver.index])
                receiver.wires[channel].append(self.last_id)

    def finish(self):
        if self.unfinished:
            checkpoint_id, part = self.unfinished.pop(self.dice.randrange(len(self.unfinished)))
            if self.dice.random() < 0.02:
                part.close()
            elif part.finish():
                self.completed.append(checkpoint_id)

    def live(self):
        steps = [self.produce, self.send, self.receive, self.process, self.finish, self.begin]
        for step in self.dice.choices(
            steps, [30, 30, 70, self.dice.choice([2, 30]), 15, 1], k=self.dice.randrange(900)
        ):
            step()


class Receiver:
    """Its state is the list of the records that it has processed."""

    def __init__(self, subtask, index, dice):
        self.subtask, self.index, self.dice = subtask, index, dice
        self.processed = [number for state in subtask.states for number in state] if index == 0 else []
        self.replay = Replay(subtask.spill, buffer_size=dice.randint(1, 60))
        self.decoder = Decoder(GATES)
        self.wires, self.queue, self.parts = defaultdict(deque), deque(), {}

    def receive(self):
        if not (channels := [channel for channel, wire in self.wires.items() if wire]):
            return []
        message = self.wires[channel := self.dice.choice(channels)].popleft()
        if isinstance(message, bytes):
            self.queue.append((channel, message))
            for part in self.parts.values():
                part.arrived(channel, message)
            return []
        if message not in self.parts:
            handed = {"replay": self.replay, "decoder": self.decoder, "queued": self.queue, "state": self.processed}
            self.parts[message] = self.subtask.begin(message, **handed)
        return [(message, self.parts.pop(message))] if self.parts[message].barrier(channel) else []

    def process(self):
        buffer = next(self.replay, None) or (self.queue and self.queue.popleft())
        records = [(record.gate, record.value[0]) for record in self.decoder.feed(*buffer)] if buffer else []
        self.processed += [number for _, number in records]
        return records

    def all_it_has(self):
        with self.replay.checkpoint() as rest:
            decoder = Decoder(GATES)
            return self.processed + [record.value[0] for buffer in rest for record in decoder.feed(*buffer)]


@pytest.mark.parametrize("seed", sampled(range(12), every=12))
def test_each_record_is_processed_or_restored_once(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr("spill.checkpoints.part_file.GATHERED", 90)
    monkeypatch.setattr("spill.checkpoints.part_file.LARGEST_CHUNK", 50)
    dice, numbers, sent, newest, before = random.Random(seed), count(), {0: []}, 0, None
    for _ in range(10):
        life = Life(tmp_path, dice, numbers, sent)
        for _, part in before.unfinished if before else ():
            with pytest.raises(LockedError):
                part.finish()
        assert (life.run.checkpoint_id or 0) == newest
        assert sorted(number for receiver in life.receivers for number in receiver.all_it_has()) == sent[newest]
        life.live()
        newest, before = max([newest, *life.completed]), life
        assert getattr(latest(tmp_path), "id", 0) == newest
    assert len(sent[newest]) > 30
