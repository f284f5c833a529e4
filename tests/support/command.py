"""Runs the `spill` command, and compares its output with what Flink delivered."""

import gzip
import io
import json
import logging
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from spill.cli.running import Warnings, run

DATA = Path(__file__).parents[1] / "data"
CORPUS = DATA / "corpus"
CASES = sorted(path.name for path in CORPUS.iterdir())
ORDERS = CORPUS / "orders" / "job"
ORDER_TYPE = "tuple<long,string,double>"
AS_ORDERS = ("--type", ORDER_TYPE, "--key", "1")
SPILL = [sys.executable, "-m", "spill"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n") if line]


def spill(*arguments):
    """In this process, which is quick. Anything that would be a traceback fails the test."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    logging.getLogger("spill").addHandler(warnings := Warnings())
    try:
        with redirect_stdout(out), redirect_stderr(err):
            status = run([str(argument) for argument in arguments])
    finally:
        logging.getLogger("spill").removeHandler(warnings)
    out.flush()
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def spill_process(*arguments, **options):
    done = subprocess.run([*SPILL, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def files_of(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def expected_of(case):
    text = gzip.decompress((CORPUS / case / "expected.jsonl.gz").read_bytes())
    return [json.loads(line) for line in text.splitlines()]


def assert_as_flink_delivered(out, parallelism, expected):
    """Each subtask holds exactly its records, on their gate and channel, in the order of their old channel."""
    for subtask in range(parallelism):
        owned = [line for line in expected if line["owner"][str(parallelism)] == subtask]
        pending = {(line["gate"], line["channel"], line["element"]): (n, line) for n, line in enumerate(owned)}
        reached = {}
        for got in spill("cat", "--raw", out / f"subtask-{subtask}").lines:
            number, line = pending.pop((got["gate"], got["channel"], got["element"]))
            assert (got["timestamp"], got["value"]) == (line["timestamp"], line["value"])
            old_channel = line["gate"], line["channel"], line["old_subtask"]
            assert number > reached.get(old_channel, -1)
            reached[old_channel] = number
        assert not pending
