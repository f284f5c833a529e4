"""An edited job: `preflight` foretells what real Flink does, and after `--adapt` Flink delivers every record.

The jobs share a graph and a checkpoint, since building a jar's graph takes seconds. Flink restores the untouched
checkpoint into one of them at a time, because one that fails would end the others.
"""

from typing import NamedTuple

import pytest
from changes import account, adapt, assert_exact, bucket, delivers_all, jobs, only, preflight, risks_of
from flink import Attempt

SAME, OTHER, EQUAL = (2, 3), (1, 5), (2, 2)
WIDTHS = SAME, OTHER

HARMLESS = "unchanged", "middle-added", "chains-split", "branch-last"
# Each with the cause that `preflight` is to give.
MENDABLE = {
    "first-added": "not-first",
    "last-added": "not-last",
    "ends-added": "not-first",
    "first-removed": "operator-gone",
    "last-removed": "operator-gone",
    "branch-earlier": "partition-number",
    "branches-swapped": "partition-number",
    "input-earlier": "gate-number",
    "like-input-earlier": "gate-number",
    "keyed-anew": "key",
    "key-changed": "key",
}
ADAPTABLE = *HARMLESS, *MENDABLE
# By width, the cause of each risk. A job that is not named is restored whole.
BEYOND_REPAIR = {
    SAME: {"chained": "chained", "type-changed": "unreadable"},
    OTHER: {"chained": "chained", "type-changed": "unreadable"},
    EQUAL: {"chained": "chained", "type-changed": "unreadable", "implicit-rebalance": "chained"},
}
STUBBORN = "chained", "type-changed", "implicit-rebalance", "explicit-rebalance"


def key_of(line):
    if line["operator"].endswith(".audit"):
        return None
    return bucket(line) if line["operator"] == "key-changed.probe" else account(line)


class Trial(NamedTuple):
    """`original` is the old jobs' own restore, and `untouched` has each new job's by (name, width)."""

    checkpoint: object
    plan: tuple
    original: object
    untouched: dict


@pytest.fixture(scope="module")
def trials(flink, tmp_path_factory):
    groups = (ADAPTABLE, WIDTHS), (STUBBORN, tuple(BEYOND_REPAIR)), (("max-changed",), WIDTHS)
    captures = flink.capture_each([(jobs("old", names), *SAME) for names, _ in groups], tmp_path_factory.mktemp("old"))
    attempts = []
    for (names, widths), (checkpoint, _) in zip(groups, captures, strict=True):
        attempts.append(Attempt(jobs("old", names), *SAME, checkpoint))
        attempts += [Attempt(f"new:{name}", *width, checkpoint, True) for name in names for width in widths]
    restores = iter(flink.attempt_each(attempts))
    found = {}
    for (names, widths), (checkpoint, plan) in zip(groups, captures, strict=True):
        original = next(restores)
        untouched = {(name, width): next(restores) for name in names for width in widths}
        found |= dict.fromkeys(names, Trial(checkpoint, ("--plan", plan), original, untouched))
    return found


def assert_verdict(trial, name, width, risks, cause):
    """`cause` is None where all is to go well."""
    original = only(name, trial.original)
    assert original.records
    assert delivers_all(trial.untouched[name, width], original) == (cause is None), name
    own = risks_of(name, risks)
    if cause is None:
        assert not own, name
    else:
        assert cause in {risk["cause"] for risk in own}, (name, own)
        assert all(0 < risk["records"] <= len(original.records) and risk["remedy"] for risk in own), own


@pytest.fixture(scope="module")
def risks(flink, trials):
    trial = trials["unchanged"]
    attempts = {width: Attempt(jobs("new", ADAPTABLE), *width, trial.checkpoint, True) for width in WIDTHS}
    return {width: preflight(flink, attempt, *trial.plan) for width, attempt in attempts.items()}


@pytest.mark.parametrize("name", ADAPTABLE)
def test_preflight_agrees_with_flink_on_the_untouched_checkpoint(trials, risks, name):
    for width in WIDTHS:
        assert_verdict(trials[name], name, width, risks[width], MENDABLE.get(name))


@pytest.mark.parametrize("width", WIDTHS, ids=str)
def test_harmless_edits_alone_pass(flink, trials, width):
    trial = trials["unchanged"]
    job = f"{jobs('new', HARMLESS)},{jobs('old', MENDABLE)}"
    assert preflight(flink, Attempt(job, *width, trial.checkpoint), *trial.plan) == []


@pytest.fixture(scope="module")
def adapted(flink, trials, tmp_path_factory):
    """The restores of one adapted checkpoint, by width. None of them allows non-restored state."""
    trial, out = trials["unchanged"], tmp_path_factory.mktemp("adapted") / "out"
    done = adapt(flink, Attempt(jobs("new", ADAPTABLE), *SAME, trial.checkpoint), out, *trial.plan)
    assert done.status == 0, done.err
    return {width: Attempt(jobs("new", ADAPTABLE), *width, out) for width in WIDTHS}


@pytest.fixture(scope="module")
def restores(flink, adapted):
    return dict(zip(adapted, flink.attempt_each(adapted.values()), strict=True))


@pytest.mark.parametrize("name", ADAPTABLE)
def test_flink_delivers_exactly_the_original_records_after_adapt(trials, restores, name):
    original = only(name, trials[name].original)
    assert original.records and (original.state or name == "keyed-anew")
    for (_, parallelism), restored in restores.items():
        assert_exact(only(name, restored), original, parallelism, key_of)


@pytest.mark.parametrize("width", WIDTHS, ids=str)
def test_preflight_passes_the_adapted_checkpoint(flink, adapted, width):
    assert preflight(flink, adapted[width]) == []


@pytest.mark.parametrize("width", BEYOND_REPAIR, ids=str)
def test_preflight_agrees_with_flink_on_new_chains_and_a_new_type(flink, trials, width):
    trial = trials["chained"]
    found = preflight(flink, Attempt(jobs("new", STUBBORN), *width, trial.checkpoint, True), *trial.plan)
    for name in STUBBORN:
        assert_verdict(trial, name, width, found, BEYOND_REPAIR[width].get(name))


@pytest.mark.parametrize(
    ("name", "width", "advice"),
    [
        ("chained", SAME, "rebalance()"),
        ("implicit-rebalance", EQUAL, "rebalance()"),
        ("type-changed", SAME, "Keep the edge's type"),
    ],
)
def test_adapt_refuses_a_new_chain_and_a_new_type(flink, trials, name, width, advice, tmp_path):
    trial = trials[name]
    job = ",".join(f"{'new' if each == name else 'old'}:{each}" for each in STUBBORN)
    done = adapt(flink, Attempt(job, *width, trial.checkpoint), tmp_path / "out", *trial.plan)
    assert (done.status, done.out) == (1, "")
    assert f"{name}.probe" in done.err and advice in done.err
    assert not list(tmp_path.iterdir())


def test_a_changed_max_parallelism_fails_both(flink, trials):
    trial = trials["max-changed"]
    found = preflight(flink, Attempt("new:max-changed", *SAME, trial.checkpoint), *trial.plan)
    assert_verdict(trial, "max-changed", SAME, found, "max-parallelism")
    assert all("Max parallelism mismatch" in restored.failure for restored in trial.untouched.values())
