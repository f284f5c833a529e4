"""An operator that moves across an edge: the edge's records would skip it, or pass it twice."""

import json

import pytest
from support.command import spill
from support.edited_jobs import Feed, Jars, Job, step
from support.repairs import refused, repaired

BEHIND = "shop parse | totals mask sink"
BEFORE = "shop mask parse | totals sink"
SKIPPED, REPEATED = "never reach that operator", "pass that operator twice"


def line(text, *, receivers=2, **of_maps):
    """A "|" is a hash edge. `of_maps` are the options of "parse" and "mask"."""
    steps, kind, parallelism = [], "forward", 2
    for role in text.split():
        if role == "|":
            kind, parallelism = "hash", receivers
            continue
        feeds = [Feed(steps[-1].role, kind, role)] if steps else []
        steps.append(step(role, *feeds, parallelism=parallelism, **(of_maps if role in ("parse", "mask") else {})))
        kind = "forward"
    return Job(*steps)


@pytest.fixture
def jars(monkeypatch):
    return Jars(monkeypatch)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("of_maps", [{}, {"name": "Map"}, {"name": "Map", "has_uid": False}], ids=str)
@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (BEHIND, BEFORE, SKIPPED),
        (BEFORE, BEHIND, REPEATED),
        (BEHIND, "shop parse mask | totals sink", SKIPPED),
        ("shop parse mask | totals sink", BEHIND, REPEATED),
        ("shop parse | totals | store mask sink", "shop mask parse | totals | store sink", SKIPPED),
    ],
)
def test_neither_preflight_nor_adapt_lets_it_through(old, new, outcome, of_maps, version, jars, tmp_path):
    old, new = line(old, **of_maps), line(new, **of_maps)
    checkpoint = old.write_checkpoint(tmp_path / "job", version=version)
    options = *jars.add(new), "--plan", old.write_plan(tmp_path / "plan.json")
    found = json.loads(spill("preflight", checkpoint, *options, "--json").out)
    assert {risk["cause"] for risk in found["risks"]} == {"crossed"}
    assert found["records_at_risk"] == found["records"] and outcome in found["risks"][0]["reason"]
    assert outcome in refused(1, checkpoint, tmp_path / "out", "--adapt", *options)


def test_a_namesake_that_is_added_elsewhere_does_not_hide_it(jars, tmp_path):
    old = line("shop | totals mask | store sink", name="Map", has_uid=False)
    new = line("shop parse | totals | store mask sink", name="Map", has_uid=False)
    plan = "--plan", old.write_plan(tmp_path / "plan.json")
    assert REPEATED in spill("preflight", old.write_checkpoint(tmp_path / "job"), *jars.add(new), *plan).out


def test_an_operator_that_moves_within_its_chain_passes(jars, tmp_path):
    old, new = line("shop | totals parse mask sink"), line("shop | totals mask parse sink")
    plan = "--plan", old.write_plan(tmp_path / "plan.json")
    assert spill("preflight", old.write_checkpoint(tmp_path / "job"), *jars.add(new), *plan).status == 0


def test_the_mapping_accepts_the_move(jars, tmp_path):
    old, new = line(BEHIND), line("shop parse mask | totals sink")
    checkpoint = old.write_checkpoint(tmp_path / "job")
    options = "--adapt", *jars.add(new), "--plan", old.write_plan(tmp_path / "plan.json")
    assert '# new_to = "totals", new_gate = 0' in refused(1, checkpoint, tmp_path / "out", *options)
    (tmp_path / "job.toml").write_text('[[edge]]\nto = "totals"\nnew_to = "totals"\n')
    repaired(checkpoint, tmp_path / "out", *options, "--job", tmp_path / "job.toml")
    assert new.restore(tmp_path / "out") == old.restore(checkpoint)


@pytest.mark.parametrize(("old", "new", "outcome"), [(BEHIND, BEFORE, SKIPPED), (BEFORE, BEHIND, REPEATED)])
def test_without_the_plan_only_its_old_parallelism_shows_it(old, new, outcome, jars, tmp_path):
    def verdict(receivers):
        checkpoint = line(old, receivers=receivers).write_checkpoint(tmp_path / str(receivers))
        return spill("preflight", checkpoint, *jars.add(line(new, receivers=receivers)))

    assert (seen := verdict(3)).status == 1 and outcome in seen.out
    assert "an operator that has moved across an edge is seldom seen" in verdict(2).out
