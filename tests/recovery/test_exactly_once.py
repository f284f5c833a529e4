import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "exactly_once.py"
pytestmark = pytest.mark.long


def example(*arguments):
    done = subprocess.run([sys.executable, EXAMPLE, *arguments], capture_output=True, text=True)
    assert not done.stderr
    return done.returncode, dict(line.split(": ") for line in done.stdout.splitlines()[1:])


def test_with_both_tools_kills_change_nothing():
    status, said = example("--kills", "8")
    assert (status, said["sums equal an undisturbed run's"], said["recorded actions that ran again"]) == (0, "yes", "0")


def test_without_undo_the_sums_go_wrong():
    status, said = example("--kills", "5", "--no-undo")
    assert (status, said["sums equal an undisturbed run's"], said["recorded actions that ran again"]) == (1, "NO", "0")


def test_without_the_action_log_orders_are_charged_again():
    status, said = example("--kills", "5", "--no-action-log")
    assert (status, said["sums equal an undisturbed run's"]) == (1, "yes")
    assert int(said["recorded actions that ran again"]) > 0
