"""`make bench`: what the action log adds to concurrent calls."""

import asyncio

from results import Row

from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore

CALLS, SECONDS = 500, 0.05
RECEIPT = {"receipt": 7}


async def charge(idempotency_key):
    await asyncio.sleep(SECONDS)
    return RECEIPT


def concurrently(call):
    async def gather():
        return await asyncio.gather(*map(call, range(CALLS)))

    assert asyncio.run(gather()) == [RECEIPT] * CALLS


def test_concurrent_actions(clock, rows, tmp_path):
    """The log is open beforehand, as a job's is. Each round has new records, so no call finds a result."""
    with SqliteActionStore(tmp_path / "log.db") as store:
        log = ActionLog(store, "long")

        def logged(_):
            sequence = len(log)
            concurrently(lambda key: log.run_async(key, sequence, "order", "charge", charge))
            assert len(log) == sequence + CALLS

        ours, theirs = clock.beside(logged, lambda _: concurrently(charge))
        size = sum(len(key) + len(value) for _, key, value in store.read(0, 0, CALLS))
    rows.append(Row("500 concurrent actions of 50 ms, logged", size, ours, "no log", theirs, must=1 / 3))
