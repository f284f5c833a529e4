"""Jobs as production teams write them pass `preflight` against their own jar."""

import json

import pytest
from flink import VERSIONS
from jars import realistic_jar
from support.command import spill
from support.graphs import JOB_CASES, JOBS, records_of
from support.real_jobs import facts_of


@pytest.mark.parametrize("case", JOB_CASES)
def test_an_unchanged_job_passes_at_its_own_parallelism(case):
    facts = facts_of(case)
    (version,) = (each for each in VERSIONS if each[0] == facts["flink"][0])
    jar = realistic_jar(version).options(facts["job"], JOBS / case, settings=facts["configuration"])
    done = spill("preflight", JOBS / case / "job", *jar, "--plan", JOBS / case / "rest-plan.json", "--json")
    assert done.status == 0, done.out + done.err
    report = json.loads(done.out)
    assert (report["passed"], report["records"], report["risks"]) == (True, len(records_of(case)), [])
