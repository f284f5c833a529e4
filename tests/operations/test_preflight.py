"""`spill preflight` on a model of Flink: each cause, with its count of records and its remedy."""

import json
from dataclasses import replace

import pytest
from support import handles
from support.checkpoints import Operator, write_checkpoint
from support.command import ORDERS, files_of, spill
from support.edited_jobs import PLAIN, ROW, WIDE, Feed, Jars, Job, keyed_state, owner, step
from support.twin import watermark

from spill import UsageError
from spill.operations import preflight

ORDERS_EDGE = Feed("shop", "hash", "orders")
SHOP = Job(step("shop"), step("totals", ORDERS_EDGE, parallelism=3, state=keyed_state()))
# In 2 x 3 channels.
RECORDS = 72
JOIN = Job(
    step("left"),
    step("right"),
    step("join", Feed("left", "hash", "l", input=1), Feed("right", "hash", "r", input=2)),
)
SWAPPED = Job(*(JOIN.steps[role] for role in ("right", "left", "join")))


@pytest.fixture
def jars(monkeypatch):
    return Jars(monkeypatch)


@pytest.fixture
def verdict(jars, tmp_path):
    def run(old, new, *options, plan=False, jar=None, **stored):
        checkpoint = old.write_checkpoint(tmp_path / f"job-{len(jars.jobs)}", **stored)
        plans = ("--plan", old.write_plan(tmp_path / "plan.json")) if plan else ()
        before = files_of(checkpoint)
        done = spill("preflight", checkpoint, *jars.add(new, **jar or {}), *plans, "--json", *options)
        found = json.loads(done.out)
        assert (done.status, done.err, files_of(checkpoint)) == (0 if found["passed"] else 1, "", before)
        return found

    return run


def causes(found):
    return [(risk["cause"], risk["records"]) for risk in found["risks"]]


def totals(*feeds, **options):
    return replace(SHOP.steps["totals"], **({"feeds": feeds} if feeds else {}), **options)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("cut", ["cut", "whole", "input", "output"])
def test_an_unchanged_job_passes_and_is_told_what_was_not_checked(version, cut, verdict):
    found = verdict(SHOP, SHOP, version=version, cuts={"orders": cut})
    assert (found["passed"], found["records"], found["records_at_risk"], found["mapping"]) == (True, RECORDS, 0, None)
    assert "Keyed state's own compatibility" in found["not_checked"][0]


EDITS = {
    "behind the receiver": (SHOP.edited(step("print", "totals")), []),
    "a branch declared last": (SHOP.edited(step("audit", Feed("shop", "rebalance", "audit"))), []),
    "a new first operator": (
        SHOP.edited(step("check", ORDERS_EDGE, parallelism=3), totals(Feed("check")), before="totals"),
        [("not-first", RECORDS)],
    ),
    "a new last operator": (
        SHOP.edited(step("clean", "shop"), totals(ORDERS_EDGE._replace(sender="clean")), before="totals"),
        [("not-last", RECORDS)],
    ),
    "a branch declared earlier": (
        SHOP.edited(step("audit", Feed("shop", "rebalance", "audit")), before="totals"),
        [("partition-number", RECORDS)],
    ),
    "a chain": (SHOP.edited(totals(Feed("shop"))), [("chained", RECORDS)]),
    "a forward edge": (SHOP.edited(totals(Feed("shop"), starts_chain=True)), [("aligned", RECORDS)]),
    "another type": (SHOP.edited(step("shop", type=WIDE)), [("unreadable", RECORDS)]),
    "a max parallelism": (SHOP.edited(totals(max_parallelism=128)), []),
    "too many subtasks": (SHOP.edited(totals(parallelism=129)), [("max-parallelism", RECORDS)]),
}


@pytest.mark.parametrize("plan", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_has_its_cause(edit, plan, verdict):
    new, expected = EDITS[edit]
    found = verdict(SHOP, new, plan=plan)
    assert causes(found) == expected
    assert found["records_at_risk"] == sum(count for _, count in expected)


def test_another_key_puts_at_risk_the_records_that_it_sends_elsewhere(verdict, tmp_path):
    edge = ORDERS_EDGE._replace(key=3)
    held = SHOP.restore(SHOP.write_checkpoint(tmp_path / "held"))
    moved = sum(owner(edge, value, 3) != subtask for (_, subtask, _), values in held.items() for value in values)
    assert causes(verdict(SHOP, SHOP.edited(totals(edge)))) == [("key", moved)] and 0 < moved < RECORDS


@pytest.mark.parametrize(("version", "plan"), [(6, False), (4, True)])
def test_it_says_when_state_passes_to_another_operator_with_a_generated_id(version, plan, verdict):
    offsets = {"coordinator": handles.inline("offsets", b"1")}
    old, new = (job.edited(step("left", state=offsets)).with_all(has_uid=False) for job in (JOIN, SWAPPED))
    found = verdict(old, new, version=version, plan=plan)
    assert "state of 'Source: left' goes to 'Source: right', which now has its id" in found["not_checked"][-1]


def test_a_changed_max_parallelism_stops_the_whole_restore(verdict):
    (risk,) = verdict(SHOP, SHOP.edited(totals(max_parallelism=256)))["risks"]
    assert (risk["cause"], risk["edge"], risk["remedy"]) == ("max-parallelism", None, "Set it back to 128")


def test_a_source_declared_earlier_swaps_the_gates(verdict):
    assert causes(verdict(JOIN, SWAPPED)) == [("gate-number", 48)] * 2


def test_inputs_that_nothing_tells_apart_are_unknown_until_the_plan_does(verdict):
    cuts = {"l": "input", "r": "input"}
    for new in (JOIN, SWAPPED):
        found = verdict(JOIN, new, cuts=cuts)
        assert causes(found) == [("unknown", 48)] * 2
        assert "--plan" in found["risks"][0]["remedy"] and found["mapping"].count("[[edge]]") == 2
    assert verdict(JOIN, JOIN, cuts=cuts, plan=True)["passed"]
    assert causes(verdict(JOIN, SWAPPED, cuts=cuts, plan=True)) == [("gate-number", 48)] * 2


def test_sources_that_may_have_swapped_their_generated_ids_are_unknown_even_with_the_plan(verdict):
    twins = [step(role, has_uid=False, name="Kafka") for role in ("left", "right")]
    old, new = Job(*twins, JOIN.steps["join"]), Job(*twins[::-1], JOIN.steps["join"])
    assert causes(verdict(old, new, plan=True)) == [("unknown", 48)] * 2


def branches(*order, kinds=("hash", "hash"), keys=(2, 2), described=False):
    """Without uids or names, so that the two take each other's ids when they change places."""
    feeds = {role: Feed("shop", kind, role, key) for role, kind, key in zip(("mail", "bill"), kinds, keys, strict=True)}
    steps = (step(role, feeds[role], name="Map", description=role if described else None) for role in order)
    return Job(step("shop"), *steps).with_all(has_uid=False)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(
    ("options", "unchanged", "swapped"),
    [
        ({}, {"unknown"}, {"unknown"}),
        ({"keys": (2, 3)}, set(), {"unknown"}),
        ({"kinds": ("hash", "rebalance")}, set(), {"unknown"}),
        ({"described": True}, set(), {"not-first", "partition-number"}),
    ],
)
def test_branches_that_look_alike_pass_only_on_evidence(options, unchanged, swapped, version, verdict):
    old = branches("mail", "bill", **options)
    for new, expected in ((old, unchanged), (branches("bill", "mail", **options), swapped)):
        assert {cause for cause, _ in causes(verdict(old, new, plan=True, version=version))} == expected


@pytest.mark.parametrize("version", [4, 6])
def test_a_branch_with_another_description_is_another_branch(version, verdict):
    old = branches("mail", "bill", described=True)
    new = old.edited(replace(old.steps["mail"], description="audit"))
    assert causes(verdict(old, new, plan=True, version=version)) == [("unknown", 48)]


@pytest.mark.parametrize("version", [4, 6])
def test_branches_with_uids_at_their_ends_follow_those_when_they_change_places(version, verdict):
    def job(*order):
        maps = (step(role, Feed("shop", "rebalance", role), name="Map", has_uid=False) for role in order)
        return Job(step("shop"), *maps, *(step(f"{role}-sink", role) for role in order))

    found = verdict(job("mail", "bill"), job("bill", "mail"), plan=True, version=version)
    assert {cause for cause, _ in causes(found)} == {"not-first", "partition-number"}


def test_an_edge_that_gains_a_twin_is_unknown(verdict):
    twin_first = SHOP.edited(totals(Feed("shop", "hash", "new", input=1), ORDERS_EDGE._replace(input=2)))
    assert causes(verdict(SHOP, twin_first)) == [("unknown", RECORDS)]


def query(select, row=ROW):
    calc = step("calc", "shop", type=row, description=f"[2]:Calc(select=[{select}])")
    return Job(step("shop"), calc, step("sink", Feed("calc", "rebalance", "rows"), parallelism=3))


def test_sql_rows_pass_only_if_their_columns_are_shown_to_be_the_same(verdict, tmp_path):
    old, new = query("tag, id, user, shop"), query("tag, id, user, fee", ROW.replace("shop", "fee"))
    assert verdict(old, old, plan=True)["passed"]
    assert causes(verdict(old, old)) == causes(verdict(old, new, plan=True)) == [("unknown", RECORDS)]
    job, edge = tmp_path / "job.toml", f'[[edge]]\nto = "sink"\ntype = "{ROW}"\n'
    job.write_text(edge)
    assert verdict(old, query("tag, id, user, shop], where=[id > 0"), "--job", job)["passed"]
    assert causes(verdict(old, new, "--job", job)) == [("unknown", RECORDS)]
    job.write_text(f'{edge}new_to = "sink"')
    assert verdict(old, new, "--job", job)["passed"]


def test_the_gates_of_a_union_need_not_be_told_apart(verdict):
    union = JOIN.edited(step("join", Feed("left", "hash", "l"), Feed("right", "hash", "r")))
    assert verdict(union, union, cuts={"l": "input", "r": "input"})["passed"]


def test_merely_rescaling_can_make_a_chain(jars, tmp_path):
    def implicit(parallelism):
        feed = Feed("shop", "forward" if parallelism == 2 else "rebalance", "orders")
        return Job(step("shop"), step("print", feed, parallelism=parallelism))

    checkpoint, (_, jar) = implicit(3).write_checkpoint(tmp_path), jars.add(implicit)
    assert [(found := preflight(checkpoint, jar=jar)).passed, found.parallelism] == [True, 3]
    assert preflight(checkpoint, jar=jar, parallelism=5) and not preflight(checkpoint, jar=jar, parallelism=2)
    (risk,) = preflight(checkpoint, jar=jar, parallelism=2).risks
    assert (risk.cause, risk.records) == ("chained", RECORDS) and "rebalance()" in risk.remedy


def test_a_poison_record_is_named_by_an_address_that_repair_takes(jars, tmp_path):
    checkpoint = SHOP.write_checkpoint(tmp_path / "job")
    victim = spill("cat", checkpoint, "--type", PLAIN).lines[20]
    done = spill("preflight", checkpoint, *jars.add(SHOP, poison=[victim["value"][1]]))
    assert done.status == 1 and "1 record at risk (unreadable)" in done.out
    assert f"--drop-at {victim['at']}" in done.out and "\x1b" not in done.out
    assert "Not passed: with Flink 2.3.0 at parallelism 2, 1 of 72 records in flight are at risk." in done.out


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (PLAIN, []),
        ("tuple<tag:string,id:long,user:long,shop:long>", []),
        ("tuple<string,long,long,double>", [("unreadable", RECORDS)]),
    ],
)
def test_an_old_type_that_is_stated_shows_bytes_that_would_be_misread(stated, expected, verdict, tmp_path):
    (tmp_path / "job.toml").write_text(f'[[edge]]\nto = "totals"\ntype = "{stated}"\n')
    assert causes(verdict(SHOP, SHOP, "--job", tmp_path / "job.toml")) == expected


def test_state_that_no_operator_claims_stops_the_restore_unless_that_is_allowed(verdict):
    old = SHOP.edited(step("count", "totals", has_uid=False, state=keyed_state()))
    (risk,) = verdict(old, SHOP)["risks"]
    assert risk["cause"] == "unclaimed-state" and f'setUidHash("{old.ids["count"]}")' in risk["remedy"]
    allowed = verdict(old, SHOP, jar={"allows_unclaimed_state": True})
    assert allowed["passed"] and "gives up the keyed state" in allowed["not_checked"][-1]
    assert verdict(old, SHOP.edited(step("renamed", "totals", uid_hash=old.ids["count"])))["passed"]


def test_handles_without_records_count_only_where_they_stop_flink(verdict):
    old = SHOP.edited(step("audit", Feed("shop", "rebalance", "audit")))
    assert causes(verdict(old, SHOP, cuts={"audit": "flushed"})) == [("partition-number", RECORDS)]
    assert verdict(old, SHOP, cuts={"audit": "idle"})["passed"]
    assert verdict(SHOP, EDITS["a new last operator"][0], cuts={"orders": "flushed"})["passed"]


def test_a_new_last_operator_without_an_entry_fails_only_if_the_senders_shrink(verdict):
    new = EDITS["a new last operator"][0]
    assert verdict(SHOP, new, cuts={"orders": "input"})["passed"]
    shrunk = new.edited(step("shop", parallelism=1))
    assert causes(verdict(SHOP, shrunk, cuts={"orders": "input"})) == [("no-entry", RECORDS)]


def test_a_job_that_is_set_to_discard_this_checkpoints_data_does_not_pass(verdict):
    assert causes(verdict(SHOP, SHOP, jar={"ignored_checkpoint": 1})) == [("ignored", RECORDS)]
    assert verdict(SHOP, SHOP, jar={"ignored_checkpoint": 2})["passed"]


def test_a_running_operator_in_a_finished_chain_stops_the_restore(verdict):
    old = SHOP.edited(step("prices", state={"finished": True}))
    assert causes(verdict(old, old.edited(step("parse", "prices")))) == [("finished", RECORDS)]


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (handles.relative_file("gone", 5), "missing-file"),
        (handles.relative_file("_metadata", 5), "damaged"),
        (handles.absolute_file("hdfs://elsewhere/state", 5), "unknown"),
    ],
)
def test_a_state_file_that_is_not_seen_to_be_there_does_not_pass(stream, cause, verdict):
    old = SHOP.edited(totals(state={"managed_keyed": handles.key_groups(stream)}))
    assert causes(verdict(old, SHOP)) == [(cause, RECORDS)]


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-9])])
def test_missing_or_cut_channel_state_does_not_pass(harm, jars, tmp_path):
    checkpoint = SHOP.write_checkpoint(tmp_path)
    harm(checkpoint / "channel-state")
    done = spill("preflight", checkpoint, *jars.add(SHOP))
    assert done.status == 1 and "(damaged)" in done.out and "channel-state" in done.out


def twins(first, second, senders=2, receivers=2):
    feeds = Feed("shop", first, "first", input=1), Feed("shop", second, "second", 3, input=2)
    return Job(step("shop", parallelism=senders), step("join", *feeds, parallelism=receivers))


@pytest.mark.parametrize(
    ("kinds", "widths", "cuts", "fails"),
    [
        (("rebalance", "hash"), (2, 2), {}, False),
        (("rebalance", "hash"), (2, 3), {}, True),
        (("rebalance", "hash"), (3, 2), {}, False),
        (("rebalance", "hash"), (2, 1), {}, False),
        (("rebalance", "hash"), (2, 3), {"second": "input"}, False),
        (("hash", "hash"), (2, 3), {}, False),
        (("hash", "custom"), (3, 2), {}, False),
        (("rebalance", "custom"), (1, 2), {}, False),
        (("hash", "custom"), (2, 3), {}, True),
        (("hash", "hash"), (2, 3), {"first": "idle"}, True),
        (("hash", "hash"), (1, 2), {"first": "idle"}, True),
        (("hash", "hash"), (3, 2), {"first": "idle"}, False),
    ],
)
def test_twin_edges_fail_the_rescales_that_real_flink_fails(kinds, widths, cuts, fails, verdict):
    found = verdict(twins(*kinds), twins(*kinds, *widths), cuts=cuts, plan=True)
    assert causes(found) == [("rescale", 48)] * fails
    assert all("--to-input" in risk["remedy"] for risk in found["risks"])


BESIDE_FORWARD = SHOP.edited(step("print", "shop", starts_chain=True))
CUSTOM = SHOP.edited(totals(ORDERS_EDGE._replace(kind="custom")))


@pytest.mark.parametrize(
    ("old", "resized", "cuts", "failing", "sound"),
    [
        (BESIDE_FORWARD, ("totals", 5), {}, ["1.19.3", "1.20.1", "2.1.0"], ["1.20.3", "2.0.1", "2.3-SNAPSHOT"]),
        (JOIN, ("join", 3), {"r": "idle"}, ["1.20.3"], ["1.20.2", "1.20.4"]),
        (SHOP, ("shop", 1), {"orders": "input"}, ["1.15.4", "1.17.0"], ["1.16.2", "1.18.0"]),
        (SHOP, ("totals", 2), {"orders": "output"}, ["1.16.1"], ["1.17.1"]),
        (CUSTOM, ("shop", 3), {}, ["1.20.5"], []),
        (CUSTOM, ("shop", 4), {}, ["1.19.0"], ["1.20.5"]),
    ],
)
def test_a_fault_counts_only_in_the_releases_that_have_it(old, resized, cuts, failing, sound, verdict):
    role, parallelism = resized
    new = old.edited(replace(old.steps[role], parallelism=parallelism))
    for release in failing + sound:
        found = verdict(old, new, cuts=cuts, plan=True, jar={"flink_version": release})
        assert [cause for cause, _ in causes(found)] == ["rescale"] * (release in failing), release


def test_a_very_wide_rescale_loses_a_key_group_unless_their_count_is_a_power_of_two(jars, tmp_path):
    new = jars.add(SHOP.edited(totals(parallelism=223)))[1]
    for groups, reasons in ((720, ["key group 452 of 720"]), (1024, [])):
        held = Operator("totals", 180, groups, input={(0, 0, 0): watermark(1)})
        found = preflight(write_checkpoint(tmp_path / str(groups), [Operator("shop", 2), held]), jar=new)
        assert [reason in risk.reason for reason, risk in zip(reasons, found.risks, strict=True)] == [True] * len(
            reasons
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--operator", "totals"), "leave out --operator and --gate"),
        (("--type", "long"), "state the old types in --job"),
        (("-p", 2, "-D", "parallelism.default=3"), "--parallelism is 2, but the jar's parallelism.default is 3"),
    ],
)
def test_wrong_usage(options, message, jars):
    done = spill("preflight", ORDERS, *jars.add(SHOP), *options)
    assert (done.status, done.out) == (2, "") and message in done.err


def test_it_needs_a_jar():
    with pytest.raises(UsageError, match="give `jar=`"):
        preflight(ORDERS)
