"""Opens what a command is pointed at: a checkpoint, a spill, or a directory of `subtask-N` spills."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import xxhash

from spill.files.locations import Location, absolute
from spill.files.storage import Storage
from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.job_file import load_job
from spill.records.gate import Gate, spec_of
from spill.records.keys import check_parallelism
from spill.scan.inputs import Input
from spill.sources.description import Description
from spill.sources.spills.source import SpillSet, holds_spills, open_spills
from spill.sources.topology import Topology
from spill.store.manifest import checksum_of
from spill.store.state import files_of

log = logging.getLogger("spill")


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    storage: Storage
    topology: Topology | None = None
    spills: SpillSet | None = None

    @property
    def exact_path(self) -> str:
        """What leads to this again, even after the job has completed another checkpoint."""
        return self.topology.checkpoint.path if self.topology else self.path

    @property
    def own_folders(self) -> list[str]:
        """Where no output may go."""
        return self.topology.checkpoint.own_folders if self.topology else [self.path]

    @property
    def fingerprint(self) -> str:
        if self.topology:
            return xxhash.xxh3_64_hexdigest(self.topology.checkpoint.metadata.data)
        return checksum_of(
            [files_of(state).manifest.identity for state in self.spills.states.values()] if self.spills else []
        )

    def inputs(self, *, paired: bool = True) -> list[Input]:
        """Unless `paired` is off, this raises where some bytes of the operators in question might be missed."""
        if self.topology is None:
            return [self.spills] if self.spills else []
        if paired:
            self.topology.require_paired(self.topology.chosen)
        return [self.topology.input_of(operator) for operator in self.topology.receivers()]

    def warn_of_doubts(self, inputs: Sequence[Input], *, values: bool = False) -> None:
        """Say what the answer takes on trust. Each operation does so once, with `values` if it uses more than keys."""
        for text in self.doubts(inputs, values=values):
            log.warning("%s", text)

    def doubts(self, inputs: Sequence[Input], *, values: bool = False) -> list[str]:
        found = []
        for stored in inputs:
            found += [doubt.text for doubt in stored.doubts.values() if values or not doubt.past_key]
            in_flight = set(stored.gates_in_flight())
            if (idle := stored.gates.keys() - in_flight) and (lacking := in_flight - stored.gates.keys()):
                found.append(
                    f"{stored.name_of(min(idle))} is described but has nothing in flight, and gate {min(lacking)} "
                    "has data but no description: check the gate's number"
                )
        if not (self.spills and self.spills.bare):
            return found
        bare = (
            f"{self.path} has no manifest.json, so it is read as the files that Flink itself spills. They have no "
            "checksums, and nothing shows that their writer had finished"
        )
        return [bare, *found]

    def sole_input(self) -> Input | None:
        if self.topology is None:
            return self.spills
        operator = self.topology.sole_receiver()
        return self.topology.input_of(operator) if operator else None


@contextmanager
def open_source(location: Location, description: Description, *, keyed: bool = True) -> Iterator[Source]:
    """`keyed` says whether the operation uses keys, which differ from one operator to the next."""
    if unknown := description.keys() - Description.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    job, gates, senders = description.get("job"), description.get("gates"), description.get("senders")
    edges = load_job(job) if isinstance(job, str | os.PathLike) else list(job or ())
    if senders is not None:
        check_parallelism("senders", senders)
    path = absolute(location)
    with Storage(description.get("storage_options")) as storage:
        if holds_spills(storage, path):
            if description.get("path_map"):
                log.warning("--path-map has no effect here: spills name no files outside their directory")
            with open_spills(storage, path, description.get("operator"), edges, gates, senders) as spills:
                yield Source(path, storage, spills=spills)
            return
        checkpoint = Checkpoint(path, description.get("path_map"), storage)
        topology = Topology(checkpoint, description.get("operator"), edges, gates, senders)
        has_key = gates is not None and (not isinstance(gates, Gate) or spec_of(gates).is_keyed)
        if keyed and has_key and len(topology.receivers()) > 1:
            topology.sole_receiver()  # raises, and asks for a choice
        yield Source(checkpoint.locator.folder, storage, topology)
