"""Edits of jobs without uids, which change the operators' ids. Their sources' state is then not restored."""

import re
import tomllib

import pytest
from changes import adapt, assert_exact, delivers_all, jobs, preflight
from flink import Attempt

SAME, OTHER = WIDTHS = (2, 3), (1, 5)
NAMED = "middle-added", "first-added", "last-added", "first-removed", "branch-earlier", "like-input-earlier"
# What shows where each edge has gone, and the jobs that run side by side.
CASES = {
    "names": [f"{name}:no-uids" for name in NAMED],
    "the-only-edge": ["ends-added:no-names"],
    "serializers": ["input-earlier:no-names"],
    "nothing": ["like-input-earlier:no-names"],
}


def attempt(case, width, checkpoint):
    return Attempt(jobs("new", CASES[case]), *width, checkpoint, True)


@pytest.fixture(scope="module")
def captures(flink, tmp_path_factory):
    runs = [(jobs("old", names), *SAME) for names in CASES.values()]
    return dict(zip(CASES, flink.capture_each(runs, tmp_path_factory.mktemp("old")), strict=True))


@pytest.fixture(scope="module")
def repairs(flink, captures, tmp_path_factory):
    """By case, the adapted checkpoint, and what `spill repair` said."""
    found = {}
    for case, (checkpoint, plan) in captures.items():
        out = tmp_path_factory.mktemp("adapted") / "out"
        done = adapt(flink, attempt(case, SAME, checkpoint), out, "--plan", plan)
        if case == "nothing":
            assert (done.status, out.exists()) == (1, False), done.err
            out.with_name("job.toml").write_text(filled_in(done.err), encoding="utf-8")
            options = "--plan", plan, "--job", out.with_name("job.toml")
            done = adapt(flink, attempt(case, SAME, checkpoint), out, *options)
        found[case] = out, done
    return found


def filled_in(message):
    """The mapping that `--adapt` printed, as completed by a user who knows that gate 0 was the first input."""
    tables = []
    for table in message.split("[[edge]]")[1:]:
        old_gate = tomllib.loads(table)["gate"]
        receiver, gate = re.search(rf"# (new_to = .*), (new_gate = \d) .*\(input {old_gate + 1},", table).groups()
        tables.append("[[edge]]" + table.replace('new_to = ""', receiver).replace('new_gate = ""', gate))
    return "".join(tables)


@pytest.fixture(scope="module")
def restores(flink, captures, repairs):
    """By (case, "old", "untouched" or "adapted", width)."""
    attempts = {}
    for case, (checkpoint, _) in captures.items():
        attempts[case, "old", SAME] = Attempt(jobs("old", CASES[case]), *SAME, checkpoint)
        for width in WIDTHS:
            attempts[case, "untouched", width] = attempt(case, width, checkpoint)
            attempts[case, "adapted", width] = attempt(case, width, repairs[case][0])
    return dict(zip(attempts, flink.attempt_each(attempts.values()), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_flink_loses_records_of_the_untouched_checkpoint_and_preflight_says_so(flink, captures, restores, case):
    checkpoint, plan = captures[case]
    for width in WIDTHS:
        assert not delivers_all(restores[case, "untouched", width], restores[case, "old", SAME])
    assert any(risk["edge"] for risk in preflight(flink, attempt(case, SAME, checkpoint), "--plan", plan))


@pytest.mark.parametrize("case", CASES)
def test_flink_delivers_exactly_the_original_records_after_adapt_and_preflight_says_so(flink, repairs, restores, case):
    (out, done), original = repairs[case], restores[case, "old", SAME]
    assert done.status == 0, done.err
    assert original.records
    for width in WIDTHS:
        assert_exact(restores[case, "adapted", width], original, width[1], lambda line: None)
    assert preflight(flink, attempt(case, OTHER, out)) == []
