"""`inspect` on 90,000 small channels, beside the same 900,000 records in 300. `all_to_all.py` describes them."""

import subprocess
import sys
from functools import partial

import all_to_all
import pytest
from all_to_all import GATE, PARALLELISM, RECORD_SIZE, RECORDS
from results import Row

from spill import operations

SIZE = RECORDS * RECORD_SIZE
PEER = "the same records in 300"


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """The wide one, and the narrow one."""
    return [all_to_all.write(tmp_path_factory.mktemp("wide"), senders) for senders in (PARALLELISM, 1)]


def test_the_command(checkpoints, clock, rows):
    """Both times include the start of Python, as whoever types the command has it."""

    def inspect(checkpoint, _):
        command = [sys.executable, "-m", "spill", "inspect", checkpoint]
        assert f"{RECORDS:,} records" in subprocess.run(command, check=True, capture_output=True, text=True).stdout

    ours, theirs = clock.beside(*(partial(inspect, checkpoint) for checkpoint in checkpoints))
    rows.append(Row("spill inspect of 90,000 channels", SIZE, ours, PEER, theirs, 1 / 3, 1 / 1.5, by_cpu=True))


@pytest.mark.parametrize(("name", "gate"), [("untyped", None), ("with keys", GATE)], ids=["untyped", "keys"])
def test_the_call(name, gate, checkpoints, clock, rows):
    """Without that start, which is most of the narrow checkpoint's time."""

    def inspect(checkpoint, _):
        assert operations.inspect(checkpoint, gates=gate).operators[0].records == RECORDS

    ours, theirs = clock.beside(*(partial(inspect, checkpoint) for checkpoint in checkpoints))
    rows.append(Row(f"inspect() of 90,000 channels, {name}", SIZE, ours, PEER, theirs, by_cpu=True))
