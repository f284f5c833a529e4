"""`cat --contains` finds a number or a UUID in bytes that no type describes."""

import struct
from uuid import UUID

import pytest
from support import twin
from support.command import spill
from support.repairs import one_channel

ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
HIGH, LOW = divmod(ID.int, 1 << 64)


def holding(job, data):
    return one_channel(job, [twin.record("rest", b"\x7e" + each + b"\x7e") for each in (b"~~", data, b"~" * 20)])


@pytest.mark.parametrize(
    ("text", "data"),
    [
        *(("1065", struct.pack(f"{order}{code}", 1065)) for order in "<>" for code in "iqfd"),
        *(("-70000", struct.pack(f"{order}{code}", -70000)) for order in "<>" for code in "iq"),
        (str(2**63 - 1), struct.pack("<q", 2**63 - 1)),
        (str(2**64 - 2), struct.pack(">Q", 2**64 - 2)),
        ("1065", bytes.fromhex("a908")),
        ("1065", bytes.fromhex("d210")),
        ("-1065", bytes.fromhex("d110")),
        ("12.50", struct.pack("<q", 1250)),
        ("404.21", bytes.fromhex("009de5")),
        (str(1 << 70), (1 << 70).to_bytes(9)),
        ("0.33333334", struct.pack(">f", 1 / 3)),
        ("123456.79", struct.pack("<f", 123456.79)),
        ("0.1", struct.pack(">f", 0.1)),
        ("2.5e30", struct.pack(">d", 2.5e30)),
        ("1065", b"1065"),
        (str(ID), ID.bytes),
        (str(ID).upper(), ID.bytes[::-1]),
        (ID.hex, ID.bytes_le),
        (str(ID), struct.pack("<QQ", HIGH, LOW)),
        (str(ID), struct.pack(">QQ", LOW, HIGH)),
        (str(ID).upper(), str(ID).encode()),
    ],
)
def test_each_usual_encoding_is_found(text, data, tmp_path):
    (line,) = spill("cat", holding(tmp_path, data), f"--contains={text}").lines
    assert data.hex() in line["element"]


def test_a_number_is_found_under_rest_but_not_in_the_bytes_of_a_field_that_is_read(tmp_path):
    source = one_channel(tmp_path, [twin.record("tuple<int,long>", (1, 1065 << 8))])
    assert spill("cat", source, "--type", "tuple<int,long>", "--contains", "1065").lines == []
    done = spill("cat", source, "--type", "tuple<int,rest>", "--contains", "1065")
    assert len(done.lines) == 1 and "can match by chance" in done.err


@pytest.mark.parametrize(
    ("text", "tried", "untried"),
    [("1065", "an integer of 4 or 8 bytes", "UUID"), (str(ID), "16 bytes", "integer"), ("zoë", "UTF-8", "integer")],
)
def test_a_search_that_finds_nothing_says_what_it_tried(text, tried, untried, tmp_path):
    done = spill("cat", holding(tmp_path, b"other"), "--contains", text)
    assert done.lines == []
    assert "no record holds" in done.err and tried in done.err and untried not in done.err


@pytest.mark.parametrize("found", [False, True])
@pytest.mark.parametrize(("number", "warns"), [(-65, False), (-64, True), (5, True), (127, True), (128, False)])
def test_a_search_says_when_it_leaves_a_varint_of_one_byte_out(number, warns, found, tmp_path):
    done = spill("cat", holding(tmp_path, struct.pack(">q", number) * found), f"--contains={number}")
    assert ("not looked for as a varint of one byte" in done.err) == warns
