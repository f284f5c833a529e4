"""A model of Flink for jobs before and after an edit: their graphs, a checkpoint, a jar's stand-in, and a restore.

The live tests hold the same verdicts against real Flink.
"""

import json
import re
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from spill.flink.checkpoint import Checkpoint
from spill.flink.graph.jar import matching
from spill.flink.graph.jar.messages import Connection, Graph, KeyForm, Member, Records, Vertex
from spill.records.job_code import Thrown
from support import handles, twin
from support.checkpoints import Operator, operator_id, write_checkpoint

# Each record has the tag of its edge, a number of its own, and two fields that may be the key.
PLAIN, WIDE = "tuple<string,long,long,long>", "tuple<string,long,long,long,string>"
ROW = "sql<tag:string,id:bigint,user:bigint,shop:bigint>"
GROUPS = 128


class Feed(NamedTuple):
    """An edge as the job's code declares it. `tag` names it through all edits."""

    sender: str
    kind: str = "forward"
    tag: str = ""
    key: int = 2
    input: int = 0


@dataclass(frozen=True)
class Step:
    role: str
    feeds: tuple = ()
    parallelism: int = 2
    has_uid: bool = True
    name: str | None = None
    description: str | None = None
    type: str = PLAIN
    starts_chain: bool = False
    max_parallelism: int | None = None
    uid_hash: str | None = None
    # As `support.checkpoints.Operator` takes it.
    state: dict = field(default_factory=dict)


def step(role, *feeds, **options):
    """A feed may be just a sender's role."""
    return Step(role, tuple(Feed(each) if isinstance(each, str) else each for each in feeds), **options)


class Job:
    """`steps` are in the order of their declaration, which decides the ids and the numbers as it does in Flink."""

    def __init__(self, *steps):
        self.steps = {each.role: each for each in steps}
        self.ids = self._ids()
        heads = [role for role in self.steps if not self._is_chained(role)]
        self.chains = {head: self._chain(head) for head in heads}
        self.head_of = {role: head for head, chain in self.chains.items() for role in chain}
        # The heads of the tasks as a plan lists them, and by connection its receiver and its feed.
        self.order, self.edges = [], {}
        for role in heads:
            if not self.steps[role].feeds:
                self._connect(role)

    def _connect(self, sender):
        """A task is listed, and takes its receivers' next gates, after all the tasks that it feeds."""
        outputs = [
            (role, feed)
            for member in reversed(self.chains[sender])
            for role in self.chains
            for feed in self.steps[role].feeds
            if feed.sender == member
        ]
        for role, _ in outputs:
            if role not in self.order:
                self._connect(role)
        self.order.append(sender)
        for partition, (role, feed) in enumerate(outputs):
            gate = sum(each.receiver == self.ids[role] for each in self.edges)
            self.edges[Connection(self.ids[sender], self.ids[role], gate, partition, feed.kind, feed.input)] = (
                role,
                feed,
            )

    def _is_chained(self, role):
        own = self.steps[role]
        return len(own.feeds) == 1 and own.feeds[0].kind == "forward" and not own.starts_chain

    def _followers(self, role):
        return [each.role for each in self.steps.values() if any(feed.sender == role for feed in each.feeds)]

    def _chain(self, role):
        """From the first operator to the one that stores the output."""
        branches = [self._chain(each) for each in self._followers(role) if self._is_chained(each)]
        return [role, *(each for branch in reversed(branches) for each in branch)]

    def _ids(self):
        ids, waiting = {}, deque(role for role, each in self.steps.items() if not each.feeds)
        while waiting:
            own = self.steps[waiting.popleft()]
            if own.role in ids or not (own.has_uid or all(feed.sender in ids for feed in own.feeds)):
                continue
            chained = sum(map(self._is_chained, self._followers(own.role)))
            mixed = twin.murmur128(len(ids).to_bytes(4, "little") * (chained + 1))
            for feed in () if own.has_uid else sorted(own.feeds, key=lambda feed: feed.input):
                mixed = bytes((a * 37 ^ b) & 0xFF for a, b in zip(mixed, bytes.fromhex(ids[feed.sender]), strict=True))
            ids[own.role] = (operator_id(own.role) if own.has_uid else mixed).hex()
            waiting += self._followers(own.role)
        return ids

    def name(self, role):
        own = self.steps[role]
        return ("" if own.feeds else "Source: ") + (own.name or role)

    def label(self, role):
        return self.steps[role].description or self.name(role)

    def graph(self, **options):
        vertices = []
        for head in self.order:
            chain = self.chains[head]
            parents = {role: chain.index(self.steps[role].feeds[0].sender) for role in chain[1:]}
            members = [
                Member(self.ids[r], self.name(r), parents.get(r), self.steps[r].uid_hash, self.steps[r].description)
                for r in chain
            ]
            own = self.steps[head]
            vertices.append(Vertex(" -> ".join(map(self.name, chain)), own.parallelism, members, own.max_parallelism))
        uids = [role for role, each in self.steps.items() if each.has_uid]
        return Graph(vertices, list(self.edges), uids, **{"flink_version": "2.3.0"} | options)

    def write_plan(self, path):
        def lines(role, indent):
            children = [each for each in self._followers(role) if self._is_chained(each)]
            for child in children:
                is_last = child == children[-1]
                yield f"{indent}{'+' if is_last else ':'}- {self.label(child)}"
                yield from lines(child, indent + ("   " if is_last else ":  "))

        nodes = [
            {
                "id": self.ids[head],
                "parallelism": self.steps[head].parallelism,
                "description": "".join(f"{line}<br/>" for line in (self.label(head), *lines(head, ""))),
                "inputs": [
                    {"num": each.gate, "id": each.sender, "ship_strategy": each.partitioner.upper()}
                    for each in self.edges
                    if each.receiver == self.ids[head]
                ],
            }
            for head in self.order
        ]
        path.write_text(json.dumps({"plan": {"nodes": nodes}}))
        return path

    def write_checkpoint(self, folder, *, version=6, cuts=None, count=12):
        """`cuts` has, by tag, "input" or "output" for an edge with data on that side alone, "whole" for one whose two
        halves meet between records, "watermarks", "flushed" or "idle". Any other edge has a record cut in each channel.
        """
        operators = {
            role: Operator(
                role if own.has_uid else "",
                self.steps[self.head_of[role]].parallelism,
                name=self.name(role),
                id=bytes.fromhex(self.ids[role]),
                **own.state,
            )
            for role, own in self.steps.items()
        }
        for number, (connection, (head, feed)) in enumerate(self.edges.items()):
            receiver, sender = operators[head], operators[self.chains[self.head_of[feed.sender]][-1]]
            how = (cuts or {}).get(feed.tag, "idle" if feed.kind in ("forward", "broadcast") else "cut")
            for to, by in product(range(receiver.parallelism), range(sender.parallelism)) if how != "idle" else ():
                elements = self._elements(feed, to, by, receiver.parallelism, 0 if how == "watermarks" else count)
                data, middle = b"".join(elements), len(b"".join(elements[: count // 2]))
                at = {"input": len(data), "output": 0, "whole": middle, "cut": middle + 5 + number}.get(how, 0)
                if how == "flushed":
                    sender.output[by, connection.partition, to] = [b""]
                    continue
                receiver.input[to, connection.gate, by] = data[:at]
                sender.output[by, connection.partition, to] = data[at:]
        return write_checkpoint(folder, list(operators.values()), version=version, chunk_size=100)

    def _elements(self, feed, receiver, sender, receivers, count):
        kind, elements, number = self.steps[feed.sender].type, [], 1000 * (10 * receiver + sender)
        while len(elements) < count:
            number += 1
            value = (feed.tag, number, number * 7, number * 13, "wide")[: 4 + (kind == WIDE)]
            if feed.kind not in ("hash", "custom") or owner(feed, value, receivers) == receiver:
                elements.append(twin.record(_without_names(kind), value, number))
        return [*elements[:2], twin.watermark(number), *elements[2:]]

    def restore(self, checkpoint):
        """By (tag of the edge that delivers it, subtask, sender), the records that Flink gives this job."""
        delivered = {}
        with Checkpoint(checkpoint) as opened:
            entries = {operator.id: operator for operator in opened.operators}
            for connection, (head, feed) in self.edges.items():
                tail = self.chains[self.head_of[feed.sender]][-1]
                first, last = (entries.get(self.steps[r].uid_hash) or entries.get(self.ids[r]) for r in (head, tail))
                sides = [first.inputs.get(connection.gate, {})] if first else []
                sides += [last.outputs.get(connection.partition, {})] if last else []
                for channel in sorted({channel for side in sides for channel in side}):
                    pieces = (piece for side in sides if channel in side for piece in opened.pieces(side[channel]))
                    elements = twin.split(b"".join(piece.data for piece in pieces))
                    kind = self.steps[feed.sender].type
                    if values := [twin.decode(kind, each[13:]) for each in elements if each[4] == 0]:
                        delivered[feed.tag, *channel] = values
                        if feed.kind == "hash":
                            receivers = first.parallelism if first else self.steps[head].parallelism
                            assert {owner(feed, value, receivers) for value in values} == {channel[0]}
        return delivered

    def edited(self, *steps, without=(), before=None):
        """With these steps in the place of those of their roles. New ones are declared `before` a role, or last."""
        changed = {each.role: each for each in steps}
        found = [changed.pop(role, each) for role, each in self.steps.items() if role not in without]
        at = [each.role for each in found].index(before) if before else len(found)
        return Job(*found[:at], *changed.values(), *found[at:])

    def with_all(self, **options):
        return Job(*(replace(each, **options) for each in self.steps.values()))


def _without_names(kind):
    return re.sub(r"\w+:", "", kind)


def owner(feed, value, parallelism):
    if feed.kind == "custom":
        return value[feed.key] % parallelism
    return twin.owner(twin.key_group(twin.hash_code("long", value[feed.key]), GROUPS), parallelism, GROUPS)


def records_by_edge(delivered):
    return Counter((tag, value) for (tag, *_), values in delivered.items() for value in values)


def keyed_state():
    return {"managed_keyed": handles.key_groups(handles.inline("state", b"counts"))}


class _BuiltJob:
    """What a child would answer for a `Job`. It throws on the values in `poison`."""

    def __init__(self, jars, jar, installation, parallelism):
        self.path, self.parallelism = str(jar.path), parallelism
        job, self._poison, self._options = jars.jobs[self.path]
        self._job = job(parallelism) if callable(job) else job
        jars.builds.append(parallelism)

    def start(self, check_flink=None):
        return self._job.graph(**self._options)

    def close(self):
        pass

    def _edge(self, connection):
        _, feed = list(self._job.edges.values())[connection]
        return feed, self._job.steps[feed.sender].type

    def describe(self, connection):
        feed, kind = self._edge(connection)
        is_native = feed.kind == "hash" and not self._poison
        return Records(None if self._poison else kind, [KeyForm([str(feed.key)], None)] if is_native else [])

    def ask(self, connection, question, values, count=0):
        feed, kind = self._edge(connection)
        return [self._answer(feed, kind, question, data, count) for data in values]

    def _answer(self, feed, kind, question, data, count):
        try:
            value = twin.decode(_without_names(kind), data)
        except Exception:
            return Thrown("java.io.EOFException")
        if self._poison and value[1] in self._poison:
            return Thrown("java.lang.IllegalStateException: poison \x1b[2J")
        if question == "key group":
            return twin.key_group(twin.hash_code("long", value[feed.key]), count)
        if question == "subtask":
            return owner(feed, value, count)
        return 0 if question == "check" else json.dumps(value).encode()


class Jars:
    """Stands in for Java. `add` returns the options that name a job's jar."""

    def __init__(self, monkeypatch):
        self.jobs, self.builds = {}, []
        monkeypatch.setattr(matching, "BuiltJob", lambda *arguments: _BuiltJob(self, *arguments))
        monkeypatch.setattr(matching, "_installation_for", lambda jar: None)

    def add(self, job, poison=(), **options):
        """`job` may be a function of the default parallelism. `options` are a `Graph`'s."""
        self.jobs[path := f"job-{len(self.jobs)}.jar"] = job, poison, options
        return "--jar", path
