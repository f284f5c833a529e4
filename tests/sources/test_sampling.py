"""The sample of a gate's records."""

from support.spills import write

from spill import Gate
from spill.scan.sampling import sample_records
from spill.sources.spills.channels import SpillTable

GATE = Gate("tuple<long,bytes>")


def test_large_records_are_all_in_the_sample_but_only_the_first_are_held(tmp_path):
    large = [GATE.encode((number, bytes(3 << 20))) for number in range(8)]
    states = {number: write(tmp_path / str(number), [(0, 0, each)]) for number, each in enumerate(large)}
    try:
        sample = sample_records(SpillTable(states), 0)
        assert [(record.subtask, record.element()) for record in sample] == list(enumerate(large))
        assert [record.size for record in sample] == list(map(len, large))
        assert sum(len(record.held or b"") for record in sample) < 10 << 20
    finally:
        for state in states.values():
            state.close()
