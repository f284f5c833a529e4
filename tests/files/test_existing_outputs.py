"""An output that exists is refused by class, and stays as it was."""

import fsspec
import pytest
from support.command import ORDER_TYPE, ORDERS

from spill import Gate, LockedError, OutputExistsError, SpillingNoFilteringHandler, operations
from spill.files.staging import staged

OPERATIONS = {
    "rescale": lambda out: operations.rescale(ORDERS, out, 2, gates=Gate(ORDER_TYPE, key=1)),
    "repair": lambda out: operations.repair(ORDERS, out, self_contained=True),
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("existing", ["out", "out/notes.txt"])
@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_an_output_that_holds_a_file_is_refused(scheme, existing, operation, tmp_path):
    files = fsspec.filesystem(scheme)
    files.makedirs(str((tmp_path / existing).parent), exist_ok=True)
    files.pipe_file(f"{tmp_path}/{existing}", b"mine")
    with pytest.raises(OutputExistsError, match="choose another"):
        OPERATIONS[operation](f"{scheme}://{tmp_path}/out")
    assert files.cat(files.find(str(tmp_path))) == {f"{tmp_path}/{existing}": b"mine"}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_empty_output_that_a_handler_holds_is_left_to_it(operation, tmp_path):
    with SpillingNoFilteringHandler(tmp_path / "out") as handler:
        handler.recover((0, 0), b"not yet on disk")
        with pytest.raises(LockedError):
            OPERATIONS[operation](tmp_path / "out")
        with handler.finish() as state:
            assert state.channels == [(0, 0)]


def test_an_output_that_appears_meanwhile_is_not_replaced(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(OutputExistsError, match="by someone else"), staged(out):
        (out / "theirs").mkdir(parents=True)
    assert sorted(tmp_path.rglob("*")) == [out, out / "theirs"]
