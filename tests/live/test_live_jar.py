"""Jobs as production teams write them, with nothing given but their jar."""

import json
from collections import Counter

import pytest
from flink import VERSIONS
from jars import realistic_jar
from support.command import spill
from support.graphs import JOB_CASES, JOBS, records_of
from support.manual import ROOT, examples, run_examples
from support.real_jobs import assert_owners, assert_places_and_values, facts_of
from support.repairs import repaired

from spill import Jar, operations

NEWEST, OLDEST = VERSIONS
KRYO = JOBS / "kryo" / "job"
POISON = "sequence=897"


def options_for(case):
    facts = facts_of(case)
    (version,) = (each for each in VERSIONS if each[0] == facts["flink"][0])
    return realistic_jar(version).options(facts["job"], JOBS / case, settings=facts["configuration"])


@pytest.mark.parametrize("case", JOB_CASES)
def test_the_jar_gives_each_records_place_value_and_owner(case, tmp_path):
    assert_places_and_values(case, *options_for(case))
    assert_owners(case, tmp_path, *options_for(case))


@pytest.mark.parametrize("case", ["avro-generic", "java-record", "interval-join", "sql-join"])
def test_what_describe_writes_needs_no_java_where_the_types_suffice(case, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(spill("describe", JOBS / case / "job", *options_for(case)).out, encoding="utf-8")
    assert_places_and_values(case, "--job", job)
    assert_owners(case, tmp_path, "--job", job)


def test_a_kryo_record_is_found_by_a_field_and_dropped(tmp_path):
    (found,) = spill("cat", "--raw", KRYO, *options_for("kryo"), "--where", POISON).lines
    (dropped,) = repaired(KRYO, tmp_path / "out", *options_for("kryo"), "--drop", POISON)
    assert (dropped["at"], dropped["value"]["principal"]) == (found["at"], "user81@example.com")
    left = Counter(line["element"] for line in spill("cat", "--raw", tmp_path / "out").lines)
    assert left + Counter([found["element"]]) == Counter(line["element"] for line in records_of("kryo"))


def test_inspect_counts_the_keys_and_the_loads_by_the_jobs_code():
    jar = realistic_jar(NEWEST)
    report = operations.inspect(KRYO, jar=Jar(jar.path, arguments=["kryo"], flink_home=jar.flink_home), parallelism=5)
    ((gate,), loads) = report.operators[0].gates, report.operators[0].after_rescale
    expected = records_of("kryo")
    assert (gate.hottest_keys[0].key, gate.hottest_keys[0].records) == Counter(
        line["key"] for line in expected
    ).most_common(1)[0]
    assert {load.subtask: load.records for load in loads} == Counter(line["owner"]["5"] for line in expected)


def test_workers_and_a_second_rescale_route_by_the_jobs_code(tmp_path):
    options = options_for("kryo")
    assert spill("rescale", KRYO, *options, "-p", 5, "--workers", 2, "-o", tmp_path / "five").status == 0
    without = spill("rescale", tmp_path / "five", "-p", 2, "-o", tmp_path / "two")
    assert without.status == 2 and "--jar" in without.err
    assert spill("rescale", tmp_path / "five", *options, "-p", 2, "-o", tmp_path / "two").status == 0
    for folder, width in ("five", "5"), ("two", "2"):
        got = Counter((line["subtask"], line["element"]) for line in spill("cat", "--raw", tmp_path / folder).lines)
        assert got == Counter((line["owner"][width], line["element"]) for line in records_of("kryo"))


def test_plans_that_agree_with_the_jar_are_taken_and_others_are_not(tmp_path):
    case = JOBS / "sql-join"
    plans = "--plan", case / "rest-plan.json", "--plan", case / "compiled-plan.json"
    assert spill("verify", case / "job", *plans, *options_for("sql-join")).out.startswith("Sound")

    plan = json.loads((JOBS / "kryo" / "rest-plan.json").read_bytes())
    (tmp_path / "plan.json").write_text(json.dumps(plan).replace('"HASH"', '"REBALANCE"'))
    done = spill("cat", KRYO, "--plan", tmp_path / "plan.json", *options_for("kryo"))
    assert (done.status, done.out) == (1, "")
    assert "is a rebalance edge in the one, and a hash edge in the other" in done.err


def test_the_jar_of_another_job_is_refused():
    done = spill("cat", KRYO, *realistic_jar(NEWEST).options("windows"))
    assert (done.status, done.out) == (1, "")
    assert "builds another job than the one that wrote this: its job lacks" in done.err


def test_a_jar_without_the_jobs_kryo_options_is_refused():
    done = spill("cat", JOBS / "protobuf" / "job", *realistic_jar(OLDEST).options("protobuf"))
    assert (done.status, done.out) == (1, "")
    assert "reads none of the first records" in done.err


@pytest.mark.parametrize(
    ("case", "version", "writer"), [("kryo", OLDEST, "a later Flink"), ("no-uids", NEWEST, "Flink 1")]
)
def test_the_wrong_flink_is_refused(case, version, writer):
    done = spill("cat", JOBS / case / "job", *realistic_jar(version).options(case))
    assert (done.status, done.out) == (1, "")
    assert f"has Flink {version}, but {writer} wrote the checkpoint" in done.err


def test_the_manuals_example(tmp_path):
    jar = realistic_jar(NEWEST)
    (tmp_path / "job.jar").symlink_to(jar.path)
    (example,) = examples(ROOT / "docs" / "jar.md", "sh", "live: jar")
    printed = run_examples(example, "sh", tmp_path, FLINK_HOME=str(jar.flink_home))
    assert printed.count('"principal": "user81@example.com"') == 27
    assert (tmp_path / "five" / "subtask-4").is_dir()
