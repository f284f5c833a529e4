"""A repair takes out what it was asked to, and every other byte stays."""

import tempfile
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import handles, twin
from support.checkpoints import Operator, write_checkpoint
from support.command import CASES, CORPUS, ORDERS, files_of, spill
from support.jobs import TYPE, one_edge, printed
from support.repairs import (
    channels_of,
    one_channel,
    outside_the_channel_lists,
    repaired,
    sides_of,
    with_dropped_put_back,
)

from spill import Gate
from spill.flink.graph.edges import Edge
from spill.operations import repair, verify

FORMS = [(3, False), (4, False), (5, False), (6, False), (6, True)]
STORAGES = ["relative", "absolute", "segment", "inline"]


@pytest.mark.parametrize("case", [case for case in CASES if case != "aligned"])
def test_a_real_checkpoint_keeps_all_but_the_dropped_records(case, tmp_path):
    job, out = CORPUS / case / "job", tmp_path / "out"
    before, lines = files_of(job), spill("cat", job).lines
    going = lines[:: max(2, len(lines) // 20)]
    absolute = ["--self-contained"] if case in ("rocksdb", "file-merging") else []
    dropped = repaired(job, out, *(f"--drop-at={line['at']}" for line in going), *absolute)

    assert [line["at"] for line in dropped] == [line["at"] for line in going]
    assert with_dropped_put_back(channels_of(out), dropped) == channels_of(job)
    assert absolute or outside_the_channel_lists(out) == outside_the_channel_lists(job)
    checked = verify(out, job=CORPUS / case / "job.toml")
    assert (checked.problems, checked.records) == ([], len(lines) - len(going))
    assert files_of(job) == before


def test_a_checkpoint_with_nothing_in_flight_is_copied_as_it_is(tmp_path):
    (checkpoint,) = (CORPUS / "aligned" / "job").glob("chk-*")
    assert repaired(checkpoint, tmp_path / "out", "--self-contained") == []
    assert files_of(tmp_path / "out") == files_of(checkpoint) | {Path("dropped.jsonl"): b""}


def every_kind_of_state():
    stream = handles.inline("state", b"\x01\x02\x03")
    sender, receiver, values = one_edge()
    others = [
        *(
            Operator(f"keyed-{n}", managed_keyed=h, raw_keyed=h)
            for n, h in enumerate(handles.every_keyed_handle(stream))
        ),
        *(Operator(f"list-{n}", 2, raw_operator=h) for n, h in enumerate(handles.every_operator_handle(stream))),
        Operator("wholly finished", 3, finished=True, coordinator=stream),
        Operator("partly finished", 4, finished_subtasks=(0, 2), absent_subtasks=(3,), name="zoë\0🙂"),
    ]
    receiver.managed_keyed, sender.managed_operator = handles.key_groups(stream), handles.operator_state(stream)
    return [sender, *others, receiver], values


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("version", "merged"), FORMS)
def test_other_state_and_the_marks_of_finished_operators_stay_byte_for_byte(version, merged, storage, tmp_path):
    operators, values = every_kind_of_state()
    form = {"version": version, "master": [b"master state"], "checkpoint_id": 7}
    checkpoint = write_checkpoint(tmp_path / "job", operators, merged=merged, storage=storage, chunk_size=7, **form)
    typed = "--type", TYPE, "--operator", "totals"

    repaired(checkpoint, tmp_path / "one", *typed, "--drop", "0=4")
    assert outside_the_channel_lists(tmp_path / "one") == outside_the_channel_lists(checkpoint)
    assert printed(tmp_path / "one") == {at: [value for value in held if value[0] != 4] for at, held in values.items()}

    # With every record gone, the result can be compared whole, and so without the parser's help.
    repair(checkpoint, tmp_path / "all", lambda record: True, gates=Gate(TYPE))
    empty = write_checkpoint(tmp_path / "empty", [replace(each, input={}, output={}) for each in operators], **form)
    assert (tmp_path / "all" / "_metadata").read_bytes() == (empty / "_metadata").read_bytes()
    assert sorted(path.name for path in (tmp_path / "all").iterdir()) == ["_metadata", "dropped.jsonl"]


@pytest.mark.parametrize("version", [3, 4, 5, 6])
def test_new_handles_have_the_form_that_flink_writes_in_that_version(version, tmp_path):
    sender, receiver, _ = one_edge()
    checkpoint = write_checkpoint(tmp_path / "job", [sender, receiver], version=version, storage="inline")
    repaired(checkpoint, tmp_path / "out", "--drop", "timestamp=1000")
    receiver.input[0, 0, 0] = receiver.input[0, 0, 0][26:]
    sender.output = dict(sorted(sender.output.items()))
    expected = files_of(write_checkpoint(tmp_path / "expected", [sender, receiver], version=version))
    assert files_of(tmp_path / "out").items() > expected.items()


@given(
    st.lists(st.tuples(st.none() | st.text(max_size=40), st.booleans()), min_size=1, max_size=8),
    st.integers(1, 60),
    st.sampled_from(STORAGES),
    st.sampled_from(FORMS),
    st.data(),
)
def test_each_byte_stays_on_its_side_wherever_chunks_and_sides_end(items, chunk_size, storage, form, data):
    elements = [
        twin.watermark(n) if text is None else twin.record(TYPE, (n, text)) for n, (text, _) in enumerate(items)
    ]
    going = {n for n, (text, drop) in enumerate(items) if drop and text is not None}
    joined = b"".join(elements)
    stays = [n not in going for n, element in enumerate(elements) for _ in element]
    cut = data.draw(st.integers(0, len(joined)))
    operators = [
        Operator("orders", output={(0, 0, 0): joined[cut:]}),
        Operator("totals", input={(0, 0, 0): joined[:cut]}),
    ]
    job = [Edge("orders", "totals", type=TYPE)]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"version": form[0], "merged": form[1], "storage": storage, "chunk_size": chunk_size}
        checkpoint, out = write_checkpoint(scratch, operators, interleave=True, **options), Path(scratch, "out")
        done = repair(checkpoint, out, drop=[f"0={n}" for n in going], salvage=True, job=job)
        sides = sides_of(out, "totals")[0].get((0, 0, 0), b""), sides_of(out, "orders")[1].get((0, 0, 0), b"")
    assert sides == (bytes(compress(joined[:cut], stays)), bytes(compress(joined[cut:], stays[cut:])))
    assert (done.dropped_records, done.dropped_bytes, done.salvaged) == (len(going), stays.count(False), [])


def test_records_larger_than_one_read_are_dropped_and_kept_whole(tmp_path):
    elements = [twin.record("bytes", bytes([n]) * 1_500_000, n) for n in range(3)]
    checkpoint = one_channel(tmp_path / "job", elements, chunk_size=1 << 30)
    dropped = repaired(checkpoint, tmp_path / "out", "--drop", "timestamp=1")
    assert channels_of(tmp_path / "out") == {("totals", 0, 0, 0): elements[0] + elements[2]}
    assert [line["element"] for line in dropped] == [elements[1][4:].hex()]


def test_a_repaired_checkpoint_can_be_repaired_again(tmp_path):
    first, second = spill("cat", ORDERS).lines[:2]
    repaired(ORDERS, tmp_path / "both", "--drop-at", first["at"], "--drop-at", second["at"])
    repaired(ORDERS, tmp_path / "once", "--drop-at", first["at"])
    dropped = repaired(
        tmp_path / "once", tmp_path / "twice", "--drop-at", spill("cat", tmp_path / "once").lines[0]["at"]
    )
    assert [line["element"] for line in dropped] == [second["element"]]
    assert channels_of(tmp_path / "twice") == channels_of(tmp_path / "both")
