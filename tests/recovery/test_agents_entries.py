"""The entries of Apache Flink Agents. What depends on the store is in `contracts/actions.py`."""

import base64
import hashlib
import json

import pytest
from support.agents import FORMS, agents_key, assert_found_as_java_spells_it, state
from support.command import DATA
from support.contracts.actions import ACTION, EVENT, never, owner, subtasks

from spill import Gate, UnsupportedError
from spill.recovery import ActionLog
from spill.recovery.sqlite import SqliteActionStore

DONE = json.loads(state())
HASH = base64.b64encode(hashlib.sha256((1).to_bytes(8)).digest()).decode()
HASHED = [f"86_1_{EVENT}_{ACTION}_{HASH}", f"v2:86_1_{EVENT}_{ACTION}_{HASH}_{HASH}"]
every_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture
def store():
    with SqliteActionStore(":memory:") as store:
        yield store


def run(log, key, sequence=1):
    return log.run(key, sequence, EVENT, ACTION, lambda _: "ran")


def group_of(key, key_type="string"):
    return Gate(key_type, "*").key_group(key)


@every_form
@pytest.mark.parametrize(
    ("values", "result"),
    [
        ([state(False)], "ran"),
        ([state(False), state()], DONE),
        ([state(), state(False)], "ran"),
        ([state(), None], "ran"),
        ([state(), None, state()], DONE),
        ([b'{"memoryUpdates": [], "outputEvents": []}'], {"memoryUpdates": [], "outputEvents": []}),
    ],
)
def test_the_latest_entry_says_whether_the_action_has_finished(store, form, values, result):
    for value in values:
        store.append(agents_key(form, 1, 86), value)
    assert run(ActionLog(store, "long"), 1) == result
    assert ActionLog(store, "long").run(1, 1, EVENT, ACTION, never) == result


def test_an_action_that_started_in_one_form_and_finished_in_another_has_finished(store):
    store.append(agents_key("key last", 1, 86), state())
    store.append(agents_key("no group", 1, 86), state(False))
    assert run(ActionLog(store, "long"), 1) == DONE


def test_a_result_of_ours_may_say_that_it_is_not_completed(store):
    ActionLog(store, "long").run(1, 1, EVENT, ACTION, lambda _: {"completed": False})
    assert run(ActionLog(store, "long"), 1) == {"completed": False}


@every_form
def test_a_key_is_found_by_the_text_that_real_java_gave_it(form):
    lines = (DATA / "java-keys.tsv").read_text().splitlines()
    assert len(lines) == 52
    for line in lines:
        assert_found_as_java_spells_it(line, form)


@pytest.mark.parametrize(
    ("key_type", "key_as", "key", "text"),
    [
        ("double", None, 2e23, "2.0E23"),
        ("double", None, 2e23, "1.9999999999999998E23"),
        ("double", None, 7, "7.0"),
        ("float", None, 0.1, "0.1"),
        ("boolean", None, 1, "true"),
        ("row<string,int>", None, ["ann", 7], "+I[ann, 7]"),
        ("row<string,int>", None, ("ann", 7), "(ann,7)"),
        ("string", "row", "ann", "+I[ann]"),
        ("bytes", "row", b"\x80\x05", "+I[[-128, 5]]"),
        ("long", "tuple", 7, "(7)"),
    ],
)
def test_a_key_is_spelled_by_its_type_and_not_by_its_python_class(store, key_type, key_as, key, text):
    store.append(agents_key("no group", text, None), state())
    assert run(ActionLog(store, key_type, key_as=key_as), key) == DONE


@every_form
@pytest.mark.parametrize(("key_type", "keys"), [("double", (0.0, -0.0)), ("string", ("1.1", "1.10"))])
def test_a_key_that_only_looks_alike_is_another_key(store, form, key_type, keys):
    store.append(agents_key(form, keys[0], group_of(keys[0], key_type)), state())
    assert [run(ActionLog(store, key_type), key) for key in keys] == [DONE, "ran"]


@pytest.mark.parametrize(
    ("form", "key_type", "make"), [("key last", "string", "7_{}".format), *((f, "long", int) for f in list(FORMS)[1:])]
)
def test_a_subtask_keeps_only_its_own_groups_until_they_are_done(store, form, key_type, make):
    keys = [make(number) for number in range(30)]
    for key in keys:
        store.append(agents_key(form, key, group_of(key, key_type)), state())
    markers = [log.marker() for log in subtasks(store, 2, key_type=key_type)]
    for number, log in enumerate(subtasks(store, 3, markers, key_type)):
        own = [key for key in keys if owner(key, 3, key_type) == number]
        assert (len(log), [run(log, key) for key in own]) == (len(own), [DONE] * len(own))
        for key in own[1:]:
            log.done(key, 1)
        log.complete([log.marker()])
        assert (len(log), run(log, own[0])) == (1, DONE)


def test_a_string_that_begins_like_a_group_keeps_its_entry_until_it_is_done_itself(store):
    key = f"{group_of('ann')}_ann"
    store.append(agents_key("no group", key, None), state())
    log = ActionLog(store, "string")
    log.done("ann", 9)
    assert run(ActionLog(store, "string", [log.marker()]), key) == DONE


def test_a_string_behind_its_group_is_pruned_once_it_is_done(store):
    store.append(agents_key("key second", "ann", group_of("ann")), state())
    log = ActionLog(store, "string")
    assert run(log, "ann") == DONE
    log.done("ann", 1)
    log.complete([log.marker()])
    assert len(log) == 0


@every_form
def test_a_key_may_itself_look_like_an_entry(store, form):
    key = f"86_2_{ACTION}_{EVENT}"
    store.append(agents_key(form, key, group_of(key)), state())
    assert run(ActionLog(store, "string"), key) == DONE


@pytest.mark.parametrize("key", HASHED)
@pytest.mark.parametrize("key_type", ["long", "string"])
def test_a_hashed_key_is_refused_by_the_owner_of_its_group(store, key, key_type):
    store.append(key.encode(), state())
    with pytest.raises(UnsupportedError, match=r"offset 0 of partition 0 .* only a hash"):
        ActionLog(store, key_type, subtask=1, parallelism=2)
    assert len(ActionLog(store, key_type, subtask=0, parallelism=2)) == 0


@pytest.mark.parametrize("then", [None, state(False), "checkpoint"])
def test_a_hashed_key_that_no_replay_needs_is_no_obstacle(store, then):
    store.append(HASHED[0].encode(), state())
    if then != "checkpoint":
        store.append(HASHED[0].encode(), then)
    assert len(ActionLog(store, "long", [{0: 1}] if then == "checkpoint" else [])) == 0


@pytest.mark.parametrize(
    ("key", "value"), [(f"v3:86_1_{EVENT}_{ACTION}_x", b"{}"), (f"1-{EVENT}-{ACTION}", b"{}"), ("anything", state())]
)
def test_an_unknown_form_is_refused(store, key, value):
    store.append(key.encode(), value)
    with pytest.raises(UnsupportedError, match="does not know"):
        ActionLog(store, "long")


@every_form
@pytest.mark.parametrize(
    ("key_type", "key", "text"),
    [
        ("bytes", b"ann", "[B@1b6d3586"),
        ("sql<bigint>", (7,), "org.apache.flink.table.data.binary.BinaryRowData@5f0c9e1b"),
        ("row<id:long>", (7,), "+I{id=7}"),
        ("row<long>", (7,), "+U[7]"),
        ("long", 7, "Customer{id=7}"),
    ],
)
def test_an_action_that_an_unmatched_entry_may_record_is_refused(store, form, key_type, key, text):
    store.append(agents_key(form, text, 5), state())
    log = ActionLog(store, key_type, [ActionLog(store, key_type).marker()])
    with pytest.raises(UnsupportedError, match=r"offset 0 of partition 0 .* not how Java spells"):
        log.run(key, 1, EVENT, ACTION, never)
    assert run(log, key, sequence=2) == "ran"


@pytest.mark.parametrize("form", ["key second", "key last"])
@pytest.mark.parametrize("group", [54, 214])
def test_a_group_of_another_max_parallelism_or_key_type_is_refused_by_the_keys_owner(store, form, group):
    store.append(agents_key(form, 1, group), state())
    with pytest.raises(UnsupportedError, match=f"not in key group {group}"):
        ActionLog(store, "long", subtask=1, parallelism=2).run(1, 1, EVENT, ACTION, never)
    store.append(agents_key(form, 1, 86), state())
    assert run(ActionLog(store, "long", subtask=1, parallelism=2), 1) == DONE


@pytest.mark.parametrize(
    ("form", "key", "type_"),
    [
        ("999_ann_1_{}_{}", "ann", "string"),
        ("999_(a,b,1)_1_{}_{}", ("a,b", 1), "tuple<string,int>"),
        ("3_1_{}_{}_(a,b,1)", ("a,b", 1), "tuple<string,int>"),
    ],
)
def test_a_group_of_another_max_parallelism_is_refused_where_the_text_is_ambiguous_too(form, key, type_):
    with SqliteActionStore(":memory:") as store:
        store.append(form.format(EVENT, ACTION).encode(), b'{"completed": true}')
        with pytest.raises(UnsupportedError, match="is not in key group"):
            ActionLog(store, type_).lookup(key, 1, EVENT, ACTION)
