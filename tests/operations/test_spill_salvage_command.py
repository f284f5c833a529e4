"""`spill repair --salvage` on spills and sets of them: its output, its messages, and the advice that leads to it."""

import json
import os
import shlex
import shutil

import pytest
from support.command import AS_ORDERS, DATA, ORDERS, files_of, spill, spill_process
from support.faults import WatchingJournal, plant, tree_of
from support.owned_spills import IN_PAIRS, ROUND_ROBIN, placed, shares_in, write_shares
from support.repairs import refused, repaired
from support.salvages import INDEX, channels_in, contents, flip, interleaved, manifest_of, segments_of, spill_of

from spill import UsageError, operations

FIRST = "spill-segment-0.bin"
BUFFERS = interleaved(channels=3, records=6, buffer_size=25)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sound(tmp_path):
    return spill_of(tmp_path / "my spill", BUFFERS, index="file", operator="totals", subtask=0, parallelism=1)


@pytest.fixture
def damaged(sound):
    """In the second segment of channel 1."""
    flip(sound / FIRST, 4 * 37 + 20)
    return sound


@pytest.fixture
def rescaled(tmp_path):
    assert spill("rescale", ORDERS, *AS_ORDERS, "-p", 3, "-o", tmp_path / "three").status == 0
    return tmp_path / "three"


def description_of(directory):
    of_the_data = ("channels", "files", "index", "checksum")
    return {name: value for name, value in manifest_of(directory).items() if name not in of_the_data}


def test_the_command_says_what_it_gave_up_and_leaves_the_original(damaged, out):
    before = files_of(damaged)
    done = spill_process("repair", damaged, "--salvage", "--out", out)
    assert (done.status, done.out) == (0, "")
    assert done.err.splitlines() == [
        f"Gave up 85 bytes and kept 17: {damaged}/{FIRST}, byte 148: gate 0, channel 1, offset 25 of the channel: "
        "the 37 bytes here do not match their checksum",
        "No other channel lost anything. What is left of the lost bytes is in the result's dropped.jsonl.",
        f"The result is verified: {out}",
    ]
    assert files_of(damaged) == before and description_of(out) == description_of(damaged)
    assert len(spill("cat", out).lines) == 6 + 1 + 6


def test_without_an_index_it_says_what_is_not_known(tmp_path, out):
    source = spill_of(tmp_path / "source", BUFFERS, index=None, block_size=111)
    flip(source / FIRST, 120)
    done = spill("repair", source, "--salvage", "--out", out)
    assert done.err.count(", and an unknown share of 111 more, and kept 17: ") == 3


def test_json_has_the_report(damaged, out):
    (report,) = spill("repair", damaged, "--salvage", "--out", out, "--json").lines
    (channel,) = report["salvaged"]
    assert "byte 148" in channel.pop("cause")
    place = {"operator": "totals", "subtask": 0, "gate": 0, "channel": 1}
    assert channel == place | {"kept_bytes": 17, "lost_bytes": 85, "uncertain_bytes": 0}
    (dry,) = spill("repair", damaged, "--salvage", "--dry-run", "--json").lines
    assert dry["salvaged"][0]["lost_bytes"] == 85


def test_json_has_a_checkpoints_report_too(out):
    (report,) = spill("repair", ORDERS, *AS_ORDERS, "--drop", "0=827", "--out", out, "--json").lines
    assert report["dropped_records"] == 1 and report["restore_command"].startswith(f"flink run -s {out}")


def test_a_dry_run_prints_the_lines_and_writes_nothing(damaged, out):
    done = spill("repair", damaged, "--salvage", "--dry-run", "--out", out)
    assert "Would give up 85 bytes" in done.err and not out.exists()
    assert done.lines == repaired(damaged, out, "--salvage")


def test_a_name_cannot_steer_the_terminal(damaged, tmp_path):
    source = damaged.rename(tmp_path / "a\x1b[2J")
    for done in (spill("repair", source, "--salvage", "--out", tmp_path / "b\x1b[2J"), spill("verify", source)):
        assert "[2J" in done.err and "\x1b" not in done.err + done.out


@pytest.mark.parametrize(
    "option", [["--drop", "0=1"], ["--drop-at", "8eee.0.0.0.0.a9c62b"], ["--self-contained"], ["--path-map", "/a=/b"]]
)
def test_the_flags_of_a_checkpoint_are_refused(damaged, out, option):
    assert f"{option[0]} is only for a checkpoint" in refused(2, damaged, out, "--salvage", *option)


def test_a_predicate_is_refused(damaged, out):
    with pytest.raises(UsageError, match="a predicate is only for a checkpoint"):
        operations.repair(damaged, out, bool, salvage=True)


def test_the_output_is_new_and_outside_the_spill(damaged, out):
    assert "only ever read" in refused(2, damaged, damaged / "inside", "--salvage")
    plant(out, {"mine": b"kept"})
    assert "not an empty directory" in spill("repair", damaged, "--salvage", "--out", out).err


def test_without_a_manifest_nothing_is_salvaged(damaged, out):
    (damaged / "manifest.json").unlink()
    for source in (damaged, DATA / "flink-spill"):
        message = refused(1, source, out, "--salvage")
        assert "there is no manifest" in message and "repair its checkpoint instead" in message


def test_a_rescaled_set_stays_one_that_can_be_rescaled(rescaled, out, tmp_path):
    before = [contents(rescaled / f"subtask-{subtask}") for subtask in range(3)]
    hit = segments_of(rescaled / "subtask-1")[-1]
    flip(rescaled / "subtask-1" / FIRST, hit.start)
    (each,) = operations.repair(rescaled, out, salvage=True).salvaged
    assert (each.subtask, each.gate, each.channel, each.kept_bytes) == (1, *hit.channel, hit.before)
    assert "subtask 1, gate 0" in each.cause

    before[1][hit.channel] = before[1][hit.channel][: hit.before]
    assert [contents(out / f"subtask-{n}") for n in range(3)] == [{k: v for k, v in b.items() if v} for b in before]
    old, new = (json.loads((directory / "rescale.json").read_text()) for directory in (rescaled, out))
    assert [name for name in old if old[name] != new[name]] == ["subtasks", "checksum"]
    records = [len(spill("cat", out / f"subtask-{subtask}").lines) for subtask in range(3)]
    assert [share["records"] for share in new["subtasks"]] == records
    assert sum(share.records for share in operations.rescale(out, tmp_path / "two", 2).subtasks) == sum(records)


def test_an_engines_set_keeps_its_hash_and_its_table_of_owners(tmp_path, out):
    shares = placed(3, ROUND_ROBIN)
    source = write_shares(tmp_path / "source", shares, ROUND_ROBIN)
    flip(source / "subtask-2" / FIRST, 30)
    repaired(source, out, "--salvage")
    assert sorted(os.listdir(out)) == ["dropped.jsonl", "subtask-0", "subtask-1", "subtask-2"]
    assert description_of(out / "subtask-2") == description_of(source / "subtask-2")
    operations.rescale(out, tmp_path / "moved", 3, owners=IN_PAIRS)
    assert shares_in(tmp_path / "moved") == placed(3, IN_PAIRS, sorted(shares[0] + shares[1]))


def test_a_damaged_summary_costs_no_record(rescaled, out):
    expected = spill("cat", rescaled).lines
    flip(rescaled / "rescale.json", 40)
    done = spill("repair", rescaled, "--salvage", "--out", out)
    assert "the summary is damaged" in done.err and "no damage" not in done.err
    assert spill("cat", out).lines == expected


def test_a_set_needs_every_subtask_and_every_manifest(rescaled, out):
    flip(rescaled / "subtask-1" / "manifest.json", 40)
    message = refused(1, rescaled, out, "--salvage")
    assert "subtask-1/manifest.json" in message and "one by one" in message
    shutil.rmtree(rescaled / "subtask-1")
    assert "lacks subtask-1" in refused(1, rescaled, out, "--salvage")


def test_one_spill_of_a_listed_set_is_salvaged_with_a_warning(rescaled, out):
    done = spill("repair", rescaled / "subtask-1", "--salvage", "--out", out)
    assert done.status == 0 and f"to keep the set whole, salvage {rescaled}" in done.err


@pytest.mark.parametrize("has_index", [True, False])
def test_a_spill_at_a_url_is_salvaged_to_a_url(damaged, tmp_path, out, has_index):
    memory, url = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}"
    if not has_index:
        (damaged / INDEX).unlink()
    memory.pipe({f"{url}/in/{path}": data for path, data in files_of(damaged).items()})
    try:
        assert spill("repair", f"{url}/in", "--salvage", "--out", f"{url}/out").status == 0
        assert f"spill repair {url}/in --salvage" in spill("verify", f"{url}/in").err
        repaired(damaged, out, "--salvage")
        assert memory.cat(f"{url}/out/manifest.json") == (out / "manifest.json").read_bytes()
        assert spill("verify", f"{url}/out").out.startswith("Sound")
    finally:
        memory.rm(url, recursive=True)


@pytest.mark.parametrize("kind", ["damaged", "rescaled"])
def test_a_power_cut_leaves_the_output_whole_or_absent(tmp_path, request, kind):
    source, root = request.getfixturevalue(kind), plant(tmp_path / "root", {})
    flip(next(source.rglob(FIRST)), 50)
    journal = WatchingJournal(root)
    with journal.recording():
        operations.repair(source, root / "out", salvage=True)
    last, whole = len(journal.steps), tree_of(root / "out")
    assert all(tree.get("out") == whole for tree in journal.crashes(last))
    assert all(tree.get("out") in (None, whole) for end in range(last) for tree in journal.crashes(end))


@pytest.mark.parametrize("command", [["verify"], ["inspect"], ["cat"], ["rescale", "-p", "2", "--out", "two"]])
def test_each_command_points_to_a_salvage_that_works(damaged, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    done = spill(*command, damaged)
    assert done.status == 1 and done.err.count("--salvage") == 1
    assert spill(*shlex.split(done.err.splitlines()[-1])[1:]).status == 0
    assert spill(*command, "DIR").status == 0


def test_the_advice_names_the_whole_set(rescaled):
    for subtask in (0, 2):
        flip(rescaled / f"subtask-{subtask}" / FIRST, 50)
    assert spill("verify", rescaled).err.count(f"spill repair {rescaled} --salvage") == 1


def test_no_salvage_is_advised_where_it_cannot_help(sound, tmp_path):
    bare = shutil.copytree(DATA / "flink-spill", tmp_path / "bare")
    os.truncate(bare / FIRST, 20)
    for done in (spill("verify", bare), spill("verify", sound, "--type", "long")):
        assert done.status == 1 and "--salvage" not in done.err


def test_verify_tells_a_damaged_index_from_damaged_data(sound):
    flip(sound / INDEX, 3)
    done = spill("verify", sound)
    assert done.status == 1 and f"{INDEX}, byte 0" in done.out
    assert "The data is sound, and a repair with --salvage copies it with a new index" in done.out
    flip(sound / FIRST, 3)
    done = spill("verify", sound)
    assert "2 problems" in done.out and "is sound" not in done.out


def test_verify_only_doubts_a_missing_index_and_a_salvage_makes_one(sound, out, tmp_path):
    (sound / INDEX).unlink()
    done = spill("verify", sound)
    assert done.status == 0 and done.out.startswith("Not proved") and f"{INDEX} is missing" in done.err
    assert repaired(sound, out, "--salvage") == []
    assert contents(out) == channels_in(BUFFERS) and "index" in manifest_of(out)
    for source in (out, spill_of(tmp_path / "old", BUFFERS, index=None)):
        assert spill("verify", source).out.startswith("Sound")


def test_an_engines_checkpoint_is_told_that_it_cannot_be_repaired(tmp_path):
    with pytest.raises(UsageError, match="engine's own checkpoint"):
        operations.repair(DATA / "checkpoints-1", tmp_path / "out", salvage=True)
