"""States whose keys JSON turns into text."""

import copy
import json
from collections import Counter, OrderedDict, defaultdict
from enum import IntEnum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spill import UsageError
from spill.recovery import HandOff
from spill.recovery.sqlite import SqliteSnapshotStore

Minute = IntEnum("Minute", {"ONE": 60})
KEYS = [60, -1, 2.5, 1e100, float("inf"), True, False, None, Minute.ONE]


@pytest.fixture(params=[100, 0], ids=["in memory", "unloaded each time"])
def start(request):
    def start(fold):
        handoff = HandOff(store, fold, committed.update, idle_after=request.param, clock=lambda: 0)
        handoff.assign([0])
        return handoff

    start.committed = committed = {}
    with SqliteSnapshotStore(":memory:") as store:
        yield start


def as_json(state):
    return json.loads(json.dumps(state))


def in_place(windows, key):
    windows = windows or {}
    windows[key] = windows.get(key, 0) + 1
    return windows


def through(convert):
    return lambda windows, key: in_place(convert(windows or {}), key)


def nested(state, key):
    state = state or {"days": [{"other": {}}, {"windows": {}}]}
    state["days"][1]["windows"] = in_place(state["days"][1]["windows"], key)
    return state


def by_setdefault(windows, key):
    (windows := windows or {}).setdefault(key, []).append(1)
    return windows


def by_exception(windows, key):
    try:
        return {key: (windows or {})[key] + 1}
    except KeyError:
        return {key: 1}


def by_deleting(windows, key):
    try:
        del (windows or {})[key]
    except KeyError:
        return {key: 1}
    return {key: 2}


LOSING = {
    "in place": in_place,
    "nested": nested,
    "setdefault": by_setdefault,
    "dict": through(dict),
    "Counter": through(Counter),
    "OrderedDict": through(OrderedDict),
    "defaultdict": through(lambda windows: defaultdict(int, windows)),
    "spread": lambda old, key: {**(old or {}), key: (old or {}).get(key, 0) + 1},
    "only the newest, by get": lambda old, key: {key: (old or {}).get(key, 0) + 1},
    "only the newest, by in": lambda old, key: {key: 2 if key in (old or {}) else 1},
    "only the newest, by pop": lambda old, key: {key: (old or {}).pop(key, 0) + 1},
    "only the newest, by exception": by_exception,
    "only the newest, by del": by_deleting,
    "only the newest, from a copy": lambda old, key: {key: (old or {}).copy().get(key, 0) + 1},
    "only the newest, from a deep copy": lambda old, key: {key: copy.deepcopy(old or {}).get(key, 0) + 1},
}


@pytest.mark.parametrize("fold", LOSING.values(), ids=LOSING)
def test_a_fold_that_would_lose_a_count_is_refused_and_the_state_stays(start, fold):
    with start(fold) as handoff:
        for number, key in enumerate(KEYS):
            handoff.assign([partition := number + 1])
            handoff.process(partition, 0, "ann", key)
            with pytest.raises(UsageError, match=f"partition {partition}: the state after record 1 would lose a value"):
                handoff.process(partition, 1, "ann", key)
            assert handoff.state(partition, "ann") == as_json(fold(None, key))
    assert set(start.committed.values()) == {1}


@pytest.mark.parametrize(("first", "second"), [(60, 60.0), (60.0, 60)])
def test_a_whole_float_and_its_int_are_not_split_into_two_keys(start, first, second):
    handoff = start(in_place)
    handoff.process(0, 0, "ann", first)
    with pytest.raises(UsageError, match="would lose a value"):
        handoff.process(0, 1, "ann", second)
    assert handoff.state(0, "ann") == {str(first): 1}


def overwrite(latest, record):
    (latest := latest or {})[record[0]] = record[1]
    return latest


def mark(seen, record):
    if record[0] not in (seen := seen or {}):
        seen[record[0]] = True
    return seen


COUNTS = {"60": 2, "120": 1}
RIGHT = {
    "replaces": (lambda old, record: dict([record]), {"60": 3}),
    "converts": (lambda old, record: in_place({int(k): v for k, v in (old or {}).items()}, record[0]), COUNTS),
    "uses text": (lambda old, record: in_place(old, str(record[0])), COUNTS),
    "tries both": (lambda old, r: {60: (old or {}).get(60, (old or {}).get("60", 0)) + 1}, {"60": 3}),
    "overwrites": (overwrite, {"60": 3, "120": 2}),
    "overwrites a copy": (lambda old, record: {**(old or {}), record[0]: record[1]}, {"60": 3, "120": 2}),
    "marks": (mark, {"60": True, "120": True}),
}


@pytest.mark.parametrize(("fold", "expected"), RIGHT.values(), ids=RIGHT)
def test_a_fold_that_loses_nothing_may_have_number_keys(start, fold, expected):
    handoff = start(fold)
    for offset, record in enumerate([(60, 1), (120, 2), (60, 3)]):
        handoff.process(0, offset, "ann", record)
    assert handoff.state(0, "ann") == expected


@pytest.mark.parametrize("name", ["replaces", "converts", "uses text"])
def test_a_fold_that_shows_no_sign_of_a_loss_runs_once(start, name):
    records = []
    handoff = start(lambda state, record: records.append(record) or RIGHT[name][0](state, record))
    for offset in range(3):
        handoff.process(0, offset, "ann", (60, offset))
    assert records == [(60, 0), (60, 1), (60, 2)]


def test_a_number_does_not_overwrite_a_key_that_is_known_to_be_text():
    with SqliteSnapshotStore(":memory:") as store, HandOff(store, overwrite, lambda offsets: None) as handoff:
        handoff.assign([0])
        handoff.process(0, 0, "ann", ("60", "text"))
        with pytest.raises(UsageError, match="one key of 60 and '60'"):
            handoff.process(0, 1, "ann", (60, "number"))
        assert handoff.state(0, "ann") == {"60": "text"}


class Twice(dict):
    def items(self):
        return [("a", 1), ("a", 2)]


class Unequal(str):
    __hash__, __eq__ = object.__hash__, object.__eq__


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    "state",
    [
        *({key: "a", json.dumps(key): "b"} for key in KEYS),
        {float("nan"): 1, float("nan"): 2},
        [0, ({"{": [{"1": "a", 1: "b"}]},)],
        OrderedDict(a=Counter([1, "1"])),
        {"\ud83d\ude00": 1, "😀": 2},
        Twice(a=1),
        {Unequal("a"): 1, Unequal("a"): 2},
    ],
    ids=ascii,
)
def test_two_keys_with_one_text_are_refused(start, state, earlier):
    handoff = start(lambda old, new: new)
    if earlier:
        handoff.process(0, 0, "ann", {1: 0})
    with pytest.raises(UsageError, match="would lose a value"):
        handoff.process(0, 1, "ann", state)
    assert handoff.state(0, "ann") == ({"1": 0} if earlier else None)


_KEYS = st.sampled_from([1, "1", 1.5, "1.5", None, "null", "{", "😀", "\ud83d\ude00"])
_STATES = st.recursive(
    st.sampled_from([0, "{", '"1":']),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(_KEYS, inner, max_size=4),
)


@given(_STATES)
def test_a_state_is_refused_exactly_if_its_json_has_a_key_twice(state):
    doubled = []
    json.loads(json.dumps(state), object_pairs_hook=lambda pairs: doubled.append(len(dict(pairs)) < len(pairs)))
    with SqliteSnapshotStore(":memory:") as store, HandOff(store, lambda old, new: new, len) as handoff:
        handoff.assign([0])
        if any(doubled):
            with pytest.raises(UsageError, match="would lose a value"):
                handoff.process(0, 0, "ann", state)
        else:
            handoff.process(0, 0, "ann", state)
            assert handoff.state(0, "ann") == as_json(state)


def test_a_fold_with_only_text_keys_gets_plain_dicts_whatever_the_keys_look_like(start):
    handoff = start(lambda days, day: in_place(days if type(days) is dict else None, day))
    for offset in range(3):
        handoff.process(0, offset, "ann", "2026-12-25")
    assert handoff.state(0, "ann") == {"2026-12-25": 3}


def close_windows(state, record):
    state = state or {"open": {}, "closed": []}
    match record:
        case ("open", key):
            state["open"][key] = 5
        case ("pop", key):
            state["closed"].append(state["open"].pop(key, None))
        case ("keys", key):
            state["closed"].append(key in state["open"].keys())  # noqa: SIM118
    return state


@pytest.mark.parametrize("search", ["pop", "keys"])
def test_each_next_owner_still_sees_a_miss(search):
    def process(offset, record):
        with HandOff(store, close_windows, lambda offsets: None) as handoff:
            handoff.assign([0])
            handoff.process(0, offset, "ann", record)

    with SqliteSnapshotStore(":memory:") as store:
        process(0, ("open", 60))
        process(1, ("nothing", None))
        with pytest.raises(UsageError, match="one key of 60 and '60'"):
            process(2, (search, 60))
        assert json.loads(store.load(0, b"ann")[1]) == {"open": {"60": 5}, "closed": []}


def test_a_number_key_in_one_dict_leaves_its_text_in_another_alone(start):
    def fold(state, value):
        state = state or {"last": {}, "count": {}}
        state["last"][60] = value
        state["count"]["60"] = state["count"].get("60", 0) + 1
        return state

    handoff = start(fold)
    for offset in range(3):
        handoff.process(0, offset, "ann", offset)
    assert handoff.state(0, "ann") == {"last": {"60": 2}, "count": {"60": 3}}
