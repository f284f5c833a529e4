"""Whatever the job and the edit, `preflight` passes and `--adapt` writes only what gets each record to its own edge."""

import random
from dataclasses import replace

import pytest
from support.command import spill
from support.edited_jobs import PLAIN, WIDE, Feed, Jars, Job, records_by_edge, step
from support.sweeps import sampled

CUTS = ("cut", "cut", "cut", "input", "output", "whole", "idle", "flushed")
EDITS = ("before", "after", "branch", "remove", "reorder", "rekey", "chain", "split", "unplug", "stage", "between")


def random_job(chance, has_uid):
    steps = []
    for number in range(chance.randint(3, 7)):
        role, feeds = f"s{number}", []
        inputs = 0 if number == 0 else chance.choice([0, 1, 1, 1, 1, 2, 2] if number < 3 else [1, 1, 1, 2])
        for place in range(inputs):
            kind = chance.choice(["hash", "rebalance", *["forward"] * (2 if inputs == 1 else 0)])
            key, which = chance.choice([2, 3]), place + 1 if inputs > 1 else 0
            feeds.append(Feed(chance.choice(steps).role, kind, f"{role}.{place}", key, which))
        name = chance.choice([None, None, "Map"])
        steps.append(step(role, *feeds, has_uid=has_uid(), name=name, type=chance.choice([PLAIN, PLAIN, WIDE])))
    return steps


def edit(chance, steps, has_uid):
    """One of the changes that people make. An edge keeps its tag for as long as its records have a place."""
    at = chance.randrange(len(steps))
    own, new = steps[at], {"has_uid": has_uid(), "name": chance.choice([None, "Map"])}
    types = {each.role: each.type for each in steps}
    role = f"new{len(steps)}"
    how = chance.choice(EDITS)

    def rewired(old, new):
        feeds = ([feed._replace(sender=new) if feed.sender == old else feed for feed in each.feeds] for each in steps)
        return [replace(each, feeds=tuple(own)) for each, own in zip(steps, feeds, strict=True)]

    if how == "before" and len(own.feeds) == 1:
        first = step(role, own.feeds[0], type=types[own.feeds[0].sender], **new)
        return [*steps[:at], first, replace(own, feeds=(Feed(role),)), *steps[at + 1 :]]
    if how == "stage" and own.feeds and own.feeds[0].kind == "forward":
        stage = step(role, own.feeds[0]._replace(kind="rebalance", tag=role), type=types[own.feeds[0].sender], **new)
        return [*steps[:at], stage, replace(own, feeds=(Feed(role),)), *steps[at + 1 :]]
    if how == "between" and own.feeds and own.feeds[0].kind != "forward":
        edge = own.feeds[0]
        stage = step(role, Feed(edge.sender, "rebalance", role), type=types[edge.sender], **new)
        return [*steps[:at], stage, replace(own, feeds=(edge._replace(sender=role), *own.feeds[1:])), *steps[at + 1 :]]
    if how == "after":
        others = rewired(own.role, role)
        return [*others[: at + 1], step(role, own.role, type=own.type, **new), *others[at + 1 :]]
    if how == "branch":
        place = chance.randint(at + 1, len(steps))
        feed = Feed(own.role, chance.choice(["hash", "rebalance", "forward"]), role)
        return [*steps[:place], step(role, feed, **new), *steps[place:]]
    if how == "remove":
        followers = [each for each in steps if any(feed.sender == own.role for feed in each.feeds)]
        if not followers and own.feeds:
            return steps[:at] + steps[at + 1 :]
        if len(own.feeds) == 1 and own.type == types[own.feeds[0].sender]:
            if own.feeds[0].kind == "forward":
                return [each for each in rewired(own.role, own.feeds[0].sender) if each.role != own.role]
            if len(followers) == 1 and followers[0].feeds[0].kind == "forward":
                return [
                    replace(each, feeds=own.feeds) if each in followers else each for each in steps if each is not own
                ]
    if how == "reorder" and at and all(feed.sender != steps[at - 1].role for feed in own.feeds):
        return [*steps[: at - 1], own, steps[at - 1], *steps[at + 1 :]]
    if how == "rekey" and own.feeds and own.feeds[0].kind != "forward":
        own = replace(own, feeds=(own.feeds[0]._replace(kind="hash", key=5 - own.feeds[0].key), *own.feeds[1:]))
    if how == "chain" and len(own.feeds) == 1:
        own = replace(own, feeds=(own.feeds[0]._replace(kind="forward"),))
    if how == "unplug" and len(own.feeds) == 2:
        own = replace(own, feeds=(chance.choice(own.feeds)._replace(input=0),))
    if how == "split":
        own = replace(own, starts_chain=True)
    return [*steps[:at], own, *steps[at + 1 :]]


def moved_up(chance, steps):
    """With an operator from behind an edge now before it, or None. The edge's records then have no place."""
    by_role = {each.role: each for each in steps}
    movable = [
        (each, receiver)
        for each in steps
        if [feed.kind for feed in each.feeds] == ["forward"]
        and (receiver := by_role[each.feeds[0].sender]).feeds
        and receiver.feeds[0].kind != "forward"
    ]
    if not movable:
        return None
    own, receiver = chance.choice(movable)
    edge, *others = receiver.feeds
    moved = []
    for each in steps:
        if each is receiver:
            moved.append(replace(own, feeds=(Feed(edge.sender),), type=by_role[edge.sender].type))
            sender = chance.choice([own.role, edge.sender])
            moved.append(replace(each, feeds=(edge._replace(sender=sender, tag="crossed"), *others)))
        elif each is not own:
            feeds = (feed._replace(sender=receiver.role) if feed.sender == own.role else feed for feed in each.feeds)
            moved.append(replace(each, feeds=tuple(feeds)))
    return moved


def gets_all(job, checkpoint, records):
    try:
        return records_by_edge(job.restore(checkpoint)) == records
    except Exception:  # as Flink, on bytes that are no records of that edge
        return False


def try_an_edit(seed, folder, jars, *, moves=False):
    """Return whether it was adapted. With `moves`, the edit takes an operator across an edge."""
    chance = random.Random(seed)
    share = chance.choice([1, 1, 0.5, 0])
    steps = random_job(chance, lambda: chance.random() < share)
    edited = moved_up(chance, steps) if moves else edit(chance, steps, lambda: chance.random() < share)
    if edited is None:
        return False
    old, new = (Job(*each) for each in (chance.sample([steps, edited], 2) if moves else (steps, edited)))
    cuts = {feed.tag: chance.choice(CUTS) for _, feed in old.edges.values()}
    checkpoint = old.write_checkpoint(folder / "job", version=chance.choice([4, 6]), cuts=cuts, count=6)
    plan = ("--plan", old.write_plan(folder / "plan.json")) if moves or chance.random() < 0.6 else ()
    records, jar = records_by_edge(old.restore(checkpoint)), jars.add(new)
    # No source of facts tells these apart: see "What is not seen" in docs/preflight.md.
    if old.graph() == new.graph() and old.ids != new.ids:
        return False

    verdict = spill("preflight", checkpoint, *jar, *plan)
    assert verdict.status in (0, 1) and not verdict.err, verdict.err
    assert verdict.status or gets_all(new, checkpoint, records), "a wrong pass"
    adapted = spill("repair", checkpoint, "--adapt", "--out", folder / "adapted", *jar, *plan)
    if adapted.status:
        assert verdict.status and ("cannot be adapted" in adapted.err or "job.toml" in adapted.err), adapted.err
        return False
    assert gets_all(new, folder / "adapted", records), adapted.err
    assert (after := spill("preflight", folder / "adapted", *jar)).status == 0, after.out
    return True


@pytest.mark.parametrize("first", sampled(range(0, 120, 20), every=6))
def test_no_edit_gets_a_record_to_another_edge(first, tmp_path, monkeypatch):
    jars, adapted = Jars(monkeypatch), 0
    for seed in range(first, first + 20):
        (tmp_path / str(seed)).mkdir()
        adapted += try_an_edit(seed, tmp_path / str(seed), jars)
    assert adapted >= 10


@pytest.mark.parametrize("first", sampled(range(0, 120, 20), every=6))
def test_with_the_plan_no_record_goes_past_an_operator_that_crossed_its_edge(first, tmp_path, monkeypatch):
    jars = Jars(monkeypatch)
    for seed in range(first, first + 20):
        (tmp_path / str(seed)).mkdir()
        try_an_edit(seed, tmp_path / str(seed), jars, moves=True)
    assert jars.builds
