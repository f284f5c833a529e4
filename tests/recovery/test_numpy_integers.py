"""NumPy's integers count wherever an int does. Narrow ones show an overflow, and JSON shows one that was kept."""

import json

import numpy as np
import pytest

from spill import UsageError
from spill.recovery import ActionLog, Bucket, HandOff, Undo
from spill.recovery.sqlite import SqliteActionStore, SqliteSnapshotStore, SqliteTableStore

pytestmark = pytest.mark.parametrize("number", [np.int8, np.uint8, np.int64])

KEY = 0  # of subtask 1 of 2, with 120 key groups


def open_table(path, buckets, kind=SqliteTableStore):
    return kind(path, "totals", key={"id": "long"}, columns={"total": "sum"}, buckets=buckets)


def test_the_action_log_takes_them_and_its_marker_has_none(number, tmp_path):
    class Store(SqliteActionStore):
        def append(self, key, value):
            return tuple(map(number, super().append(key, value)))

        def offsets(self):
            return {number(0): tuple(map(number, super().offsets()[0]))}

    owner = {"subtask": 1, "parallelism": 2, "max_parallelism": 120}
    with Store(tmp_path / "db") as store, SqliteActionStore(tmp_path / "db") as plain:
        log = ActionLog(store, "long", **{name: number(value) for name, value in owner.items()})
        for sequence in (1, 2):
            assert log.run(number(KEY), number(sequence), "event", "action", lambda _: [number(7)]) == [7]
        log.done(number(KEY), number(1))
        marker = json.loads(json.dumps(log.marker()))
        assert marker["key_groups"] == [60, 120]
        assert marker["partitions"] == [{"partition": 0, "end": 2, "unfinished": [1]}]
        assert ActionLog(plain, "long", [marker], **owner).lookup(KEY, 2, "event", "action") == [7]
        plain.trim(number(0), number(1))
        assert [offset for offset, _, _ in plain.read(number(0), number(1), number(2))] == [1]
        assert plain.offsets() == {0: (1, 2)}


def test_undo_takes_them_and_its_marker_has_none(number, tmp_path):
    class Store(SqliteTableStore):
        bucket_count = number(120)

        def buckets(self):
            return [Bucket(None, number(bucket.number)) for bucket in super().buckets()]

        def offsets(self, bucket):
            return tuple(map(number, super().offsets(bucket)))

    with open_table(tmp_path / "db", number(120), Store) as table, open_table(tmp_path / "db", 120) as plain:
        table.merge({"id": KEY, "total": 1})
        undos = [Undo(table, subtask=number(subtask), parallelism=number(3)) for subtask in range(3)]
        markers = [undo.marker() for undo in undos]
        assert json.dumps(markers) == json.dumps([Undo(plain, subtask=n, parallelism=3).marker() for n in range(3)])
        assert [undo.owns(number(119)) for undo in undos] == [False, False, True]
        table.merge({"id": KEY, "total": 1})
        assert Undo(table, markers).undone == 1
        assert table.rows() == [{"id": KEY, "total": 1}]

        bucket = Bucket(None, number(table.bucket_of({"id": number(KEY)}).number))
        plain.trim(bucket, number(1))
        assert plain.offsets(bucket) == (1, 5)
        assert [change.offset for change in plain.poll(bucket, number(3), 0)] == [3, 4]


def test_the_hand_off_takes_them_and_saves_and_commits_none(number, tmp_path):
    committed = {}
    with SqliteSnapshotStore(tmp_path / "db") as store:
        handoff = HandOff(store, lambda state, record: {"last": record}, committed.update, max_keys=number(1))
        handoff.assign([number(3)])
        handoff.process(number(3), number(127), "a", number(7))
        assert handoff.state(number(3), "a") == {"last": 7}
        handoff.revoke([number(3)])
        assert json.dumps(committed) == '{"3": 128}'
        assert store.load(3, b"a") == (127, b'{"last":7}')


def test_a_fold_that_looks_in_vain_for_one_is_refused(number, tmp_path):
    def count(state, record):
        state = state or {}
        return {int(record): state.get(record, 0) + 1}

    with SqliteSnapshotStore(tmp_path / "db") as store, HandOff(store, count, lambda offsets: None) as handoff:
        handoff.assign([0])
        handoff.process(0, 0, "a", number(60))
        with pytest.raises(UsageError, match="would lose a value"):
            handoff.process(0, 1, "a", number(60))


def test_snapshots_are_stored_under_the_number_and_not_its_bytes(number, tmp_path):
    with SqliteSnapshotStore(tmp_path / "db") as store:
        store.save(number(3), {b"a": (number(5), b"1")})
        assert store.load(3, b"a") == store.load(number(3), b"a") == (5, b"1")
        assert store.newest_offset(number(3)) == 5
