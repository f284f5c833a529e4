"""A handler that cannot have its directory says why by the error's class, and leaves what is there alone."""

import pytest
from support.handlers import HANDLERS, LONGS, values_in

from spill import LockedError, OutputExistsError

pytestmark = pytest.mark.parametrize("make", HANDLERS)


def finished(handler):
    with handler:
        handler.recover((0, 0), LONGS.encode(1))
        return handler.finish()


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_directory_that_is_being_written_is_locked(scratch, make):
    first = make(scratch)
    with pytest.raises(LockedError, match=f"{scratch} is locked"):
        make(scratch)
    assert values_in(finished(first)) == [1]


def test_a_spill_that_is_not_durable_locks_its_directory_until_it_is_closed(scratch, make):
    result = finished(make(scratch))
    with pytest.raises(LockedError, match=f"{scratch} is locked"):
        make(scratch)
    assert values_in(result) == [1]
    make(scratch).close()


def test_a_durable_spill_is_an_output_that_exists(scratch, make):
    assert values_in(finished(make(scratch, durable=True))) == [1]
    before = contents(scratch)
    with pytest.raises(OutputExistsError, match="holds a durable spill"):
        make(scratch)
    assert contents(scratch) == before


def test_a_spill_with_a_damaged_manifest_is_an_output_that_exists(scratch, make):
    assert values_in(finished(make(scratch, durable=True))) == [1]
    next(scratch.rglob("manifest.json")).write_text("{")
    before = contents(scratch)
    with pytest.raises(OutputExistsError, match="may hold a durable spill"):
        make(scratch)
    assert contents(scratch) == before
