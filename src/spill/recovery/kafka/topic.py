"""What the admin client tells of a topic, and does to it."""

import math
import time
from typing import Any

from spill.recovery.kafka.client import Client

# An election, a restart, or a topic that is only just made.
_NO_LEADER = (
    "NOT_LEADER_FOR_PARTITION",
    "LEADER_NOT_AVAILABLE",
    "OFFSET_NOT_AVAILABLE",
    "UNKNOWN_TOPIC_OR_PART",
    "_TIMED_OUT",
    "_TRANSPORT",
)


class Topic:
    def __init__(self, client: Client, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._admin = client.make_admin()

    def identity(self, most_seconds: float = math.inf) -> str:
        """Differs for a topic that is made anew under the same name. Empty where the broker gives topics no ids."""
        client, doing = self._client, "asking for the topic's id"
        timeout = min(self._timeout, most_seconds)
        deadline = time.monotonic() + timeout
        while True:
            with client.errors(doing):
                # The callbacks of the user's settings, such as the one that renews a token, run only here.
                self._admin.poll(0)
                topics = client.kafka.TopicCollection([client.topic])
                answer = self._admin.describe_topics(topics, request_timeout=timeout)[client.topic]
            if (error := answer.exception()) is None:
                found = answer.result().topic_id
                return str(found) if found.get_most_significant_bits() or found.get_least_significant_bits() else ""
            if not client.has_code(error.args[0], *_NO_LEADER) or time.monotonic() > deadline:
                raise client.failure(doing, error)
            time.sleep(0.05)

    def bounds(self, partitions: list[int]) -> dict[int, tuple[int, int]]:
        """For each partition, the first offset that it still holds and the one past its last."""
        specs = self._client.admin.OffsetSpec
        first, last = self._list_offsets(partitions, specs.earliest()), self._list_offsets(partitions, specs.latest())
        return {partition: (first[partition], last[partition]) for partition in partitions}

    def delete_before(self, partition: int, offset: int) -> None:
        client, admin = self._client, self._admin
        with client.errors(f"trimming to offset {offset}", partition):
            limits = {"request_timeout": self._timeout, "operation_timeout": self._timeout}
            (answer,) = admin.delete_records([client.at(partition, offset)], **limits).values()
            try:
                answer.result()
            except client.kafka.KafkaException as error:
                if not client.has_code(error.args[0], "POLICY_VIOLATION"):
                    raise

    def _list_offsets(self, partitions: list[int], spec: Any) -> dict[int, int]:
        client, admin = self._client, self._admin
        # The committed end stops at another writer's open transaction, and would hide our entries behind it.
        level = client.kafka.IsolationLevel.READ_UNCOMMITTED
        found: dict[int, int] = {}
        deadline = time.monotonic() + self._timeout
        while missing := [partition for partition in partitions if partition not in found]:
            if (left := deadline - time.monotonic()) < 0.001:
                raise client.failure("listing offsets", f"no leader answered in {self._timeout:g} s", missing[0])
            with client.errors("listing offsets"):
                asked = {client.at(partition, 0): spec for partition in missing}
                answers = admin.list_offsets(asked, isolation_level=level, request_timeout=left)
            for place, answer in answers.items():
                if (error := answer.exception()) is not None:
                    if not client.has_code(error.args[0], *_NO_LEADER):
                        raise client.failure("listing offsets", error, place.partition)
                # A request that timed out can come back without an error, and with a negative offset.
                elif answer.result().offset >= 0:
                    found[place.partition] = answer.result().offset
            if len(found) < len(partitions):
                time.sleep(0.05)
        return found
