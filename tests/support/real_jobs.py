"""Compares `spill` with what Flink delivered from the jobs in tests/data/jobs, whose values are spelt as Java does."""

import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation

from support.command import spill
from support.graphs import JOBS, records_of, true_edges

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _scalar(value):
    """A number as a decimal, and a time as its milliseconds."""
    if value is None or isinstance(value, bool):
        return repr(value)
    with suppress(InvalidOperation):
        return Decimal(str(value)).normalize()
    with suppress(ValueError):
        moment = datetime.fromisoformat(value)
        ticks = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
        return (Decimal(ticks) / 1000).normalize()
    return value


def _unspelt(value, only=None):
    """Java may walk a nested set or map in any order. `only` is the other side, to leave out what that lacks."""
    if isinstance(value, dict) and set(value) == {"key", "value"}:
        value = [value["key"], value["value"]]
    if isinstance(value, dict):
        names = only if isinstance(only, dict) else [name for name in value if not name.startswith("@")]
        return {name: _unspelt(value[name], only and only[name]) for name in sorted(names)}
    if isinstance(value, list):
        others = only if isinstance(only, list) else [None] * len(value)
        return sorted(map(_unspelt, value, others), key=repr)
    return _scalar(value)


def assert_same_value(got, line):
    # Flink's side leaves out protobuf's defaults.
    only = line["value"] if ".proto." in line.get("class", "") else None
    if isinstance(got, list):
        assert list(map(_unspelt, got)) == list(map(_unspelt, line["value"]))
    else:
        assert _unspelt(got, only) == _unspelt(line["value"])


def ids_of(case):
    return {edge["to"]: edge["to_vertex"] for edge in true_edges(case)}


def assert_places_and_values(case, *options):
    ids, expected = ids_of(case), records_of(case)
    printed = spill("cat", "--raw", JOBS / case / "job", *options).lines

    def place(line, subtask):
        return (
            ids.get(line["operator"], line["operator"]),
            line[subtask],
            line["gate"],
            line["channel"],
            line["element"],
        )

    assert Counter(place(line, "subtask") for line in printed) == Counter(place(x, "old_subtask") for x in expected)
    by_place = {place(line, "old_subtask"): line for line in expected}
    for line in printed:
        wanted = by_place[place(line, "subtask")]
        assert_same_value(line["value"], wanted)
        assert (line["timestamp"], line.get("row_kind")) == (wanted["timestamp"], wanted.get("row_kind"))


def assert_owners(case, folder, *options):
    """After a rescale of each operator to 5."""
    expected = records_of(case)
    for number, operator in enumerate(sorted({line["operator"] for line in expected})):
        out = folder / f"rescaled-{number}"
        done = spill("rescale", JOBS / case / "job", *options, "--operator", ids_of(case)[operator], "-p", 5, "-o", out)
        assert done.status == 0, done.err
        got = Counter((line["subtask"], line["element"]) for line in spill("cat", "--raw", out).lines)
        assert got == Counter((x["owner"]["5"], x["element"]) for x in expected if x["operator"] == operator)


def facts_of(case):
    return json.loads((JOBS / case / "case.json").read_bytes())
