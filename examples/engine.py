"""A stream engine of several processes, with unaligned checkpoints. Kill it, and start it again at any parallelism.

    python examples/engine.py checkpoints --sources 2 --totals 3

Two sources send orders and refunds to an operator that sums them by user. It is slower than they are, so the channels
are always full. `docs/engine.md` explains the steps. It needs PyArrow.
"""

import argparse
import json
import multiprocessing
import sys
import time
from collections import Counter, deque
from multiprocessing.connection import wait

import pyarrow
import pyarrow.acero  # for group_by: loaded here once, and not in each process

from spill import Decoder, Gate, Replay
from spill.checkpoints import Operator, Run

SOURCES = ["orders", "refunds"]  # they feed gate 0 and gate 1
GATES = [Gate("row<user:string,item:string,cents:long>", key="user"), Gate("row<user:string,cents:long>", key="user")]
SPLITS = 4  # of each source's input, like the partitions of a topic
BATCH_ROWS = 100
BUFFER_SIZE = 1000  # so nearly every buffer ends inside a record
CREDITS = 4  # the most buffers that a channel holds


def read_batch(gate, split, position):
    """The outside world, which gives the same batch again after a restore."""
    first = (position * SPLITS + split) * BATCH_ROWS
    rows = range(first, first + BATCH_ROWS)
    users = [f"user-{row * row % 101}" for row in rows]
    if gate == 0:
        return pyarrow.table({"user": users, "item": ["tea" * (row % 5) for row in rows], "cents": list(rows)})
    return pyarrow.table({"user": users, "cents": [row % 97 for row in rows]})


def source(run, gate, index, pipes, trigger, options):
    """Reads its splits, and sends each receiver as many buffers as it has credits for."""
    with run.restore(SOURCES[gate], index) as subtask:
        restored = {split: position for state in subtask.states for split, position in state}
        positions = {split: restored.get(split, 0) for split in range(index, SPLITS, options.sources)}
        unsent = [bytearray() for _ in pipes]
        credits = [CREDITS for _ in pipes]
        last_checkpoint = run.checkpoint_id or 0

        while multiprocessing.parent_process().is_alive():
            splits = [split for split, position in positions.items() if position < options.batches]
            can_read = splits and max(map(len, unsent)) < BUFFER_SIZE  # back pressure
            if can_read:
                split = min(splits, key=positions.get)
                batch = read_batch(gate, split, positions[split])
                for output, data in zip(unsent, GATES[gate].partition(batch, len(pipes)), strict=True):
                    output += data
                positions[split] += 1

            for pipe in wait(pipes, timeout=0 if can_read else 0.005):
                credits[pipes.index(pipe)] += pipe.recv()
            for receiver, output in enumerate(unsent):
                while credits[receiver] and len(output) >= (BUFFER_SIZE if splits else 1):
                    pipes[receiver].send(bytes(output[:BUFFER_SIZE]))
                    del output[:BUFFER_SIZE]
                    credits[receiver] -= 1

            if trigger.value > last_checkpoint:
                last_checkpoint = trigger.value
                with subtask.begin(last_checkpoint, state=[list(pair) for pair in positions.items()]) as part:
                    for receiver, output in enumerate(unsent):
                        pipes[receiver].send(last_checkpoint)  # the barrier needs no credit, and overtakes the output
                        part.unsent("totals", receiver, output)
                    part.finish()


def aggregate(run, index, pipes, options):
    """Takes in whatever arrives, and processes one buffer at a time: first the replay, and then the live ones."""
    with run.restore("totals", index) as subtask, Replay(subtask.spill, buffer_size=BUFFER_SIZE) as replay:
        totals = Counter()
        for state in subtask.states:
            totals.update({user: n for user, n in state.items() if owner_of(user, options.totals) == index})
        channels = {pipe: channel for channel, pipe in pipes.items()}
        decoder = Decoder(GATES, arrow=True)
        queue = deque()
        part = None
        busy = True

        while multiprocessing.parent_process().is_alive():
            for pipe in wait(channels, timeout=0 if busy else 0.1):
                channel, message = channels[pipe], pipe.recv()
                if isinstance(message, bytes):
                    queue.append((channel, message))
                    if part:
                        part.arrived(channel, message)
                    continue
                if part is None:  # the first barrier overtakes the queue and the replay
                    part = subtask.begin(message, replay=replay, decoder=decoder, queued=queue, state=totals)
                if part.barrier(channel):
                    part.finish()
                    part = None

            buffer = next(replay, None)
            if buffer is None and queue:
                buffer = queue.popleft()
                pipes[buffer[0]].send(1)  # a credit
            if busy := buffer is not None:
                for batch in decoder.feed(*buffer):
                    add(totals, batch)


def add(totals, batch):
    sums = pyarrow.table(batch).group_by("user", use_threads=False).aggregate([("cents", "sum")])
    for user, cents in zip(sums["user"].to_pylist(), sums["cents_sum"].to_pylist(), strict=True):
        totals[user] += cents if batch.gate == 0 else -cents


def owner_of(user, parallelism):
    return GATES[1].owner((user, 0), parallelism)


def is_final(checkpoint, options):
    positions = [position for name in SOURCES for state in checkpoint.states[name] for _, position in state]
    return checkpoint.bytes == 0 and min(positions) >= options.batches


def start_processes(run, trigger, options):
    context = multiprocessing.get_context("fork")
    senders = [(gate, index) for gate in range(len(GATES)) for index in range(options.sources)]
    pipes = {sender: [context.Pipe() for _ in range(options.totals)] for sender in senders}
    work = [(source, (run, *sender, [ends[0] for ends in pipes[sender]], trigger, options)) for sender in senders]
    for index in range(options.totals):
        work.append((aggregate, (run, index, {sender: pipes[sender][index][1] for sender in senders}, options)))
    processes = [context.Process(target=target, args=arguments, daemon=True) for target, arguments in work]
    for process in processes:
        process.start()
    return processes


def run_job(options):
    """Starts a run and its processes, and asks for one checkpoint after another. Returns the totals."""
    operators = {name: Operator(options.sources) for name in SOURCES}
    operators["totals"] = Operator(options.totals, list(zip(SOURCES, GATES, strict=True)))
    run = Run(options.directory, operators)
    trigger = multiprocessing.RawValue("q", (run.checkpoint_id or 0) + 1)
    processes = start_processes(run, trigger, options)
    try:
        while not wait([process.sentinel for process in processes], timeout=0.01):
            checkpoint = run.latest()
            if checkpoint and checkpoint.id == trigger.value:
                print(f"checkpoint {checkpoint.id}: {checkpoint.bytes:,} bytes in flight", file=sys.stderr)
                if is_final(checkpoint, options):
                    return {user: cents for state in checkpoint.states["totals"] for user, cents in state.items()}
                time.sleep(options.interval)
                trigger.value += 1
        sys.exit("a subtask has failed: start the job again")
    finally:
        for process in processes:
            process.kill()
            process.join()


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", help="where the checkpoints are kept")
    parser.add_argument("--sources", type=int, default=2, help="the parallelism of each source")
    parser.add_argument("--totals", type=int, default=3, help="the parallelism of the operator that sums")
    parser.add_argument("--batches", type=int, default=500, help="how many batches each split has")
    parser.add_argument("--interval", type=float, default=0.2, help="the seconds between two checkpoints")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    print(json.dumps(run_job(parse(sys.argv[1:])), sort_keys=True))
