"""One call gives a subtask its records, and the states and markers of all old subtasks, whatever has changed."""

import os
from contextlib import ExitStack

import pytest
from support.runs import GATE, encoded, job, keyed_channels, records_restored, restored, start, take, write_checkpoint

from spill import Gate, MismatchError, UsageError, Watermark, read_records
from spill.checkpoints import Operator, Run
from spill.recovery import ActionLog, Undo
from spill.recovery.sqlite import SqliteActionStore, SqliteTableStore

KEYED = {
    "flink": GATE,
    "kafka": Gate(GATE.type, key=0, hash="kafka"),
    "key function": Gate(GATE.type, key=lambda value: value[1], key_type="string"),
    "group function": Gate(GATE.type, key_group=lambda value: value[0] * 5 % 12),
}
TABLES = {3: [2, 0, 0, 2] * 3, 5: [4, 1, 0] * 4, 14: [13, 2] * 6}


def keyless(partitioner):
    return Gate(GATE.type, partitioner=partitioner)


@pytest.mark.parametrize("gate", KEYED)
@pytest.mark.parametrize(("old_table", "new_table"), [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("sources", "sinks"), [(2, 3), (1, 5), (5, 3), (3, 1)])
def test_each_record_goes_to_its_owner_on_its_senders_new_channel(tmp_path, gate, old_table, new_table, sources, sinks):
    gate, old = KEYED[gate], TABLES[3] if old_table else None
    new = TABLES.get(sinks) if new_table else None
    write_checkpoint(tmp_path, job(2, 3, gate, max_parallelism=12, owners=old), keyed_channels(2, 3, 60, gate, 12, old))
    found = restored(tmp_path, job(sources, sinks, gate, max_parallelism=12, owners=new or "ranges"))
    for subtask, (records, states, markers) in enumerate(found):
        owned = [n for n in range(60) if gate.owner((n, f"record {n}"), sinks, 12, owners=new) == subtask]
        assert sorted(records, key=lambda record: record[2]) == [(0, n % 2 % sources, n) for n in owned]
        assert (states, markers) == ([["sink", 0], ["sink", 1], ["sink", 2]], {"tool": [0, 1, 2]})


def test_under_a_table_a_subtask_may_own_nothing_and_a_new_table_is_never_guessed(tmp_path):
    write_checkpoint(
        tmp_path, job(1, 14, max_parallelism=12, owners=TABLES[14]), keyed_channels(1, 14, 20, GATE, 12, TABLES[14])
    )
    with pytest.raises(UsageError, match="give the new table with `owners=`"):
        Run(tmp_path, job(1, 3, max_parallelism=12))
    (records,) = records_restored(tmp_path, job(max_parallelism=12))
    assert sorted(number for *_, number in records) == list(range(20))


@pytest.mark.parametrize(
    ("partitioner", "sources", "sinks", "expected"),
    [
        ("rebalance", 3, 2, [[(0, 0, 0), (0, 2, 2)], [(0, 1, 1)]]),
        ("rebalance", 2, 4, [[(0, 0, 0)], [(0, 1, 1)], [(0, 0, 2)], []]),
        ("global", 3, 2, [[(0, 0, 0), (0, 1, 1), (0, 2, 2)], []]),
        ("hash", 1, 3, [[(0, 0, 0)], [(0, 0, 1)], [(0, 0, 2)]]),
        ("forward", 3, 3, [[(0, 0, 0)], [(0, 1, 1)], [(0, 2, 2)]]),
        ("broadcast", 2, 3, [[(0, 0, 0)], [(0, 1, 1)], [(0, 0, 2)]]),
        ("hash", 3, 2, "no key by which to route"),
        ("forward", 2, 2, "forward edge with data in flight, so its parallelism cannot change from 3 to 2"),
        ("broadcast", 3, 2, "broadcast edge with data in flight"),
    ],
)
def test_records_without_a_key_go_as_their_partitioner_says(tmp_path, partitioner, sources, sinks, expected):
    gate = keyless(partitioner)
    write_checkpoint(tmp_path, job(3, 3, gate), {(n, 0, n): encoded(n) for n in range(3)})
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=f"checkpoint-1 cannot be restored: operator sink: .*{expected}"):
            Run(tmp_path, job(sources, sinks, gate))
    else:
        assert records_restored(tmp_path, job(sources, sinks, gate)) == expected


def test_a_forward_edge_moves_once_it_is_restated(tmp_path):
    write_checkpoint(tmp_path, job(2, 2, keyless("forward")), {(n, 0, n): encoded(n) for n in range(2)})
    assert records_restored(tmp_path, job(1, 1, keyless("rebalance"))) == [[(0, 0, 0), (0, 0, 1)]]


@pytest.mark.parametrize("partitioner", ["hash", "forward", "broadcast"])
def test_a_gate_with_nothing_in_flight_hinders_no_rescale(tmp_path, partitioner):
    def two_inputs(count):
        return {
            "source": Operator(count),
            "sink": Operator(count, [("source", GATE), ("source", keyless(partitioner))]),
        }

    write_checkpoint(tmp_path, two_inputs(2), keyed_channels(2, 2, 30))
    assert sorted(n for records in records_restored(tmp_path, two_inputs(3)) for *_, n in records) == list(range(30))


def test_merged_channels_pass_on_the_lowest_watermark(tmp_path):
    marks = {(0, 0, 0): GATE.encode_watermark(70), (0, 0, 1): GATE.encode_watermark(50)}
    write_checkpoint(tmp_path, job(sources=2), marks)
    with start(tmp_path, job(sources=2))[-1] as sink:
        assert list(read_records(sink.spill, watermarks=True)) == [Watermark(0, 0, 70), Watermark(0, 1, 50)]
    with start(tmp_path)[-1] as sink:
        assert list(read_records(sink.spill, watermarks=True)) == [Watermark(0, 0, 50)]


@pytest.mark.parametrize(
    ("old", "operators", "message"),
    [
        (GATE, job(gate=Gate("tuple<double,string>", key=0)), "its type cannot change"),
        (GATE, job(gate=Gate(GATE.type, key=1)), "its key cannot change"),
        (GATE, job(gate=keyless("rebalance")), "its key cannot change"),
        (GATE, job(gate=KEYED["kafka"]), "its hash cannot change"),
        (keyless("broadcast"), job(gate=keyless("rebalance")), "its partitioner cannot change"),
        (keyless("rebalance"), job(gate=keyless("broadcast")), "its partitioner cannot change"),
        (GATE, job(max_parallelism=64), "max parallelism cannot change from 128 to 64"),
        (GATE, {"source": Operator(1), "sink": Operator(1)}, "lacks its gate 0"),
        (GATE, {**job(), "sink": Operator(1, [("new", GATE)]), "new": Operator(1)}, "its sender cannot change"),
    ],
)
def test_a_job_may_change_only_where_nothing_is_in_flight(tmp_path, old, operators, message):
    write_checkpoint(tmp_path / "busy", job(gate=old), {(0, 0, 0): encoded(1)})
    with pytest.raises(MismatchError, match=message):
        Run(tmp_path / "busy", operators)
    write_checkpoint(tmp_path / "idle", job(gate=old), {})
    assert restored(tmp_path / "idle", operators) == [([], [["sink", 0]], {"tool": [0]})]


def test_an_operator_may_be_added_and_one_that_stored_nothing_removed(tmp_path):
    write_checkpoint(tmp_path, job(), {})
    _, added, source, sink = start(tmp_path, {"added": Operator(1), **job()})
    assert (added.states, added.markers["undo"], source.states) == ([], [], [["source", 0]])
    with pytest.raises(KeyError):
        sink.markers["a slip of the pen"]
    added.begin(2).finish()
    take(2, source, sink)
    assert start(tmp_path)[1].states == [2]


def test_the_recovery_tools_take_the_markers_as_they_are(tmp_path):
    def tools(subtask, index, count):
        me = {"subtask": index, "parallelism": count}
        return ActionLog(actions, "string", subtask.markers["log"], **me), Undo(table, subtask.markers["undo"], **me)

    with ExitStack() as stack:
        actions = stack.enter_context(SqliteActionStore(tmp_path / "db"))
        table = stack.enter_context(SqliteTableStore(tmp_path / "db", "t", key={"k": "string"}, columns={"n": "sum"}))
        run, source, *sinks = start(tmp_path / "job", job(sinks=2))
        pairs = [tools(sink, index, 2) for index, sink in enumerate(sinks)]
        table.merge({"k": "ann", "n": 1})
        for sink, (log, undo) in zip(sinks, pairs, strict=True):
            sink.begin(1, markers={"log": log.marker(), "undo": undo.marker()}).finish()
        take(1, source)
        pairs[0][0].trim(run.latest().markers["sink"]["log"])
        table.merge({"k": "ann", "n": 10})
        table.flush()

        _, _, *sinks = start(tmp_path / "job", job(sinks=3))
        for index, sink in enumerate(sinks):
            tools(sink, index, 3)
        assert table.rows() == [{"k": "ann", "n": 1}]


def test_a_restore_reads_its_own_channels_and_little_else(tmp_path, monkeypatch):
    """Each sender has output for each receiver, so the checkpoint grows with the square, and one restore must not."""

    def bytes_read(count):
        gate = keyless("rebalance")
        channels = {(receiver, 0, sender): encoded(1) for receiver in range(count) for sender in range(count)}
        write_checkpoint(tmp_path / str(count), job(count, count, gate), channels)
        run, sizes = Run(tmp_path / str(count), job(count, count - 1, gate)), []
        with monkeypatch.context() as patch:
            patch.setattr(os, "pread", lambda *call, real=os.pread: sizes.append(call[1]) or real(*call))
            run.restore("sink", 1).close()
        return sum(sizes)

    assert bytes_read(48) < 4.5 * bytes_read(12)
