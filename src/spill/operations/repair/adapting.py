"""`adapt`: each edge's data goes to where a changed job expects it."""

import logging
from collections import Counter, defaultdict

from spill.errors import MismatchError, PairingError, SpillError
from spill.files.storage import Storage
from spill.flink.graph.ends import End
from spill.flink.graph.jar.gate_code import GateCode
from spill.flink.graph.jar.messages import Connection
from spill.flink.graph.job_graph import JobGraph, Link
from spill.flink.metadata.splicing import Side
from spill.operations.preflight.comparison import Comparison
from spill.operations.preflight.edge_risks import misplacements, unreadable, without_a_place
from spill.operations.preflight.flows import Flow
from spill.operations.preflight.new_job import ALIGNED
from spill.operations.preflight.reading import Read, reader_of
from spill.operations.preflight.records import Records
from spill.operations.preflight.restorability import Obstacle, notes_on_state, obstacles_in_job
from spill.operations.repair.moves import Copy, Moves, Rerouting
from spill.records.types.sql import SqlRow
from spill.sources.checkpoint.source import CheckpointSource
from spill.sources.graphs.facts import JobFacts
from spill.sources.statement import Statement

log = logging.getLogger("spill")


class _Codes(dict[Link, GateCode]):
    def code_of(self, link: Link) -> GateCode:
        return self[link]


class Adaptation:
    def __init__(self, comparison: Comparison, *, to_input: bool) -> None:
        self.comparison = comparison
        self._job = comparison.job
        self._to_input = to_input
        self._counts: Counter[Connection] = Counter()

    def dropped_sides(self) -> set[tuple[End, bool]]:
        """The gates and the unpaired partitions whose records the user gives up."""
        flows = [fate.flow for fate in self.comparison.fates if fate.is_dropped]
        self._require_whole(flows)
        return {flow.sides[0] for flow in flows}

    def facts_of_both_jobs(self) -> JobFacts:
        """Where nothing says what an edge's records are, the code of the edge that it has become reads them."""
        comparison, codes = self.comparison, _Codes()
        for flow, connection, *_ in comparison.fates:
            if connection and connection.partitioner not in ALIGNED and flow.gate and flow.spec is None:
                # The new partitioner says nothing of where the records lie now. `moves` routes them by it.
                link = Link(connection.sender, flow.gate.operator.id, flow.gate.number, None, None)
                codes[link] = self._job.code_of(connection)
        return comparison.source.facts._replace(built=JobGraph(self._job.built.path, (), tuple(codes)), jar=codes)

    def moves(self, read: Read) -> Moves:
        """`read` gives what is left once records are dropped. Raises unless every record has its place."""
        records = self.comparison.records(read)
        self._require_places(records)
        flows: defaultdict[Connection, list[Flow]] = defaultdict(list)
        order = {id(edge): place for place, edge in enumerate(self.comparison.statement.edges)}
        for fate in sorted(self.comparison.fates, key=lambda fate: order.get(id(fate.flow.stated), -1)):
            if fate.connection and fate.connection.partitioner not in ALIGNED:
                flows[fate.connection].append(fate.flow)
        self._require_whole([flow for each in flows.values() for flow in each])
        moves = Moves(added=self.comparison.added)
        for connection, each in flows.items():
            self._move(connection, each, records, moves)
        filled = [connection for connection in flows if self._counts[connection]]
        twins = (next(each for each in self._job.inputs[own.receiver] if each.sender == own.sender) for own in filled)
        moves.idle_twins = [
            Side(twin.receiver, twin.gate, True)
            for twin in dict.fromkeys(twins)
            if twin not in flows and twin.partitioner not in ALIGNED
        ]
        if not (moves.report or any(fate.is_dropped for fate in self.comparison.fates)):
            log.warning("`adapt=True` found all records where this job expects them")
        return moves

    def _require_places(self, records: Records) -> None:
        comparison, unsettled = self.comparison, []
        for fate in comparison.fates:
            obstacle = without_a_place(self._job, fate, has_plan=comparison.has_plan)
            if obstacle is None or fate.is_dropped:
                continue
            if not (records.reader.count(fate.flow) or fate.flow.is_cut):
                log.warning("the edge %s holds no records, and has no place in the new job: it is left out", fate.flow)
            elif fate.crossing:
                raise MismatchError(f"{_refusal(fate.flow, obstacle)}:\n\n{comparison.mapping([fate])}")
            elif fate.is_open:
                unsettled.append(fate)
            else:
                raise _refusal(fate.flow, obstacle)
        if unsettled:
            edges = "".join(f"  {fate.flow}\n" for fate in unsettled)
            others = "Fill" if comparison.has_plan else "Give the old job's `plan=`, or fill"
            raise PairingError(
                f"nothing shows which edge of the new job is to get the records of:\n{edges}"
                f"{others} in this job.toml and pass it with `job=`:\n\n{comparison.mapping(unsettled)}"
            )

    def _require_whole(self, flows: list[Flow]) -> None:
        if cut := [flow for flow in flows if flow.is_cut]:
            topology = self.comparison.source.topology
            topology.require_answer(
                [each for each in topology.pairing.unpaired if topology.open_outputs.readable.get(each) != {}]
            )
            raise PairingError(f"an element is cut at one end of {cut[0]}, and nothing shows where it goes on")

    def _move(self, connection: Connection, flows: list[Flow], records: Records, moves: Moves) -> None:
        job, owners = self._job, self.comparison.owners(connection)
        tail = job.tail_of(connection.sender)
        senders, elsewhere = self.comparison.adapted_job.old_parallelism(tail), 0
        for flow in flows:
            findings = records.examine(flow, owners)
            if findings.unreadable:
                # Addresses count in the original, and these may not.
                findings.addresses.clear()
                raise _refusal(flow, unreadable(findings), findings.unreadable)
            if findings.records and (obstacle := self.comparison.misreading(flow, connection, records)):
                raise _refusal(flow, obstacle)
            self._counts[connection] += findings.records
            elsewhere += findings.elsewhere
            self._warn_of_swapped_sides(flow, connection, records)
            if (
                findings.elsewhere
                or len(flows) > 1
                or any(misplacements(job, flow, connection))
                or (self._to_input and flow.has_output)
            ):
                routed = f", {findings.elsewhere:,} of them to another subtask" if findings.elsewhere else ""
                moves.report.append(f"{findings.records:,} records of {flow} go to {job.describe(connection)}{routed}")
        gate = Side(connection.receiver, connection.gate, True)
        rerouting = Rerouting(gate, flows, records, owners, senders)
        if elsewhere or not rerouting.keeps_watermarks:
            moves.reroutings.append(rerouting)
            return
        (flow,) = flows
        if self._to_input:
            moves.copies.append(Copy(gate, flow.sides))
        else:
            partition = Side(tail, connection.partition, False)
            moves.copies += [Copy(gate if is_input else partition, [(end, is_input)]) for end, is_input in flow.sides]

    def _warn_of_swapped_sides(self, flow: Flow, connection: Connection, records: Records) -> None:
        """In SQL it is the order of a join's sides that numbers its gates."""
        is_join = connection.input == 1 and isinstance(records.keyless_spec(connection).value_type, SqlRow)
        if is_join and flow.gate and flow.gate.number != connection.gate and flow.gate.operator.has_keyed_state:
            log.warning(
                "the sides of %s seem to have changed places. Its records follow, but its keyed state does not, and "
                "so its results may be wrong: keep the old order in the query",
                self._job.name_of(connection.receiver),
            )

    def verify(self, written: str) -> None:
        """As `preflight` would, and against the counts in the original."""
        with Storage() as storage:
            source = CheckpointSource(storage, written, Statement())
            after = Comparison(source, Statement(), self._job.with_entries(source.checkpoint.operators))
            counts, risks = after.edge_risks(reader_of(source.checkpoint))
        found: Counter[Connection | None] = Counter()
        for fate in after.fates:
            found[fate.connection] += counts[fate.flow]
        for risk in (risk for each in risks.values() for risk in each):
            if risk.cause != "rescale":
                raise SpillError(
                    f"the adapted checkpoint would not restore, so nothing was written: {risk.edge}: {risk.reason}"
                )
            log.warning(
                "at parallelism %d, %s: %s. %s", self._job.built.parallelism, risk.edge, risk.reason, risk.remedy
            )
        if found != self._counts:
            raise SpillError(
                f"the adapted checkpoint has {found.total()} records in flight, not {self._counts.total()}; "
                "nothing was written"
            )
        for _, reason, remedy in obstacles_in_job(after.job, source.checkpoint_id):
            log.warning("%s. %s", reason, remedy)
        for note in notes_on_state(self._job, self.comparison.source.topology.graph):
            log.warning("%s", note)


def _refusal(flow: Flow, obstacle: Obstacle, count: int | None = None) -> MismatchError:
    subject = f"{count:,} of the records of {flow}" if count else f"the records of {flow}"
    return MismatchError(f"{subject} cannot be adapted: {obstacle.reason}. {obstacle.remedy}")
