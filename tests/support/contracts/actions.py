"""A backend subclasses `ActionLogContract` with an `open_store` fixture: each call connects to one fresh log."""

import asyncio
import json
import random
from uuid import UUID

import numpy as np
import pytest

from spill import Gate, StoreError, UsageError
from spill.recovery import ActionLog
from support.contracts.asynchronous import in_a_loop

EVENT, ACTION = str(UUID(int=0xABC)), str(UUID(int=0xDEF))


def stored(marker):
    return json.loads(json.dumps(marker))


def older(text, sequence=1):
    return f"{text}_{sequence}_{EVENT}_{ACTION}".encode()


def never(idempotency_key):
    raise AssertionError("the action ran again")


def returning(result):
    async def action(idempotency_key):
        return result

    return action


def owner(key, parallelism, key_type="long"):
    return Gate(key_type, key=0).owner(key, parallelism)


def subtasks(store, parallelism, markers=(), key_type="long"):
    return [ActionLog(store, key_type, markers, subtask=n, parallelism=parallelism) for n in range(parallelism)]


class ActionLogContract:
    # A backend that leaves old entries to its own retention sets this to False.
    trims = True

    def test_a_replay_gets_the_recorded_result_and_runs_nothing(self, open_store):
        results = [None, b"", b"\x00j", {"a": [1, 2.5, "zoë"]}, "text"]
        log = ActionLog(open_store(), "long")
        marker = stored(log.marker())
        assert [log.run(1, n, "e", "a", lambda _, r=result: r) for n, result in enumerate(results)] == results
        for again in (log, ActionLog(open_store(), "long", [marker]), ActionLog(open_store(), "long")):
            assert [again.run(1, n, "e", "a", never) for n in range(len(results))] == results

    def test_a_store_takes_numpy_integers(self, open_store):
        store = open_store()
        partition, offset = map(np.int8, store.append(b"key", b"value"))
        assert list(store.read(partition, offset, offset + 1)) == [(offset, b"key", b"value")]
        store.trim(partition, offset + 1)

    def test_each_part_of_the_identity_counts_whatever_separators_it_holds(self, open_store):
        steps = [
            ("a_1", 2, "e", "x"),
            ("a", 1, "2_e", "x"),
            ("a", 1, "2", "e_x"),
            ("a", 1, "2", 'e_x"]'),
            ("", 1, "", ""),
        ]
        steps += [
            (f"k_1_{EVENT}_{ACTION}", 1, EVENT, ACTION),
            ("spill:1:0/128:[", 1, EVENT, ACTION),
            ("\ud800\0", 1, "e", "a"),
        ]
        log = ActionLog(open_store(), "string")
        tokens = [log.run(*step, lambda token: token) for step in steps]
        assert len(set(tokens)) == len(steps)
        again = ActionLog(open_store(), "string")
        assert [again.lookup(*step) for step in steps] == tokens

    def test_an_action_that_fails_is_not_recorded_and_keeps_its_idempotency_key(self, open_store):
        tokens = []

        def fail(token):
            tokens.append(token)
            raise ConnectionError

        with pytest.raises(ConnectionError):
            ActionLog(open_store(), "long").run(1, 1, "e", "a", fail)
        assert subtasks(open_store(), 3)[2].run(1, 1, "e", "a", lambda token: token) == tokens[0]

    def test_after_a_rescale_each_subtask_holds_exactly_its_own_keys(self, open_store):
        logs = subtasks(open_store(), 2)
        markers = [stored(log.marker()) for log in logs]
        for key in range(20):
            logs[owner(key, 2)].run(key, 0, "e", "a", lambda _, key=key: key)
        for number, log in enumerate(subtasks(open_store(), 3, markers)):
            own = [key for key in range(20) if owner(key, 3) == number]
            assert (len(log), [log.run(key, 0, "e", "a", never) for key in own]) == (len(own), own)
        assert len(ActionLog(open_store(), "long", markers)) == 20

    def test_the_key_group_comes_from_the_typed_key(self, open_store, caplog):
        store = open_store()
        ActionLog(store, "long").run(1, 0, "e", "a", lambda _: "long")
        assert ActionLog(store, "string").run("1", 0, "e", "a", lambda _: "string") == "string"
        assert "'long'" in caplog.text
        keys = [entry[1] for part, span in store.offsets().items() if span[1] for entry in store.read(part, *span)]
        assert sorted(key.split(b":")[2] for key in keys) == [b"54/128", b"86/128"]
        assert ActionLog(store, "long", subtask=86, parallelism=128).lookup(1, 0, "e", "a") == "long"
        assert len(ActionLog(store, "long", subtask=54, parallelism=128)) == 0

    def test_an_unfinished_record_survives_any_number_of_checkpoints_and_restores(self, open_store):
        log = ActionLog(open_store(), "long")
        for key in (1, 2, 3):
            log.run(key, 5, "e", "a", lambda _, key=key: key)
        log.done(1, 5), log.done(2, 4), log.done(3, 9)
        for _ in range(2):
            marker = stored(log.marker())
            log.complete([marker])
            assert len(log) == 1
            log = ActionLog(open_store(), "long", [marker])
            assert (len(log), log.run(2, 5, "e", "a", never)) == (1, 2)

    def test_only_a_completed_checkpoint_prunes_and_only_what_it_covers(self, open_store):
        log = ActionLog(open_store(), "long")
        log.run(1, 1, "e", "a", lambda _: 1)
        log.done(1, 1)
        marker = log.marker()
        log.run(1, 2, "e", "a", lambda _: 2)
        log.done(1, 2)
        assert len(log) == 2
        log.complete([marker])
        assert [log.lookup(1, n, "e", "a") for n in (1, 2)] == [None, 2]
        log.complete([log.marker()])
        assert len(log) == 0

    def test_older_entries_are_kept_by_all_found_by_their_owner_and_pruned(self, open_store):
        store = open_store()
        store.append(older("a_b"), b'{"sent": true}')
        store.append(older("spill:1:5/128:[", 7), b"\xff raw")
        logs = subtasks(store, 3, key_type="string")
        assert [len(log) for log in logs] == [2, 2, 2]
        first, second = (logs[owner(key, 3, "string")] for key in ("a_b", "spill:1:5/128:["))
        assert first.run("a_b", 1, UUID(EVENT), ACTION.upper(), never) == {"sent": True}
        assert second.run("spill:1:5/128:[", 7, EVENT, ACTION, never) == b"\xff raw"
        first.done("a_b", 1)
        markers = [stored(log.marker()) for log in logs]
        for log in logs:
            log.complete(markers)
        assert [len(log) for log in (*logs, *subtasks(open_store(), 2, markers, "string"))] == [1] * 5

    def test_older_markers_are_offsets_by_partition(self, open_store):
        store = open_store()
        store.append(older(1, 1), b"1")
        early = {str(partition): end for partition, (_, end) in store.offsets().items()}
        store.append(older(1, 2), b"2")
        late = {partition: end for partition, (_, end) in store.offsets().items()}
        log = ActionLog(open_store(), "long", [late, early])
        assert [log.lookup(1, n, EVENT, ACTION) for n in (1, 2)] == [None, 2]

    def test_an_entry_that_cannot_be_parsed_is_kept_with_a_warning(self, open_store, caplog):
        store = open_store()
        strange = [(b"\xff\xfe", b"1"), (b"spill:1:3/128:[oops]", b"2"), (b"key_1_no_uuids", b"3")]
        for entry in strange:
            store.append(*entry)
        log = ActionLog(store, "long")
        log.complete([log.marker()])
        assert sorted(log.unreadable) == sorted(strange)
        assert caplog.text.count("cannot be parsed") == 3

    def test_a_missing_marker_is_refused(self, open_store):
        markers = [log.marker() for log in subtasks(open_store(), 2)]
        with pytest.raises(UsageError, match="key group 64"):
            ActionLog(open_store(), "long", markers[:1])

    def test_a_marker_past_the_end_of_the_log_is_refused(self, open_store):
        marker = ActionLog(open_store(), "long").marker()
        marker["partitions"][0]["end"] += 5
        with pytest.raises(StoreError, match="partition 0"):
            ActionLog(open_store(), "long", [marker])

    def test_trimming_keeps_what_the_checkpoint_needs(self, open_store):
        log = ActionLog(open_store(), "long")
        first = log.marker()
        for sequence in range(3):
            log.run(1, sequence, "e", "a", lambda _: "result")
        log.done(1, 1)
        log.trim([marker := log.marker()])
        assert ActionLog(open_store(), "long", [marker]).run(1, 2, "e", "a", never) == "result"
        if self.trims:
            with pytest.raises(StoreError, match="no longer holds"):
                ActionLog(open_store(), "long", [first])

    def test_a_marker_of_another_log_is_refused_before_anything_is_dropped(self, open_store):
        log = ActionLog(open_store(), "long")
        log.run(1, 1, "e", "a", lambda _: "kept")
        own = stored(log.marker())
        assert own["identity"] == open_store().identity()
        foreign = own | {"identity": "other", "partitions": [at | {"unfinished": []} for at in own["partitions"]]}
        for use in (log.trim, log.complete, lambda markers: ActionLog(open_store(), "long", markers)):
            with pytest.raises(StoreError, match="another log"):
                use([foreign])
        for again in (log, ActionLog(open_store(), "long", [own])):
            assert again.run(1, 1, "e", "a", never) == "kept"

    def test_markers_with_and_without_an_identity_work_together(self, open_store):
        logs = subtasks(open_store(), 2)
        for key in (1, 4):
            logs[owner(key, 2)].run(key, 1, "e", "a", lambda _, key=key: key)
        markers = [stored(log.marker()) for log in logs]
        del markers[0]["identity"]
        logs[0].complete(markers), logs[0].trim(markers)
        log = ActionLog(open_store(), "long", markers)
        assert [log.run(key, 1, "e", "a", never) for key in (1, 4)] == [1, 4]

    def test_a_result_of_megabytes_is_recorded_and_outlives_a_trim(self, open_store):
        result = random.Random(1).randbytes(3_000_000)
        log = ActionLog(open_store(), "long")
        assert log.run(1, 1, "e", "a", lambda _: result) == result
        log.trim([marker := stored(log.marker())])
        again = ActionLog(open_store(), "long", [marker])
        assert (len(again), again.run(1, 1, "e", "a", never)) == (1, result)

    def test_many_entries_each_learn_their_own_place(self, open_store):
        store = open_store()
        if not hasattr(store, "append_many"):
            pytest.skip("append_many is optional")
        entries = [(b"key %d" % (n % 7), b"%d" % (n % 400)) for n in range(450)] + [(b"same", b"same")] * 2
        places = store.append_many(entries)
        held = {(n, at): tuple(entry) for n, span in store.offsets().items() for at, *entry in store.read(n, *span)}
        assert (len(held), [held[place] for place in places]) == (len(entries), entries)
        assert (len(set(places)), store.append_many([])) == (len(entries), [])

    @in_a_loop
    async def test_concurrent_actions_are_each_recorded_at_their_own_place(self, open_store):
        log, keys = ActionLog(open_store(), "long"), range(500)
        results = [random.Random(1).randbytes(1_500_000) if key == 251 else key for key in keys]
        assert await asyncio.gather(*(log.run_async(n, 1, "e", "a", returning(results[n])) for n in keys)) == results
        for key in keys[::2]:
            log.done(key, 1, earlier=False)
        log.trim([marker := stored(await log.marker_async())])
        again = ActionLog(open_store(), "long", [marker])
        assert [again.lookup(key, 1, "e", "a") for key in keys] == [results[key] if key % 2 else None for key in keys]

    def test_a_record_that_is_done_alone_leaves_the_earlier_ones_to_any_later_subtask(self, open_store):
        log = ActionLog(open_store(), "long")
        for sequence in (5, 900, 901):
            for action in "ab":
                log.run(1, sequence, "e", action, lambda _, sequence=sequence: sequence)
        log.done(1, 900, earlier=False)
        logs = [log]
        for width in (3, 2):
            markers = [stored(log.marker()) for log in logs]
            logs[0].complete(markers), logs[0].trim(markers)
            logs = subtasks(open_store(), width, markers)
            log = logs[owner(1, width)]
            for action in "ab":
                assert [log.lookup(1, n, "e", action) for n in (5, 900, 901)] == [5, None, 901]
