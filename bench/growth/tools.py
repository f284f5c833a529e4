"""The recovery tools on SQLite, with more keys, entries, markers, changes and partitions."""

import asyncio

from measuring import Sweep

from spill.recovery import ActionLog, HandOff, Undo
from spill.recovery.sqlite import SqliteActionStore, SqliteSnapshotStore, SqliteTableStore

sweep = Sweep()

# The key, the sequence number and the action of the entry with a number.
_ENTRIES = {
    "keys": lambda number: (f"key-{number}", 1, "charge"),
    "one key": lambda number: ("hot", number, "charge"),
    "one key, reversed": lambda number: ("hot", 10**9 - number, "charge"),
    "one record": lambda number: ("hot", 1, f"charge-{number}"),
}


@sweep("log entries", 1000, variants=_ENTRIES)
def log_entries(entry_of, count):
    entries = list(map(entry_of, range(count)))

    def run_all(log):
        for key, sequence, action in entries:
            log.run(key, sequence, "order", action, lambda _: 1)
        return log

    def restore(earlier):
        with SqliteActionStore(":memory:") as store:
            first = run_all(ActionLog(store, "string"))
            log = run_all(ActionLog(store, "string", [first.marker()]))
            for key, sequence, _ in entries:
                log.done(key, sequence, earlier=earlier)
            log.complete(markers := [log.marker()])
            log.trim(markers)

    async def run_together():
        with SqliteActionStore(":memory:") as store:
            log = ActionLog(store, "string")
            await asyncio.gather(*(log.run_async(key, n, "order", action, lambda _: 1) for key, n, action in entries))

    return {
        "ActionLog": lambda: restore(True),
        "ActionLog, earlier=False": lambda: restore(False),
        "ActionLog.run_async": lambda: asyncio.run(run_together()),
    }


@sweep("log result size", 5_000_000)
def result_size(size):
    def restore():
        with SqliteActionStore("log.db") as store:
            for _ in range(2):
                ActionLog(store, "string").run("key", 1, "order", "charge", lambda _: bytes(size))

    return {"ActionLog": restore}


@sweep("markers", 300)
def markers(count):
    def restore_log():
        with SqliteActionStore(":memory:") as store:
            logs = (
                ActionLog(store, "string", subtask=n, parallelism=count, max_parallelism=4096) for n in range(count)
            )
            taken = [log.marker() for log in logs]
            log = ActionLog(store, "string", taken, max_parallelism=4096)
            for number in range(count):
                log.run(str(number), 1, "order", "charge", lambda _: 1)
            log.complete(taken)
            log.trim(taken)

    def undo():
        with _table(buckets=count) as table:
            first = Undo(table, subtask=0, parallelism=count).marker()
            Undo(table, [{**first, "subtask": n, "offsets": [[None, n, 0]]} for n in range(count)])

    return {"ActionLog": restore_log, "Undo": undo}


def _table(columns=("total",), **options):
    return SqliteTableStore(":memory:", "totals", key={"id": "long"}, columns=dict.fromkeys(columns, "sum"), **options)


def _undo(rows, **options):
    with _table(**options) as table:
        marker = Undo(table).marker()
        table.merge(*rows)
        assert Undo(table, [marker]).undone


@sweep("undo changes", 3000, variants={"keys": 10**9, "one key": 1})
def changes(keys, count):
    return {"Undo": lambda: _undo([{"id": number % keys, "total": 1} for number in range(count)])}


@sweep("undo buckets", 1000)
def buckets(count):
    return {"Undo": lambda: _undo([{"id": number, "total": 1} for number in range(count)], buckets=count)}


@sweep("undo columns", 50)
def columns(count):
    row = {f"c{number}": 1 for number in range(count)}
    return {"Undo": lambda: _undo([{"id": number, **row} for number in range(200)], columns=row)}


@sweep("hand-off keys", 3000, variants={"held": 10**6, "unloaded": 100})
def handoff_keys(most, count):
    return {"HandOff": lambda: _hand_off([(0, str(number)) for number in range(count)], max_keys=most)}


@sweep("hand-off partitions", 500)
def handoff_partitions(count):
    return {"HandOff": lambda: _hand_off([(number, "key") for number in range(count)])}


def _hand_off(records, **options):
    partitions = {partition for partition, _ in records}
    with SqliteSnapshotStore(":memory:") as store, HandOff(store, lambda *_: 1, lambda _: None, **options) as handoff:
        handoff.assign(partitions)
        for offset, (partition, key) in enumerate(records):
            handoff.process(partition, offset, key, 1)
        handoff.revoke(list(partitions)[::2])
