"""Asks `spill` and real Flink about the same restore of the jobs in `harness/ChangeJobs.java`."""

import json
import re
from collections import Counter, defaultdict

from jars import harness_jar
from support import twin
from support.command import spill

_ALLOW_NON_RESTORED = "execution.state-recovery.ignore-unclaimed-state=true"
_KEY_GROUPS = 128
_IDS_PER_SENDER = 1_000_000_000


def jobs(kind, names):
    return ",".join(f"{kind}:{name}" for name in names)


def jar_options(attempt, flink, *settings):
    """The job takes its senders' parallelism from an argument, and its receivers' from the default."""
    settings += (_ALLOW_NON_RESTORED,) * attempt.allow_non_restored
    return harness_jar(flink.version).options(attempt.job, attempt.upstream, "default", settings=settings)


def preflight(flink, attempt, *options):
    """The risks that `spill preflight` finds in the restore that `attempt` describes."""
    options = *jar_options(attempt, flink), "--parallelism", attempt.parallelism, *options
    done = spill("preflight", attempt.checkpoint, *options, "--json")
    assert done.out, done.err
    report = json.loads(done.out)
    assert (done.status, report["passed"]) == ((1, False) if report["risks"] else (0, True))
    return report["risks"]


def adapt(flink, attempt, out, *options):
    jar = jar_options(attempt, flink, f"parallelism.default={attempt.parallelism}")
    return spill("repair", attempt.checkpoint, "--out", out, "--adapt", *jar, *options)


def risks_of(name, risks):
    """Those of one of several jobs that run side by side. A risk to the whole restore is every job's."""
    return [risk for risk in risks if risk["edge"] is None or re.search(rf"(?<![\w-]){name}\.", risk["edge"])]


def only(name, restored):
    """One job's part of a restore."""
    records, state = ([line for line in lines if line["operator"].startswith(f"{name}.")] for lines in restored[:2])
    return restored._replace(records=records, state=state)


def _identity(line):
    return line["operator"], line.get("input"), line["element"]


def delivers_all(restored, original):
    """Whether each record of `original` reached the same input of the same operator, once, and nothing else did."""
    assert not original.failure
    same = Counter(map(_identity, restored.records)) == Counter(map(_identity, original.records))
    return same and not restored.failure


def owner(key, parallelism):
    return twin.owner(twin.key_group(twin.hash_code("string", key), _KEY_GROUPS), parallelism, _KEY_GROUPS)


def assert_exact(restored, original, parallelism, key_of):
    """`original` is the old job's own restore. `key_of` gives a line's key in the new job, or None off a hash edge."""
    assert not restored.failure
    assert Counter(map(_identity, restored.records)) == Counter(map(_identity, original.records))

    # Each old channel keeps its order, which on a hash edge holds for each key.
    old_subtasks = {_identity(line): line["subtask"] for line in original.records}
    channels = defaultdict(list)
    for line in restored.records:
        if (key := key_of(line)) is not None:
            assert line["subtask"] == owner(key, parallelism), line
        number, arrival = line["value"][0], (line["operator"], line.get("input"), line["subtask"])
        channels[arrival, key, number // _IDS_PER_SENDER, old_subtasks[_identity(line)]].append(number)
    assert all(numbers == sorted(numbers) for numbers in channels.values())

    assert Counter(
        (each["operator"], each["subtask"], each["key"], each["seen"]) for each in restored.state
    ) == Counter(
        (each["operator"], owner(each["key"], parallelism), each["key"], each["seen"]) for each in original.state
    )


def account(line):
    return line["value"][1]


def bucket(line):
    return f"k{line['value'][0] % 97}"
