"""A decoder's channels: their errors, and their threads."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from spill import CorruptionError, Decoder, Gate, MismatchError, Record, UsageError, Watermark

GATE = Gate("long")
DATA = b"".join(map(GATE.encode, range(3)))
BAD = [
    (Gate("int").encode(1), MismatchError),
    (b"\0\0\0\1\x63", CorruptionError),
    (b"\xff\xff\xff\xff", CorruptionError),
    (b"\0\0\0\5\4\0\0\0\1", CorruptionError),
]


@pytest.mark.parametrize(("bad", "error"), BAD, ids=["type", "tag", "length", "status"])
def test_the_error_carries_the_sound_records_however_the_buffers_are_cut(bad, error):
    data = DATA + bad
    for size in range(1, len(data) + 1):
        decoder, got = Decoder([GATE]), []
        with pytest.raises(error, match=f"channel 1, offset {len(DATA)} ") as caught:
            for start in range(0, len(data), size):
                got += decoder.feed((0, 1), data[start : start + size])
        assert got + caught.value.records == [Record(0, 1, None, n) for n in range(3)]


@pytest.mark.parametrize(("bad", "error"), BAD[:2])
def test_a_failed_channel_stays_failed_and_the_others_go_on(bad, error):
    decoder = Decoder([GATE])
    with pytest.raises(error):
        decoder.feed((0, 1), DATA + bad + DATA)
    with pytest.raises(UsageError, match="channel 1 has failed") as caught:
        decoder.feed((0, 1), DATA)
    assert caught.value.records == []
    assert len(decoder.feed((0, 0), DATA)) == 3
    for call in (decoder.finish, lambda: decoder.held):
        with pytest.raises(error, match=f"offset {len(DATA)} "):
            call()


def test_a_cut_tail_is_located_after_whole_records():
    decoder = Decoder([GATE])
    assert len(decoder.feed((0, 0), DATA) + decoder.feed((0, 0), DATA[:-1])) == 5
    with pytest.raises(CorruptionError, match=r"offset 65 .* only 12 of its 13 bytes"):
        decoder.finish()


def test_a_buffer_need_not_be_contiguous():
    spread = memoryview(bytes(byte for byte in DATA for _ in range(2)))[::2]
    assert [record.value for record in Decoder([GATE]).feed((0, 0), spread)] == [0, 1, 2]


def test_a_record_may_declare_a_gibibyte_and_no_more():
    assert Decoder([GATE]).feed((0, 0), (2**30).to_bytes(4) + b"\1") == []
    with pytest.raises(CorruptionError, match="declares 1073741825 bytes"):
        Decoder([GATE]).feed((0, 0), (2**30 + 1).to_bytes(4))


def during_a_feed(decoder, data, call):
    """Run `call` on another thread, while the feed of channel 0 is at its first watermark."""

    def trace(frame, event, argument):
        if frame.f_code is Watermark.__new__.__code__ and not outcome:
            outcome.append(pool.submit(call))
            outcome[0].exception()

    outcome, tracer = [], sys.gettrace()
    with ThreadPoolExecutor(1) as pool:
        sys.settrace(trace)
        try:
            return decoder.feed((0, 0), data), outcome[0]
        finally:
            sys.settrace(tracer)


def test_another_channels_feed_and_held_are_untouched_by_one_under_way():
    decoder = Decoder([GATE], watermarks=True)
    decoder.feed((0, 0), DATA[:5])
    data = DATA[5:] + GATE.encode_watermark(9)
    mine, theirs = during_a_feed(decoder, data, lambda: (decoder.feed((0, 1), DATA[:14]), decoder.held))
    assert mine == [*(Record(0, 0, None, n) for n in range(3)), Watermark(0, 0, 9)]
    assert theirs.result() == ([Record(0, 1, None, 0)], {(0, 0): DATA[:5], (0, 1): DATA[13:14]})


def test_a_second_feed_of_the_same_channel_is_refused_and_ends_it():
    decoder = Decoder([GATE], watermarks=True)
    mine, theirs = during_a_feed(decoder, DATA + GATE.encode_watermark(9), lambda: decoder.feed((0, 0), DATA))
    assert len(mine) == 4
    for call in (theirs.result, decoder.finish, lambda: decoder.feed((0, 0), DATA)):
        with pytest.raises(UsageError, match="one thread at a time"):
            call()


@pytest.mark.parametrize("go_on", [lambda d: d.held, Decoder.finish, lambda d: d.feed((0, 0), DATA)])
def test_a_channel_ends_with_what_is_no_buffer(go_on):
    decoder = Decoder([GATE])
    with pytest.raises(TypeError):
        decoder.feed((0, 0), "text")
    with pytest.raises(UsageError, match="no buffer"):
        go_on(decoder)
    assert len(decoder.feed((0, 1), DATA)) == 3


@pytest.mark.parametrize(("type_", "value"), [("tuple<tuple<list<int>>>", (([],),)), ("tuple<map<int,int>>", ({},))])
def test_a_cycle_through_a_record_is_collected(type_, value):
    class Member:
        pass

    (record,) = Decoder([Gate(type_)]).feed((0, 0), Gate(type_).encode(value))
    member = Member()
    member.record, alive = record, weakref.ref(member)
    if isinstance(record.value[0], dict):
        record.value[0][0] = member
    else:
        record.value[0][0].append(member)
    del record, member
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 17, 127, 128, 129, 5000])
@pytest.mark.parametrize("odd", ["", "a", "\x7f", "\x80", "ÿ", "ж", "\ufeff", "😀", "\ud800", "\udc00"], ids=ascii)
def test_a_string_comes_back_as_python_would_make_it(odd, length):
    texts = [odd + "x" * length, "x" * length + odd, odd * length]
    records = Decoder([Gate("string")]).feed((0, 0), Gate("string").encode_batch(texts))
    assert [(each.value, each.value.isascii()) for each in records] == [(text, text.isascii()) for text in texts]


def test_a_decoded_record_has_the_hash_of_an_equal_tuple():
    gate = Gate("tuple<string,long>")
    (record,) = Decoder([gate]).feed((0, 0), gate.encode(("ann", 1)))
    assert record in {(0, 0, None, ("ann", 1), "insert")}
