"""The graph that the plans and the jar agree on, and their claims."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from spill.errors import MismatchError, UsageError
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.adapted import read_adapted, with_planned_types
from spill.flink.graph.jar.gate_code import GateCode
from spill.flink.graph.job_graph import JobGraph, Link
from spill.flink.graph.plans.graph import graph_of_plans
from spill.flink.metadata.model import id_of_uid
from spill.records.gate import Gate, spec_of
from spill.records.spec import GateSpec
from spill.scan.table import ChannelTable
from spill.sources.claims import Claim, FactOrigin
from spill.sources.graphs.jar_specs import spec_from_jar
from spill.sources.operators import Receiver
from spill.sources.statement import Statement

_KEYLESS = ("rebalance", "global", "forward", "broadcast")


class LinkCodes(Protocol):
    def code_of(self, link: Link) -> GateCode: ...


class JobFacts(NamedTuple):
    planned: JobGraph | None = None
    built: JobGraph | None = None
    jar: LinkCodes | None = None
    trusts_sample: bool = False

    @property
    def graph(self) -> JobGraph | None:
        return self.built or self.planned

    def claims(self, receiver: Receiver, channels: ChannelTable, gates: Collection[int] | None = None) -> list[Claim]:
        """For those `gates` of the operator, or else for each with data in flight. The jar's take a pass over it."""
        wanted = channels.gates_in_flight() if gates is None else gates
        planned = {link.gate: link for link in _links_to(self.planned, receiver) if link.gate in wanted}
        claims = [_claim(FactOrigin.PLAN, link, link.spec) for link in planned.values()]
        for link in _links_to(self.built, receiver):
            if link.gate in wanted:
                assert self.jar
                spec = spec_from_jar(self.jar.code_of(link), link, receiver, channels, trusts_sample=self.trusts_sample)
                if link.gate in planned:
                    self._require_same_records(receiver.gate_title(link.gate), planned[link.gate].spec, spec)
                claims.append(_claim(FactOrigin.JAR, link, spec))
        return claims

    def _require_same_records(self, title: str, planned: GateSpec | None, built: GateSpec) -> None:
        if planned is None or planned.is_untyped:
            return
        if [str(field) for field in planned.value_type.fields] != [str(field) for field in built.value_type.fields]:
            raise self.conflict(f"{title} carries {planned.type:.300} in the one, and {built.type:.300} in the other")
        if planned.key_paths and built.key_paths and planned.key_paths != built.key_paths:
            raise self.conflict(f"{title} is keyed by {planned.key} in the one, and by {built.key} in the other")

    def conflict(self, difference: str) -> MismatchError:
        assert self.planned and self.built
        return MismatchError(f"{self.planned.origin} and {self.built.origin} are not of the same job: {difference}")


def facts_of_checkpoint(statement: Statement, checkpoint: Checkpoint) -> JobFacts:
    planned = adapted = read_adapted(checkpoint)
    if statement.plans and adapted:
        planned = with_planned_types(adapted, statement.plans)
    elif statement.plans:
        planned = graph_of_plans(statement.plans, checkpoint.operators)
    built = statement.jar.graph_of_checkpoint(checkpoint.metadata, adapted) if statement.jar else None
    return _agreed(JobFacts(planned, built, statement.jar, statement.trusts_sample))


def facts_of_spills(statement: Statement, receiver: Receiver) -> JobFacts:
    if not (statement.plans or statement.jar):
        return JobFacts()
    if not receiver.id:
        raise UsageError("these spills do not say whose input they hold, so `plan=` and `jar=` cannot describe them")
    planned = graph_of_plans(statement.plans, None) if statement.plans else None
    if planned and not _links_to(planned, receiver):
        raise MismatchError(f"{planned.origin} shows no input of the spills' operator {receiver.id}")
    built = statement.jar.graph_around(receiver.id, receiver.parallelism or 1) if statement.jar else None
    return _agreed(JobFacts(planned, built, statement.jar, statement.trusts_sample))


def _agreed(facts: JobFacts) -> JobFacts:
    if facts.planned and facts.built and (difference := next(_differences(facts.planned, facts.built), None)):
        raise facts.conflict(difference)
    return facts


def _differences(planned: JobGraph, built: JobGraph) -> Iterator[str]:
    links = {(link.receiver, link.gate): link for link in built.links}
    names = {task.id: task.name for task in (*planned.tasks, *built.tasks)}
    for link in planned.links:
        gate = f"gate {link.gate} of {names.get(link.receiver, link.receiver)!r:.200}"
        if not (other := links.get((link.receiver, link.gate))):
            yield f"only the plan has {gate}"
        elif planned.is_whole and link.sender != other.sender:
            yield f"they give {gate} different senders"
        elif link.partitioner not in (None, other.partitioner):
            yield f"{gate} is a {link.partitioner} edge in the one, and a {other.partitioner} edge in the other"


def _links_to(graph: JobGraph | None, receiver: Receiver) -> list[Link]:
    if not (graph and receiver.id):
        return []
    return graph.links_to(receiver.id) or graph.links_to(id_of_uid(receiver.id))


def _claim(origin: FactOrigin, link: Link, spec: GateSpec | None) -> Claim:
    if spec is None and link.partitioner in _KEYLESS:
        spec = spec_of(Gate("rest", partitioner=link.partitioner))
    source = "the jar" if origin is FactOrigin.JAR else "the plan"
    why_keyed = (
        f"{source} has a {link.partitioner} partitioner there" if link.partitioner in ("hash", "custom") else None
    )
    return Claim(origin, link.gate, spec, why_keyed=why_keyed)
