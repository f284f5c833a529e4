"""A checkpoint of 900,000 records for 300 receivers, from as many senders as are asked for.

A record has a timestamp, a `long` key and a `long`, in 29 bytes, so with 300 senders a channel has 10 records in 290
bytes. Each channel is cut at a random byte between its receiver and its sender, and each subtask has a file of its own.
"""

from itertools import count
from pathlib import Path
from random import Random

from support.checkpoints import Operator, write_checkpoint

from spill import Gate

PARALLELISM, MAX_PARALLELISM = 300, 1024
RECORDS = 900_000
GATE = Gate("tuple<long,long>", key=0)
RECORD_SIZE = 29
KEYS_PER_SUBTASK = 100
FIRST_TIMESTAMP = 1_700_000_000_000


def keys_by_subtask() -> list[list[int]]:
    keys: list[list[int]] = [[] for _ in range(PARALLELISM)]
    for key in range(PARALLELISM * KEYS_PER_SUBTASK):
        keys[GATE.owner((key, 0), PARALLELISM, MAX_PARALLELISM)].append(key)
    return keys


def write(job: Path, senders: int) -> Path:
    records, cuts, times = Random(0), Random(1), count(FIRST_TIMESTAMP)
    sender = Operator("sender", senders, MAX_PARALLELISM)
    receiver, sink = (Operator(uid, PARALLELISM, MAX_PARALLELISM) for uid in ("receiver", "sink"))
    per_channel = RECORDS // PARALLELISM // senders
    for subtask, keys in enumerate(keys_by_subtask()):
        for channel in range(senders):
            data = b"".join(GATE.encode((records.choice(keys), 1), next(times)) for _ in range(per_channel))
            cut = cuts.randrange(len(data))
            receiver.input[subtask, 0, channel], sender.output[channel, 0, subtask] = data[:cut], data[cut:]
    return write_checkpoint(job, [sender, receiver, sink], storage="by_subtask")
