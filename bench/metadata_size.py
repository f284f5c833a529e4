"""Times `inspect` and `rescale` on a `_metadata` of 25 MB and one of 100 MB, at parallelism 1,000 on both sides.

    python bench/metadata_size.py [MEGABYTES ...]

Every channel has a record that spans its receiver's input and its sender's output, and no job file is given, so the
pairing is inferred. The channels' count grows with the size; at 100 MB nearly all of the million have data.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.checkpoints import Operator, write_checkpoint

from spill import Gate

PARALLELISM, NEW_PARALLELISM, MAX_PARALLELISM = 1000, 800, 4096
GATE = Gate("tuple<long,long>", key=0)
RECORDS_PER_CHANNEL = 3
CHUNK_SIZE = 10
METADATA_PER_CHANNEL = 104  # two table rows, with eight chunks between them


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


def main() -> None:
    print("command  metadata MB  channels  CPU s  ns/byte  peak MB")
    for megabytes in map(float, sys.argv[1:] or (25, 100)):
        with tempfile.TemporaryDirectory() as scratch:
            job, out = Path(scratch, "job"), Path(scratch, "out")
            records = write(job, megabytes)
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


if __name__ == "__main__":
    main()
