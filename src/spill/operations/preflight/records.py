"""Tries a flow's records on an edge of the new job."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.job_graph import Link
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.new_job import NewJob
from spill.operations.preflight.reading import Channel, Element, FlowReader
from spill.operations.preflight.staying import KeyFit
from spill.records.elements import is_record, value_bytes
from spill.records.job_code import Thrown
from spill.records.keys import key_groups_of, owner_of
from spill.records.spec import GateSpec
from spill.records.types.sql import SqlRow
from spill.scan._tally import Tally
from spill.sources.graphs.jar_specs import chosen_spec
from spill.sources.operators import Receiver

# So many key groups lie with their owners by chance once in 4,096 times at the most.
_GROUPS_FOR_PROOF = 12
_MOST_ADDRESSES = 5


class Owners(NamedTuple):
    """Which subtask an edge of the new job gives a record to, among so many."""

    connection: Connection
    parallelism: int
    key_groups: int


@dataclass(slots=True)
class Findings:
    """What an edge of the new job makes of all of a flow's records."""

    records: int = 0
    unreadable: int = 0
    # Those that its partitioner gives to another subtask than the one that has them.
    elsewhere: int = 0
    # Of the first unreadable ones.
    cause: str = ""
    addresses: list[str] = field(default_factory=list)


class Records:
    def __init__(self, reader: FlowReader, new: NewJob) -> None:
        self.reader, self._new = reader, new
        self.keyless_spec = cache(self._parse_type)
        self._failures = cache(self._find_failures)
        self.reads = cache(self._reads)
        self.key_fit = cache(self._key_fit)

    def owners_of(self, owners: Owners, records: list[Element]) -> list[int | Thrown]:
        """An edge without a key leaves each with the subtask that has it."""
        connection, parallelism, key_groups = owners
        code, values = self._new.code_of(connection), [value_bytes(record.data) for record in records]
        if connection.partitioner == "custom":
            return code.subtasks(values, parallelism)
        if connection.partitioner == "hash":
            groups = code.key_groups(values, key_groups)
            return [each if isinstance(each, Thrown) else owner_of(each, parallelism, key_groups) for each in groups]
        subtasks = (0 if connection.partitioner == "global" else each.channel[0] % parallelism for each in records)
        return [each if isinstance(each, Thrown) else at for each, at in zip(code.check(values), subtasks, strict=True)]

    def examine(self, flow: Flow, owners: Owners) -> Findings:
        """Natively where that finds all in order, and otherwise with the job's code."""
        spec = self._spec_for(flow, owners)
        open_tally = self._native_check(flow, spec, owners)
        if open_tally and (count := self.reader.tally(flow, open_tally)) is not None:
            return Findings(count)
        findings = Findings()
        for batch in self.reader.batches(flow):
            records = [each for each in batch if is_record(each.data)]
            findings.records += len(records)
            for record, owner in zip(records, self.owners_of(owners, records), strict=True):
                if thrown := owner if isinstance(owner, Thrown) else _misfit_of_row(spec, record.data):
                    findings.unreadable += 1
                    findings.cause = findings.cause or thrown.cause
                    if len(findings.addresses) < _MOST_ADDRESSES:
                        findings.addresses.append(self.reader.address(flow, record))
                else:
                    findings.elsewhere += owner != record.channel[0]
        return findings

    def _find_failures(self, flow: Flow, connection: Connection) -> list[bool]:
        """For each record of the sample, whether the edge's serializer throws on it."""
        checks = self._new.code_of(connection).check([value_bytes(each.data) for each in self.reader.sample(flow)])
        return [isinstance(check, Thrown) for check in checks]

    def _spec_for(self, flow: Flow, owners: Owners) -> GateSpec:
        connection = owners.connection
        code, failures = self._new.code_of(connection), self._failures(flow, connection)
        readable = [each.data for each, fails in zip(self.reader.sample(flow), failures, strict=True) if not fails]
        link = Link(connection.sender, connection.receiver, connection.gate, None, connection.partitioner)
        receiver = Receiver(max_parallelism=owners.key_groups)
        return chosen_spec(code, link, receiver, readable, code.job.describe(code.connection))

    def _native_check(self, flow: Flow, spec: GateSpec, owners: Owners) -> Callable[[Channel], Tally] | None:
        connection, parallelism, groups = owners
        if spec.is_untyped or flow.least_receivers > parallelism or any(self._failures(flow, connection)):
            return None
        if connection.partitioner == "hash" and spec.key_paths:
            return lambda channel: Tally(spec.plan, groups, key_groups_of(channel[0], parallelism, groups))
        if connection.partitioner == "rebalance" or (connection.partitioner == "global" and flow.least_receivers == 1):
            return lambda _: Tally(spec.plan)
        return None

    def _parse_type(self, connection: Connection) -> GateSpec:
        code = self._new.code_of(connection)
        link = Link(connection.sender, connection.receiver, connection.gate, None, None)
        return chosen_spec(code, link, Receiver(), [], code.job.describe(code.connection))

    def _reads(self, flow: Flow, connection: Connection) -> bool:
        """A poison record must not rule out the right serializer."""
        sample = self.reader.sample(flow)
        spec = self.keyless_spec(connection)
        tried = zip(sample, self._failures(flow, connection), strict=True)
        failed = sum(fails or bool(_misfit_of_row(spec, each.data)) for each, fails in tried)
        return 2 * failed <= len(sample)

    def _key_fit(self, flow: Flow, connection: Connection) -> KeyFit:
        receiver = flow.gate.operator if flow.gate else self._new.entries.get(connection.receiver)
        if connection.partitioner != "hash":
            return "keyless"
        if receiver is None or receiver.parallelism == 1:
            return "possible"
        sample = self.reader.sample(flow)
        values = [value_bytes(each.data) for each in sample]
        groups = self._new.code_of(connection).key_groups(values, receiver.max_parallelism)
        known = [(group, each) for group, each in zip(groups, sample, strict=True) if not isinstance(group, Thrown)]
        if any(
            owner_of(group, receiver.parallelism, receiver.max_parallelism) != each.channel[0] for group, each in known
        ):
            return "refuted"
        return "proved" if len({group for group, _ in known}) >= _GROUPS_FOR_PROOF else "possible"


def _misfit_of_row(spec: GateSpec, element: bytes) -> Thrown | None:
    """Flink's serializer takes any bytes for an SQL row."""
    if not isinstance(spec.value_type, SqlRow):
        return None
    tally = Tally(spec.keyless_plan)
    tally.feed(element)
    return Thrown(f"it is no {spec.type:.200}: {tally.reports[0].cause}") if tally.reports else None
