"""Random use of one spill, against a list of its bytes and a count of its grants."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support.spills import segments, write

from spill import UsageError

BUFFERS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2), st.binary(min_size=1, max_size=9)), max_size=10)
ANY = st.integers(0, 99)


@dataclass(eq=False)
class Cursor:
    """A reader, and where the model has it in the list."""

    reader: object
    at: int
    committed: int
    segment: object = None


def pick(items, number):
    return items[number % len(items)]


class Store(RuleBasedStateMachine):
    @initialize(buffers=BUFFERS, size=st.integers(1, 60), compression=st.sampled_from([None, "zstd"]))
    def spill(self, buffers, size, compression):
        self.directory = Path(tempfile.mkdtemp())
        self.state = write(self.directory, buffers, max_file_size=size, compression=compression)
        self.files = set(self.directory.iterdir())
        self.bytes = [((gate, channel), byte) for gate, channel, buffer in buffers for byte in buffer]
        self.own, self.acquired = 1, 0
        self.cursors, self.snapshots, self.positions = [Cursor(self.state.reader(), 0, 0)], [], [(None, 0)]

    @property
    def grants(self):
        return self.own + self.acquired + len(self.cursors) + len(self.snapshots)

    @precondition(lambda self: self.cursors)
    @rule(number=ANY, size=st.integers(1, 12), into=st.booleans())
    def read(self, number, size, into):
        cursor = pick(self.cursors, number)
        if not (cursor.segment and cursor.segment.remaining):
            cursor.segment = next(cursor.reader, None)
        if cursor.segment is None:
            assert cursor.at == len(self.bytes)
            return
        buffer = bytearray(size)
        data = buffer[: cursor.segment.readinto(buffer)] if into else cursor.segment.read(size)
        assert data and (len(data) == size or not cursor.segment.remaining)
        assert [(cursor.segment.channel, byte) for byte in data] == self.bytes[cursor.at : cursor.at + len(data)]
        cursor.at += len(data)

    @precondition(lambda self: self.cursors)
    @rule(number=ANY, by_segment=st.booleans())
    def commit(self, number, by_segment):
        cursor = pick(self.cursors, number)
        ((by_segment and cursor.segment) or cursor.reader).commit()
        cursor.committed = cursor.at

    @precondition(lambda self: self.cursors)
    @rule(number=ANY)
    def snapshot(self, number):
        cursor = pick(self.cursors, number)
        snapshot = cursor.reader.snapshot()
        self.snapshots.append((snapshot, cursor.committed))
        self.positions.append((json.loads(json.dumps(snapshot.position)), cursor.committed))

    @precondition(lambda self: self.snapshots)
    @rule(number=ANY, read=st.booleans())
    def end_snapshot(self, number, read):
        snapshot, at = self.snapshots.pop(number % len(self.snapshots))
        if read:
            self.cursors.append(Cursor(snapshot.reader(), at, at))
        snapshot.close()

    @rule(number=ANY)
    def resume(self, number):
        position, at = pick(self.positions, number)
        if self.grants:
            self.cursors.append(Cursor(self.state.reader(start=position), at, at))
        else:
            with pytest.raises(UsageError, match="closed"):
                self.state.reader(start=position)

    @precondition(lambda self: self.cursors)
    @rule(number=ANY)
    def close_reader(self, number):
        self.cursors.pop(number % len(self.cursors)).reader.close()

    @rule()
    def acquire(self):
        if self.grants:
            self.state.acquire()
            self.acquired += 1
        else:
            with pytest.raises(UsageError, match="closed"):
                self.state.acquire()

    @rule()
    def release(self):
        if self.acquired or self.own:
            self.state.release()
            self.acquired, self.own = (self.acquired - 1, self.own) if self.acquired else (0, 0)
        else:
            with pytest.raises(UsageError, match="more often"):
                self.state.release()

    @rule()
    def close_state(self):
        self.state.close()
        self.own = 0

    @invariant()
    def files_live_as_long_as_a_grant(self):
        assert set(self.directory.iterdir()) == (self.files if self.grants else set())

    @invariant()
    def each_commit_resumes_with_the_rest(self):
        for cursor in self.cursors:
            rest = segments(cursor.reader.snapshot().reader())
            found = [((gate, channel), byte) for gate, channel, body in rest for byte in body]
            assert found == self.bytes[cursor.committed :]

    def teardown(self):
        if hasattr(self, "cursors"):
            for holder in (self.state, *(c.reader for c in self.cursors), *(s for s, _ in self.snapshots)):
                holder.close()
            for _ in range(self.acquired):
                self.state.release()
            self.directory.rmdir()


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=settings().max_examples // 2, stateful_step_count=40)
