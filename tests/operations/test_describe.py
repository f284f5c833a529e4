"""What `describe` prints must stand in for the plans."""

import gzip
import json
import tomllib
from collections import Counter

import pytest
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.job_code import checkpoint_of, use_job_code
from support.plans import DATA, stored_jobs, write_plans
from support.sweeps import sampled

from spill import Gate
from spill.flink import Edge
from spill.flink.graph.job_file import parse_job
from spill.operations import describe

CASES = sorted(path.parent for path in DATA.glob("jobs/*/truth.json"))
SQL_CASES = [case for case in CASES if (case / "compiled-plan.json").exists()]
CORPUS = sorted(path.parent for path in DATA.glob("corpus/*/job.toml"))
SQL_JOIN = DATA / "jobs" / "sql-join"


def plans_of(case):
    return [word for plan in sorted(case.glob("*-plan.json")) for word in ("--plan", plan)]


def described(folder, checkpoint, *given):
    outcome = spill("describe", checkpoint, *given)
    assert outcome.status == 0, outcome.err
    (folder / "job.toml").write_text(outcome.out)
    return folder / "job.toml"


def records(checkpoint, *given):
    return Counter(json.dumps(line) for line in spill("cat", checkpoint, "--raw", *given).lines)


def name_of(case):
    return case.name


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_the_file_gives_the_records_that_the_plans_gave_and_has_every_edge(case, tmp_path):
    job = described(tmp_path, case / "job", *plans_of(case))
    assert records(case / "job", "--job", job) == records(case / "job", *plans_of(case))
    assert spill("verify", case / "job", "--job", job).status == 0
    truth = json.loads((case / "truth.json").read_text())
    assert len(parse_job(job.read_bytes())) == len(truth)
    assert "Open: partition" not in job.read_text()


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_with_nothing_given_the_file_changes_nothing(case, tmp_path):
    assert records(case / "job", "--job", described(tmp_path, case / "job")) == records(case / "job")


@pytest.mark.parametrize("case", sampled(CORPUS, every=4), ids=name_of)
def test_a_stated_job_comes_back(case, tmp_path):
    job = described(tmp_path, case / "job", "--job", case / "job.toml")
    assert records(case / "job", "--job", job) == records(case / "job", "--job", case / "job.toml")
    stated, again = (spill("inspect", case / "job", "--json", "--job", file).lines for file in (case / "job.toml", job))
    assert again == stated


@pytest.mark.parametrize("case", SQL_CASES, ids=name_of)
@pytest.mark.parametrize("way", ["both plans", "the compiled plan", "the file"])
def test_an_sql_job_is_routed_as_flink_routes_it(case, way, tmp_path):
    given = ["--plan", case / "compiled-plan.json"] if way == "the compiled plan" else plans_of(case)
    if way == "the file":
        given = ["--job", described(tmp_path, case / "job", *given)]
    expected = list(map(json.loads, gzip.decompress((case / "expected.jsonl.gz").read_bytes()).splitlines()))
    for operator in {line["operator"] for line in expected}:
        out = tmp_path / operator
        done = spill("rescale", case / "job", *given, "--operator", operator, "--parallelism", 5, "--out", out)
        assert done.status == 0, done.err
        assert Counter((line["subtask"], line["element"]) for line in spill("cat", "--raw", out).lines) == Counter(
            (line["owner"]["5"], line["element"]) for line in expected if line["operator"] == operator
        )


def checkpoint_for(job, folder, *, has_names, with_data):
    """Each channel holds a watermark on either side, which fits any pairing. Its time names the edge."""
    operators = {
        known: Operator("", task["parallelism"], name=name, id=bytes.fromhex(known))
        for task in job["tasks"]
        for known, name in task["operators"].items()
    }
    tails = {task["id"]: next(iter(task["operators"])) for task in job["tasks"]}
    expected = []
    for task in job["tasks"] if with_data else ():
        for number, gate in enumerate(task["gates"]):
            if gate["partitioner"] not in ("FORWARD", "BROADCAST"):
                mark = Gate("long").encode_watermark(len(expected))
                operators[task["id"]].input[0, number, 0] = mark
                operators[tails[gate["sender"]]].output[0, gate["partition"], 0] = mark
                expected.append((task["id"], number, len(expected)))
    return write_checkpoint(folder, list(operators.values()), version=6 if has_names else 4), expected


def watermarks(checkpoint, *given):
    lines = spill("cat", checkpoint, "--all", *given).lines
    return Counter((line["operator"], line["gate"], line["timestamp"]) for line in lines)


@pytest.mark.parametrize(
    ("version", "name"), sampled([(one, name) for one in ("1.20", "2.3") for name in stored_jobs(one)], every=5)
)
def test_a_file_from_an_idle_checkpoint_pairs_the_next_one_as_the_plans_do(version, name, tmp_path):
    job, has_names = stored_jobs(version)[name], version == "2.3"
    plans = [word for path in write_plans(job, ["rest", "compiled"], tmp_path) for word in ("--plan", path)]
    idle, _ = checkpoint_for(job, tmp_path / "idle", has_names=has_names, with_data=False)
    busy, expected = checkpoint_for(job, tmp_path / "busy", has_names=has_names, with_data=True)
    assert watermarks(busy, *plans) == Counter(expected * 2)
    assert watermarks(busy, "--job", described(tmp_path, busy, *plans)) == Counter(expected * 2)
    assert watermarks(busy, "--job", described(tmp_path, idle, *plans)) == Counter(expected * 2)


def test_comments_name_the_tasks_and_the_origin_of_each_fact():
    stated = [Edge(receiver="Join[8]", gate=1, type="sql<bigint,any(5)>", key=0)]
    text = describe(SQL_JOIN / "job", plan=list(SQL_JOIN.glob("*-plan.json")), job=stated)
    assert "# Sender: Source: auction[5] -> Calc[6]\n# Receiver: Join[8] -> Calc[9]\n" in text
    assert 'key = "0"  # as stated\n' in text
    assert 'key = ["category", "city"]  # from the plan\n' in text


def test_what_is_open_is_a_comment():
    text = describe(DATA / "jobs" / "windows" / "job")
    assert "# Open: the type.\n# Open: the key. There is one, since " in text
    assert "# Open: partition " in text


def test_an_operator_and_a_gate_narrow_it():
    text = describe(SQL_JOIN / "job", plan=list(SQL_JOIN.glob("*-plan.json")), operator="Join[8]", gate=1)
    assert [(edge.gate, edge.key) for edge in parse_job(text.encode())] == [(1, "id")]


def test_a_checkpoint_with_nothing_in_flight_gives_a_file_that_loads(tmp_path):
    checkpoint = DATA / "corpus" / "aligned" / "job"
    assert spill("verify", checkpoint, "--job", described(tmp_path, checkpoint)).status == 0


@pytest.mark.parametrize(
    "odd", ['a"b\\c', "line\n[[edge]]", "\x1b[31m\x7f\x9b\u202e", "\u201czoë 🦀\u201d", "\U000e0001"]
)
def test_names_and_types_stay_text(odd, tmp_path):
    gate = Gate(f"row<`{odd}`:long,`a,b`:long,a:long,b:long>", key=[0, "a", "b"])
    receiver = Operator(odd, name=odd, input={(0, 0, 0): gate.encode((1, 2, 3, 4))})
    checkpoint = write_checkpoint(tmp_path / "job", [receiver])
    job = described(tmp_path, checkpoint, "--type", gate.type, "--key", gate.key)
    assert all(line.isprintable() for line in job.read_text().split("\n"))
    (table,) = tomllib.loads(job.read_text())["edge"]
    again = Gate(table["type"], table["key"])
    assert (again.type, again.key) == (gate.type, gate.key)
    assert [line["value"] for line in spill("cat", checkpoint, "--job", job).lines] == [[1, 2, 3, 4]]


def test_an_edge_that_only_the_jobs_code_reads_says_that_it_needs_the_jar(tmp_path, monkeypatch):
    use_job_code(monkeypatch)
    text = describe(checkpoint_of(tmp_path, [{"a": 1}]))
    assert "\n# The values need the jar" in text
    assert [edge.type for edge in parse_job(text.encode())] == [None]


def test_a_key_that_a_function_computes_is_not_written_as_a_field(tmp_path):
    gate = Gate("tuple<long,long>", key_group=lambda value: 0)
    checkpoint = write_checkpoint(tmp_path, [Operator("sink", input={(0, 0, 0): gate.encode((1, 2))})])
    text = describe(checkpoint, gates=gate)
    assert "\n# The key needs its function." in text
    assert [(edge.type, edge.key) for edge in parse_job(text.encode())] == [(gate.type, None)]


def test_spills_are_refused():
    outcome = spill("describe", DATA / "format-1" / "zstd")
    assert (outcome.status, "is no Flink checkpoint" in outcome.err) == (2, True)


def test_it_warns_if_it_writes_more_than_a_job_file_may_hold(tmp_path):
    wide = f"tuple<{','.join(['long'] * 2001)}>"
    checkpoint = write_checkpoint(tmp_path, [Operator("sink", input={(0, 0, 0): Gate(wide).encode([0] * 2001)})])
    outcome = spill("describe", checkpoint, "--type", wide)
    assert outcome.status == 0 and "--job will not take all this" in outcome.err
