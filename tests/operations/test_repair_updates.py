"""A row's kind as a condition, and the warning about half an update."""

import pytest
from support.command import spill
from support.repairs import one_channel, refused, repaired

from spill import Gate

CHANGES = [
    ("update_after", 9),
    ("insert", 1),
    ("update_before", 1),
    ("update_after", 2),
    ("update_before", 2),
    ("update_after", 3),
    ("delete", 3),
    ("update_before", 8),
]
TYPES = ["row<n:long,at:int>", "sql<n bigint,at int>"]
HALF = "goes without its"


def changes(job, type_, *more):
    gate = Gate(type_)
    elements = [gate.encode((number, at), row_kind=kind) for at, (kind, number) in enumerate(CHANGES)]
    elements.insert(3, gate.encode_watermark(5))
    return one_channel(job, [*elements, *more])


@pytest.mark.parametrize("type_", TYPES)
@pytest.mark.parametrize(
    ("condition", "going"),
    [
        ("row_kind=delete", [6]),
        ("row_kind=insert", [1]),
        ('@row_kind="update_before"', [2, 4, 7]),
        ("ROW_KIND=+U", [0, 3, 5]),
        ("n,row_kind=2,update_after", [3]),
        ('row_kind,timestamp,n=["insert", null, 1]', [1]),
    ],
)
def test_the_row_kind_is_a_condition(condition, going, type_, tmp_path):
    dropped = repaired(changes(tmp_path / "job", type_), tmp_path / "out", "--type", type_, "--drop", condition)
    assert [line["value"][1] for line in dropped] == going


def test_a_field_called_row_kind_keeps_its_name(tmp_path):
    type_ = "row<row_kind:long,at:int>"
    source = changes(tmp_path, type_), "--type", type_, "--dry-run"
    assert [line["value"] for line in spill("repair", *source, "--drop", "row_kind=9").lines] == [[9, 0]]
    assert [line["value"] for line in spill("repair", *source, "--drop", "@row_kind=-D").lines] == [[3, 6]]


@pytest.mark.parametrize(
    ("type_", "condition", "said"),
    [(TYPES[0], "row_kind=update", "one of insert,"), ("tuple<long,int>", "row_kind=insert", "only a row")],
)
def test_a_kind_that_cannot_be_meant_is_refused(type_, condition, said, tmp_path):
    assert said in refused(
        2, changes(tmp_path / "job", TYPES[0]), tmp_path / "out", "--type", type_, "--drop", condition
    )


@pytest.mark.parametrize("type_", TYPES)
@pytest.mark.parametrize(
    ("going", "said"),
    [
        ([2], "the update_before at {} goes without its update_after. "),
        ([3], "the update_after at {} goes without its update_before. "),
        ([0], "the update_after at {} goes without its update_before. "),
        ([7], "the update_before at {} goes without its update_after. "),
        ([3, 4], "the update_after at {} goes without its update_before, and 1 more "),
        ([2, 5], "the update_before at {} goes without its update_after, and 1 more "),
        ([2, 3], None),
        ([1, 2, 3, 4, 5, 6], None),
    ],
)
def test_half_an_update_is_a_warning(going, said, type_, tmp_path):
    source = changes(tmp_path, type_), "--type", type_
    done = spill("repair", *source, "--dry-run", *(f"--drop=at={at}" for at in going))
    assert len(done.lines) == len(going)
    assert said.format(done.lines[0]["at"]) in done.err if said else HALF not in done.err


def test_a_row_that_pyflink_sends_behind_its_key_shows_its_kind(tmp_path):
    rows = [Gate(TYPES[0]).encode((number, at), row_kind=kind)[5:] for at, (kind, number) in enumerate(CHANGES)]
    keyed = [Gate("row<string,rest>").encode(("key", row)) for row in rows]
    repair = "repair", one_channel(tmp_path, keyed), "--type", f"row<string,{TYPES[0]}>", "--dry-run"
    assert "the update_before at" in spill(*repair, "--drop=1.at=2").err
    assert "the update_after at" in spill(*repair, "--drop=1.at=3").err
    assert HALF not in spill(*repair, *(f"--drop=1.at={at}" for at in range(1, 7))).err


def test_an_sql_row_shows_its_kind_without_a_type(tmp_path):
    source = changes(tmp_path, TYPES[1])
    addresses = [f"--drop-at={line['at']}" for line in spill("cat", source).lines]
    assert HALF in spill("repair", source, "--dry-run", addresses[2]).err
    assert HALF not in spill("repair", source, "--dry-run", *addresses[1:4]).err


def test_damage_between_the_halves_is_a_warning(tmp_path):
    source = changes(tmp_path, TYPES[0], b"\xff" * 9)
    assert (
        "the update_after at the damage behind"
        in spill("repair", source, "--salvage", "--type", TYPES[0], "--dry-run").err
    )
