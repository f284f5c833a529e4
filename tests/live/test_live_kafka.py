"""The hand-off on a real Kafka broker, and what it shares with the action log: forks and the manual's example."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Producer
from kafka_groups import CLASSIC, PATIENCE, PROTOCOLS, Group, Job, until
from support.contracts.handoff import HandOffContract
from support.manual import ROOT, examples, run_examples

from spill import StoreError, UsageError
from spill.recovery.kafka import KafkaActionStore, KafkaHandOff
from spill.recovery.sqlite.snapshots import SqliteSnapshotStore

pytestmark = pytest.mark.xdist_group("servers")


class TestHandOff(HandOffContract):
    @pytest.fixture
    def open_store(self, tmp_path, stack):
        return lambda: stack.enter_context(SqliteSnapshotStore(tmp_path / "state.db"))

    @pytest.fixture
    def group(self, kafka, stack):
        return Group(kafka, stack, 2)


class TestConsumerGroup:
    @pytest.fixture
    def job(self, kafka, stack, tmp_path):
        return Job(kafka, stack, tmp_path)

    @pytest.mark.parametrize("protocol", PROTOCOLS)
    def test_two_consumers_pass_partitions_back_and_forth(self, kafka, stack, tmp_path, protocol):
        job = Job(kafka, stack, tmp_path, partitions=2)
        group, stays = job.group, job.join(PROTOCOLS[protocol])
        for _ in range(2):
            group.produce(10)
            job.catch_up(stays)
            assert stays.partitions == {0, 1}
            # These are on their way while the partition moves.
            group.produce(500)
            with job.join(PROTOCOLS[protocol]) as visits:
                until(lambda: len(stays.partitions) == len(visits.partitions) == 1, stays, visits)
                group.produce(10)
                job.catch_up(stays, visits)
                (moved,) = visits.partitions
            assert group.committed()[moved] == group.ends[moved]
        # It leaves in mid-rebalance, when Kafka may refuse a commit. An heir then has only records to skip.
        stays.close()
        assert job.saved() == group.expected()
        until(lambda: group.committed() == group.ends, job.join(PROTOCOLS[protocol], save_every=0.05))
        assert sorted(job.folded) == [(n, offset) for n, end in group.ends.items() for offset in range(end)]

    def test_a_codec_carries_states_to_the_next_member_and_one_without_it_is_refused(self, job, stack):
        def fold(state, message):
            return (state or frozenset()) | {message.offset()}

        def join(codec):
            group.produce(3)
            return stack.enter_context(KafkaHandOff(group.config | CLASSIC, group.topic, job.store, fold, codec=codec))

        group = job.group
        for expected in ({2}, {2, 5}):
            with join(("set", bytes, frozenset)) as member:
                until(lambda expected=expected: member.partitions and member.state(0, "c") == expected, member)
        with join(None) as member, pytest.raises(UsageError, match="by the codec 'set'"):
            until(lambda: False, member)
        assert group.committed() == {0: 6}

    def test_a_killed_consumer_leaves_no_record_folded_twice_or_missed(self, job):
        job.group.produce(20)
        config = job.group.config | CLASSIC | {"session.timeout.ms": 3000}
        command = sys.executable, Path(__file__).with_name("kafka_member.py"), json.dumps(config), job.group.topic
        with subprocess.Popen([*command, job.path], stdout=subprocess.PIPE) as victim:
            try:
                assert [int(victim.stdout.readline()) for _ in range(20)] == list(range(20))
            finally:
                victim.kill()
        assert job.group.committed() == {}
        job.group.produce(5)
        with job.join() as heir:
            job.catch_up(heir)
        assert job.folded == [(0, offset) for offset in range(19, 25)]
        assert (job.saved(), job.group.committed()) == (job.group.expected(), {0: 25})

    @pytest.mark.parametrize("then", ["poll", "close"])
    def test_a_consumer_that_was_thrown_out_saves_and_commits_nothing(self, job, kafka, then):
        job.group.produce(3)
        member = job.join(CLASSIC | {"session.timeout.ms": 2000, "max.poll.interval.ms": 2000})
        job.catch_up(member)
        name = job.group.topic
        until(lambda: not kafka.admin.describe_consumer_groups([name])[name].result(PATIENCE).members)
        if then == "poll":
            until(lambda: len(job.folded) == 6, member)
            assert member.state(0, "a") == [0]
        else:
            member.close()
        assert (job.saved(), job.group.committed()) == ({}, {})

    def test_a_running_consumer_commits_what_it_saved(self, job):
        job.group.produce(4)
        until(lambda: job.group.committed() == {0: 4}, job.join(save_every=0.05))
        assert job.saved() == job.group.expected()

    def test_a_failed_flush_surfaces_and_commits_nothing_even_with_auto_commit_asked_for(self, job):
        job.group.produce(4)
        member = job.join(CLASSIC | {"enable.auto.commit": True, "auto.commit.interval.ms": 10})
        job.catch_up(member)
        job.store.failing = {0}
        with pytest.raises(StoreError, match="disk is full"):
            member.close()
        assert job.group.committed() == {}

    def test_a_fold_that_raises_stops_the_consumer_at_its_record(self, job):
        job.group.produce(5)
        job.poison = 3
        with job.join() as member:
            with pytest.raises(ZeroDivisionError):
                job.catch_up(member)
            with pytest.raises(UsageError, match="has failed"):
                member.poll(0)
        assert job.group.committed() == {0: 3}

    def test_records_that_were_deleted_unread_are_skipped_only_on_request(self, job, kafka):
        job.group.produce(5)
        job.group.commit({0: 1})
        with KafkaActionStore(kafka.config, job.group.topic) as topic:
            topic.trim(0, 3)
        with job.join() as member, pytest.raises(StoreError, match=r"partition 0: .*out of range"):
            job.catch_up(member)
        job.catch_up(job.join(CLASSIC | {"auto.offset.reset": "earliest"}))
        assert job.folded == [(0, 3), (0, 4)]


_FORKS = """
import json, os, sys
from spill import UsageError
from spill.recovery import ActionLog
from spill.recovery.kafka import KafkaActionStore, KafkaHandOff
from spill.recovery.sqlite import SqliteSnapshotStore

config, actions, orders = json.loads(sys.argv[1]), *sys.argv[2:]
fold = lambda count, message: (count or 0) + 1
with KafkaActionStore(config, actions) as store, SqliteSnapshotStore("state.db") as snapshots:
    with KafkaHandOff(config | {"group.id": orders}, orders, snapshots, fold) as member:
        log = ActionLog(store, "long")
        assert member.poll(60)
        if os.fork() == 0:
            for use in (lambda: log.run(1, 1, "e", "a", print), log.marker, member.poll, member.flush):
                try:
                    use()
                except UsageError as error:
                    print("fork" in str(error))
            with KafkaActionStore(config, actions) as own:
                ActionLog(own, "long").run(1, 1, "e", "a", lambda _: "child")
            sys.exit()
        print(os.wait()[1], member.poll(60), ActionLog(store, "long").lookup(1, 1, "e", "a"))
"""


def test_a_forked_child_is_refused_its_parents_clients_and_leaves_them_working(kafka, stack, tmp_path):
    (group := Group(kafka, stack, 1)).produce(2)
    command = sys.executable, "-c", _FORKS, json.dumps(kafka.config), kafka.topic(), group.topic
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE)
    assert (printed.split(), group.committed()) == (["True"] * 4 + ["0", "True", "child"], {0: 2})


def test_the_manuals_examples(kafka, tmp_path):
    actions, orders, producer = kafka.topic(1), kafka.topic(1), Producer(kafka.config)
    for key in ("ann", "bob", "ann"):
        producer.produce(orders, b"", key)
    assert producer.flush(PATIENCE) == 0
    code = "\n".join(examples(ROOT / "docs" / "kafka.md", "python", "live: kafka"))
    for shown, real in (
        ("localhost:9092", kafka.config["bootstrap.servers"]),
        ("actions", actions),
        ("orders", orders),
    ):
        code = code.replace(f'"{shown}"', f'"{real}"')
    run_examples(code, "python", tmp_path)
    with SqliteSnapshotStore(tmp_path / "state.db") as store:
        assert store.load(0, b"ann") == (2, b"2")
