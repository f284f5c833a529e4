"""The commands on spills that lie by an engine's own hash, or by a table of owners."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import twin
from support.command import AS_ORDERS, CORPUS, ORDER_TYPE, ORDERS, expected_of, files_of, spill
from support.owned_spills import (
    BY_KAFKA,
    GROUPS,
    IN_PAIRS,
    ROUND_ROBIN,
    TYPE,
    VALUES,
    placed,
    shares_in,
    write_shares,
)
from support.spills import write

from spill import (
    Gate,
    MismatchError,
    SequentialChannelStateReader,
    SpillError,
    UsageError,
    operations,
    read_records,
)
from spill.flink import Edge
from spill.store.manifest import checksum_of

AS_KEYED = ("--type", TYPE, "--key", "1")
WITH_IDLE_MEMBERS = [13, 0, 5, 5, 2, 0, 13, 7, 7, 2, 5, 0]


def listed(table):
    return ",".join(map(str, table))


def stored(path):
    return json.loads(path.read_text())


@pytest.fixture
def owned(tmp_path):
    return write_shares(tmp_path / "in", placed(3, ROUND_ROBIN), ROUND_ROBIN)


@pytest.mark.parametrize(
    ("parallelism", "flags", "table"),
    [
        (3, [], ROUND_ROBIN),
        (1, [], None),
        (3, ["--owners", listed(IN_PAIRS)], IN_PAIRS),
        (3, ["--owners", "ranges"], None),
        (5, ["--owners", "ranges"], None),
        (15, ["--owners", listed(WITH_IDLE_MEMBERS)], WITH_IDLE_MEMBERS),
    ],
)
def test_spills_are_rescaled_by_their_manifests_and_back_again(owned, tmp_path, parallelism, flags, table):
    out, expected = tmp_path / "out", placed(parallelism, table)
    report = json.loads(spill("inspect", owned, "-p", parallelism, *flags, "--json").out)["operators"][0]
    assert [load["records"] for load in report["after_rescale"]] == list(map(len, expected))

    assert spill("rescale", owned, "-p", parallelism, *flags, "-o", out).status == 0
    assert shares_in(out) == expected
    summary = stored(out / "rescale.json")
    assert (summary["version"], summary.get("owners")) == (2 if table else 1, table)
    assert spill("verify", out).out.startswith("Sound")
    assert operations.rescale(out, tmp_path / "back", 3, owners=ROUND_ROBIN).owners == ROUND_ROBIN
    assert shares_in(tmp_path / "back") == placed(3, ROUND_ROBIN)


@pytest.mark.parametrize("command", ["rescale", "inspect"])
def test_a_table_for_another_parallelism_is_never_guessed(owned, tmp_path, command):
    done = spill(command, owned, "-p", 4, *(["-o", tmp_path / "out"] if command == "rescale" else []))
    assert done.status == 2
    assert "with --owners, or ask for Flink's ranges with --owners ranges" in done.err


@pytest.mark.parametrize(("flags", "warns"), [([], True), (["--owners", "ranges"], False)])
def test_kafkas_partitions_go_to_flinks_ranges_with_a_warning_unless_that_is_asked_for(tmp_path, flags, warns):
    source = write_shares(tmp_path / "in", placed(2), [0] * 6 + [1] * 6)
    done = spill("rescale", source, "-p", 5, *flags, "-o", tmp_path / "out")
    assert ("or confirm with --owners ranges" in done.err) == warns
    assert shares_in(tmp_path / "out") == placed(5)


@pytest.mark.parametrize("workers", [2, 15])
def test_units_write_the_same_bytes_under_a_table(owned, tmp_path, workers):
    operations.rescale(owned, tmp_path / "whole", 15, owners=WITH_IDLE_MEMBERS)
    with ThreadPoolExecutor(2) as pool:
        operations.rescale(owned, tmp_path / "split", 15, owners=WITH_IDLE_MEMBERS, executor=pool, workers=workers)
    assert files_of(tmp_path / "split") == files_of(tmp_path / "whole")


def test_other_processes_get_the_hash_and_both_tables(owned, tmp_path):
    operations.rescale(owned, tmp_path / "out", 3, owners=IN_PAIRS, workers=2)
    assert shares_in(tmp_path / "out") == placed(3, IN_PAIRS)


def test_a_record_with_a_subtask_that_owned_nothing_stops_the_rescale(tmp_path):
    source = write_shares(tmp_path / "in", [*placed(3, ROUND_ROBIN), VALUES[:1]], ROUND_ROBIN)
    with pytest.raises(MismatchError, match=r"subtask-3.*which the table of owners gave to subtask"):
        operations.rescale(source, tmp_path / "out", 2, owners="ranges")
    assert "owned no key group" in str(operations.verify(source).problems[0])


@pytest.mark.parametrize("part", ["", "subtask-1"])
def test_verify_checks_each_record_against_the_table(tmp_path, part):
    source = write_shares(tmp_path / "in", placed(3, IN_PAIRS), ROUND_ROBIN)
    assert "the subtask that held it owned 1, 4, 7, 10" in spill("verify", source / part).out


def test_inspect_reports_the_hash_and_what_it_knows_of_the_table(owned):
    (whole,), (one,) = operations.inspect(owned).operators, operations.inspect(owned / "subtask-0").operators
    assert (whole.owners, whole.gates[0].hash, whole.gates[0].partitioner) == (ROUND_ROBIN, "kafka", "hash")
    assert one.owners == [0, None, None] * 4
    shown = spill("inspect", owned).out
    assert "key groups owned by a table" in shown
    assert "Gate 0, hash kafka" in shown


def test_one_subtasks_spill_shows_where_a_new_table_sends_it(owned):
    loads = operations.inspect(owned / "subtask-0", owners=IN_PAIRS).operators[0].after_rescale
    assert [load.records for load in loads] == list(map(len, placed(3, IN_PAIRS, placed(3, ROUND_ROBIN)[0])))


@pytest.mark.parametrize("gate", [BY_KAFKA, Gate(TYPE, lambda value: value[1], key_type="string", hash="kafka")])
def test_a_key_restated_without_its_hash_is_refused_though_one_subtask_held_all(tmp_path, gate):
    source, out = write_shares(tmp_path / "in", [VALUES], gate=gate), tmp_path / "out"
    for command in (["rescale", "-p", 3, "-o", out], ["inspect"], ["verify"]):
        done = spill(*command, source, *AS_KEYED)
        assert (done.status, "its manifest has the hash kafka: add --hash kafka" in done.err) == (2, True)
    assert len(spill("cat", source, *AS_KEYED).lines) == len(VALUES)
    assert spill("rescale", source, *AS_KEYED, "--hash", "Kafka", "-p", 3, "-o", out).status == 0
    assert shares_in(out) == placed(3)


@pytest.mark.parametrize("stated", [Gate(TYPE), Gate("rest", partitioner="rebalance")])
def test_the_hash_outlasts_a_rescale_that_was_given_no_key(tmp_path, stated):
    operations.rescale(write_shares(tmp_path / "in", [VALUES]), tmp_path / "between", 1, gates=stated)
    with pytest.raises(UsageError, match="its manifest has the hash kafka"):
        operations.rescale(tmp_path / "between", tmp_path / "out", 3, gates=Gate(TYPE, key=1))


def test_the_spills_of_a_key_group_function_are_told_the_hash_that_fits_them(tmp_path):
    by_function = Gate(TYPE, key_group=lambda value: twin.kafka_partition("string", value[1], GROUPS))
    source = write_shares(tmp_path / "in", placed(3, ROUND_ROBIN), ROUND_ROBIN, by_function)
    with pytest.raises(MismatchError, match=r"would fit key 1 under the hash kafka\."):
        operations.rescale(source, tmp_path / "out", 3, owners=IN_PAIRS, gates=Gate(TYPE, key=1))
    operations.rescale(source, tmp_path / "out", 3, owners=IN_PAIRS, job=[Edge(type=TYPE, key=1, hash="kafka")])
    assert shares_in(tmp_path / "out") == placed(3, IN_PAIRS)


def test_a_wrong_key_is_told_the_field_that_fits_under_its_hash_and_table(owned):
    (problem, *_) = operations.verify(owned, gates=Gate(TYPE, key=0, hash="kafka")).problems
    assert "The records would fit key 1 under the hash kafka." in str(problem)


def test_a_key_is_not_proved_where_one_of_several_subtasks_owned_everything(tmp_path, caplog):
    source = write_shares(tmp_path / "in", [[], VALUES], [1] * GROUPS)
    operations.rescale(source, tmp_path / "out", 2, owners="ranges")
    assert "one old subtask owned every key group" in caplog.text
    assert shares_in(tmp_path / "out") == placed(2)


def test_a_new_table_alone_refuses_a_keyed_gate_said_to_have_no_key(owned, tmp_path):
    with pytest.raises(MismatchError, match="would miss their keys' owners"):
        operations.rescale(owned, tmp_path / "out", 3, owners=IN_PAIRS, gates=Gate(TYPE, partitioner="rebalance"))


@pytest.mark.parametrize("whose", [{}, {"subtask": 0, "parallelism": 1}])
def test_an_identity_outside_the_key_groups_is_a_problem(tmp_path, whose):
    gate = Gate("int", key=0, hash="identity")
    write(tmp_path, [(0, 0, gate.encode(4))], gates=[gate], max_parallelism=4, durable=True, **whose).close()
    (problem,) = operations.verify(tmp_path).problems
    assert type(problem) is MismatchError


def test_keys_under_their_hash_and_table_prove_an_open_layout(tmp_path, caplog):
    wide = Gate(f"row<long,string{',int' * 6}>", key=1, hash="kafka")
    shares = [[(*value, *range(6)) for value in share] for share in placed(3, ROUND_ROBIN)]
    source = write_shares(tmp_path / "in", shares, ROUND_ROBIN, wide)
    stated = Gate("row<long,string,rest>", key=1, hash="kafka")
    operations.rescale(source, tmp_path / "out", 3, owners=IN_PAIRS, gates=stated)
    assert [[value[:2] for value in share] for share in shares_in(tmp_path / "out")] == placed(3, IN_PAIRS)
    assert "unproved" not in caplog.text


@pytest.mark.parametrize(
    ("table", "gate", "message"),
    [
        # Subtask 1 has the same key groups in both tables.
        ([2, 1, 0] * 4, BY_KAFKA, "differ in who owns the key groups"),
        (None, BY_KAFKA, "differ in who owns the key groups"),
        (ROUND_ROBIN, Gate(TYPE, key=1), "gate 0 is described differently"),
    ],
)
def test_a_set_that_mixes_tables_or_hashes_is_refused(owned, tmp_path, table, gate, message):
    other = write_shares(tmp_path / "other", [[], [], []], table, gate)
    shutil.rmtree(owned / "subtask-1")
    shutil.move(other / "subtask-1", owned)
    with pytest.raises(SpillError, match=message):
        operations.rescale(owned, tmp_path / "out", 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key_groups": [1, 4, 7]}, "do not add up to the table"),
        ({"key_groups": [0, 1, 4, 7, 10]}, "do not add up to the table"),
        ({"key_groups": [1, 4, 7, 12]}, "key_groups must rise, and lie from 0 to 11"),
        ({"key_groups": None}, "key_groups and owners go together"),
        ({"version": 3}, "format version 3; this release reads 1 and 2"),
    ],
)
def test_a_manifest_with_impossible_key_groups_is_refused(owned, changes, message):
    path = owned / "subtask-1" / "manifest.json"
    document = {name: value for name, value in stored(path).items() if name != "checksum"} | changes
    path.write_text(json.dumps(document | {"checksum": checksum_of(document)}))
    with pytest.raises(SpillError, match=message):
        operations.inspect(owned)


def test_a_checkpoint_is_rescaled_and_restored_to_a_table(tmp_path):
    table, gate = [group * 7 % 3 for group in range(128)], Gate(ORDER_TYPE, key=1)
    expected = [[] for _ in range(3)]
    for line in expected_of("orders"):
        expected[table[twin.key_group(twin.hash_code("string", line["value"][1]), 128)]].append(line["value"][0])
    assert spill("rescale", ORDERS, *AS_ORDERS, "-p", 3, "--owners", listed(table), "-o", tmp_path / "out").status == 0
    assert [[value[0] for value in share] for share in shares_in(tmp_path / "out")] == list(map(sorted, expected))
    with SequentialChannelStateReader(ORDERS, 1, gates=gate, owners=table).read_input_data(tmp_path / "one") as state:
        assert sorted(record.value[0] for record in read_records(state)) == sorted(expected[1])


def test_a_checkpoint_with_nothing_in_flight_passes_the_table_on(tmp_path):
    assert operations.rescale(CORPUS / "aligned" / "job", tmp_path / "out", 3, owners=IN_PAIRS).owners == IN_PAIRS
    assert operations.inspect(tmp_path / "out").operators[0].owners == IN_PAIRS


def test_a_job_file_gives_the_hash(tmp_path):
    source, job = write_shares(tmp_path / "in", [VALUES], gate=Gate(TYPE)), tmp_path / "job.toml"
    job.write_text(f'[[edge]]\ntype = "{TYPE}"\nkey = 1\nHash = " KAFKA"\n')
    assert spill("rescale", source, "--job", job, "-p", 3, "-o", tmp_path / "out").status == 0
    assert shares_in(tmp_path / "out") == placed(3)
    job.write_text(f'[[edge]]\ntype = "{TYPE}"\nkey = 1\n')
    assert 'add hash = "kafka" to its edge' in spill("verify", tmp_path / "out", "--job", job).err
    job.write_text('[[edge]]\nhash = "kafka"\n')
    assert "edge 1 (line 1): a hash needs a type and a key" in spill("verify", source, "--job", job).err


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(IN_PAIRS, indent=1).encode(),
        json.dumps(dict(reversed(list(enumerate(IN_PAIRS))))).encode("utf-8-sig"),
        "\r\n".join(map(str, IN_PAIRS)).encode("utf-16"),
    ],
)
def test_a_table_may_be_in_a_file(owned, tmp_path, content):
    (tmp_path / "owners").write_bytes(content)
    assert spill("rescale", owned, "-p", 3, "--owners", tmp_path / "owners", "-o", tmp_path / "out").status == 0
    assert shares_in(tmp_path / "out") == placed(3, IN_PAIRS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--owners", "0,1"], "--owners has 2 key groups, but the max parallelism is 12"),
        (["--owners", listed([3] * GROUPS)], "--owners gives key group 0 to 3, not to a subtask from 0 to 2"),
        (["--owners", "0,,1"], "it is no list, and no file"),
        (["--owners", '{"0": 1, "00": 2}'], "key group 0 is given twice"),
        (["--owners", '{"orders-0": 1}'], "'orders-0' is no number of a key group"),
        (["--hash", "kafka"], "--hash needs --type and --key"),
        ([*AS_KEYED, "--hash", "kafak"], "'kafak' is no hash"),
    ],
)
def test_bad_flags_are_refused(owned, flags, message):
    done = spill("inspect", owned, *flags)
    assert done.status == 2
    assert message in done.err


def test_spills_that_a_function_routed_still_refuse_a_key_under_flinks_hash(owned, tmp_path):
    by_function = Gate(TYPE, key_group=lambda value: twin.kafka_partition("string", value[1], GROUPS))
    operations.rescale(owned, tmp_path / "one", 1, gates=by_function)
    with pytest.raises(UsageError, match="its manifest has the hash kafka"):
        operations.rescale(tmp_path / "one", tmp_path / "two", 2, gates=Gate(TYPE, key=1))


def test_another_hash_than_the_manifests_is_told(tmp_path, caplog):
    source = write_shares(tmp_path / "in", [[(3, "a")]])
    operations.rescale(source, tmp_path / "out", 2, gates=Gate(TYPE, key=0, hash="identity"))
    assert "routed by the hash identity, though its manifest has kafka" in caplog.text


def test_a_file_of_two_columns_is_not_taken_for_one_list(owned, tmp_path):
    (tmp_path / "owners.csv").write_text("0,1\r\n1,0\r\n2,2\r\n" * 2)
    done = spill("rescale", owned, "-p", 3, "--owners", tmp_path / "owners.csv", "-o", tmp_path / "out")
    assert (done.status, "it has two columns" in done.err) == (2, True)


def test_a_table_with_text_for_its_key_groups_is_refused_as_that():
    with pytest.raises(UsageError, match="has '0' as a key group, which is no integer"):
        BY_KAFKA.owner(VALUES[0], 1, 1, owners={"0": 0})


def test_spills_that_were_written_without_their_table_name_that_cause(tmp_path):
    with pytest.raises(MismatchError, match="writer was not given the table"):
        operations.inspect(write_shares(tmp_path / "in", placed(3, ROUND_ROBIN)))
