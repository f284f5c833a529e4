"""The kernel that finds text in bytes of an unknown type."""

import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twin

from spill.records.forms._readable import readable_text

LETTERS = "ab Z9-\n\x7féßΩάДж\u0301さ語\u200b🙂\ud83d"
TEXTS = st.text(st.sampled_from(LETTERS), max_size=12) | st.text(max_size=8)
PIECES = st.one_of(
    st.binary(max_size=6),
    TEXTS.map(lambda text: twin.encode("string", text)),
    TEXTS.map(lambda text: text.encode(errors="surrogatepass")),
    st.just(b"kry\xef"),
)


@given(st.lists(PIECES, max_size=6).map(b"".join))
def test_it_finds_what_the_twin_finds(value):
    assert readable_text(value) == twin.readable_text(value)


def test_it_agrees_with_the_twin_on_any_bytes_cut_anywhere():
    value = random.Random(1).randbytes(400) + twin.encode("string", LETTERS) + "zoë 🙂".encode()
    for end in range(len(value) + 1):
        assert readable_text(value[:end]) == twin.readable_text(value[:end])


@pytest.mark.parametrize("plain", [0, 124, 125, 126, 127])
@pytest.mark.parametrize("units", [127, 128, 1022, 1023, 1024])
def test_it_agrees_with_the_twin_on_long_strings(plain, units):
    value = twin.encode("string", ("a" * plain).ljust(units, "é"))
    assert readable_text(value) == twin.readable_text(value)


@pytest.mark.parametrize("text", ['{"k": "some text"}, ', "Дмитрий заказал чай. ", "さくらの注文"])
@pytest.mark.parametrize("stored", [str.encode, lambda text: twin.encode("string", text)])
def test_a_long_text_takes_only_a_few_times_its_size(text, stored):
    value = stored(text * 10_000)
    tracemalloc.start()
    try:
        assert any(text[:5] in found for found in readable_text(value))
        assert tracemalloc.get_traced_memory()[1] < 6 * len(value)
    finally:
        tracemalloc.stop()
