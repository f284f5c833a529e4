"""`spill repair --adapt` on a model of Flink: where the records go, when it asks, and what stays as it was."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest
from support import twin
from support.command import DATA, spill
from support.edited_jobs import PLAIN, ROW, WIDE, Feed, Jars, Job, keyed_state, records_by_edge, step
from support.repairs import channels_of, refused, repaired

from spill.flink.checkpoint import Checkpoint

EDGE = Feed("shop", "hash", "orders")
TOTALS = step("totals", EDGE, parallelism=3, state=keyed_state())
SHOP = Job(step("shop"), TOTALS)
CHECKED = SHOP.edited(step("check", EDGE, parallelism=3), replace(TOTALS, feeds=(Feed("check"),)), before="totals")
CLEANED = SHOP.edited(step("clean", "shop"), replace(TOTALS, feeds=(EDGE._replace(sender="clean"),)), before="totals")
AUDIT = step("audit", Feed("shop", "rebalance", "audit"))
REKEYED = SHOP.edited(replace(TOTALS, feeds=(EDGE._replace(key=3),)))
JOIN = Job(
    step("left"),
    step("right", parallelism=3),
    step("join", Feed("left", "hash", "l", input=1), Feed("right", "hash", "r", input=2)),
)
SWAPPED = Job(*(JOIN.steps[role] for role in ("right", "left", "join")))
AT_THE_GATES = {"l": "input", "r": "input"}


@pytest.fixture
def jars(monkeypatch):
    return Jars(monkeypatch)


def other_state(checkpoint):
    """By operator and subtask, the bytes from its index up to its channel handles."""
    with Checkpoint(checkpoint) as opened:
        found = {}
        for operator in filter(lambda each: each.has_other_state, opened.operators):
            at = operator.subtasks_at + 4
            for subtask, (start, end) in operator.channel_spans.items():
                found[operator.id, subtask], at = opened.metadata.data[at:start], end
        return found


def job_file(folder, text):
    (folder / "job.toml").write_text(text)
    return "--job", folder / "job.toml"


def filled_in(message, *choices):
    """The printed mapping, with each edge's blanks filled in from one of the choices under it."""
    tables = []
    for table, choice in zip(message.split("[[edge]]")[1:], choices, strict=True):
        blanks = re.search(r'new_to = "".*\nnew_gate = "".*', table)[0]
        offered = re.findall(r"# (new_to = \S+), (new_gate = \d+) is", table)
        tables.append(
            "[[edge]]" + table.replace(blanks, "drop = true" if choice is None else "\n".join(offered[choice]))
        )
    return "".join(tables)


RELABELLED = {
    "a new first operator": (SHOP, CHECKED),
    "a new last operator": (SHOP, CLEANED),
    "the first operator removed": (CHECKED, SHOP),
    "the last operator removed": (CLEANED, SHOP),
    "a branch declared earlier": (SHOP, SHOP.edited(AUDIT, before="totals")),
    "an input declared earlier": tuple(job.edited(step("right")) for job in (JOIN, SWAPPED)),
}


@pytest.mark.parametrize(("version", "has_uid"), [(4, True), (6, True), (4, False), (6, False)])
@pytest.mark.parametrize("edit", RELABELLED)
def test_each_channel_keeps_its_records_and_their_order(edit, version, has_uid, jars, tmp_path):
    old, new = (job.with_all(has_uid=has_uid) for job in RELABELLED[edit])
    checkpoint, jar = (
        old.write_checkpoint(tmp_path / "job", version=version),
        jars.add(new, allows_unclaimed_state=True),
    )
    plan = "--plan", old.write_plan(tmp_path / "plan.json")
    assert spill("preflight", checkpoint, *jar, *plan).status == 1
    assert repaired(checkpoint, tmp_path / "out", "--adapt", *jar, *plan) == []
    assert new.restore(tmp_path / "out") == old.restore(checkpoint) != {}
    assert other_state(tmp_path / "out") == other_state(checkpoint)
    assert spill("preflight", tmp_path / "out", *jar).status == 0


def test_senders_are_folded_onto_an_entry_that_a_narrower_operator_left(jars, tmp_path):
    old, new = (job.with_all(has_uid=False) for job in (JOIN, SWAPPED))
    checkpoint = old.write_checkpoint(tmp_path / "job")
    repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(new))
    delivered = new.restore(tmp_path / "out")
    assert records_by_edge(delivered) == records_by_edge(old.restore(checkpoint))
    assert {sender for tag, _, sender in delivered if tag == "r"} == {0, 1}


def test_a_new_entry_has_the_old_parallelism_even_where_it_holds_nothing(jars, tmp_path):
    checkpoint = SHOP.write_checkpoint(tmp_path / "job", cuts={"orders": "input"})
    repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(CLEANED.edited(step("shop", parallelism=1))))
    with Checkpoint(tmp_path / "out") as opened:
        clean = opened.operator("clean")
    assert (clean.name, clean.parallelism, clean.max_parallelism, clean.channel_spans) == ("clean", 2, 128, {})


def test_a_new_operator_has_finished_where_its_chain_had(jars, tmp_path):
    old = SHOP.edited(step("prices", state={"finished": True}), step("rates", state={"finished_subtasks": (1,)}))
    jar = jars.add(old.edited(step("parse", "prices"), step("round", "rates")))
    repaired(old.write_checkpoint(tmp_path / "job"), tmp_path / "out", "--adapt", *jar)
    with Checkpoint(tmp_path / "out") as opened:
        assert (opened.operator("parse").finished, opened.operator("round").finished_subtasks) == (True, {1})
    assert spill("preflight", tmp_path / "out", *jar).status == 0


@pytest.mark.parametrize("old", [SHOP, SHOP.edited(replace(TOTALS, feeds=(EDGE._replace(kind="rebalance"),)))])
def test_a_new_key_takes_each_record_to_its_owner_ahead_of_every_watermark(old, jars, tmp_path):
    checkpoint = old.write_checkpoint(tmp_path / "job")
    done = spill("repair", checkpoint, "--adapt", "--out", tmp_path / "out", *jars.add(REKEYED))
    assert "of them to another subtask" in done.err and "completes no checkpoint until" in done.err
    assert records_by_edge(REKEYED.restore(tmp_path / "out")) == records_by_edge(old.restore(checkpoint))
    for (*_, sender), data in channels_of(tmp_path / "out").items():
        *records, last = (twin.decode_element(PLAIN, each) for each in twin.split(data))
        numbers = [record["value"][1] for record in records]
        assert last["kind"] == "watermark" and {number // 1000 % 10 for number in numbers} == {sender}
        for origin in range(3):
            assert (own := [number for number in numbers if number // 10_000 == origin]) == sorted(own)


def test_a_chain_is_refused_with_the_way_to_keep_the_edge(jars, tmp_path):
    jar = jars.add(SHOP.edited(replace(TOTALS, feeds=(Feed("shop"),))))
    message = refused(1, SHOP.write_checkpoint(tmp_path / "job"), tmp_path / "out", "--adapt", *jar)
    assert "now in the chain 'Source: shop -> totals'" in message and "explicit rebalance()" in message
    assert (
        repaired(
            SHOP.write_checkpoint(tmp_path / "idle", cuts={"orders": "watermarks"}), tmp_path / "out", "--adapt", *jar
        )
        == []
    )
    assert channels_of(tmp_path / "out") == {}


def test_a_choice_is_printed_as_a_mapping_and_taken_back_only_once(jars, tmp_path):
    checkpoint, jar = JOIN.write_checkpoint(tmp_path / "job", cuts=AT_THE_GATES), jars.add(SWAPPED)
    message = refused(1, checkpoint, tmp_path / "out", "--adapt", *jar)
    blank = job_file(tmp_path, message[message.index("[[edge]]") :])
    assert "new_to is empty: fill it in" in refused(2, checkpoint, tmp_path / "out", "--adapt", *jar, *blank)
    mapping = job_file(tmp_path, filled_in(message, 1, 0))
    repaired(checkpoint, tmp_path / "out", "--adapt", *jar, *mapping)
    repaired(
        tmp_path / "out", tmp_path / "again", "--adapt", *jar, *mapping, "--plan", JOIN.write_plan(tmp_path / "plan")
    )
    assert SWAPPED.restore(tmp_path / "out") == SWAPPED.restore(tmp_path / "again") == JOIN.restore(checkpoint)


@pytest.mark.parametrize("cut", ["cut", "output"])
def test_the_operator_that_stored_an_output_is_not_taken_for_its_sender(cut, jars, tmp_path):
    join = step("join", Feed("rare", "hash", "rare", input=1), Feed("shop", "hash", "all", input=2))
    old = Job(step("shop"), step("rare", "shop"), join)
    checkpoint = old.write_checkpoint(tmp_path / "job", cuts={"rare": "idle", "all": cut})
    jar = jars.add(old.edited(step("rare", "shop", starts_chain=True)))
    assert refused(1, checkpoint, tmp_path / "out", "--adapt", *jar).count("new_gate = ") == 3


def test_a_stage_that_is_added_among_namesakes_is_placed_only_by_the_serializers(jars, tmp_path):
    def maps(*roles, wide=None):
        feeds = (Feed(sender, "rebalance", role) for sender, role in pairwise(("shop", *roles)))
        steps = (step(each.tag, each, name="Map", type=WIDE if each.tag == wide else PLAIN) for each in feeds)
        return Job(step("shop"), *steps, step("sink", roles[-1])).with_all(has_uid=False)

    for wide in (None, "clean"):
        old, new = maps("clean", "tax", wide=wide), maps("clean", "tax", "audit", wide=wide)
        checkpoint = old.write_checkpoint(tmp_path / f"job-{wide}", cuts={"clean": "idle"})
        options = tmp_path / "out", "--adapt", *jars.add(new), "--plan", old.write_plan(tmp_path / "plan")
        if wide is None:
            assert "nothing shows which edge" in refused(1, checkpoint, *options)
        else:
            repaired(checkpoint, *options)
            assert new.restore(tmp_path / "out") == old.restore(checkpoint)


def test_both_halves_of_an_edge_may_be_dropped_apart(jars, tmp_path):
    checkpoint = SHOP.write_checkpoint(tmp_path / "job")
    halves = job_file(tmp_path, '[[edge]]\nto = "totals"\ndrop = true\n[[edge]]\nfrom = "shop"\ndrop = true')
    assert len(repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(SHOP), *halves)) == 72


def test_swapped_sides_of_an_sql_join_get_a_warning(jars, tmp_path):
    left, right = (step(role, type=ROW) for role in ("left", "right"))
    feeds = [Feed(role, "rebalance", role, input=number) for number, role in enumerate(("left", "right"), 1)]
    old = Job(left, right, step("join", *feeds, state=keyed_state()))
    new = Job(right, left, step("join", *(each._replace(input=3 - each.input) for each in feeds)))
    options = "--adapt", "--dry-run", *jars.add(new), "--plan", old.write_plan(tmp_path / "plan")
    assert "its keyed state does not" in spill("repair", old.write_checkpoint(tmp_path), *options).err


def test_the_serializer_tells_inputs_apart(jars, tmp_path):
    old, new = (job.edited(step("right", parallelism=3, type=WIDE)) for job in (JOIN, SWAPPED))
    checkpoint = old.write_checkpoint(tmp_path / "job", cuts=AT_THE_GATES)
    repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(new))
    assert new.restore(tmp_path / "out") == old.restore(checkpoint)


def test_the_records_of_a_removed_branch_go_only_when_the_user_says_so(jars, tmp_path):
    old = SHOP.edited(AUDIT, before="totals")
    checkpoint, jar = old.write_checkpoint(tmp_path / "job"), jars.add(SHOP)
    mapping = job_file(tmp_path, filled_in(refused(1, checkpoint, tmp_path / "out", "--adapt", *jar), None))
    assert len(repaired(checkpoint, tmp_path / "out", "--adapt", *jar, *mapping)) == 48
    assert SHOP.restore(tmp_path / "out") == {k: v for k, v in old.restore(checkpoint).items() if k[0] == "orders"}


@pytest.mark.parametrize("mapped", [("totals", "middle"), ("middle",)])
def test_two_edges_join_in_the_order_of_the_mapping(mapped, jars, tmp_path):
    middle = step("middle", Feed("shop", "rebalance", "early"), parallelism=4)
    old = SHOP.edited(middle, replace(TOTALS, feeds=(EDGE._replace(sender="middle"),)), before="totals")
    checkpoint = old.write_checkpoint(tmp_path / "job")
    mapping = job_file(tmp_path, "".join(f'[[edge]]\nto = "{to}"\nnew_to = "totals"\n' for to in mapped))
    repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(SHOP), *mapping)
    delivered = SHOP.restore(tmp_path / "out")
    assert sorted(value for _, value in records_by_edge(delivered).elements()) == sorted(
        value for _, value in records_by_edge(old.restore(checkpoint))
    )
    assert {sender for *_, sender in delivered} == {0, 1}
    for values in delivered.values():
        assert [tag for tag, *_ in values] == sorted((tag for tag, *_ in values), reverse=True)
    assert not any(each[4] for data in channels_of(tmp_path / "out").values() for each in twin.split(data))


def test_records_pass_by_a_new_task_unless_only_that_reads_them(jars, tmp_path):
    checkpoint = SHOP.write_checkpoint(tmp_path / "job")
    for kind, tag in ((PLAIN, "behind"), (WIDE, "orders")):
        behind = replace(TOTALS, feeds=(Feed("convert", "hash", "behind"),))
        new = SHOP.edited(step("convert", EDGE, parallelism=3, type=kind), behind, before="totals")
        repaired(checkpoint, tmp_path / tag, "--adapt", *jars.add(new))
        assert [(tag, *channel) for _, *channel in SHOP.restore(checkpoint)] == list(new.restore(tmp_path / tag))


@pytest.mark.parametrize("version", [4, 6])
def test_a_new_task_is_not_taken_for_its_namesake_before_it(version, jars, tmp_path):
    def stage(role, sender):
        return step(role, Feed(sender, "rebalance", role), name="Map", has_uid=False)

    def totals(sender):
        return replace(TOTALS, feeds=(EDGE._replace(sender=sender),))

    old = Job(step("shop"), stage("parse", "shop"), totals("parse"))
    new = Job(step("shop"), stage("parse", "shop"), stage("clean", "parse"), totals("clean"))
    options = "--adapt", *jars.add(new), "--plan", old.write_plan(tmp_path / "plan")
    message = refused(1, old.write_checkpoint(tmp_path / "job", version=version), tmp_path / "out", *options)
    assert "nothing shows which edge" in message and "'Source: shop' (partition 0) -> 'Map'" in message


@pytest.mark.parametrize("plan", [False, True])
def test_an_edge_that_now_leads_through_a_new_task_is_not_taken_for_its_twin(plan, jars, tmp_path):
    first, second = Feed("shop", "hash", "first", input=1), Feed("shop", "hash", "second", input=2)
    old = Job(step("shop"), step("join", first, second))
    stage = step("stage", Feed("shop", "rebalance", "stage"))
    new = Job(step("shop"), stage, step("join", first._replace(sender="stage"), second))
    checkpoint = old.write_checkpoint(tmp_path / "job", cuts={"second": "idle"})
    options = "--adapt", *jars.add(new), *(("--plan", old.write_plan(tmp_path / "plan")) if plan else ())
    assert "nothing shows which edge" in refused(1, checkpoint, tmp_path / "out", *options)


def test_a_poison_record_stops_it_until_it_is_dropped_or_replaced(jars, tmp_path):
    checkpoint = SHOP.write_checkpoint(tmp_path / "job")
    victim = spill("cat", checkpoint, "--type", PLAIN).lines[20]
    options = "--adapt", *jars.add(CHECKED, poison=[victim["value"][1]])
    assert "1 of the records" in refused(1, checkpoint, tmp_path / "out", *options)
    (line,) = repaired(checkpoint, tmp_path / "out", *options, "--drop-at", victim["at"])
    assert line["at"] == victim["at"] and records_by_edge(CHECKED.restore(tmp_path / "out")).total() == 71

    replacement = f'{victim["at"]}=["orders", 5, 6, 7]'
    (line,) = repaired(checkpoint, tmp_path / "mended", "--adapt", *jars.add(CHECKED), "--replace", replacement)
    assert (line["replaced_by"]["value"], line["replaced_by"]["at"]) == (["orders", 5, 6, 7], None)
    assert records_by_edge(CHECKED.restore(tmp_path / "mended"))["orders", ("orders", 5, 6, 7)] == 1


@pytest.mark.parametrize("kind", ["hash", "custom"])
def test_a_record_is_replaced_on_an_edge_whose_key_has_changed(kind, jars, tmp_path):
    new = SHOP.edited(replace(TOTALS, feeds=(EDGE._replace(kind=kind, key=3),)))
    checkpoint = SHOP.write_checkpoint(tmp_path / "job")
    replacement = f'{spill("cat", checkpoint).lines[20]["at"]}=["orders", 5, 6, 7]'
    repaired(checkpoint, tmp_path / "out", "--adapt", *jars.add(new), "--replace", replacement)
    assert spill("preflight", tmp_path / "out", *jars.add(new)).status == 0
    delivered = records_by_edge(new.restore(tmp_path / "out"))
    assert (delivered["orders", ("orders", 5, 6, 7)], delivered.total()) == (1, 72)


def test_a_mapping_that_the_uids_contradict_or_that_names_an_idle_edge_gets_a_warning(jars, tmp_path):
    mapping = "".join(f'[[edge]]\nto = "join"\ngate = {n}\nnew_to = "join"\nnew_gate = {n % 2}\n' for n in (0, 1, 7))
    options = "--adapt", "--dry-run", *jars.add(SWAPPED), *job_file(tmp_path, mapping)
    done = spill("repair", JOIN.write_checkpoint(tmp_path / "job"), *options)
    assert done.err.count("though its two ends are those of") == 2 and "(gate 7), which has nothing" in done.err


def test_every_command_reads_an_adapted_checkpoint_with_the_new_jar_also_after_another_repair(jars, tmp_path):
    jar = jars.add(SWAPPED)
    repaired(
        JOIN.write_checkpoint(tmp_path / "job", cuts={"l": "whole"}),
        tmp_path / "out",
        "--adapt",
        *jar,
        "--plan",
        JOIN.write_plan(tmp_path / "plan"),
    )
    repaired(tmp_path / "out", tmp_path / "less", *jar, "--drop", "0=r")
    assert {(line["gate"], line["value"][0]) for line in spill("cat", tmp_path / "less", *jar).lines} == {(1, "l")}
    assert "is not the one in" in spill("cat", tmp_path / "less", *jars.add(JOIN)).err
    repaired(tmp_path / "less", tmp_path / "back", "--adapt", *jars.add(JOIN))
    assert {tag for tag, *_ in JOIN.restore(tmp_path / "back")} == {"l"}


def test_a_dry_run_says_what_would_move_and_writes_nothing(jars, tmp_path):
    done = spill("repair", SHOP.write_checkpoint(tmp_path), "--adapt", "--dry-run", "--json", *jars.add(CHECKED))
    assert json.loads(done.out)["moves"] == [
        "72 records of shop (partition 0) -> totals (gate 0) go to gate 0 of 'check -> totals' "
        "(hash, from 'Source: shop')"
    ]


def test_state_that_flink_will_not_restore_is_a_warning_or_in_the_command(jars, tmp_path):
    checkpoint = SHOP.edited(step("count", "totals", state=keyed_state())).write_checkpoint(tmp_path / "job")
    strict = spill("repair", checkpoint, "--adapt", "--out", tmp_path / "a", *jars.add(CHECKED))
    assert "Flink refuses the restore" in strict.err and "--allowNonRestoredState" not in strict.out
    lax = spill(
        "repair", checkpoint, "--adapt", "--out", tmp_path / "b", *jars.add(CHECKED, allows_unclaimed_state=True)
    )
    assert "gives up the keyed state of count" in lax.err and " --allowNonRestoredState JOB.jar" in lax.out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('new_to = "nobody"', "names no task of"),
        ('new_to = "join"', "needs a new_gate that 'join' has"),
        ('new_to = "join"\nnew_gate = 2', "needs a new_gate that 'join' has"),
        ("new_gate = 1", "new_gate needs new_to"),
        ('new_to = "join"\ndrop = true', "give only one of the two"),
        ('drop = "maybe"', "drop is true or false"),
    ],
)
def test_a_wrong_mapping_is_wrong_usage(settings, message, jars, tmp_path):
    options = "--adapt", *jars.add(JOIN), *job_file(tmp_path, f'[[edge]]\nto = "join"\n{settings}\n')
    assert message in refused(2, JOIN.write_checkpoint(tmp_path / "job"), tmp_path / "out", *options)


def test_the_stored_sample_of_an_adapted_checkpoint_is_paired_by_its_graph():
    lines = spill("cat", DATA / "adapted-1", "--type", PLAIN).lines
    assert {(line["operator"], line["gate"], line["value"][0]) for line in lines} == {
        ("join", 0, "r"),
        ("join", 1, "l"),
    }
    assert len(lines) == 120


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2, and this release reads 1"),
        ('"checkpoint_id": 1', '"checkpoint_id": 2', "it is another checkpoint's"),
        ('"gate": 0', '"gate": -1', "it is no job's graph"),
        ("{", "", "it is no job's graph"),
    ],
)
def test_a_damaged_graph_is_named(old, new, message, tmp_path):
    for file in (DATA / "adapted-1").iterdir():
        data = file.read_bytes()
        (tmp_path / file.name).write_bytes(data.replace(old.encode(), new.encode(), file.suffix == ".json"))
    done = spill("inspect", tmp_path)
    assert done.status == 1 and message in done.err and "adapted.json" in done.err
