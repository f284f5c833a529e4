"""Which operators share a task, and the pairing that follows from a job's graph."""

from itertools import combinations, permutations, product
from random import Random

import pytest
from support.checkpoints import Operator, write_checkpoint
from support.graphs import JOB_CASES, JOBS, generated, graph_of, id_of, true_edges
from support.jobs import connect

from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.chains import Chains
from spill.flink.graph.edges import Edge
from spill.flink.graph.job_graph import JobGraph, Link, Task
from spill.flink.graph.matching import crowded_out
from spill.flink.graph.naming import names_in
from spill.flink.graph.topology import Topology


def pairs(topology):
    senders = topology.pairing.senders.items()
    return {(gate.operator.id, gate.number): (sender.operator.id, sender.number) for gate, sender in senders}


def true_pairs(case):
    return {(edge["to_vertex"], edge["gate"]): (edge["from_chain"][0], edge["partition"]) for edge in true_edges(case)}


def true_graph(case, *, with_operators):
    edges = true_edges(case)
    tasks = {edge["to_vertex"]: Task(edge["to_vertex"], edge["to_name"]) for edge in edges}
    for edge in edges:
        operators = tuple(reversed(edge["from_chain"])) if with_operators else ()
        tasks[edge["from_vertex"]] = Task(edge["from_vertex"], edge["from_name"], operators=operators)
    links = [
        Link(e["from_vertex"], e["to_vertex"], e["gate"], e["partition"] if with_operators else None, None)
        for e in edges
    ]
    return JobGraph(case, tuple(tasks.values()), tuple(links))


@pytest.mark.parametrize("case", JOB_CASES)
def test_a_graph_with_every_operator_settles_every_link(case):
    graph = true_graph(case, with_operators=True)
    with Checkpoint(JOBS / case / "job") as checkpoint:
        topology = Topology(checkpoint, graph=graph)
        found = {(link.receiver, link.gate): topology.sender_of(link) for link in graph.links}
    assert {gate: (end.operator.id, end.number) for gate, end in found.items()} == true_pairs(case)


@pytest.mark.parametrize("case", JOB_CASES)
@pytest.mark.parametrize("has_graph", [False, True])
def test_whatever_is_paired_with_only_the_tasks_or_with_nothing_is_right(case, has_graph):
    with Checkpoint(JOBS / case / "job") as checkpoint:
        topology = Topology(checkpoint, graph=true_graph(case, with_operators=False) if has_graph else None)
        assert pairs(topology).items() <= true_pairs(case).items()
        assert topology.pairing.unpaired.keys() == topology.open_outputs.readable.keys()
        for gate, sender in true_pairs(case).items():
            for partition in topology.pairing.unpaired:
                if (partition.operator.id, partition.number) == sender:
                    assert partition in topology.unpaired_for(checkpoint.operator(gate[0]))


@pytest.mark.parametrize("case", JOB_CASES)
def test_the_ids_never_put_an_operator_into_another_task(case):
    with Checkpoint(JOBS / case / "job") as checkpoint:
        chains = Chains(checkpoint.operators, None)
        for edge in true_edges(case):
            for member in map(checkpoint.operator, edge["from_chain"]):
                heads = [head.id for head in chains.heads_of(member)]
                assert edge["from_vertex"] in heads or not chains.is_chained(member)
            assert not chains.is_chained(checkpoint.operator(edge["to_vertex"]))


@pytest.mark.parametrize("version", [4, 6])
def test_generated_ids_show_each_operators_inputs(version, tmp_path):
    left, right = generated(0, chained=1), generated(1)
    mapped = generated(2, left)
    join = generated(3, mapped, right, chained=2)
    sinks = generated(4, join), generated(5, join)
    operators = [sinks[0], join, left, mapped, right, sinks[1]]
    wanted = [([join], 0), ([mapped, right], 2), ([], 1), ([left], 0), ([], 0), ([join], 0)]
    with Checkpoint(write_checkpoint(tmp_path, operators, version=version)) as checkpoint:
        found = map(Chains(checkpoint.operators, None).lineage.descent, checkpoint.operators)
        assert [([each.id for each in descent.inputs], descent.chained) for descent in found] == [
            (list(map(id_of, inputs)), chained) for inputs, chained in wanted
        ]


def test_before_flink_2_two_ids_alone_do_not_show_which_of_them_has_the_uid(tmp_path):
    first = Operator("source", 2)
    with Checkpoint(write_checkpoint(tmp_path, [first, generated(1, first)], version=4)) as checkpoint:
        assert list(map(Chains(checkpoint.operators, None).lineage.parent, checkpoint.operators)) == [None, None]


def test_before_flink_2_a_last_input_with_a_uid_is_not_taken_to_follow_its_receiver(tmp_path):
    left, right = Operator("left", 2), Operator("right", 2)
    join = generated(2, left, right)
    graph = graph_of([[left], [right], [join]], (left, join, 0, "hash"), (right, join, 1, "hash"))
    with Checkpoint(write_checkpoint(tmp_path, [left, right, join], version=4)) as checkpoint:
        operators = checkpoint.operators
        assert list(map(Chains(operators, None).lineage.descent, operators)) == [None] * 3
        assert list(map(Chains(operators, graph).lineage.descent, operators)) == [None, None, (tuple(operators[:2]), 0)]


def two_tasks_into_a_union(names):
    """Both outputs start on a boundary, so that the data shows nothing."""
    shop, app, totals = (Operator(uid, 2, name=uid) for uid in ("shop", "app", "totals"))
    tails = [Operator(f"tail-{n}", 2, name=name) for n, name in enumerate(names)]
    for gate, tail in enumerate(tails):
        connect(tail, totals, gate=gate, cut=26)
    graph = graph_of([[shop, tails[0]], [app, tails[1]], [totals]], (shop, totals, 0, "hash"), (app, totals, 1, "hash"))
    return [shop, app, totals, *tails], graph, {(id_of(totals), n): (id_of(tail), 0) for n, tail in enumerate(tails)}


def test_names_show_which_operator_ends_which_task(tmp_path):
    operators, graph, wanted = two_tasks_into_a_union(["Parse", "Filter"])
    with Checkpoint(write_checkpoint(tmp_path, operators)) as checkpoint:
        assert pairs(Topology(checkpoint, graph=graph)) == wanted


def test_equal_names_leave_the_tasks_open_until_one_is_stated(tmp_path):
    operators, graph, wanted = two_tasks_into_a_union(["Parse", "Parse"])
    with Checkpoint(write_checkpoint(tmp_path, operators)) as checkpoint:
        assert pairs(Topology(checkpoint, graph=graph)) == {}
        assert pairs(Topology(checkpoint, None, [Edge("tail-0", "totals")], graph)) == wanted


def test_a_name_that_the_plan_shows_less_often_than_it_occurs_proves_nothing(tmp_path):
    operators, graph, _ = two_tasks_into_a_union(["Parse", "Parse"])
    described = graph.tasks[0]._replace(operator_names=("shop", "reads the orders"))
    with Checkpoint(write_checkpoint(tmp_path, operators)) as checkpoint:
        assert pairs(Topology(checkpoint, graph=graph._replace(tasks=(described, *graph.tasks[1:])))) == {}


@pytest.mark.parametrize("aligned", ["forward", "broadcast", "rescale"])
def test_an_output_goes_to_the_only_link_that_can_have_data_in_flight(aligned, tmp_path):
    source, rules, totals = (Operator(uid, 2, name=uid) for uid in ("source", "rules", "totals"))
    connect(source, totals, partition=1, cut=0)
    graph = graph_of([[source], [rules], [totals]], (source, rules, 0, aligned), (source, totals, 0, "hash"))
    with Checkpoint(write_checkpoint(tmp_path, [source, rules, totals])) as checkpoint:
        topology = Topology(checkpoint, graph=graph)
        assert pairs(topology) == {(id_of(totals), 0): (id_of(source), 1)}
        assert [operator.uid for operator in topology.receivers()] == ["totals"]


def test_what_the_user_states_wins_over_the_graph(tmp_path):
    shop, app, totals = (Operator(uid, 2, name=uid) for uid in ("shop", "app", "totals"))
    connect(shop, totals, cut=26), connect(app, totals, gate=1, cut=26)
    graph = graph_of([[shop], [app], [totals]], (shop, totals, 0, "hash"), (app, totals, 1, "hash"))
    edges = [Edge("app", "totals"), Edge("shop", "totals", gate=1)]
    with Checkpoint(write_checkpoint(tmp_path, [shop, app, totals])) as checkpoint:
        found = pairs(Topology(checkpoint, None, edges, graph))
    assert found == {(id_of(totals), 0): (id_of(app), 0), (id_of(totals), 1): (id_of(shop), 0)}


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("Map", ["Map"]),
        ("Source: a, b -> Window(x, y) -> c", ["Source: a, b", "Window(x, y)", "c"]),
        ("a -> (b -> f(x, y), d -> e)", ["a", "b", "f(x, y)"]),
        ("a -> (b -> (c, d), e)", ["a", "b", "c"]),
        ("a -> (Calc[4], Calc[5] -> e)", ["a", "Calc[4]"]),
    ],
)
def test_a_tasks_name_leads_to_the_end_of_its_first_branch(task, names):
    assert names_in(task) == names


def test_the_crowded_out_are_those_that_some_largest_matching_leaves_out():
    random = Random(15)
    for _ in range(300):
        choices = {claimant: random.sample("abcd", random.randrange(3)) for claimant in range(4)}
        for size in range(4, -1, -1):
            groups = product(combinations(choices, size), permutations("abcd", size))
            served = [set(some) for some, places in groups if all(map(list.count, map(choices.get, some), places))]
            if served:
                break
        assert crowded_out(choices) == choices.keys() - set.intersection(*served)
