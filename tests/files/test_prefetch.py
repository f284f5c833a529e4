import random
from concurrent.futures import Future

from hypothesis import given
from hypothesis import strategies as st

from spill.files.prefetch import STEP, Prefetch, Range, join_ranges

FILE = random.Random(1).randbytes(30 * STEP)


class Store:
    def __init__(self):
        self.requests = []

    def fetch(self, path, offset, size):
        self.requests.append((offset, size))
        answer = Future()
        answer.set_result(FILE[offset : offset + size])
        return answer


def test_neighbours_in_one_stream_are_joined_and_other_state_between_streams_is_not_fetched():
    ranges = [Range("a", 0, 50, 10), Range("a", 0, 4, 10), Range("a", 100, 104, 6), Range("b", 0, 4, 1)]
    assert join_ranges(ranges) == [Range("a", 0, 4, 56), Range("a", 100, 104, 6), Range("b", 0, 4, 1)]


def test_a_long_pass_takes_few_requests_and_stays_a_bounded_way_ahead():
    store, chunk = Store(), 32 * 1024
    offsets = range(0, len(FILE), chunk)
    plan = Prefetch((Range("a", 0, offset, chunk) for offset in offsets), store.fetch)
    assert not store.requests
    for offset in offsets:
        assert plan.read("a", offset, chunk) == FILE[offset : offset + chunk]
        assert min(len(FILE), offset + 4 * STEP) <= sum(size for _, size in store.requests) <= offset + 8 * STEP
    assert len(store.requests) == 15


def test_sparse_ranges_do_not_fetch_the_whole_file():
    store = Store()
    plan = Prefetch((Range("a", 0, offset, 100) for offset in range(0, len(FILE), STEP // 2)), store.fetch)
    assert plan.read("a", 0, 100) == FILE[:100]
    assert sum(size for _, size in store.requests) <= 4 * STEP + 6000


@given(st.lists(st.tuples(st.integers(0, 25 * STEP), st.integers(1, 3 * STEP)), max_size=8), st.randoms())
def test_a_read_gives_the_right_bytes_or_none(spans, dice):
    plan = Prefetch([Range("a", 0, *span) for span in spans], Store().fetch)
    for offset, size in [*spans, *((dice.randrange(25 * STEP), 1000) for _ in range(3))]:
        assert plan.read("a", offset, min(size, STEP)) in (None, FILE[offset : offset + min(size, STEP)])
    assert plan.read("b", 0, 1) is None
