"""`examples/engine.py` gives exact totals however it is killed and rescaled, but not without the library's order."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from support.manual import ROOT

from spill import operations

ROWS = 4 * 200 * 100  # splits, batches in a split, and rows in a batch


def exact_totals(rows):
    totals = Counter()
    for row in range(rows):
        totals[f"user-{row * row % 101}"] += row - row % 97
    return dict(totals)


def survives_twenty_kills(directory, *stages):
    command = [sys.executable, "-m", "support.engine_lives", directory, *stages]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *killed, last = lives = [json.loads(line) for line in done.stdout.splitlines()]
    assert "Traceback" not in done.stderr and "totals" in last, f"the job failed:\n{done.stderr}"
    assert last["totals"] == exact_totals(ROWS), "the totals are wrong"
    assert len(killed) == 20
    return lives


@pytest.mark.long
def test_it_is_exact_after_twenty_kills_and_rescales_of_both_sides(tmp_path):
    lives = survives_twenty_kills(tmp_path)

    kills = Counter(life.get("killed") for life in lives)
    assert kills["in a replay"] >= 4
    assert sum(count for where, count in kills.items() if str(where).startswith("before ")) == 8
    with_cuts = [life for life in lives if life["restored"]["cut_between_sides"]]
    for side in (0, 1):
        changes = [life["parallelism"][side] - life["restored"]["parallelism"][side] for life in with_cuts]
        assert min(changes) < 0 < max(changes)
    assert any(life["restored"]["in_every_stage"] for life in lives)

    assert len(os.listdir(tmp_path)) == 1, "a killed run has left something behind"
    assert not operations.verify(tmp_path).problems


@pytest.mark.parametrize("stages", ["REPLAY HELD LIVE UNSENT", "HELD LIVE REPLAY UNSENT", "HELD REPLAY UNSENT LIVE"])
@pytest.mark.long
def test_that_fails_if_two_stages_of_a_channel_change_places(tmp_path, stages):
    with pytest.raises(AssertionError, match=r"(?s)the totals are wrong|the job failed.*(Corruption|Mismatch)Error"):
        survives_twenty_kills(tmp_path, *stages.split())


def test_it_runs_as_a_program_and_is_short(tmp_path):
    example = ROOT / "examples" / "engine.py"
    command = [sys.executable, example, tmp_path, "--batches", "5", "--interval", "0"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == exact_totals(4 * 5 * 100)
    assert len(example.read_text().splitlines()) < 200
