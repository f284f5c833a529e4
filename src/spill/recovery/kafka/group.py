"""The hand-off as a member of a consumer group."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from spill.errors import UsageError
from spill.recovery.handoff import HandOff
from spill.recovery.kafka.client import Client
from spill.recovery.kafka.progress import GroupProgress, snapshot_key
from spill.recovery.kafka.topic import Topic
from spill.recovery.state_formats import Codec
from spill.recovery.stores import SnapshotStore
from spill.runtime.callbacks import require_sync

_log = logging.getLogger("spill")

_COMMIT_TRIES = 5
_MOST_QUEUED_ERRORS = 100
# The group is rebalancing, or its coordinator is away. Snapshots carry their offsets, so a commit that is missed
# only makes the next owner skip some records.
_TRANSIENT_ERRORS = (
    "REBALANCE_IN_PROGRESS",
    "ILLEGAL_GENERATION",
    "UNKNOWN_MEMBER_ID",
    "STALE_MEMBER_EPOCH",
    "FENCED_MEMBER_EPOCH",
    "_ASSIGNMENT_LOST",
    "_MAX_POLL_EXCEEDED",
    "NOT_COORDINATOR",
    "COORDINATOR_NOT_AVAILABLE",
    "COORDINATOR_LOAD_IN_PROGRESS",
    "REQUEST_TIMED_OUT",
    "_WAIT_COORD",
    "_TIMED_OUT",
    "_TRANSPORT",
)


class KafkaHandOff:
    """A `HandOff` that folds a Kafka topic, as one member of a consumer group.

    One thread uses it at a time, in the process that made it. For `store`, `save_every`, `idle_after`, `max_keys` and
    `codec`, see `HandOff`.

    Args:
        config: confluent-kafka's settings, with at least "bootstrap.servers" and "group.id".
        topic: The topic's name. Messages without a key share the key b"".
        fold: `fold(state, message)` returns the new state, as for `HandOff`.
        timeout: The most seconds to wait for the group's offsets.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        topic: str,
        store: SnapshotStore,
        fold: Callable[[Any, Any], Any],
        *,
        save_every: float = 5.0,
        idle_after: float = 60.0,
        max_keys: int = 100_000,
        timeout: float = 30.0,
        codec: Codec | None = None,
    ) -> None:
        if not config.get("group.id"):
            raise UsageError("the settings must name the consumer group, in 'group.id'")
        if not 0.1 <= timeout <= 3600:
            raise UsageError(f"timeout must be from 0.1 to 3600 seconds, not {timeout}")
        require_sync("the fold", fold)
        self._client = client = Client(config, topic)
        self._handoff = HandOff(
            store, fold, self._commit, save_every=save_every, idle_after=idle_after, max_keys=max_keys, codec=codec
        )
        self._timeout = timeout
        self._partitions: set[int] = set()
        # Of the partitions that have given a record: an offset before which each record has been given to the fold.
        # It passes the offsets without a record, such as a transaction's commit marker, which retention deletes too.
        self._reached: dict[int, int] = {}
        self._failure: BaseException | None = None
        self._stopped = self._closed = False
        # The client does not say which protocol it speaks, and each has its own call to accept partitions.
        strategy = str(config.get("partition.assignment.strategy"))
        self._incremental = str(config.get("group.protocol")).lower() == "consumer" or "cooperative" in strategy
        self._consumer = client.make(
            client.kafka.Consumer,
            {"auto.offset.reset": "error"},
            {"enable.auto.commit": False, "enable.auto.offset.store": False, "enable.partition.eof": True},
        )
        self._progress = GroupProgress(client, Topic(client, timeout), store, may_skip="auto.offset.reset" in config)
        with client.errors("subscribing"):
            self._consumer.subscribe(
                [topic],
                on_assign=self._callback(self._on_assign),
                on_revoke=self._callback(lambda places: self._leave(places, self._handoff.revoke)),
                on_lost=self._callback(lambda places: self._leave(places, self._handoff.lose)),
            )

    @property
    def partitions(self) -> frozenset[int]:
        """The partitions that this member owned at the end of the last `poll`."""
        return frozenset(self._partitions)

    def poll(self, timeout: float = 1.0) -> bool:
        """Follow the group, and fold at most one record. Return whether one was folded.

        Once this has raised, only `close` is left: the consumer may have moved past a record that is not folded.

        Args:
            timeout: The most seconds to wait for a record. If it is negative, there is no limit.
        """
        self._client.require_own_process()
        if self._closed or self._stopped:
            raise UsageError("the hand-off is closed" if self._closed else "the hand-off has failed: close it")
        self._stopped = True
        folded = self._poll(timeout)
        self._stopped = False
        return folded

    def state(self, partition: int, key: str | bytes) -> Any:
        """Return a copy of a key's state, saved or not, or None if the key has had no record. See `HandOff.state`."""
        return self._handoff.state(partition, snapshot_key(key))

    def flush(self) -> None:
        """Save and commit now."""
        self._client.require_own_process()
        if not (self._closed or self._stopped):
            self._note_positions()
        self._handoff.flush()

    def close(self) -> None:
        """Flush, commit, and leave the group. Safe to repeat. The store stays open."""
        if self._closed or self._client.forked:
            return
        self._closed = True
        try:
            self._serve_callbacks()
            # Not left to on_revoke: a client that closes in mid-rebalance leaves the group before it calls that.
            self._handoff.close()
        finally:
            self._handoff.lose(self._partitions)
            self._partitions.clear()
            with self._client.errors("leaving the group"):
                self._consumer.close()
        self._raise_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _poll(self, timeout: float) -> bool:
        message = self._next(timeout)
        if message is None:
            self._note_positions()
            self._handoff.tick()
            return False
        if message.error() is not None:
            partition = message.partition()
            self._report("polling", message.error(), partition if partition is not None and partition >= 0 else None)
            return False
        partition, offset = message.partition(), message.offset()
        if partition not in self._reached:
            self._progress.save(partition, offset)
        elif offset < self._reached[partition]:
            self._progress.require_same_records(partition, self._reached[partition])
        self._reached[partition] = offset
        folded = self._handoff.process(partition, offset, snapshot_key(message.key() or b""), message)
        self._reached[partition] = offset + 1
        return folded

    def _next(self, timeout: float) -> Any:
        """A record, an error, or None after the timeout. A negative timeout is none at all, as for the client."""
        deadline, left = time.monotonic() + timeout, timeout
        while True:
            with self._client.errors("polling"):
                message = self._consumer.poll(left)
            self._raise_failure()
            if message is None or not self._is_end(message):
                return message
            self._pass_to(message.partition(), message.offset())
            if timeout >= 0:
                left = max(deadline - time.monotonic(), 0)

    def _is_end(self, message: Any) -> bool:
        return message.error() is not None and self._client.has_code(message.error(), "_PARTITION_EOF")

    def _pass_to(self, partition: int, end: int) -> None:
        """No record before `end` is still to come."""
        if partition not in self._partitions:
            return
        saved = self._progress.saved(partition)
        is_all_saved = self._reached.get(partition, saved) == saved
        if partition in self._reached:
            self._reached[partition] = max(self._reached[partition], end)
        if saved < 0:
            self._progress.save(partition, end)
        elif is_all_saved and saved < end:
            # Only offsets without a record have come since. A kill must not leave the group before them.
            self._commit({partition: end})

    def _note_positions(self, unfolded: Any = None) -> None:
        """Only while each record that the client has given is folded, but for the one that is `unfolded`."""
        with self._client.errors("asking for the position"):
            places = self._consumer.position([self._client.at(partition, 0) for partition in self._reached])
        for place in places:
            is_held_up = unfolded is not None and unfolded.partition() == place.partition
            self._pass_to(place.partition, unfolded.offset() if is_held_up else place.offset)

    def _serve_callbacks(self) -> None:
        """Hear of a loss since the last poll. A record that comes instead is left to the next owner."""
        sound = not self._stopped
        for _ in range(_MOST_QUEUED_ERRORS):
            with self._client.errors("leaving the group"):
                message = self._consumer.poll(0)
            if message is None or message.error() is None:
                if sound and self._failure is None:
                    self._note_positions(message)
                return
            sound = sound and self._is_end(message)

    def _callback(self, act: Callable[[list[Any]], None]) -> Callable[[Any, list[Any]], None]:
        def callback(consumer: Any, places: list[Any]) -> None:
            # An exception would interrupt the client, which has yet to finish the rebalance or leave the group.
            try:
                act(places)
            except BaseException as error:
                self._failure = self._failure or error

        return callback

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _on_assign(self, places: list[Any]) -> None:
        # An assignment that was still queued arrives during `close`, when the coordinator no longer answers.
        if self._closed:
            return
        client = self._client
        if places:
            with client.errors("fetching the committed offsets"):
                places = self._consumer.committed(places, timeout=self._timeout)
            for place in places:
                if place.error is not None:
                    raise client.failure("fetching the committed offset", place.error, place.partition)
            starts = self._progress.starts({place.partition: place.offset for place in places})
            with client.errors("taking the partitions"):
                assign = self._consumer.incremental_assign if self._incremental else self._consumer.assign
                assign([client.at(partition, start) for partition, start in starts.items()])
        arriving = [place.partition for place in places]
        self._handoff.assign(arriving)
        self._partitions.update(arriving)

    def _leave(self, places: list[Any], give_up: Callable[[list[int]], None]) -> None:
        leaving = [place.partition for place in places]
        self._partitions.difference_update(leaving)
        try:
            give_up(leaving)
        finally:
            for partition in leaving:
                self._reached.pop(partition, None)

    def _commit(self, offsets: dict[int, int]) -> None:
        """Called once all that was folded in these partitions is saved."""
        self._progress.check_topic()
        offsets = {partition: max(offset, self._reached.get(partition, 0)) for partition, offset in offsets.items()}
        for partition, offset in offsets.items():
            self._progress.save(partition, offset)
        places = [self._client.at(partition, offset) for partition, offset in offsets.items()]
        for _ in range(_COMMIT_TRIES):
            try:
                answers = self._consumer.commit(offsets=places, asynchronous=False)
                errors = [(place.error, place.partition) for place in answers if place.error is not None]
            except self._client.kafka.KafkaException as error:
                errors = [(error.args[0], None)]
            # The commit crossed a heartbeat, whose answer brings the new epoch.
            if not any(self._client.has_code(cause, "STALE_MEMBER_EPOCH") for cause, _ in errors):
                break
            time.sleep(0.05)
        for cause, partition in errors:
            self._report(f"committing {offsets}", cause, partition)

    def _report(self, doing: str, error: Any, partition: int | None) -> None:
        failure = self._client.failure(doing, error, partition)
        if not self._client.has_code(error, *_TRANSIENT_ERRORS):
            raise failure
        _log.warning("%s", failure)
