"""Where a member starts on a real Kafka broker, after transactions, retention and expired offsets."""

from contextlib import suppress

import pytest
from confluent_kafka import Producer
from kafka_groups import CLASSIC, KEYS, PATIENCE, PROTOCOLS, Job, until

from spill import StoreError
from spill.recovery import HandOff
from spill.recovery.kafka import KafkaActionStore
from spill.recovery.kafka.progress import _RESERVED_KEY

pytestmark = pytest.mark.xdist_group("servers")


class TestWhereAMemberStarts:
    @pytest.fixture
    def job(self, kafka, stack, tmp_path):
        self.kafka = kafka
        return Job(kafka, stack, tmp_path)

    def delete_before(self, job, offset):
        with KafkaActionStore(self.kafka.config, job.group.topic) as topic:
            topic.trim(0, offset)

    def transact(self, job, count, commit=True):
        producer = Producer(self.kafka.config | {"transactional.id": job.group.topic})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(job.group.topic, b"", "a")
        producer.flush(PATIENCE)
        (producer.commit_transaction if commit else producer.abort_transaction)(PATIENCE)
        job.group.ends[0] += count + 1
        with KafkaActionStore(self.kafka.config, job.group.topic) as topic:
            until(lambda: topic.offsets()[0][1] == job.group.ends[0])

    def fold_and_forget(self, job, count, by="a member"):
        """Leave snapshots of `count` records, and a group without offsets."""
        job.group.produce(count)
        if by == "a bare hand-off":
            with HandOff(job.store, lambda state, offset: [*(state or []), offset], lambda _: None) as handoff:
                handoff.assign([0])
                for offset in range(count):
                    handoff.process(0, offset, KEYS[offset % len(KEYS)], offset)
            # Its snapshots name no topic and no progress, so the store itself has to tell how far they reach.
            job.store.newest_offset = job.store.load.__self__.newest_offset
        else:
            with job.join() as member:
                job.catch_up(member)
            self.forget_offsets(job)
        job.folded.clear()

    def forget_offsets(self, job):
        self.kafka.admin.delete_consumer_groups([job.group.topic])[job.group.topic].result(PATIENCE)
        assert job.group.committed() == {}

    @pytest.mark.parametrize("protocol", PROTOCOLS)
    @pytest.mark.parametrize("expired", [False, True])
    def test_retention_may_pass_the_marker_of_a_transaction(self, job, protocol, expired):
        self.transact(job, 3)
        with job.join(PROTOCOLS[protocol]) as member:
            until(lambda: (0, 2) in job.folded, member)
        assert job.group.committed() == {0: 4}
        if expired:
            self.forget_offsets(job)
        self.delete_before(job, 4)
        job.group.produce(2)
        job.catch_up(job.join(PROTOCOLS[protocol]))
        assert job.folded == [(0, offset) for offset in (0, 1, 2, 4, 5)]

    def test_a_running_member_commits_past_markers_and_aborted_records(self, job):
        self.transact(job, 2)
        self.transact(job, 2, commit=False)
        until(lambda: job.group.committed() == {0: 6}, job.join(save_every=0.05))
        assert job.folded == [(0, 0), (0, 1)]

    def test_an_offset_that_was_left_at_a_marker_moves_on_without_a_record(self, job):
        self.transact(job, 2)
        job.group.commit({0: 2})
        until(lambda: job.group.committed() == {0: 3}, job.join())
        assert job.folded == []

    def test_closing_commits_no_record_that_was_only_fetched(self, job):
        self.transact(job, 1)
        job.group.produce(3)
        with job.join() as member:
            until(lambda: job.folded, member)
        assert (job.folded, job.group.committed()) == ([(0, 0)], {0: 2})

    @pytest.mark.parametrize("by", ["a member", "a bare hand-off"])
    def test_a_group_without_offsets_does_not_skip_deleted_records(self, job, by, caplog):
        self.fold_and_forget(job, 4, by)
        job.group.produce(3)
        self.delete_before(job, 5)
        for _ in range(2):
            with job.join() as member, pytest.raises(StoreError, match=r"partition 0: .*offset 4 .* deleted unread"):
                job.catch_up(member)
        job.catch_up(job.join(CLASSIC | {"auto.offset.reset": "earliest"}))
        assert (job.folded, "deleted unread" in caplog.text) == ([(0, 5), (0, 6)], True)

    @pytest.mark.parametrize("by", ["a member", "a bare hand-off"])
    @pytest.mark.parametrize("settings", [{}, {"auto.offset.reset": "latest"}])
    def test_a_group_without_offsets_goes_on_if_only_folded_records_were_deleted(self, job, by, settings):
        self.fold_and_forget(job, 4, by)
        job.group.produce(3)
        self.delete_before(job, 4)
        with job.join(CLASSIC | settings) as member:
            job.catch_up(member)
        assert (job.folded, job.saved()) == ([(0, 4), (0, 5), (0, 6)], job.group.expected())

    @pytest.mark.parametrize("first", [0, 1, 2])
    def test_a_first_record_that_was_read_but_not_folded_comes_again(self, job, first):
        job.group.produce(4)
        self.delete_before(job, first)
        job.poison, settings = first, CLASSIC | {"auto.offset.reset": "earliest"}
        with job.join(settings) as member, pytest.raises(ZeroDivisionError):
            job.catch_up(member)
        job.poison = None
        job.catch_up(job.join(settings))
        assert job.folded == [(0, offset) for offset in range(first, 4)]

    @pytest.mark.parametrize("folded", [0, 1])
    def test_a_partition_of_which_nothing_was_saved_is_not_taken_for_a_new_groups(self, job, folded):
        job.group.produce(folded)
        with job.join() as member:
            until(lambda: member.partitions and len(job.folded) == folded, member)
            member._handoff.lose([0])  # as a kill does
        job.group.produce(3)
        self.delete_before(job, 1)
        with job.join() as member, pytest.raises(StoreError, match=r"offset 0 .* deleted unread"):
            job.catch_up(member)

    def test_a_marker_that_comes_after_a_flush_is_committed_at_once(self, job):
        self.transact(job, 3)
        until(lambda: (0, 2) in job.folded, member := job.join())
        member.flush()
        until(lambda: job.group.committed() == {0: 4}, member)

    @pytest.mark.parametrize("settings", [{}, {"auto.offset.reset": "latest"}])
    def test_an_offset_past_the_end_gives_way_to_the_snapshots(self, job, settings):
        self.fold_and_forget(job, 3)
        job.group.produce(2)
        job.group.commit({0: 100})
        job.catch_up(job.join(CLASSIC | settings))
        assert job.folded == [(0, 3), (0, 4)]

    def test_a_group_with_offsets_and_no_snapshots_is_warned_of(self, job, caplog):
        job.store.newest_offset = job.store.load.__self__.newest_offset
        job.group.produce(3)
        job.group.commit({0: 2})
        job.catch_up(job.join())
        assert "the group is at offset 2, but there are no snapshots" in caplog.text

    def test_a_new_group_starts_at_the_first_record_that_is_left(self, job):
        job.group.produce(5)
        self.delete_before(job, 3)
        job.catch_up(job.join())
        assert job.folded == [(0, 3), (0, 4)]

    @pytest.mark.parametrize("settings", [{}, {"auto.offset.reset": "earliest"}])
    @pytest.mark.parametrize(("by", "count"), [("a member", 2), ("a member", 9), ("a bare hand-off", 3)])
    def test_a_topic_that_was_made_anew_is_not_read_against_old_snapshots(self, job, by, count, settings):
        self.fold_and_forget(job, 4, by)
        job.group.make_anew(self.kafka)
        job.group.produce(count)
        with job.join(CLASSIC | settings) as member, pytest.raises(StoreError, match="snapshots of its own"):
            job.catch_up(member)
        assert job.folded == []

    @pytest.mark.parametrize("protocol", PROTOCOLS)
    @pytest.mark.parametrize("count", [2, 9])
    def test_a_topic_that_is_made_anew_under_a_member_stops_it(self, job, count, protocol):
        job.group.produce(4)
        job.catch_up(member := job.join(PROTOCOLS[protocol] | {"auto.offset.reset": "earliest"}, save_every=0.05))
        job.group.make_anew(self.kafka)
        job.group.produce(count)
        with pytest.raises(StoreError, match=r"made anew|[Uu]nknown"):
            until(lambda: False, member)
        with suppress(StoreError):
            member.close()
        assert job.group.committed() == {}

    def test_snapshots_that_are_behind_the_group_are_warned_of(self, job, caplog):
        self.fold_and_forget(job, 2)
        job.group.produce(3)
        job.group.commit({0: 4})
        job.catch_up(job.join())
        assert "the group is at offset 4, but the snapshots reach only 1" in caplog.text

    def test_a_message_may_have_the_reserved_key(self, job):
        producer, keys = Producer(self.kafka.config), [_RESERVED_KEY, _RESERVED_KEY + b"+"]
        for offset, key in enumerate(keys):
            producer.produce(job.group.topic, b"", key)
            assert producer.flush(PATIENCE) == 0
            with job.join() as member:
                until(lambda offset=offset: (0, offset) in job.folded, member)
                assert [member.state(0, key.decode()) for key in keys] == [[0], [1] if offset else None]

    def test_the_end_of_a_partition_does_not_cut_a_poll_short(self, kafka, stack, tmp_path):
        job = Job(kafka, stack, tmp_path, partitions=3)
        job.group.produce(2)
        member = job.join()
        assert [member.poll(PATIENCE) for _ in range(6)] == [True] * 6
