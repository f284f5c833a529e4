"""Any operator of a chain, or the task's name, stands for the end of an edge wherever that can be resolved."""

import pytest
from support.checkpoints import Operator, write_checkpoint
from support.command import spill
from support.graphs import JOBS, generated, id_of, records_of
from support.jobs import AS_TYPED, at_owners, connect, job_file, printed, rescaled


def chained_job(cut=26):
    """No operator has a uid. A second source makes the shape alone say nothing."""
    source = generated(0, chained=1, name="Source: orders")
    parse = generated(2, source, chained=1, name="Parse")
    valid = generated(3, parse, name="Filter")
    totals = generated(4, valid, chained=1, name="Totals")
    sink = generated(5, totals, name="Sink: Writer")
    values = connect(valid, totals, cut=cut)
    return [source, parse, valid, totals, sink, generated(1, name="Source: idle")], values


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("sender", range(3))
@pytest.mark.parametrize("receiver", [3, 4])
def test_ids_lead_from_any_operator_to_the_ends_of_its_chain(version, sender, receiver, tmp_path):
    operators, values = chained_job()
    checkpoint = write_checkpoint(tmp_path / "job", operators, version=version)
    job = job_file(tmp_path, {"from": id_of(operators[sender]), "to": id_of(operators[receiver])[:8]})
    options = "--job", job, "--operator", id_of(operators[receiver])
    assert rescaled(checkpoint, tmp_path / "out", 3, *options) == at_owners(values, 3)


@pytest.mark.parametrize("sender", ["Source: orders -> Parse -> Filter", "orders -> Parse", "Parse"])
def test_the_names_of_tasks_need_no_graph(sender, tmp_path):
    operators, values = chained_job()
    job = job_file(tmp_path, {"from": sender, "to": "Totals -> Sink: Writer"})
    assert rescaled(write_checkpoint(tmp_path / "job", operators), tmp_path / "out", 3, "--job", job) == at_owners(
        values, 3
    )
    by_task = spill("cat", tmp_path / "out", "--job", job, "--operator", "Totals -> Sink: Writer")
    assert (len(by_task.lines), by_task.err) == (12, "")


@pytest.mark.parametrize("version", [4, 6])
def test_a_tasks_name_links_operators_that_all_have_uids(version, tmp_path):
    operators = [Operator(uid, 2, name=uid) for uid in ("orders", "parse", "totals", "sink", "other")]
    operators[0].name = "Source: orders"
    values = connect(operators[1], operators[2], cut=26)
    checkpoint = write_checkpoint(tmp_path / "job", operators, version=version)
    job = job_file(tmp_path, {"from": "Source: orders -> parse", "to": "totals -> sink"})
    assert rescaled(checkpoint, tmp_path / "out", 3, "--job", job) == at_owners(values, 3)


def with_uids_on_the_heads(cut):
    source, totals = Operator("orders", 2), Operator("totals", 2)
    parse = generated(1, source, name="Parse")
    operators = [source, parse, totals, generated(3, totals, name="Sink: Writer"), Operator("other", 2)]
    return operators, connect(parse, totals, cut=cut)


def test_a_cut_record_shows_a_chain_that_the_ids_only_allow(tmp_path):
    operators, values = with_uids_on_the_heads(cut=30)
    job = job_file(tmp_path, {"from": "orders", "to": "Sink: Writer"})
    assert printed(write_checkpoint(tmp_path / "job", operators), "--job", job) == values


def test_a_chain_that_nothing_proves_is_not_guessed(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "job", with_uids_on_the_heads(cut=26)[0])
    job = job_file(tmp_path, {"from": "orders", "to": "totals"})
    done = spill("rescale", checkpoint, "--job", job, "-p", 3, "-o", tmp_path / "out")
    assert done.status == 1
    assert "(Parse) may feed gate 0 of totals" in done.err
    done = spill("cat", checkpoint, "--operator", "Sink: Writer")
    assert "It follows totals, which has some, but the checkpoint does not show whether the two are one" in done.err
    assert not done.out


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Totals -> Sinc: Writer", "did you mean 'Sink: Writer'"),
        ("Parse -> Totals", "those operators cannot be one chain"),
        ("Sink: Writer -> Parse", "those operators cannot be one chain"),
    ],
)
def test_a_task_that_is_not_there_is_refused(name, said, tmp_path):
    done = spill("cat", write_checkpoint(tmp_path, chained_job()[0]), "--operator", name)
    assert (done.status, done.out) == (2, "")
    assert said in done.err


@pytest.mark.parametrize(
    ("case", "name", "receiver"),
    [
        ("no-uids", "Keyed Reduce -> Map", "563202db"),
        ("no-uids", "Process", "20ba6b65"),
        ("no-uids", "11031ced", "563202db"),
        ("kryo", "Sink: Writer", "sessions"),
        ("sql-join", "Calc[9]", "6956f6cf"),
        ("sql-dedup-topn", "7_calc", "6_deduplicate"),
    ],
)
def test_a_plan_gives_the_task_of_any_operator(case, name, receiver):
    lines = spill(
        "cat", "--raw", JOBS / case / "job", "--plan", JOBS / case / "rest-plan.json", "--operator", name
    ).lines
    wanted = [line["element"] for line in records_of(case) if line["operator"].startswith(receiver)]
    assert sorted(line["element"] for line in lines) == sorted(wanted) != []


@pytest.mark.parametrize("name", ["Map", "KeyedProcess"])
def test_a_name_in_several_tasks_is_refused(name):
    done = spill("cat", JOBS / "no-uids" / "job", "--plan", JOBS / "no-uids" / "rest-plan.json", "--operator", name)
    assert done.status == 2
    assert "may be any of several tasks" in done.err


def test_a_name_that_flink_1_does_not_store_asks_for_the_plan():
    done = spill("cat", JOBS / "no-uids" / "job", "--operator", "Keyed Reduce -> Map", *AS_TYPED)
    assert done.status == 2
    assert "It stores no names, so a name needs the job's --plan or --jar" in done.err


@pytest.mark.parametrize(
    "name", ["Totals -> Sink: Writer (1/2)#0", "[vertex-1]Totals (2/2)", "Totals (1/2)#3 (0a1b_2c3d_0_3)"]
)
def test_a_task_can_be_named_as_an_exception_names_its_subtask(name, tmp_path):
    done = spill("cat", write_checkpoint(tmp_path, chained_job(cut=30)[0]), "--operator", name)
    assert (len(done.lines), done.err) == (12, "")


def test_with_a_plan_an_unknown_name_is_answered_with_the_tasks():
    case = JOBS / "no-uids"
    done = spill("cat", case / "job", "--plan", case / "rest-plan.json", "--operator", "Totals")
    assert done.status == 2 and "its tasks are '" in done.err and "--plan" not in done.err
