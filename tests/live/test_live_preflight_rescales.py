"""Rescales that Flink itself gets wrong: `preflight` foretells them, and `--to-input` cures them."""

from collections import Counter

import pytest
from changes import account, assert_exact, bucket, delivers_all, jobs, only, preflight, risks_of
from flink import VERSIONS, Attempt, Flink
from support.command import CORPUS, expected_of, spill

OLD = 3, 2
MORE_RECEIVERS, FEWER_SENDERS = WIDTHS = (3, 3), (2, 2)
# The widths at which Flink fails each job, or loses its records in silence.
FAULTS = {
    "twin-rebalance-hash": {MORE_RECEIVERS},
    "twin-hash-rebalance": {MORE_RECEIVERS},
    "twin-global-rebalance": {MORE_RECEIVERS, FEWER_SENDERS},
    "twin-hash-bucket": set(),
    "twin-rebalance-shuffle": set(),
    "twin-hash-idle_rebalance": set(),
    "twin-idle_hash-hash": {MORE_RECEIVERS, FEWER_SENDERS},
    "twin-hash-custom": {MORE_RECEIVERS},
    "custom": {FEWER_SENDERS},
    "sibling-custom": {MORE_RECEIVERS},
    "sibling-forward": set(),
    "idle": set(),
}
# With these it depends on the order of a hash map, which differs from one restore to the next.
BY_CHANCE = "twin-idle_hash-hash", "sibling-custom"
ALL = jobs("fault", FAULTS)
LONE_SENDER = "fault:twin-rebalance-hash"


def is_aligned(flink, name):
    """Flink 2.3 keeps nothing in flight behind a custom partitioner."""
    return "custom" in name and not flink.version.startswith("1.")


def key_of(line):
    name, role = line["operator"].split(".")
    kinds = name.split("-")
    if kinds[0] == "twin":
        return {"hash": account(line), "bucket": bucket(line)}.get(kinds[1 + line["input"]])
    return account(line) if role == "probe" and name != "custom" else None


@pytest.fixture(scope="module")
def captures(flink, tmp_path_factory):
    return flink.capture_each([(ALL, *OLD), (LONE_SENDER, 1, 3)], tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def captured(captures):
    return captures[0]


@pytest.fixture(scope="module")
def moved(captured, tmp_path_factory):
    out = tmp_path_factory.mktemp("moved") / "out"
    done = spill("repair", captured.checkpoint, "--out", out, "--to-input", "--plan", captured.plan)
    assert done.status == 0, done.err
    return out


@pytest.fixture(scope="module")
def restores(flink, captures, captured, moved):
    """The untouched checkpoint goes into one job at a time, because one that fails would end the others."""
    attempts = {
        "old": Attempt(ALL, *OLD, captured.checkpoint),
        "lone": Attempt(LONE_SENDER, 1, 2, captures[1].checkpoint),
    }
    for width in WIDTHS:
        attempts["moved", width] = Attempt(ALL, *width, moved)
        attempts |= {(name, width): Attempt(f"fault:{name}", *width, captured.checkpoint, True) for name in FAULTS}
    return dict(zip(attempts, flink.attempt_each(attempts.values()), strict=True))


@pytest.fixture(scope="module")
def risks(flink, captured):
    attempts = {width: Attempt(ALL, *width, captured.checkpoint) for width in WIDTHS}
    return {width: preflight(flink, attempt, "--plan", captured.plan) for width, attempt in attempts.items()}


@pytest.mark.parametrize("name", FAULTS)
def test_preflight_agrees_with_flink_on_the_untouched_checkpoint(flink, restores, risks, name):
    original = only(name, restores["old"])
    assert original.records or is_aligned(flink, name)
    for width in WIDTHS:
        faulty = width in FAULTS[name] and not is_aligned(flink, name)
        assert {risk["cause"] for risk in risks_of(name, risks[width])} == ({"rescale"} if faulty else set()), width
        if not (faulty and name in BY_CHANCE):
            assert delivers_all(restores[name, width], original) != faulty, width


def test_twin_edges_from_a_lone_sender_fail_at_its_later_receivers(flink, captures, restores):
    assert "Cannot select SubtaskConnectionDescriptor" in restores["lone"].failure
    (risk,) = preflight(flink, Attempt(LONE_SENDER, 1, 2, captures[1].checkpoint))
    assert risk["cause"] == "rescale" and "--to-input" in risk["remedy"]


def test_twin_edges_can_lose_records_in_silence(restores):
    restored = restores["twin-rebalance-hash", MORE_RECEIVERS]
    assert not restored.failure
    assert len(restored.records) < len(only("twin-rebalance-hash", restores["old"]).records)


@pytest.mark.parametrize("width", WIDTHS, ids=str)
def test_flink_delivers_exactly_the_original_records_after_to_input(flink, captured, moved, restores, width):
    assert_exact(restores["moved", width], restores["old"], width[1], key_of)
    assert preflight(flink, Attempt(ALL, *width, moved), "--plan", captured.plan) == []


def test_the_corpus_twin_edges_are_restored_at_2_and_5_only_after_to_input(tmp_path):
    flink, case, out = Flink(VERSIONS[-1]), CORPUS / "twin-edges", tmp_path / "out"
    done = spill("repair", case / "job", "--out", out, "--to-input", "--job", case / "job.toml")
    assert done.status == 0, done.err

    attempts = [Attempt("twin-edges", 2, width, at) for at in (case / "job" / "chk-1", out) for width in (2, 5)]
    for attempt, restored in zip(attempts, flink.attempt_each(attempts), strict=True):
        causes = {risk["cause"] for risk in preflight(flink, attempt, "--job", case / "job.toml")}
        if attempt.checkpoint == out:
            assert (restored.failure, causes) == ("", set())
            assert Counter((line["subtask"], line["input"], line["element"]) for line in restored.records) == Counter(
                (line["owner"][str(attempt.parallelism)], line["gate"], line["element"])
                for line in expected_of("twin-edges")
            )
        else:
            assert "Cannot select SubtaskConnectionDescriptor" in restored.failure
            assert causes == {"rescale"}
