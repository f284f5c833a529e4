"""Where a partition's new owner starts, by the group's offset and by what the snapshots show.

Kafka forgets an idle group's offsets, and a topic that is made anew counts from 0 again. So each partition has one
more snapshot, under a reserved key. Its state names the topic's id, and no record up to its offset is still to fold.
No snapshot can lie before offset 0, so a second key stands for a partition that was begun and has come no further.
"""

import json
import logging
from collections.abc import Mapping

from spill.errors import StoreError
from spill.recovery.kafka.client import Client
from spill.recovery.kafka.topic import Topic
from spill.recovery.stores import SnapshotStore

_log = logging.getLogger("spill")

_CHECK_TIMEOUT = 2.0
_RESERVED = "spill:progress:5f0c9e1b7a6d4c28"
_RESERVED_KEY = _RESERVED.encode()
_BEGUN_KEY = _RESERVED_KEY + b":begun"


def snapshot_key(key: str | bytes) -> str | bytes:
    """A message's key, moved out of the way if it begins with the reserved one."""
    if isinstance(key, bytes):
        return key + b"+" if key.startswith(_RESERVED_KEY) else key
    return key + "+" if isinstance(key, str) and key.startswith(_RESERVED) else key


class GroupProgress:
    """With `may_skip`, the user's `auto.offset.reset` decides for a new group, and after a loss of records."""

    def __init__(self, client: Client, topic: Topic, store: SnapshotStore, *, may_skip: bool) -> None:
        self._client, self._topic, self._store = client, topic, store
        self._may_skip = may_skip
        self._identity = ""
        # By partition, since it was last assigned: the highest offset given to `save`, and where it started.
        self._saved: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def starts(self, committed: Mapping[int, int]) -> dict[int, int]:
        """The offset to read each partition from. One that is negative, here or there, is the client's own code."""
        self._identity = self._unchanged(self._topic.identity())
        bounds = self._topic.bounds(list(committed))
        for partition, offset in committed.items():
            self._saved.pop(partition, None)
            self._starts[partition] = self._start(partition, offset, *bounds[partition])
            if self._starts[partition] == self._client.kafka.OFFSET_BEGINNING:
                # Even if no record comes, a later owner must not take the partition for a new group's.
                self.save(partition, bounds[partition][0])
        return {partition: self._starts[partition] for partition in committed}

    def check_topic(self) -> None:
        """A consumer may read on in a topic that was made anew, at the old one's offset, and notice nothing."""
        try:
            identity = self._topic.identity(_CHECK_TIMEOUT)
        except StoreError as error:
            # The cluster may be away for a moment, which a member outlasts. The next commit asks again.
            _log.warning("%s", error)
        else:
            self._unchanged(identity)

    def require_same_records(self, partition: int, reached: int) -> None:
        """For when offsets go back. A record that comes again is skipped, so it has to be the same record."""
        self._unchanged(self._topic.identity())
        _, end = self._topic.bounds([partition])[partition]
        if end < reached:
            cause = f"it was read up to offset {reached}, but now ends at {end}"
            raise self._client.failure("polling", cause, partition)

    def saved(self, partition: int) -> int:
        """The offset before which no record is still to fold. It is negative while that is not known."""
        return self._saved.get(partition, self._starts[partition])

    def save(self, partition: int, offset: int) -> None:
        """Say that no record before `offset` is still to fold."""
        if offset > self._saved.get(partition, -1):
            state = json.dumps({"topic_id": self._identity}).encode()
            self._store.save(partition, {_RESERVED_KEY: (offset - 1, state)} if offset else {_BEGUN_KEY: (0, state)})
            self._saved[partition] = offset

    def _unchanged(self, identity: str) -> str:
        if self._identity and identity != self._identity:
            raise self._client.failure("polling", "the topic was made anew while it was being read")
        return identity

    def _start(self, partition: int, committed: int, first: int, end: int) -> int:
        resume = self._resume(partition, end)
        if committed > end and resume is not None:
            committed = int(self._client.kafka.OFFSET_INVALID)
        if committed >= first:
            if committed > (resume or 0) and (resume is not None or hasattr(self._store, "newest_offset")):
                reach = f"the snapshots reach only {resume - 1}" if resume else "there are no snapshots"
                cause = f"the group is at offset {committed}, but {reach}"
                _log.warning("%s", self._client.failure("starting", cause, partition))
            return committed
        if resume is not None and resume >= first:
            # Snapshots skip what they have, so the earliest start is the safest, unless the user has left records out.
            return resume if self._may_skip else first
        if resume is None and committed < 0:
            return committed if self._may_skip else int(self._client.kafka.OFFSET_BEGINNING)
        lost = max(committed, resume or 0)
        cause = f"offset {lost} is out of range: the topic starts at {first}, and what lay between was deleted unread"
        if not self._may_skip:
            raise self._client.failure("starting", f"{cause}. Set auto.offset.reset to go on without it", partition)
        _log.warning("%s", self._client.failure("starting", cause, partition))
        return committed

    def _resume(self, partition: int, end: int) -> int | None:
        """Just past the last record that the snapshots cover, if there are any. They have to be this topic's."""
        advice = "A topic that is made anew needs snapshots of its own"
        reserved, begun = (self._store.load(partition, key) for key in (_RESERVED_KEY, _BEGUN_KEY))
        covered = []
        if reserved:
            covered.append(reserved[0])
        elif begun:
            covered.append(-1)
        if snapshot := reserved or begun:
            identity = self._identity_in(partition, snapshot[1])
            if identity and self._identity and identity != self._identity:
                cause = f"the snapshots are of the topic with id {identity!r:.40}, and this one has {self._identity!r}"
                raise self._client.failure("starting", f"{cause}. {advice}", partition)
        newest_offset = getattr(self._store, "newest_offset", None)
        # An offset of 0 may be that of the snapshot which only says that the partition was begun.
        if newest_offset and (newest := newest_offset(partition)) is not None and (newest or not begun):
            covered.append(newest)
        if not covered:
            return None
        # A former owner may still be saving, so an end that looks too low is asked for again.
        if max(covered) >= end:
            _, end = self._topic.bounds([partition])[partition]
        if max(covered) >= end:
            cause = f"the snapshots reach offset {max(covered)}, but the partition ends at {end}"
            raise self._client.failure("starting", f"{cause}. {advice}", partition)
        return max(covered) + 1

    def _identity_in(self, partition: int, state: bytes) -> object:
        try:
            return json.loads(state)["topic_id"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self._client.failure("starting", f"the snapshot of key {_RESERVED!r} is damaged", partition) from None
