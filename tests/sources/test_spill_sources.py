"""The commands on spills: Flink's own files, options that do not apply, and manifests of later releases."""

import json
import os
import shutil
from operator import itemgetter

import fsspec
import pytest
from support.command import AS_ORDERS, CORPUS, DATA, ORDER_TYPE, ORDERS, spill
from support.jobs import job_file
from support.spills import write

from spill import FetchedChannelState, Gate, SpillingNoFilteringHandler, UnsupportedError, operations, read_records
from spill.store.manifest import checksum_of

FLINKS = DATA / "flink-spill"
LONG = Gate("long")


@pytest.fixture(scope="module")
def spills(tmp_path_factory):
    out = tmp_path_factory.mktemp("spills")
    assert spill("rescale", ORDERS, *AS_ORDERS, "-p", 3, "-o", out).status == 0
    return out


def bare(directory, values):
    """One file for each value."""
    write(directory, [(0, n % 2, LONG.encode(n)) for n in values], durable=True, max_file_size=1).close()
    (directory / "manifest.json").unlink()
    return directory


def test_flinks_own_spill_is_read_by_every_command_that_can():
    expected = json.loads((FLINKS / "expected.json").read_text())["elements_by_gate_and_channel"]
    done, found = spill("cat", FLINKS, "--type", ORDER_TYPE), {}
    for line in done.lines:
        found.setdefault(f"{line.pop('gate')}/{line.pop('channel')}", []).append(line)
    assert found == {at: [each for each in held if "value" in each] for at, held in expected.items()}
    assert "no manifest.json" in done.err
    assert json.loads(spill("inspect", FLINKS, "--json").out)["operators"][0]["records"] == 14
    done = spill("verify", FLINKS)
    assert done.status == 0 and done.out.startswith("Not proved: no damage was found in 4 channels, 14 records")


def test_bare_files_are_read_in_the_order_of_their_numbers(tmp_path):
    assert [line["value"] for line in spill("cat", bare(tmp_path, range(12)), "--type", "long").lines] == [*range(12)]


def test_bare_files_in_a_store_are_read(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put_file(str(FLINKS / "spill-segment-0.bin"), f"/{tmp_path.name}/spill-segment-0.bin")
    assert spill("cat", f"memory://{tmp_path.name}").lines == spill("cat", FLINKS).lines


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 7), lambda path: os.truncate(path, 20)])
def test_a_missing_or_cut_bare_file_is_named(harm, number, tmp_path):
    harm(file := bare(tmp_path, range(4)) / f"spill-segment-{number}.bin")
    for command in ("cat", "inspect", "verify"):
        done = spill(command, tmp_path)
        assert done.status == 1 and str(file) in done.out + done.err


def test_what_a_killed_writer_left_is_not_taken_for_flinks(tmp_path):
    with SpillingNoFilteringHandler(tmp_path / "spill") as handler:
        handler.recover((0, 0), LONG.encode(1) * 100_000)
        left = shutil.copytree(tmp_path / "spill", tmp_path / "left")
    assert (left / "spill-segment-0.bin").stat().st_size
    done = spill("cat", left)
    assert (done.status, done.out) == (1, "") and "the spill is unfinished" in done.err


def test_a_subtasks_spill_without_its_manifest_is_unfinished(tmp_path):
    assert "the spill is unfinished" in spill("cat", bare(tmp_path / "subtask-0", range(2))).err


@pytest.mark.parametrize("operator", ["totals", "8eee", "8EEED16B"])
def test_the_spills_own_operator_is_accepted(operator, spills):
    assert spill("verify", spills, "--operator", operator)[::2] == (0, "")


@pytest.mark.parametrize("command", [["cat"], ["inspect"], ["verify"], ["rescale", "-p", 2, "-o", "out"]])
@pytest.mark.parametrize("job", [(), ("--job", CORPUS / "pipeline" / "job.toml")])
def test_another_operator_is_refused(job, command, spills, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = spill(command[0], spills, *command[1:], *job, "--operator", "enrich")
    assert (done.status, done.out) == (2, "")
    assert "8eeed16b" in done.err and "not of 'enrich'" in done.err


def test_the_operators_name_is_known_through_each_rescale_and_trusted_without_its_summary(tmp_path):
    name, first, second = "GroupAggregate[4]", tmp_path / "first", tmp_path / "second"
    assert spill("rescale", CORPUS / "sql" / "job", "--operator", name, "-p", 3, "-o", first).status == 0
    assert spill("rescale", first, "-p", 3, "-o", second).status == 0
    for source in (first, second, second / "subtask-1"):
        assert spill("cat", source, "--operator", name)[::2] == (0, "")
        assert spill("cat", source, "--operator", "GroupAggregate[5]").status == 2
    (second / "rescale.json").unlink()
    done = spill("cat", second / "subtask-1", "--operator", name)
    assert done.lines and "which their manifests do not confirm" in done.err
    assert spill("cat", second / "subtask-1", "--operator", "abcd").status == 2


def test_an_operator_that_cannot_be_confirmed_is_a_warning(spills, tmp_path):
    job = job_file(tmp_path, {"to": "Totals by name", "type": ORDER_TYPE})
    write(tmp_path / "own", [(0, 0, LONG.encode(1))], durable=True).close()
    for arguments in ([spills, "--job", job], [tmp_path / "own", "--operator", "totals"]):
        done = spill("cat", *arguments)
        assert done.lines and "which their manifests do not confirm" in done.err


def test_options_without_effect_are_warnings(spills, tmp_path):
    assert "--path-map has no effect" in spill("cat", spills, "--path-map", "/a=/b").err
    assert "nothing in flight for that" in spill("cat", spills / "subtask-1", "--subtask", 2).err
    assert (
        "gate 3, which these spills do not have" in spill("cat", spills, "--job", job_file(tmp_path, {"gate": 3})).err
    )
    assert "said to be a rebalance edge" in spill("verify", spills, "--partitioner", "rebalance").err
    assert "nothing in flight for that" in spill("cat", ORDERS, "--channel", 7).err
    write(tmp_path, [(0, 0, LONG.encode(1))], durable=True).close()
    for command in ("inspect", "verify"):
        done = spill(command, tmp_path, "--type", "long", "--key", 0)
        assert "the key is not used" in done.err and "Sound" not in done.out


@pytest.mark.parametrize("partitioner", ["rebalance", "global"])
def test_keyed_spills_are_not_rescaled_without_their_key(partitioner, spills, tmp_path):
    done = spill("rescale", spills, "--partitioner", partitioner, "-p", 5, "-o", tmp_path / "out")
    assert (done.status, os.listdir(tmp_path)) == (1, [])
    assert "its manifest has the key 1" in done.err


@pytest.mark.parametrize(
    "first",
    [
        {"parallelism": 3},
        {"parallelism": 3, "workers": 2},
        {"parallelism": 3, "gates": Gate(ORDER_TYPE)},
        {"parallelism": 1, "gates": Gate("rest", partitioner="rebalance")},
        {"parallelism": 2, "gates": Gate(ORDER_TYPE, itemgetter(1), key_type="string")},
    ],
)
def test_spills_remember_a_key_that_they_do_not_name(first, tmp_path):
    operations.rescale(ORDERS, tmp_path / "first", **first)
    operations.rescale(tmp_path / "first", tmp_path / "second", first["parallelism"])
    for options in ((), ("--partitioner", "rebalance")):
        done = spill("rescale", tmp_path / "second", *options, "-p", 5, "-o", tmp_path / "out")
        assert done.status and "--partitioner" not in done.err
    assert spill("rescale", tmp_path / "second", *AS_ORDERS, "-p", 5, "-o", tmp_path / "out").status == 0
    assert len(spill("cat", tmp_path / "out").lines) == 2216


def from_a_later_release(spills, out, change):
    path = shutil.copytree(spills / "subtask-0", out) / "manifest.json"
    document = json.loads(path.read_text())
    del document["checksum"]
    change(document)
    path.write_text(json.dumps(document | {"checksum": checksum_of(document)}))
    return out


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document["gates"][0].update(type="tuple<long,string,hologram>"),
        lambda document: document["gates"][0].update(type="tuple<long,string,double16>"),
        lambda document: document["gates"][0].update(partitioner="spiral"),
        lambda document: document["gates"][0].update(key_as="sphere"),
        lambda document: document.update(compression="squeeze"),
    ],
)
def test_a_name_from_a_later_release_is_unsupported_and_no_damage(change, spills, tmp_path):
    later = from_a_later_release(spills, tmp_path / "later", change)
    with pytest.raises(UnsupportedError, match="this release"), FetchedChannelState.open(later) as state:
        list(read_records(state))
    done = spill("cat", later)
    assert done.status == 1 and "this release" in done.err and "damaged" not in done.err
    assert "did you mean" not in done.err and "choose from" not in done.err


def test_a_stated_type_reads_a_spill_whose_own_is_unknown(spills, tmp_path):
    later = from_a_later_release(spills, tmp_path / "later", lambda document: document["gates"][0].update(type="new"))
    expected = spill("cat", spills / "subtask-0").lines
    assert spill("cat", later, "--job", CORPUS / "orders" / "job.toml").lines == expected
    assert spill("cat", later, "--type", ORDER_TYPE).lines == expected
