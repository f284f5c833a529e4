"""Real forks while SQLite stores are open. Each test is a program of its own, since a child must not be pytest's."""

import subprocess
import sys
from textwrap import dedent

import pytest

from spill import StoreError
from spill.recovery.sqlite import SqliteSnapshotStore

PRELUDE = """
import gc, os, signal, sqlite3, sys, threading
from spill import SpillError
from spill.recovery.sqlite import SqliteActionStore, SqliteSnapshotStore, SqliteTableStore

kind = sys.argv[1]

def open_store(path="db"):
    if kind == "table":
        return SqliteTableStore(path, "t", key={"id": "long"}, columns={"total": "sum"})
    return SqliteActionStore(path) if kind == "actions" else SqliteSnapshotStore(path)

def write(store, n):
    if kind == "table":
        store.merge({"id": n, "total": 1})
    elif kind == "actions":
        store.append(b"key", b"%d" % n)
    else:
        store.save(0, {b"%d" % n: (0, b"0")})

def held(store):
    if kind == "table":
        return [row["id"] for row in store.rows()]
    if kind == "actions":
        return sorted(int(value) for _, _, value in store.read(0, *store.offsets()[0]))
    return [n for n in range(10) if store.load(0, b"%d" % n)]

def outcome(function, *arguments):
    try:
        return function(*arguments)
    except SpillError as error:
        return f"{type(error).__name__}: {error}"

class Child:
    '''Runs a generator in a fork, in turns with the parent: a step at once, and one for each `step`.'''

    def __init__(self, steps, leave=os._exit):
        (theirs, self.go), (self.done, mine) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            signal.alarm(60)
            os.close(self.go)
            for _ in steps() or ():
                os.write(mine, b".")
                os.read(theirs, 1)
            leave(0)
        os.close(mine)
        os.read(self.done, 1)

    def finish(self):
        os.close(self.go)
        assert os.waitpid(self.pid, 0)[1] == 0
"""
each_store = pytest.mark.parametrize("kind", ["actions", "snapshots", "table"])


@pytest.fixture
def run(tmp_path):
    def run(program, kind="table"):
        command = [sys.executable, "-u", "-W", "ignore", "-c", PRELUDE + dedent(program), kind]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@each_store
@pytest.mark.parametrize("childs", ["open_store()", "store"], ids=["its own", "the inherited"])
def test_a_child_keeps_its_writes_after_the_parent_has_closed(run, kind, childs):
    program = f"""
        store = open_store()
        write(store, 1)
        def steps():
            mine = {childs}
            write(mine, 2)
            yield
            write(mine, 4)
        child = Child(steps)
        write(store, 3)
        store.close()
        child.finish()
        print(held(open_store()))
    """
    assert run(program, kind) == ["[1, 2, 3, 4]"]


@pytest.mark.parametrize("end", ["store.close()", "del store; gc.collect()", "pass"])
def test_a_child_that_closes_drops_or_exits_harms_nobody(run, end):
    program = f"""
        store = open_store()
        write(store, 1)
        def steps():
            global store
            yield
            {end}
        child = Child(steps, sys.exit)
        write(store, 2)
        child.finish()
        write(store, 3)
        print(held(open_store()))
    """
    assert run(program) == ["[1, 2, 3]"]


def test_a_store_that_was_dropped_but_not_yet_collected_does_not_cross(run):
    program = """
        gc.disable()
        write(open_store(), 1)
        def steps():
            write(mine := open_store(), 2)
            yield
            write(mine, 3)
        child = Child(steps)
        gc.collect()
        child.finish()
        print(held(open_store()))
    """
    assert run(program) == ["[1, 2, 3]"]


def test_forks_beside_a_thread_that_is_always_in_a_transaction(run):
    program = """
        store, stop, count = open_store(), threading.Event(), 0
        def work():
            global count
            while not stop.is_set():
                write(store, 0)
                count += 1
        (thread := threading.Thread(target=work)).start()
        for _ in range(10):
            Child(lambda: write(store, 1)).finish()
        stop.set()
        thread.join()
        print(store.rows() == [{"id": 0, "total": count}, {"id": 1, "total": 10}])
    """
    assert run(program) == ["True"]


def test_buffered_writes_land_once_and_before_the_fork(run):
    program = """
        store = open_store()
        store.overwrite({"id": 1, "total": 5})
        def steps():
            print(open_store().rows())
            yield
            store.close()
        child = Child(steps)
        write(store, 1)
        child.finish()
        print(store.rows())
    """
    assert run(program) == ["[{'id': 1, 'total': 5}]", "[{'id': 1, 'total': 6}]"]


def test_buffered_writes_that_fail_at_the_fork_are_reported_on_both_sides(run):
    program = """
        store = open_store()
        store.overwrite({"id": 1, "totl": 5})
        Child(lambda: print(outcome(store.flush))).finish()
        print(outcome(store.flush))
    """
    assert [line.partition(" when")[0] for line in run(program)] == ["StoreError: db: writes to 't' were lost"] * 2


@each_store
def test_each_side_has_its_own_copy_of_a_store_in_memory(run, kind):
    program = """
        write(store := open_store(":memory:"), 1)
        Child(lambda: write(store, 2) or print(held(store))).finish()
        write(store, 3)
        print(held(store))
    """
    assert run(program, kind) == ["[1, 2]", "[1, 3]"]


def test_the_same_file_is_opened_again_from_another_directory(run):
    program = r"""
        write(store := open_store(path := os.fsdecode(b"a %41?#\xff.db")), 1)
        os.mkdir("elsewhere"), os.chdir("elsewhere")
        Child(lambda: write(store, 2)).finish()
        write(store, 3)
        print(os.listdir(), held(open_store("../" + path)))
    """
    assert run(program) == ["[] [1, 2, 3]"]


def test_a_file_that_went_after_a_fork_is_not_made_anew(run):
    program = """
        store = open_store()
        Child(lambda: os.remove("db")).finish()
        print(outcome(write, store, 1), os.listdir())
    """
    assert run(program) == ["StoreError: db: the file was deleted, moved or replaced while the store was open []"]


@pytest.mark.parametrize("how", ["in a transaction", "interrupted"])
def test_a_child_is_refused_a_file_whose_connection_could_not_be_closed(run, how):
    program = f"""
        store = open_store()
        def steps():
            print(outcome(write, store, 2)), print(outcome(open_store))
            write(open_store("other"), 2)
            store.close()
        class Forking(dict):
            def items(self):
                Child(steps).finish()
                return super().items()
        def interrupt():
            raise KeyboardInterrupt
        if {how!r} == "interrupted":
            store._database.before_fork, sys.unraisablehook = interrupt, lambda ignored: None
            Child(steps, sys.exit).finish()
        store.merge({{"id": 0, "total": 1}}, (dict if {how!r} == "interrupted" else Forking)(id=1, total=1))
        (thread := threading.Thread(target=write, args=(store, 3))).start()
        thread.join()
        print(held(open_store()))
    """
    refusal = "UsageError: db cannot be used in this child: the fork came in mid-transaction, or was interrupted"
    assert run(program) == [refusal, refusal, "[0, 1, 3]"]


@pytest.mark.parametrize("opens", ["before", "after"])
def test_a_child_hears_when_the_programs_own_connection_has_cost_it_its_log(run, opens):
    program = f"""
        write(open_store(), 1)
        (own := sqlite3.connect("db")).execute("SELECT * FROM t").fetchall()
        def steps():
            mine = {opens!r} == "before" and open_store()
            yield
            print(outcome(lambda: write(mine or open_store(), 2)))
        child = Child(steps)
        own.close()
        child.finish()
        print(held(open_store()))
    """
    refusal, rows = run(program)
    assert (refusal[:16], rows) == ("StoreError: db: ", "[1]")


def test_a_write_to_a_file_that_was_deleted_is_refused(tmp_path):
    with SqliteSnapshotStore(tmp_path / "db") as store:
        for file in list(tmp_path.iterdir()):
            file.unlink()
        with SqliteSnapshotStore(tmp_path / "db"), pytest.raises(StoreError, match="deleted, moved or replaced"):
            store.save(0, {b"a": (1, b"1")})
