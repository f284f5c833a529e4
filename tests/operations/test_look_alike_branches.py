"""Edits that names alone would misread: `--adapt` asks, or gets each record to its own edge."""

import pytest
from support.command import spill
from support.edited_jobs import Feed, Jars, Job, records_by_edge, step
from support.repairs import refused, repaired


def job(text, *, has_uid=False):
    """Each step is `role=Name<feeds`. A feed with a tag, as `sender/tag`, is a rebalance, and any other is chained."""
    steps = [step("shop", has_uid=has_uid)]
    for word in text.split():
        role, name, feeds = word.replace("<", "=").split("=")
        edges = [each.partition("/") for each in feeds.split(",")]
        inputs = [
            Feed(sender, "rebalance" if tag else "forward", tag, input=place if edges[1:] else 0)
            for place, (sender, _, tag) in enumerate(edges, 1)
        ]
        steps.append(step(role, *inputs, name=name, has_uid=has_uid))
    return Job(*steps)


@pytest.fixture
def jars(monkeypatch):
    return Jars(monkeypatch)


@pytest.mark.parametrize("has_uid", [True, False])
@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("names", [("Map", "Filter"), ("Map", "Map")])
def test_twin_edges_are_not_taken_to_stay_when_their_branches_change_places(names, plan, has_uid, jars, tmp_path):
    left, right, join = f"l={names[0]}<shop", f"r={names[1]}<shop", "join=Join<l/left,r/right"
    old, new = (job(f"{one} {other} {join}", has_uid=has_uid) for one, other in ((left, right), (right, left)))
    checkpoint = old.write_checkpoint(tmp_path / "job")
    plans = ("--plan", old.write_plan(tmp_path / "plan.json")) if plan else ()
    assert spill("preflight", checkpoint, *jars.add(old), *plans).status == 0
    assert spill("preflight", checkpoint, *jars.add(new), *plans).status == 1
    assert "nothing shows which edge" in refused(1, checkpoint, tmp_path / "out", "--adapt", *jars.add(new), *plans)


FORK = "n1=Map<shop/a {} n3=Map<n1/c n4=Filter<n3 n5=Map<n4/d {}"


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(
            "f=Filter<shop/a o=Sink<f m=Map<shop/b g=Filter<m p=Sink<g",
            "e=Map<shop/a o=Sink<e m=Map<shop/b g=Filter<m p=Sink<g",
            id="an operator gives way to a namesake of the other branch's first",
        ),
        pytest.param(
            "m=Map<shop/a f=Filter<m o=Sink<f g=Filter<shop/b p=Sink<g",
            "f=Filter<shop/a o=Sink<f g=Filter<shop/b m=Map<g p=Sink<m",
            id="an operator goes to the other branch",
        ),
        pytest.param(
            FORK.format("n2=Filter<n1/b", "n6=Join<n2/left,n5/right"),
            FORK.format("", "n2=Filter<n5/b n6=Join<n1/left,n2/right"),
            id="a task goes to the other branch",
        ),
    ],
)
def test_branches_that_names_would_swap_are_asked_for(old, new, version, jars, tmp_path):
    old, new = job(old), job(new)
    options = "--adapt", *jars.add(new), "--plan", old.write_plan(tmp_path / "plan.json")
    assert "[[edge]]" in refused(1, old.write_checkpoint(tmp_path / "job", version=version), tmp_path / "out", *options)


@pytest.mark.parametrize("version", [4, 6])
def test_a_chain_that_is_split_keeps_its_input_at_its_first_operator(version, jars, tmp_path):
    old, new = job("m=Map<shop/a n=Map<m/b o=Sink<n"), job("m=Map<shop/a n=Map<m/b o=Sink<n/c")
    checkpoint = old.write_checkpoint(tmp_path / "job", version=version)
    repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(new), "--plan", old.write_plan(tmp_path / "plan.json"))
    assert records_by_edge(new.restore(tmp_path / "out")) == records_by_edge(old.restore(checkpoint))
