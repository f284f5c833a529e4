"""SQL jobs with nothing given but their two plans, against what Flink delivered."""

import pytest
from support.graphs import JOB_CASES, JOBS
from support.real_jobs import assert_owners, assert_places_and_values


@pytest.mark.parametrize("case", [case for case in JOB_CASES if case.startswith("sql-")])
def test_the_plans_give_each_records_place_value_and_owner(case, tmp_path):
    plans = "--plan", JOBS / case / "rest-plan.json", "--plan", JOBS / case / "compiled-plan.json"
    assert_places_and_values(case, *plans)
    assert_owners(case, tmp_path, *plans)
