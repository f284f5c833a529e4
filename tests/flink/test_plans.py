"""A job's graph from its plans, judged by the graphs that real Flink built."""

import copy
import json
import random

import pytest
from support.plans import (
    DATA,
    VERSIONS,
    assert_nothing_false,
    assert_real_graph,
    graph_of,
    operators_of,
    stored_jobs,
    write_plans,
)
from support.sweeps import sampled

from spill.errors import MismatchError, SpillError, UsageError
from spill.flink.graph.plans.compiled import MOST_EDGES
from spill.flink.graph.plans.files import MOST_BYTES
from spill.flink.graph.plans.graph import graph_of_plans
from spill.flink.graph.plans.row_types import row_spec
from spill.flink.graph.plans.steps import parse_steps
from spill.flink.metadata.parser import parse_metadata

BOTH = ["rest", "compiled"]
JOBS = stored_jobs("2.3")
EVERY_JOB = [(version, name) for version in VERSIONS for name in stored_jobs(version)]
CASES = sorted(path.parent for path in DATA.glob("jobs/*/truth.json"))
SQL_JOIN = DATA / "jobs" / "sql-join"


def changed(name):
    return copy.deepcopy(JOBS[name])


def operators_in(case):
    (path,) = case.glob("job/chk-*/_metadata")
    return parse_metadata(path.read_bytes(), str(path)).operators


def keys_of(graph):
    return {(link.receiver, link.gate): link.spec and link.spec.key for link in graph.links}


@pytest.mark.parametrize(("version", "name"), EVERY_JOB)
def test_both_plans_give_every_edge_with_its_partition_type_and_key(version, name, tmp_path):
    job = stored_jobs(version)[name]
    for kinds in (BOTH, ["compiled_later", "rest"]):
        assert_real_graph(graph_of(job, kinds, tmp_path, has_names=version == "2.3"), job)


@pytest.mark.parametrize(("version", "name"), EVERY_JOB)
def test_the_rest_plan_alone_gives_every_edge_and_the_names_of_the_ui(version, name, tmp_path):
    job = stored_jobs(version)[name]
    graph = graph_of(job, ["rest"], tmp_path, has_names=version == "2.3")
    assert_nothing_false(graph, job)
    assert graph.is_whole
    assert len(graph.links) == sum(len(task["gates"]) for task in job["tasks"])
    if name not in ("long-names", "empty-interval-join"):  # their names do not follow from their descriptions
        assert {task.name for task in graph.tasks} == {task["name"] for task in job["tasks"]}


@pytest.mark.parametrize("name", JOBS)
def test_a_plan_with_its_numbers_in_any_order_is_matched_by_its_shape(name, tmp_path):
    job = changed(name)
    plan = job["compiled"]
    numbers = random.Random(name).sample(range(100, 200), len(plan["nodes"]))
    new = dict(zip([node["id"] for node in plan["nodes"]], numbers, strict=True))
    for node in plan["nodes"]:
        node["id"] = new[node["id"]]
    for edge in plan["edges"]:
        edge["source"], edge["target"] = new[edge["source"]], new[edge["target"]]
    graph = graph_of(job, BOTH, tmp_path)
    if name == "twin-scans":  # its two senders look alike, and have different keys
        assert [link.spec for link in graph.links] == [None, None]
    else:
        assert_nothing_false(graph, job)
        assert keys_of(graph) == keys_of(graph_of(JOBS[name], BOTH, tmp_path))


@pytest.mark.parametrize("name", sorted(JOBS.keys() - {"long-names", "empty-interval-join", "no-chaining"}))
@pytest.mark.parametrize("kind", ["compiled", "compiled_later"])
def test_a_compiled_plan_alone_says_nothing_false(name, kind, tmp_path):
    graph = graph_of(JOBS[name], [kind], tmp_path)
    assert not graph.is_whole
    assert_nothing_false(graph, JOBS[name])


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *(("2.3", name) for name in ("union-then-join", "self-join-on-two-keys", "materializer", "over-and-match")),
        *((version, name) for version in VERSIONS[:2] for name in ("from-plan", "group-window-from-plan")),
    ],
)
def test_a_compiled_plan_alone_is_enough_by_names_or_by_uids(version, name, tmp_path):
    job = stored_jobs(version)[name]
    assert_real_graph(graph_of(job, ["compiled"], tmp_path, has_names=version == "2.3"), job)


def test_a_compiled_plan_alone_gives_the_keys_of_a_job_that_is_not_chained(tmp_path):
    both, alone = (keys_of(graph_of(JOBS["no-chaining"], kinds, tmp_path)) for kinds in (BOTH, ["compiled"]))
    assert alone == {gate: key for gate, key in both.items() if key}


def test_a_compiled_plan_alone_asks_for_the_rest_plan_without_names_and_uids(tmp_path):
    with pytest.raises(UsageError, match=r"no uids and ran on Flink 1; then give the REST plan too"):
        graph_of(stored_jobs("1.20")["union"], ["compiled"], tmp_path, has_names=False)


@pytest.mark.parametrize("kinds", [BOTH, ["compiled"]])
def test_without_a_checkpoint_the_plans_still_give_the_keys(kinds, tmp_path):
    job = JOBS["from-plan"]
    graph = graph_of_plans(write_plans(job, kinds, tmp_path), None)
    assert keys_of(graph) == keys_of(graph_of(job, BOTH, tmp_path))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_plans_of_a_real_checkpoint_give_its_edges(case):
    graph = graph_of_plans(list(map(str, case.glob("*-plan.json"))), operators_in(case))
    truth = json.loads((case / "truth.json").read_text())
    assert {link[:5] for link in graph.links} == {
        (edge["from_vertex"], edge["to_vertex"], edge["gate"], edge["partition"], edge["partitioner"].lower())
        for edge in truth
    }
    tasks = {task.id: task for task in graph.tasks}
    for edge in truth:
        assert tasks[edge["from_vertex"]].operators[-1:] in ((), (edge["from_chain"][0],))


def test_a_list_of_tasks_in_another_order_gives_no_partitions(tmp_path):
    job = changed("statement-set")
    assert None not in [link.partition for link in graph_of(job, ["rest"], tmp_path).links]
    job["rest"]["plan"]["nodes"].reverse()
    assert [link.partition for link in graph_of(job, ["rest"], tmp_path).links].count(None) == 2
    assert_real_graph(graph_of(job, BOTH, tmp_path), job)


def test_the_details_of_a_job_give_its_plan_and_its_names(tmp_path):
    job = changed("long-names")
    job["rest"] |= {"jid": "0" * 32, "vertices": [{"id": task["id"], "name": task["name"]} for task in job["tasks"]]}
    graph = graph_of(job, BOTH, tmp_path)
    assert {task.name for task in graph.tasks} == {task["name"] for task in job["tasks"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_plan_is_read_as_an_editor_saved_it(encoding, tmp_path):
    job = JOBS["odd-names"]
    for kind in BOTH:
        text = json.dumps(job[kind].get("plan", job[kind]), indent=1, ensure_ascii=False)
        (tmp_path / kind).write_text(text, encoding, newline="\r\n")
    assert_real_graph(graph_of_plans([str(tmp_path / kind) for kind in BOTH], operators_of(job)), job)


# Plans of other jobs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_plan_of_another_checkpoint_is_refused(case):
    for plan in DATA.glob("jobs/*/*-plan.json"):
        if plan.parent != case:
            with pytest.raises((MismatchError, UsageError), match="plan of another job"):
                graph_of_plans([str(plan)], operators_in(case))


@pytest.mark.parametrize("name", sampled(JOBS, every=8))
def test_a_compiled_plan_is_refused_beside_the_rest_plan_of_any_other_job(name, tmp_path):
    def shape(job):
        return sorted(node["description"] for node in job["compiled"]["nodes"] if "exchange" not in node["type"])

    others = [job for job in JOBS.values() if set(shape(job)) != set(shape(JOBS[name]))]
    for other in others:
        with pytest.raises(MismatchError, match="are plans of different jobs: "):
            graph_of(JOBS[name] | {"compiled": other["compiled"]}, BOTH, tmp_path)


def test_a_plan_with_its_inputs_crossed_is_refused(tmp_path):
    job = changed("statement-set")
    first, *_, last = (edge for edge in job["compiled"]["edges"] if edge["target"] in (5, 10))
    first["source"], last["source"] = last["source"], first["source"]
    with pytest.raises(MismatchError, match=r"GroupAggregate.* has other inputs in the first"):
        graph_of(job, BOTH, tmp_path)


def test_a_job_of_the_same_shape_is_told_apart_by_its_names(tmp_path):
    job = JOBS["window-one-phase"] | {"rest": JOBS["singleton"]["rest"]}
    with pytest.raises(MismatchError, match=r"is 'GroupAggregate\[5\]' in it, but 'WindowAggregate\[5\]'"):
        graph_of(job, ["rest"], tmp_path)


def test_a_plan_that_lacks_a_gate_with_data_is_refused(tmp_path):
    plan = json.loads((SQL_JOIN / "rest-plan.json").read_text())
    plan["plan"]["nodes"][0]["inputs"] = []
    with pytest.raises(MismatchError, match=r"it has no (gate|partition) 0 of .* which has data in flight"):
        graph_of_plans(write_plans({"rest": plan}, ["rest"], tmp_path), operators_in(SQL_JOIN))


# Files that are no plans

NODE = {"id": 1, "type": "stream-exec-calc_1"}
TASK = {"id": "0" * 32}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is not JSON: Expecting value: line 1 column 1"),
        (b"\xff\xfe\xfd", "it is not JSON"),
        (b"[" * 100_000, "it is not JSON"),
        ([], "neither 'plan' nor 'flinkVersion'"),
        ({"errors": ["Job not found"]}, "an error of Flink's REST API, .'Job not found'"),
        ({"nodes": [{"id": 1, "pact": "Operator"}]}, "the execution plan that `flink info` prints"),
        ({"plan": {"nodes": []}}, r"length >= 1 - at `\$.plan.nodes`"),
        ({"plan": {"nodes": [{"id": 7}]}}, r"got `int` - at `\$.plan.nodes\[0\].id`"),
        ({"plan": {"nodes": [TASK, TASK]}}, "two of its tasks have one id"),
        ({"plan": {"nodes": [TASK | {"inputs": [TASK | {"num": 1}]}]}}, "not numbered from 0 on"),
        ({"plan": {"nodes": [TASK | {"inputs": [{"id": "1" * 32, "num": 0}]}]}}, "which is not in it"),
        ({"flinkVersion": "2.3", "nodes": [NODE]}, "missing required field `edges`"),
        ({"flinkVersion": "2.3", "nodes": [NODE, NODE], "edges": []}, "two of its nodes have one id"),
        ({"flinkVersion": "2.3", "nodes": [NODE], "edges": [{"source": 1, "target": 2}]}, "but not both nodes"),
        ({"flinkVersion": "2.3", "nodes": [NODE], "edges": [{"source": 1, "target": 1}]}, "in a circle"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_file_that_is_no_plan_is_refused_with_the_cause(content, cause, tmp_path):
    path = tmp_path / "given.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(UsageError, match=f"given.json is no plan.*{cause}"):
        graph_of_plans([str(path)], None)


def test_two_plans_of_one_kind_are_refused(tmp_path):
    with pytest.raises(UsageError, match="are both compiled plans"):
        graph_of(JOBS["union"], ["compiled", "compiled_later"], tmp_path)


def test_a_plan_may_have_its_limit_of_bytes_and_no_more(tmp_path):
    path = tmp_path / "padded.json"
    path.write_bytes((SQL_JOIN / "rest-plan.json").read_bytes().ljust(MOST_BYTES))
    assert len(graph_of_plans([str(path)], None).links) == 3
    with path.open("ab") as file:
        file.write(b" ")
    with pytest.raises(UsageError, match=f"padded.json has over {MOST_BYTES} bytes"):
        graph_of_plans([str(path)], None)


def test_unions_that_multiply_the_edges_are_refused(tmp_path):
    nodes = [NODE, *({"id": number, "type": "stream-exec-union_1"} for number in range(2, 60)), NODE | {"id": 60}]
    edges = [{"source": number, "target": number + 1} for number in range(1, 60)] * 2
    paths = write_plans({"compiled": {"flinkVersion": "2.3", "nodes": nodes, "edges": edges}}, ["compiled"], tmp_path)
    with pytest.raises(UsageError, match=f"it has over {MOST_EDGES} edges"):
        graph_of_plans(paths, None)


@pytest.mark.parametrize("seed", sampled(range(8), every=8))
def test_a_plan_with_any_part_changed_gives_a_graph_or_one_of_our_errors(seed, tmp_path):
    def places(parent):
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            yield parent, key
            if isinstance(value, dict | list) and key not in ("projection", "scanTableSource", "aggCalls"):
                yield from places(value)

    chance = random.Random(seed)
    outcomes = set()
    for _ in range(60):
        job = changed(chance.choice(sorted(JOBS)))
        parent, key = chance.choice(list(places(job[chance.choice(BOTH)])))
        parent[key] = chance.choice([None, -1, 3, 99, "", "ROW<", "[1]:", "a -&gt; (b", [], {}, [[]], {"type": "ROW"}])
        try:
            outcomes.add(bool(graph_of(job, chance.choice([BOTH, BOTH, ["compiled"]]), tmp_path).tasks))
        except SpillError:
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}


# Descriptions and types


def outline(step):
    return [step.label, *map(outline, step.children)]


@pytest.mark.parametrize(
    "description",
    [
        "a<br/>:- b&#92;<br/>:  :- c's<br/>:  +- d(x, y)<br/>+- e<br/>   +- f &amp; g<br/>",
        "a -&gt; (b&#92; -&gt; (c's , d(x, y)) , e -&gt; f &amp; g)",
    ],
)
def test_both_modes_of_description_give_the_chain(description):
    assert outline(parse_steps(description)[0]) == ["a", ["b\\", ["c's"], ["d(x, y)"]], ["e", ["f & g"]]]


def test_a_description_whose_brackets_do_not_close_shows_no_steps():
    assert parse_steps("a( -&gt; b") == []


def row(**fields):
    return {"type": "ROW", "fields": [{"name": name, "fieldType": given} for name, given in fields.items()]}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("ROW<`a` INT 'a <comment>, it''s', `b` UNHEARD_OF, `c` ARRAY<SYMBOL>> NOT NULL", "sql<a:int,b:any,c:any>"),
        ("ROW<`a` RAW('x.Y', 'AAE=') NOT NULL, `b` INT>", "sql<a:raw,b:int>"),
        ("ROW<`a` STRUCTURED<'x.Y', `n` INT NOT NULL>, `b` `cat`.`db`.`kind`>", "sql<a:row<n:int>,b:any>"),
        ("ROW<`a` INT, `a` INT>", "sql<int,int>"),
        (row(a={"type": "VARCHAR", "length": 0}, b={"type": "SYMBOL"}), "sql<a:string,b:any>"),
        (row(a={"type": "DISTINCT_TYPE", "sourceType": "INT"}, b=7), "sql<a:int,b:any>"),
        (row(a={"type": "MAP", "keyType": "INT", "valueType": {"type": "RAW"}}), "sql<a:map<int,raw>>"),
        (
            row(a={"type": "STRUCTURED_TYPE", "attributes": [{"name": "n", "attributeType": "INT"}]}),
            "sql<a:row<n:int>>",
        ),
    ],
)
def test_a_column_is_read_from_text_or_an_object_and_else_is_any(given, expected):
    assert row_spec(given, "hash", ()).type == expected


def test_a_key_in_a_column_that_is_not_read_is_left_open():
    assert row_spec("ROW<`a` UNHEARD_OF, `b` INT>", "hash", (1,)).key == "b"
    assert row_spec("ROW<`a` UNHEARD_OF, `b` INT>", "hash", (0, 1)).key is None


def test_a_windows_apostrophe_starts_no_literal_in_a_cascading_description():
    labels = ["Scan(table=[t])", "LocalWindowAggregate(select=[slice_end('w$) AS e])", "Calc(where=[(a = ') , x')])"]
    steps = parse_steps(f"{labels[0]} -&gt; ({labels[1]} , {labels[2]})")
    assert [step.label for step in steps] == labels
