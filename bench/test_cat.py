"""`cat` beside Polars and DuckDB. Each side reads a file of its own format, and writes a file of JSON lines."""

import duckdb
import events
import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from inputs import SIZE, buffers
from results import Row

from spill import SpillingNoFilteringHandler, operations

# The lines take over twice the bytes of the records.
RECORDS_SIZE = SIZE // 4
OUTPUT = "records.jsonl"


def as_printed(records):
    """The columns of the lines that `cat` prints, so that a peer has nothing to reshape."""
    zeros = np.zeros(len(records), "i4")
    return pa.table({"gate": zeros, "channel": zeros, "timestamp": records["time"], "value": records.to_struct_array()})


def polars_writer(lines, file):
    pl.from_arrow(lines).write_ipc(file, compression="uncompressed")
    assert pl.thread_pool_size() == 1
    return lambda directory: pl.scan_ipc(file).sink_ndjson(directory / OUTPUT)


def duckdb_writer(lines, file):
    pq.write_table(lines, file, compression="none")
    sql = duckdb.connect(config={"threads": 1})
    sql.register("lines", sql.read_parquet(str(file)))
    return lambda directory: sql.execute("COPY lines TO ? (FORMAT json)", [str(directory / OUTPUT)])


def assert_same_lines(ours, theirs, directory, count):
    outputs = []
    for name, write in (("ours", ours), ("theirs", theirs)):
        (directory / name).mkdir()
        write(directory / name)
        outputs.append((directory / name / OUTPUT).read_bytes().splitlines())
    assert len(outputs[0]) == count
    for our_line, their_line in zip(*outputs, strict=True):
        assert msgspec.json.decode(our_line) == msgspec.json.decode(their_line)


@pytest.mark.parametrize(
    ("beside", "writer"),
    [("Polars, from Arrow IPC", polars_writer), ("DuckDB, from Parquet", duckdb_writer)],
    ids=["polars", "duckdb"],
)
def test_cat(beside, writer, clock, rows, tmp_path):
    def cat(directory):
        with open(directory / OUTPUT, "wb") as file:
            file.writelines(operations.cat(state.directory))

    records = events.table(events.count_in("pojo", RECORDS_SIZE))
    data = events.encode("pojo", records)
    peer = writer(as_printed(records), tmp_path / "columns")
    with SpillingNoFilteringHandler(tmp_path / "spill", gates=[events.GATES["pojo"]]) as handler:
        for piece in buffers(data):
            handler.recover((0, 0), piece)
        state = handler.finish()
    with state:
        assert_same_lines(cat, peer, tmp_path, len(records))
        ours, theirs = clock.beside(cat, peer)
    rows.append(Row("cat of POJOs to JSON lines", len(data), ours, beside, theirs, charted=True))
