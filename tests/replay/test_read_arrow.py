"""`read_arrow` on spills and on Flink's checkpoints."""

import os
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.command import CORPUS, expected_of
from support.spills import write
from support.sweeps import long

from spill import (
    CorruptionError,
    Decoder,
    Gate,
    MismatchError,
    Replay,
    SpillError,
    UsageError,
    operations,
    read_arrow,
)
from spill.scan.bundles import feed_bundle

EVENT = Gate("tuple<user:string,cents:long>", key="user")
ROWS = [(f"user {number}", number) for number in range(1000)]


def interleaved(gate, rows, channels=3, size=100):
    """Row `n` is in channel `n % channels`, and the channels take turns in buffers that cut records."""
    data = [gate.encode_batch(rows[channel::channels]) for channel in range(channels)]
    starts = range(0, max(map(len, data)), size)
    return [(0, channel, data[channel][start : start + size]) for start in starts for channel in range(channels)]


@pytest.fixture
def state(scratch):
    with write(scratch, interleaved(EVENT, ROWS), gates=[EVENT], subtask=2) as written:
        yield written


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda reader: [tuple(row.values()) for row in pa.table(reader).to_pylist()],
        lambda reader: pl.DataFrame(reader).rows(),
        lambda reader: duckdb.connect().from_arrow(reader).fetchall(),
        lambda reader: [row for batch in reader for row in pl.DataFrame(batch).rows()],
    ],
    ids=["pyarrow", "polars", "duckdb", "batches"],
)
def test_each_library_gets_each_channel_in_order_as_often_as_it_asks(state, rows_of):
    reader = read_arrow(state, include=["subtask", "channel"], batch_size=70)
    for _ in range(2):
        found = sorted(rows_of(reader), key=lambda row: row[3])
        assert found == [(*row, 2, channel) for channel in range(3) for row in ROWS[channel::3]]


def test_batches_have_the_size_that_was_asked_for(state):
    assert [len(batch) for batch in read_arrow(state, batch_size=300)] == [300, 300, 300, 100]


def test_a_spill_without_records_has_its_columns(scratch):
    with write(scratch, [], gates=[EVENT]) as state:
        table = pa.table(read_arrow(state))
        assert (table.num_rows, table.schema) == (0, pa.schema({"user": pa.string(), "cents": pa.int64()}))


def test_one_of_several_gates_must_be_chosen_even_if_only_one_has_data(scratch):
    gates = [EVENT, Gate("long"), Gate("string")]
    with write(scratch, [(1, 0, gates[1].encode(5))], gates=gates) as state:
        assert [pa.table(read_arrow(state, gate=gate)).to_pydict() for gate in (1, 2)] == [
            {"value": [5]},
            {"value": []},
        ]
        for arguments, cause in (({}, "the gates 0, 1, 2: choose one"), ({"gate": 3}, "there is no gate 3")):
            with pytest.raises(UsageError, match=cause):
                read_arrow(state, **arguments)


def test_a_spill_without_types_needs_them(scratch):
    with write(scratch, [(0, 0, EVENT.encode(ROWS[0]))]) as state:
        assert pl.DataFrame(read_arrow(state, EVENT)).rows() == ROWS[:1]
        with pytest.raises(UsageError, match="type of gate 0 is not known"):
            read_arrow(state)


@pytest.mark.parametrize("consume", [pa.table, pl.DataFrame, lambda data: duckdb.connect().from_arrow(data).fetchall()])
def test_no_library_takes_damage_for_the_end(scratch, consume):
    with write(scratch, [(0, 0, EVENT.encode_batch(ROWS)[:-1])], gates=[EVENT]) as state:
        with pytest.raises(Exception, match=r"CorruptionError: .*the channel ends inside an element"):
            consume(read_arrow(state, batch_size=100))
        rows = []
        with pytest.raises(CorruptionError, match="spill-segment-0"):
            for batch in read_arrow(state):
                rows += pl.DataFrame(batch).rows()
        assert rows == ROWS[:-1]


def test_a_stream_that_has_failed_fails_again(scratch):
    with write(scratch, [(0, 0, b"\xff" * 9)], gates=[EVENT]) as state:
        stream = pa.RecordBatchReader.from_stream(read_arrow(state))
        for _ in range(2):
            with pytest.raises(OSError, match="CorruptionError"):
                stream.read_next_batch()


def test_a_closed_state_is_no_empty_table(scratch):
    with write(scratch, interleaved(EVENT, ROWS), gates=[EVENT]) as state:
        reader = read_arrow(state)
    with pytest.raises(SpillError):
        list(reader)


def test_a_stream_that_is_dropped_half_way_lets_go_of_the_files(scratch):
    with write(scratch, interleaved(EVENT, ROWS), gates=[EVENT]) as state:
        stream = pa.RecordBatchReader.from_stream(read_arrow(state, batch_size=10))
        batch = stream.read_next_batch()
    assert os.path.exists(scratch)
    del stream
    assert not os.path.exists(scratch)
    assert batch["cents"][0].as_py() == 0


FAR = datetime(9999, 12, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("type_", "values", "column"),
    [
        ("instant", ["2024-01-01T00:00:00.000000001Z"], pa.timestamp("ns", "UTC")),
        ("instant", [None, FAR], pa.timestamp("us", "UTC")),
        ("list<instant>", [[FAR], ["2024-01-01T00:00:00.000000001Z"]], pa.list_(pa.string())),
        ("sql<timestamp(9)>", [("+300000-01-01T00:00:00",)], pa.string()),
        ("map<string,int>", [{"a": 1}], pa.map_(pa.string(), pa.int32())),
        ("map<string,int>", [{"a": 1}, {None: 2}], pa.list_(pa.struct({"key": pa.string(), "value": pa.int32()}))),
        ("map<instant,int>", [{FAR: 1}], pa.map_(pa.timestamp("us", "UTC"), pa.int32())),
    ],
)
def test_values_that_the_usual_column_cannot_hold_get_another(scratch, caplog, type_, values, column):
    gate = Gate(type_)
    with write(scratch, [(0, 0, gate.encode_batch(values))], gates=[gate]) as state:
        table = pa.table(read_arrow(state))
    assert table.schema.types == [column]
    assert gate.encode_batch(table) == gate.encode_batch(values)
    with write(scratch, [], gates=[gate]) as empty:
        is_usual = pa.schema(read_arrow(empty)) == table.schema
    assert ("does not fit its usual Arrow column" in caplog.text) != is_usual


def test_half_a_surrogate_pair_is_refused_with_its_place(scratch):
    gate = Gate("tuple<at:instant,name:string>")
    refusal = pytest.raises(MismatchError, match=r"spill-segment-0\.bin, byte 12: .* Arrow cannot hold field name")
    with write(scratch, [(0, 0, gate.encode((None, "\ud800")))], gates=[gate]) as state, refusal:
        list(read_arrow(state))


def test_a_columnar_engine_checkpoints_at_any_buffer_and_resumes(state, tmp_path):
    for taken in (1, 2, 50, 199):
        decoder = Decoder([EVENT], arrow=True)
        with Replay(state, buffer_size=77) as replay:
            batches = [batch for _ in range(taken) for batch in decoder.feed(*next(replay))]
            with replay.checkpoint(decoder.held) as rest:
                saved = write(tmp_path / "next", [(*channel, data) for channel, data in rest], gates=[EVENT])
        with saved:
            rows = [row for batch in (*batches, *read_arrow(saved)) for row in pl.DataFrame(batch).rows()]
        assert sorted(rows, key=lambda row: row[1]) == ROWS


@pytest.mark.parametrize(
    "case", sorted(path.parent.name for path in CORPUS.glob("*/job.toml") if "aligned" not in str(path))
)
def test_a_gate_of_a_checkpoint_has_the_records_that_flink_delivered(case):
    job, expected = CORPUS / case / "job.toml", defaultdict(lambda: defaultdict(bytes))
    for line in expected_of(case):
        element = bytes.fromhex(line["element"])
        channels = expected[line["operator"], line["gate"]]
        channels[line["old_subtask"], line["channel"]] += len(element).to_bytes(4) + element
    assert expected
    for (operator, number), channels in expected.items():
        described = {"job": job, "operator": operator}
        (report,) = operations.inspect(CORPUS / case / "job", **described).operators
        gate = Gate(next(each.type for each in report.gates if each.gate == number))
        own = ["subtask", "channel", "timestamp", "row_kind"]
        table = pa.table(read_arrow(CORPUS / case / "job", gate=number, include=own, **described))
        assert table.num_rows == sum(channel.records for channel in report.channels if channel.gate == number)
        for (subtask, channel), data in channels.items():
            rows = table.filter((pc.field("_subtask") == subtask) & (pc.field("_channel") == channel))
            found, delivered = (Decoder([gate]).feed((0, 0), each) for each in (gate.encode_batch(rows), data))
            assert repr(found) == repr(delivered)


def test_a_directory_of_spills_is_read_by_its_path(tmp_path):
    gate = Gate("tuple<id:long,user:string,amount:double>", key="user")
    done = operations.rescale(CORPUS / "orders" / "job", tmp_path / "out", 5, gates=gate)
    frame = pl.DataFrame(read_arrow(tmp_path / "out", include=["subtask"]))
    assert frame["_subtask"].value_counts().sort("_subtask")["count"].to_list() == [
        each.records for each in done.subtasks
    ]
    assert len(pl.DataFrame(read_arrow(tmp_path / "out" / "subtask-2"))) == done.subtasks[2].records


def test_a_checkpoint_with_several_receivers_needs_a_choice():
    with pytest.raises(UsageError, match="operator"):
        read_arrow(CORPUS / "pipeline" / "job", job=CORPUS / "pipeline" / "job.toml")


def test_an_error_keeps_its_class_from_our_stream_to_our_encoder(scratch):
    with write(scratch, [(0, 0, b"\xff" * 9)], gates=[EVENT]) as state, pytest.raises(CorruptionError):
        EVENT.encode_batch(read_arrow(state))


INTERRUPTED = """
def interrupt(*arguments):
    raise KeyboardInterrupt
spill.replay.arrow.feed_bundle = interrupt
try:
    try:
        {consume}(spill.read_arrow(sys.argv[1]))
    except Exception:
        time.sleep(5)
except KeyboardInterrupt:
    print("done")
"""
READ_AHEAD = """
stream = pyarrow.RecordBatchReader.from_stream(spill.read_arrow(sys.argv[1], batch_size=10))
pyarrow.dataset.Scanner.from_batches(stream).head(5)
print("done")
"""


@pytest.mark.parametrize(
    "program",
    [
        INTERRUPTED.format(consume="pyarrow.table"),
        long(INTERRUPTED.format(consume=f"spill.Gate({EVENT.type!r}).encode_batch")),
        long(READ_AHEAD),
    ],
    ids=["interrupt in pyarrow", "interrupt in our encoder", "exit while a thread reads ahead"],
)
def test_a_stream_neither_swallows_an_interrupt_nor_holds_up_the_exit(scratch, program):
    write(scratch, [(0, 0, EVENT.encode_batch(ROWS) * 300)], gates=[EVENT], durable=True).close()
    command = [sys.executable, "-c", f"import sys, time, pyarrow.dataset, spill\n{program}", scratch]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_all_fields_that_need_another_column_are_found_together(scratch, monkeypatch):
    gate, passes = Gate(f"tuple<{','.join(['instant'] * 20)}>"), []
    monkeypatch.setattr("spill.replay.arrow.feed_bundle", lambda *given: passes.append(given) or feed_bundle(*given))
    with write(scratch, [(0, 0, gate.encode([FAR] * 19 + [None]))], gates=[gate]) as state:
        units = [column.unit for column in pa.schema(read_arrow(state)).types]
    assert (units, len(passes)) == (["us"] * 19 + ["ns"], 2)
