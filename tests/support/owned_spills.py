"""An engine that places its records by Kafka's hash, and gives the partitions out by a table."""

from spill import FetchedChannelState, Gate, read_records
from support import twin
from support.spills import write

GROUPS = 12
TYPE = "tuple<long,string>"
BY_KAFKA = Gate(TYPE, key=1, hash="kafka")
ROUND_ROBIN = [group % 3 for group in range(GROUPS)]
IN_PAIRS = [group // 2 % 3 for group in range(GROUPS)]
VALUES = [(number, f"zoë-{number % 97}") for number in range(300)]


def placed(parallelism, table=None, values=VALUES):
    """Each subtask's values, by the twin's hash."""
    shares = [[] for _ in range(parallelism)]
    for value in values:
        shares[twin.owner(twin.kafka_partition("string", value[1], GROUPS), parallelism, GROUPS, table)].append(value)
    return shares


def write_shares(directory, shares, table=None, gate=BY_KAFKA, beside=None):
    """`beside` is a second gate of longs, to which subtask `n` has sent the number `n`."""
    for subtask, values in enumerate(shares):
        buffers = [(0, 0, gate.encode(value)) for value in values]
        buffers += [(1, subtask, beside.encode(subtask))] if beside else []
        owner = {"subtask": subtask, "parallelism": len(shares), "max_parallelism": GROUPS, "owners": table}
        write(directory / f"subtask-{subtask}", buffers, gates=[gate, beside], durable=True, **owner).close()
    return directory


def shares_in(directory, gate=0):
    shares = []
    for subtask in range(len(list(directory.glob("subtask-*")))):
        with FetchedChannelState.open(directory / f"subtask-{subtask}") as state:
            shares.append(sorted(record.value for record in read_records(state) if record.gate == gate))
    return shares
