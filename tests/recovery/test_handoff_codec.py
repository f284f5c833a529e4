"""States that are not JSON."""

import json
import pickle
import shutil
from array import array

import pytest
from support.command import DATA
from support.contracts.handoff import collect, feed

from spill import StoreError, UnsupportedError, UsageError
from spill.recovery import HandOff
from spill.recovery.sqlite import SqliteSnapshotStore

OCTETS = ("octets.v1", bytes, bytearray)


def append(state, record):
    state = bytearray() if state is None else state
    state.append(record)
    return state


@pytest.fixture
def store(tmp_path):
    with SqliteSnapshotStore(tmp_path / "state.db") as store:
        yield store


def owner(store, codec, fold=append, commit=lambda offsets: None, **options):
    handoff = HandOff(store, fold, commit, codec=codec, **options)
    handoff.assign([0])
    return handoff


@pytest.mark.parametrize("max_keys", [1, 10])
def test_a_state_goes_through_the_codec_to_the_next_owner(store, max_keys):
    with owner(store, OCTETS, max_keys=max_keys) as first:
        feed(first, "aba")
        first.state(0, "a").append(99)
    second = owner(store, OCTETS)
    assert feed(second, "abab") == [False, False, False, True]
    assert [second.state(0, key) for key in "abc"] == [b"\1\3", b"\2\4", None]


def test_a_codec_may_be_pickle_and_keep_keys_that_json_would_change(store):
    def fold(state, record):
        return {60: {record, *(state or {}).get(60, ())}, "60": None}

    with owner(store, codec := ("pickle", pickle.dumps, pickle.loads), fold) as first:
        feed(first, "aa")
    assert owner(store, codec).state(0, "a") == {60: {1, 2}, "60": None}


def test_a_state_of_no_bytes_is_not_taken_for_none(store):
    with owner(store, ("numbers", memoryview, lambda data: array("q", data)), lambda *_: array("q")) as handoff:
        feed(handoff, "a")
    assert owner(store, ("numbers", bytes, bytes)).state(0, "a") == b""


def unused(value):
    pytest.fail("the codec was called")


@pytest.mark.parametrize(
    ("written", "read", "said"),
    [
        ("json", None, "by the codec 'json', and this hand-off has none"),
        ("json", "json2", "by the codec 'json', and this hand-off has the codec 'json2'"),
        ("json2", "json", "by the codec 'json2', and this hand-off has the codec 'json'"),
        (None, "json", "without a codec, and this hand-off has the codec 'json'"),
    ],
)
def test_a_snapshot_is_refused_under_another_codec_even_if_that_could_read_it(store, written, read, said):
    with owner(store, written and (written, lambda state: json.dumps(state).encode(), json.loads), collect) as first:
        feed(first, "a")
    before, committed = store.load(0, b"a"), {}
    with owner(store, read and (read, unused, unused), collect, committed.update) as second:
        for use in (lambda: second.state(0, "a"), lambda: feed(second, "a", 2)):
            with pytest.raises(UsageError, match=f"partition 0: the snapshot of key b'a' was written {said}"):
                use()
    assert (store.load(0, b"a"), committed) == (before, {})


@pytest.mark.parametrize("codec", [None, OCTETS])
@pytest.mark.parametrize(
    ("state", "error", "said"),
    [(b"spill:3:octets.v1:", UnsupportedError, "has version 3"), (b"spill:2:\xff", StoreError, "not name its codec")],
)
def test_a_later_version_or_a_damaged_header_is_refused(store, codec, state, error, said):
    store.save(0, {b"a": (0, state)})
    with pytest.raises(error, match=said):
        feed(owner(store, codec), "a")


@pytest.mark.parametrize(
    ("codec", "error", "said"),
    [
        (("octets.v1", int, bytearray), UsageError, "after record 2 cannot be encoded by the codec 'octets.v1'"),
        (("octets.v1", str, bytearray), UsageError, "after record 2 became a str"),
        (("octets.v1", bytes, int), StoreError, "key b'a' cannot be decoded by the codec 'octets.v1'"),
    ],
)
def test_a_codec_that_fails_fails_its_record_and_changes_nothing(store, codec, error, said):
    with owner(store, OCTETS) as first:
        feed(first, "a")
    with owner(store, codec) as second:
        with pytest.raises(error, match=said):
            feed(second, "a", 2)
        with pytest.raises(UsageError, match="record 2 failed"):
            feed(second, "b", 3)
    assert owner(store, OCTETS).state(0, "a") == b"\1"


async def coroutine(*arguments):
    raise AssertionError


@pytest.mark.parametrize(
    ("codec", "said"),
    [
        (pickle, "is a tuple of a name"),
        ((bytes, bytes), "is a tuple of a name"),
        (("a:b", bytes, bytes), "codec's name"),
        (("a" * 65, bytes, bytes), "codec's name"),
        (("a", coroutine, bytes), "encode is a coroutine function"),
        (("a", bytes, None), "decode must be a function"),
    ],
)
def test_a_bad_codec_is_refused_at_once(store, codec, said):
    with pytest.raises(UsageError, match=said):
        owner(store, codec)


def test_a_coroutine_from_the_fold_is_not_given_to_the_codec(store):
    with pytest.raises(UsageError, match="fold returned an awaitable"):
        feed(owner(store, ("a", unused, unused), lambda *_: coroutine()), "a")


def test_the_stored_sample_with_a_codec_opens_whole_and_is_no_json(tmp_path):
    with SqliteSnapshotStore(shutil.copy(DATA / "format-2" / "snapshots.db", tmp_path)) as store:
        handoff = owner(store, OCTETS)
        assert feed(handoff, "aba", 253) == [False] * 3
        assert [handoff.state(0, key) for key in "ab"] == [b"\xfd\xff", b"\xfe"]
        # This is all that keeps a release without codecs from misreading it.
        with pytest.raises(json.JSONDecodeError):
            json.loads(store.load(0, b"a")[1].decode("latin-1"))
