"""A checkpoint beside the job that is to restore it."""

import logging

from spill.errors import CorruptionError, UsageError
from spill.files.storage import Storage
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.adapted import read_adapted
from spill.flink.graph.ends import End
from spill.flink.graph.jar.graphs import job_graph_of
from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.jar.running import RunningJar
from spill.flink.graph.job_graph import shape_of
from spill.operations.preflight.edge_risks import elsewhere, misplacements, unreadable, without_a_place
from spill.operations.preflight.entries import missing_entries
from spill.operations.preflight.flows import Flow, OldJob
from spill.operations.preflight.mapping import mapping_template
from spill.operations.preflight.matching import Fate, match_edges
from spill.operations.preflight.misreading import misread
from spill.operations.preflight.new_job import NewJob
from spill.operations.preflight.reading import FlowReader, Read, reader_of
from spill.operations.preflight.records import Owners, Records
from spill.operations.preflight.report import Risk
from spill.operations.preflight.rescales import known_faults
from spill.operations.preflight.restorability import Obstacle
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.statement import Statement

log = logging.getLogger("spill")

DAMAGE_REMEDY = "`spill verify` names each damaged place, and `spill repair` with `salvage=True` keeps what is whole"
_CUT = Obstacle(
    "unknown",
    "an element is cut at its end, and nothing shows where that goes on",
    "Settle the other half of this edge first",
)


def compare(storage: Storage, path: str, statement: Statement, parallelism: int | None = None) -> "Comparison":
    """The statement's jar is the new job, and all else in it describes the old one."""
    if statement.jar is None:
        raise UsageError("give `jar=`: the job that will restore the checkpoint")
    if statement.operator is not None or statement.gate is not None:
        raise UsageError("a restore takes the whole checkpoint: leave out `operator=` and `gate=`")
    old_job = statement._replace(jar=None)
    # A mapping that was applied twice could swap two edges back.
    if statement.edges and _is_adapted_to(Checkpoint(path, statement.path_map, storage), statement.jar, parallelism):
        log.warning("`job=` is not used: this checkpoint is adapted to this job. To change that, adapt the original")
        old_job = old_job._replace(edges=())
    source = CheckpointSource(storage, path, old_job)
    built, graph = statement.jar.job_to_restore(source.checkpoint.metadata, parallelism)
    return Comparison(source, old_job, NewJob(built, graph, source.checkpoint.operators))


def _is_adapted_to(checkpoint: Checkpoint, jar: RunningJar, parallelism: int | None) -> bool:
    if (adapted := read_adapted(checkpoint)) is None:
        return False
    built, graph = jar.job_to_restore(checkpoint.metadata, parallelism)
    return shape_of(adapted) == shape_of(job_graph_of(built.path, graph))


class Comparison:
    """`statement` is what `source` was opened with."""

    def __init__(self, source: CheckpointSource, statement: Statement, job: NewJob) -> None:
        self.source, self.statement, self.job = source, statement, job
        self.has_plan = source.topology.chains.is_whole
        self.fates = match_edges(OldJob(source.topology, job.uids), job, self.records(reader_of(source.checkpoint)))
        # The same job, once the checkpoint has the entries that it lacks.
        self.added = missing_entries(job, self.fates)
        self.adapted_job = job.with_entries([*job.entries.values(), *self.added])

    def records(self, read: Read) -> Records:
        return Records(FlowReader(self.source.checkpoint, read), self.job)

    def pairs(self) -> dict[End, End]:
        """By gate, the partition that feeds it. The new job may have shown more of them than the checkpoint does."""
        flows = (fate.flow for fate in self.fates)
        return {
            **self.source.topology.pairing.senders,
            **{f.gate: f.partition for f in flows if f.gate and f.partition},
        }

    def owners(self, connection: Connection, *, as_it_is: bool = False) -> Owners:
        job = self.job if as_it_is else self.adapted_job
        return Owners(connection, job.old_parallelism(connection.receiver), job.key_groups(connection.receiver))

    def misreading(self, flow: Flow, connection: Connection, records: Records) -> Obstacle | None:
        old = self.source.topology.graph if self.has_plan else None
        return misread(flow, connection, records.keyless_spec(connection), old, self.job.job_graph)

    def mapping(self, unsettled: list[Fate]) -> str:
        stated = [
            fate
            for fate in self.fates
            if fate.flow.stated and fate not in unsettled and not (fate.is_open or fate.chain)
        ]
        return mapping_template(self.job, [*unsettled, *stated])

    def edge_risks(self, read: Read) -> tuple[dict[Flow, int], dict[Flow | None, list[Risk]]]:
        """Each flow's count of records, and its risks. Those of edges without data are under None."""
        records, counts = self.records(read), {}
        risks: dict[Flow | None, list[Risk]] = {}
        for fate in self.fates:
            found: list[tuple[Obstacle, int | None]] = []
            try:
                counts[fate.flow] = self._examine(fate, records, found)
            except (CorruptionError, FileNotFoundError) as error:
                counts[fate.flow] = 0
                found.append((Obstacle("damaged", f"its records cannot be counted: {error}", DAMAGE_REMEDY), None))
            if fate.flow.is_cut and not found:
                found.append((_CUT, None))
            risks[fate.flow] = [
                _risk(each, fate.flow, counts[fate.flow] if count is None else count) for each, count in found
            ]
        for connection, reason, remedy in known_faults(self.job):
            flows = [fate.flow for fate in self.fates if fate.connection == connection]
            for flow in flows:
                risks[flow].append(Risk("rescale", str(flow), counts[flow], reason, remedy))
            if not flows:
                risks.setdefault(None, []).append(Risk("rescale", self.job.describe(connection), 0, reason, remedy))
        return counts, risks

    def _examine(self, fate: Fate, records: Records, found: list[tuple[Obstacle, int | None]]) -> int:
        """Adds each obstacle with the count of the records that it concerns, or with None for all."""
        flow, connection = fate.flow, fate.connection
        if obstacle := without_a_place(self.job, fate, has_plan=self.has_plan):
            found.append((obstacle, None))
            return records.reader.count(flow)
        assert connection
        found += [(each, None) for each in misplacements(self.job, flow, connection)]
        owners = self.owners(connection, as_it_is=not found)
        findings = records.examine(flow, owners)
        if findings.unreadable:
            found.append((unreadable(findings), findings.unreadable))
        if findings.unreadable < findings.records and (obstacle := self.misreading(flow, connection, records)):
            found.append((obstacle, None))
        if findings.elsewhere:
            found.append((elsewhere(owners), findings.elsewhere))
        return findings.records


def _risk(obstacle: Obstacle, flow: Flow, records: int) -> Risk:
    return Risk(obstacle.cause, str(flow), records, obstacle.reason, obstacle.remedy)
