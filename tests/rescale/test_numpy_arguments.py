"""NumPy's integers count as integers in the handlers. The narrow ones overflow unless they are turned into `int`."""

from dataclasses import astuple

import numpy as np
import pytest
from support.handlers import HANDLERS, LONGS, values_in, verbatim

from spill import (
    ChannelStateFilteringHandler,
    QuotaError,
    Rescale,
    SpillingFanOutHandler,
    SpillingNoFilteringHandler,
    SpillingWithFilteringHandler,
    UsageError,
)

each_kind = pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int64, np.uint64])
RECORDS = [LONGS.encode(value) for value in range(200) if LONGS.owner(value, 2, 120) == 1]


def options(kind):
    return {"checkpoint_id": kind(7), "max_file_size": kind(100), "durable": True}


def unfiltered(directory, kind):
    owner = {"subtask": kind(1), "parallelism": kind(2), "max_parallelism": kind(120)}
    return SpillingNoFilteringHandler(directory, gates={kind(1): LONGS}, **owner, **options(kind))


def filtered(directory, kind):
    keep = ChannelStateFilteringHandler({kind(1): LONGS}, Rescale(kind(2), kind(3), kind(120)), kind(2))
    return SpillingWithFilteringHandler(directory, keep, **options(kind))


def fanned_out(directory, kind):
    rescale, subtasks = Rescale(kind(2), kind(3), kind(120)), range(kind(1), kind(3))
    return SpillingFanOutHandler(directory, {kind(1): LONGS}, rescale, subtasks=subtasks, **options(kind))


@each_kind
def test_a_rescale_holds_plain_integers(kind):
    rescale = Rescale(kind(2), kind(3), kind(120))
    assert rescale == Rescale(2, 3, 120)
    assert [type(number) for number in astuple(rescale)[:3]] == [int] * 3


@each_kind
@pytest.mark.parametrize("make", [unfiltered, filtered, fanned_out])
def test_a_handler_writes_the_same_files_and_manifest(tmp_path, make, kind):
    def written(directory, kind):
        with make(directory, kind) as handler:
            for number, record in enumerate(RECORDS):
                handler.recover((kind(1), kind(number % 2)), record, kind(1))
            assert values_in(handler.finish())
        return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}

    assert written(tmp_path / "numpy", kind) == written(tmp_path / "plain", int)


@each_kind
@pytest.mark.parametrize("make", HANDLERS)
def test_max_bytes_is_exact(scratch, make, kind):
    record = LONGS.encode(1)
    with make(scratch, max_bytes=kind(len(record))) as handler:
        handler.recover((0, 0), record)
        with pytest.raises(QuotaError, match=f"max_bytes={len(record)}"):
            handler.recover((0, 0), record)


@pytest.mark.parametrize("name", ["checkpoint_id", "max_file_size", "max_bytes", "subtask", "parallelism"])
@pytest.mark.parametrize("value", [np.float64(1), np.array([1, 2])], ids=["float", "array"])
def test_numpys_other_values_are_refused(scratch, name, value):
    with pytest.raises(UsageError, match=name):
        verbatim(scratch, **{name: value})
    assert not scratch.exists()


def test_a_boolean_still_counts_as_a_size_or_a_subtask(scratch):
    with verbatim(scratch, max_file_size=True, max_bytes=False, subtask=True) as handler:
        assert values_in(handler.finish()) == []
