"""Plans that real Flink makes now give its real graph."""

import pytest
from make_plans import make_plans
from support.plans import assert_real_graph, graph_of, stored_jobs


@pytest.fixture(scope="module")
def jobs(flink):
    return make_plans(flink.jars)


@pytest.mark.parametrize("compiled", ["compiled", "compiled_later"])
def test_both_plans_give_the_real_graph(flink, jobs, compiled, tmp_path):
    assert jobs.keys() == stored_jobs("2.3").keys()
    for job in jobs.values():
        assert_real_graph(graph_of(job, ["rest", compiled], tmp_path, has_names=flink.version >= "2"), job)
