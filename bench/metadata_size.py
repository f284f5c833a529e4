"""Times `inspect` and `rescale` on a `_metadata` of 25 MB and one of 100 MB, at parallelism 1,000 on both sides.

    python bench/metadata_size.py [MEGABYTES ...]

Every channel has a record that spans its receiver's input and its sender's output, and no job file is given, so the
pairing is inferred. The channels' count grows with the size; at 100 MB nearly all of the million have data.

Before that it runs `inspect` on a `_metadata` of each size that is nearly all inlined keyed state. The last column is
the growth of peak memory over that of an empty checkpoint, as a multiple of that state's size.

Last comes the peak memory of `inspect` on the 90,000 small channels of `all_to_all.py`, which must fit in 80 MB.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import all_to_all
from support import handles
from support.checkpoints import Operator, write_checkpoint

from spill import Gate

PARALLELISM, NEW_PARALLELISM, MAX_PARALLELISM = 1000, 800, 4096
GATE = Gate("tuple<long,long>", key=0)
RECORDS_PER_CHANNEL = 3
CHUNK_SIZE = 10
INLINED_PER_SUBTASK = 20_000  # Flink inlines up to 20 kB by default
METADATA_PER_CHANNEL = 104  # two table rows, with eight chunks between them
MOST_MB_FOR_SMALL_CHANNELS = 80


def write(job: Path, megabytes: float) -> int:
    """Return the count of records."""
    senders = max(1, min(PARALLELISM, round(megabytes * 1e6 / METADATA_PER_CHANNEL / PARALLELISM)))
    keys: dict[int, int] = {}
    for key in count():
        keys.setdefault(GATE.owner((key, 0), PARALLELISM, MAX_PARALLELISM), key)
        if len(keys) == PARALLELISM:
            break
    sender, receiver, sink = (Operator(uid, PARALLELISM, MAX_PARALLELISM) for uid in ("sender", "receiver", "sink"))
    for subtask, key in keys.items():
        data = GATE.encode((key, -1)) * RECORDS_PER_CHANNEL
        received, unsent = data[:31], data[31:]
        for channel in ((subtask + step) % PARALLELISM for step in range(senders)):
            receiver.input[subtask, 0, channel] = received
            sender.output[channel, 0, subtask] = unsent
    write_checkpoint(job, [sender, receiver, sink], chunk_size=CHUNK_SIZE)
    return PARALLELISM * senders * RECORDS_PER_CHANNEL


def write_inlined(job: Path, megabytes: float) -> None:
    state = handles.key_groups(handles.inline("state", bytes(INLINED_PER_SUBTASK)))
    subtasks = max(1, round(megabytes * 1e6 / INLINED_PER_SUBTASK))
    write_checkpoint(job, [Operator("keyed", subtasks, 32768, managed_keyed=state)])


def apart(writer: Callable[..., Any], *arguments: object) -> Any:
    """A child starts with its parent's peak memory, so another process writes."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(writer, *arguments).result()


def measure(*arguments: object) -> tuple[str, float, float]:
    """The command's output, its processor seconds, and its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([sys.executable, "-m", "spill", *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        if child.returncode:
            sys.exit(log.read())
        return log.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure_inlined(sizes: list[float]) -> None:
    print("command  inlined MB  CPU s  peak MB  copies")
    least = None
    for megabytes in (0, *sizes):
        with tempfile.TemporaryDirectory() as scratch:
            apart(write_inlined, Path(scratch), megabytes)
            text, seconds, memory = measure("inspect", scratch, "--json")
        inlined = json.loads(text)["other_operators"][0]["sizes"]["inlined"] / 1e6
        least = least or memory
        if megabytes:
            print(f"inspect  {inlined:10.1f}  {seconds:5.1f}  {memory:7.0f}  {(memory - least) / inlined:6.2f}")


def measure_channels(sizes: list[float]) -> None:
    print("command  metadata MB  channels  CPU s  ns/byte  peak MB")
    for megabytes in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            job, out = Path(scratch, "job"), Path(scratch, "out")
            records = apart(write, job, megabytes)
            size = (job / "chk-1" / "_metadata").stat().st_size
            typed = ("--type", GATE.type, "--key", GATE.key, "--parallelism", NEW_PARALLELISM, "--out", out)
            for command, options in (("inspect", ()), ("rescale", typed)):
                text, seconds, memory = measure(command, job, *options)
                if f"{records:,} records" not in text:
                    sys.exit(f"{command} did not count {records:,} records:\n{text}")
                figures = f"{records // RECORDS_PER_CHANNEL:8}  {seconds:5.1f}  {seconds / size * 1e9:7.0f}"
                print(f"{command}  {size / 1e6:11.1f}  {figures}  {memory:7.0f}", flush=True)
            shares = json.loads((out / "rescale.json").read_text())["subtasks"]
            assert sum(share["records"] for share in shares) == records


def measure_small_channels() -> None:
    print("command  channels  CPU s  peak MB  at most")
    with tempfile.TemporaryDirectory() as scratch:
        apart(all_to_all.write, Path(scratch), all_to_all.PARALLELISM)
        text, seconds, memory = measure("inspect", scratch)
    if f"{all_to_all.RECORDS:,} records" not in text:
        sys.exit(f"inspect did not count {all_to_all.RECORDS:,} records:\n{text}")
    verdict = "holds" if memory <= MOST_MB_FOR_SMALL_CHANNELS else "OVER"
    figures = f"{all_to_all.PARALLELISM**2:8}  {seconds:5.1f}  {memory:7.0f}  {MOST_MB_FOR_SMALL_CHANNELS:7}"
    print(f"inspect  {figures}  {verdict}")


def main() -> None:
    sizes = list(map(float, sys.argv[1:] or (25, 100)))
    measure_inlined(sizes)
    measure_channels(sizes)
    measure_small_channels()


if __name__ == "__main__":
    main()
