import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import DATA
from support.upload_states import EXAMPLES, legacy

from spill import CorruptionError, UsageError
from spill.flink import UploadState

FLINK_WROTE = json.loads((DATA / "uploads" / "serialized.json").read_text())
FORMS = {"legacy": legacy, "native": UploadState.to_bytes}
each_form = pytest.mark.parametrize("form", FORMS)
each_example = pytest.mark.parametrize("name", EXAMPLES)


@st.composite
def states(draw, keys=None):
    texts = st.text(max_size=12)
    parts = st.lists(st.tuples(st.integers(-(2**31), 2**31 - 1), texts), max_size=5)
    tail = st.just((None, None)) | st.tuples(texts.filter(bool), st.integers(1, 2**63 - 1))
    key = draw(texts if keys is None else keys)
    return UploadState(key, draw(texts), draw(parts), draw(st.integers(0, 2**63 - 1)), *draw(tail))


def refusal(data):
    with pytest.raises(CorruptionError) as caught:
        UploadState.from_bytes(data)
    return str(caught.value)


@each_form
@each_example
def test_bytes_from_flinks_serializers_are_read_and_written_as_its_native_one_does(form, name):
    data = bytes.fromhex(FLINK_WROTE[form][name])
    state = UploadState.from_bytes(data)
    assert state == EXAMPLES[name]
    assert state.to_bytes().hex() == FLINK_WROTE["native"][name]
    assert FORMS[form](state) == data


@each_form
@given(states())
def test_any_state_comes_back(form, state):
    assert UploadState.from_bytes(FORMS[form](state)) == state


@each_form
def test_without_a_tail_its_name_and_length_are_none(form):
    state = UploadState.from_bytes(memoryview(bytearray(FORMS[form](EXAMPLES["parts"]))))
    assert (state.tail_name, state.tail_length) == (None, None)


@each_form
@each_example
def test_a_cut_at_any_byte_is_refused_and_names_the_form(form, name):
    data = FORMS[form](EXAMPLES[name])
    for size in range(1, len(data)):
        assert f"in the {form} form" in refusal(data[:size])


def test_no_bytes_are_refused():
    assert "only 0 remain" in refusal(b"")


@each_form
@each_example
def test_a_trailing_byte_is_refused(form, name):
    data = FORMS[form](EXAMPLES[name])
    assert f"{form} form, at its byte {len(data)}: 1 trailing bytes" in refusal(data + b"\0")


@pytest.mark.parametrize("count", [-1, -(2**31), 3, 2**31 - 1])
@pytest.mark.parametrize(("form", "at", "layout"), [("legacy", 14, "<i"), ("native", 14, ">i")])
def test_a_count_of_parts_is_checked_against_what_remains(form, at, layout, count):
    data = bytearray(FORMS[form](EXAMPLES["empty"]))
    struct.pack_into(layout, data, at, count)
    assert f"{form} form, at its byte {at}: {count} parts are declared" in refusal(data)


@pytest.mark.parametrize("length", [-1, 1000, 2**31 - 1])
@pytest.mark.parametrize(("at", "what"), [(4, "the key"), (9, "the upload id"), (26, "the tail's name")])
def test_a_legacy_length_is_checked_against_what_remains(at, what, length):
    data = bytearray(legacy(EXAMPLES["empty"]))
    struct.pack_into("<i", data, at, length)
    assert f"at its byte {at}: {length} bytes of {what} are declared" in refusal(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (legacy(EXAMPLES["empty"])[:-8] + struct.pack("<q", 5), "a tail needs a name"),
        (legacy(EXAMPLES["tail"])[:-8] + struct.pack("<q", -1), "a tail needs a name and a length"),
        (EXAMPLES["tail"].to_bytes()[:-8] + bytes(8), "a length above 0"),
        (EXAMPLES["empty"].to_bytes()[:-1] + b"\2", "the mark of a tail is 2"),
        (b"\0\1a\0\1b" + b"\xff" * 8 + bytes(5), "a size of -1"),
        (legacy(EXAMPLES["empty"]).replace(b"a", b"\xff"), "the key is not UTF-8"),
        (b"\0\4" + "😀".encode() + EXAMPLES["empty"].to_bytes()[3:], "the key is not modified UTF-8"),
    ],
)
def test_values_that_flink_never_writes_are_refused(data, cause):
    assert cause in refusal(data)


@given(states(st.characters(codec="utf-8").map(lambda second: "v" + second)))
def test_native_bytes_that_come_closest_to_the_magic_stay_native(state):
    padding = 0x3214 - int.from_bytes(state.to_bytes()[:2])
    state = UploadState(state.key + "k" * padding, state.upload_id, state.parts, state.size)
    assert state.to_bytes()[:3] == legacy(state)[:3]
    assert UploadState.from_bytes(state.to_bytes()) == state


def test_native_texts_are_modified_utf8():
    data = UploadState("\0😀", "\ud800", (), 0).to_bytes()
    assert data.startswith(bytes.fromhex("0008 c080 eda0bd edb880 0003 eda080"))
    assert UploadState.from_bytes(data) == UploadState("\0😀", "\ud800", (), 0)


def test_a_text_too_long_for_the_native_form_is_refused():
    assert len(UploadState("k" * 65535, "", (), 0).to_bytes()) == 65535 + 17
    with pytest.raises(UsageError, match="at most 65535"):
        UploadState.from_bytes(legacy(UploadState("k" * 65536, "", (), 0))).to_bytes()


@each_form
@given(st.data())
def test_a_changed_byte_gives_another_state_or_a_corruption_error(form, choices):
    data = bytearray(FORMS[form](EXAMPLES["both"]))
    data[choices.draw(st.integers(0, len(data) - 1))] ^= choices.draw(st.integers(1, 255))
    try:
        assert UploadState.from_bytes(data) != EXAMPLES["both"]
    except CorruptionError as error:
        assert 0 <= error.offset <= len(data)


@pytest.mark.parametrize("bucket", ["", "lake/out", "s3://lake/out", "gs://lake", "s3://key:secret@lake"])
def test_commit_takes_a_bucket_alone(bucket):
    with pytest.raises(UsageError, match=r"^commit takes the name of an S3 bucket, with no key after it$"):
        EXAMPLES["both"].commit(bucket)


def test_numpy_integers_become_plain_ones():
    state = UploadState("key", "id", [(np.int16(1), "etag")], np.uint32(20), "tail", np.int8(3))
    assert repr(state) == repr(UploadState("key", "id", ((1, "etag"),), 20, "tail", 3))
