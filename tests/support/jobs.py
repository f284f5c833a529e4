"""Small synthetic jobs whose records lie where Flink would have put them."""

from functools import cache
from itertools import count

from support import twin
from support.checkpoints import Operator
from support.command import spill

TYPE = "tuple<long,string>"
AS_TYPED = ("--type", TYPE, "--key", "1")


def owner_of(key, parallelism):
    return twin.owner(twin.key_group(twin.hash_code("string", key), 128), parallelism, 128)


@cache
def keys_of(subtask, parallelism):
    """Eight keys of equal length that the subtask owns."""
    keys = (key for number in count() if owner_of(key := f"k{number:03}", parallelism) == subtask)
    return [next(keys) for _ in range(8)]


def connect(sender, receiver, *, partition=0, gate=0, cut=30, records=3, first=0):
    """Fill every channel of a hash edge with records of 26 bytes, of which the receiver holds `cut` bytes.

    Return the values by (subtask, gate, channel). Their first fields count up from `first`.
    """
    values, numbers = {}, count(first)
    for subtask in range(receiver.parallelism):
        keys = keys_of(subtask, receiver.parallelism)
        for channel in range(sender.parallelism):
            held = values[subtask, gate, channel] = [[n := next(numbers), keys[n % 8]] for _ in range(records)]
            data = b"".join(twin.record(TYPE, tuple(value), 1000 + value[0]) for value in held)
            receiver.input[subtask, gate, channel] = data[:cut]
            sender.output[channel, partition, subtask] = data[cut:]
    return values


def one_edge(**options):
    """Return a sender, a receiver, and the values in flight between them."""
    sender, receiver = Operator("orders", 2), Operator("totals", 2)
    return sender, receiver, connect(sender, receiver, **options)


def printed(source, *arguments):
    """What `cat` finds in a checkpoint, in the form that `connect` returns."""
    return _grouped(spill("cat", source, *(arguments or ("--type", TYPE))).lines)


def rescaled(source, out, parallelism, *arguments):
    """What each new subtask gets, in the form that `connect` returns."""
    done = spill("rescale", source, "--parallelism", parallelism, "--out", out, *arguments)
    assert done.status == 0, done.err
    return _grouped(spill("cat", out).lines)


def at_owners(values, parallelism):
    moved = {}
    for (_, gate, channel), held in sorted(values.items()):
        for value in held:
            moved.setdefault((owner_of(value[1], parallelism), gate, channel), []).append(value)
    return moved


def _grouped(lines):
    values = {}
    for line in lines:
        values.setdefault((line["subtask"], line["gate"], line["channel"]), []).append(line["value"])
    return values


def job_file(folder, *edges):
    """Write a job.toml from dicts. An edge that names no partitioner gets the usual type and key."""
    tables = [{"type": TYPE} | ({} if "partitioner" in edge else {"key": 1}) | edge for edge in edges]
    path = folder / "job.toml"
    path.write_text("".join("[[edge]]\n" + "".join(f"{k} = {v!r}\n" for k, v in table.items()) for table in tables))
    return path


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
