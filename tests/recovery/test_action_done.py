"""Which records a `done` covers, and what a replay finds when it differs from the first run."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.contracts.actions import ACTION, EVENT, never, older, owner, stored, subtasks

from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore


@pytest.fixture
def store():
    with SqliteActionStore(":memory:") as store:
        yield store


def listed(log):
    return log.marker()["partitions"][0]["unfinished"]


@pytest.mark.parametrize(("earlier", "replayed"), [(True, "again"), (False, "first")])
def test_only_a_done_with_the_earlier_records_lets_a_slower_inputs_action_run_again(store, earlier, replayed):
    log = ActionLog(store, "long")
    log.run(1, 5, "e", "a", lambda _: "first"), log.run(1, 900, "e", "a", lambda _: "first")
    log.done(1, 900, earlier=earlier)
    assert ActionLog(store, "long", [log.marker()]).run(1, 5, "e", "a", lambda _: "again") == replayed


def test_an_entry_of_flink_agents_is_done_alone_too(store):
    store.append(older(1, 5), b"5"), store.append(older(1, 900), b"900")
    (log := ActionLog(store, "long")).done(1, 900, earlier=False)
    log = ActionLog(store, "long", [log.marker()])
    assert [log.lookup(1, sequence, EVENT, ACTION) for sequence in (5, 900)] == [5, None]


@pytest.mark.long
def test_records_that_are_done_alone_leave_nothing_behind_beside_some_that_never_end(store):
    def go_through(sequences):
        for sequence in sequences:
            log.run(1, sequence, "e", "a", str), log.done(1, sequence, earlier=False)
        log.complete([log.marker()])
        return tracemalloc.get_traced_memory()[0]

    log = ActionLog(store, "long")
    for sequence in range(20):
        log.run(1, sequence, "e", "a", str)
    tracemalloc.start()
    try:
        growth = -go_through(range(20, 3000)) + go_through(range(3000, 6000))
    finally:
        tracemalloc.stop()
    assert (len(log), listed(log), growth < 50_000) == (20, list(range(20)), True)


STEPS = st.one_of(
    st.tuples(st.sampled_from(["act", "act many", "done", "done alone"]), st.integers(0, 1), st.integers(-3, 40)),
    st.tuples(st.sampled_from(["checkpoint", "rescale"]), st.integers(1, 3), st.just(0)),
)


@settings(max_examples=settings().max_examples * 3 // 5)
@given(st.lists(STEPS, min_size=20, max_size=60))
def test_a_checkpoint_keeps_exactly_the_entries_of_the_records_that_are_not_done(steps):
    with SqliteActionStore(":memory:") as store:
        logs, unfinished, finished = subtasks(store, 1), set(), set()
        for step, key, sequence in steps:
            log = logs[owner(key, len(logs))]
            if step.startswith("act"):
                for number in range(sequence, sequence + (12 if step == "act many" else 1)):
                    entry = key, number, "e", "ab"[sequence % 2]
                    log.run(*entry, never if entry in unfinished | finished else lambda _: "paid")
                    unfinished |= {entry} - finished
            elif step.startswith("done"):
                log.done(key, sequence, earlier=step == "done")
                first = -3 if step == "done" else sequence
                finished |= {entry for entry in unfinished if entry[0] == key and first <= entry[1] <= sequence}
                unfinished -= finished
            else:
                markers, finished = [stored(log.marker()) for log in logs], set()
                for log in logs:
                    log.complete(markers), log.trim(markers)
                logs = subtasks(store, key, markers) if step == "rescale" else logs
                assert all(logs[owner(entry[0], len(logs))].lookup(*entry) for entry in unfinished)
            assert sum(map(len, logs)) == len(unfinished | finished)


class TestAReplayThatTakesAnotherPath:
    @pytest.fixture
    def log(self, store):
        """Restored, after a first run that charged record 5."""
        markers = [(first := ActionLog(store, "long")).marker()]
        self.token = first.run(1, 5, "order", "charge", str)
        return ActionLog(store, "long", markers)

    def test_another_call_under_the_same_names_gets_the_old_result(self, log):
        assert log.run(1, 5, "order", "charge", never) == self.token

    @pytest.mark.parametrize("step", [(6, "order", "charge"), (5, "retry", "charge"), (5, "order", "refuse")])
    def test_another_number_or_name_runs_with_another_idempotency_key(self, log, step):
        assert log.run(1, *step, lambda token: ["ran", token != self.token]) == ["ran", True]

    @pytest.mark.parametrize("earlier", [True, False])
    def test_an_entry_that_is_not_asked_for_goes_with_its_record(self, log, earlier):
        assert log.lookup(1, 5, "order", "charge") == self.token
        log.done(1, 5, earlier=earlier)
        log.complete([log.marker()])
        assert len(log) == 0

    def test_an_entry_whose_record_never_comes_holds_up_the_trim_until_a_done_covers_it(self, log, store):
        log.run(1, 6, "order", "charge", str), log.done(1, 6, earlier=False)
        log.complete([log.marker()]), log.trim([log.marker()])
        assert (len(log), listed(log), store.offsets()) == (1, [0], {0: (0, 2)})
        log.done(1, 6)
        log.complete([log.marker()]), log.trim([log.marker()])
        assert (len(log), store.offsets()) == (0, {0: (2, 2)})
