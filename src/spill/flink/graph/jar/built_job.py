"""A job whose graph a child has built, and which then answers for its records."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from spill.errors import MismatchError, SpillError, UsageError
from spill.flink.graph.jar.installation import Installation
from spill.flink.graph.jar.jar import Jar
from spill.flink.graph.jar.messages import (
    Answers,
    Ask,
    Describe,
    Failure,
    Graph,
    Launch,
    Message,
    Question,
    Records,
    Started,
)
from spill.flink.graph.jar.process import Child, ChildEndedError
from spill.records.job_code import Thrown
from spill.runtime.closing import Closing

# In seconds: for the JVM to start, or for any one step that runs none of the job's code; and for one record.
_STEP_PATIENCE = 60
_RECORD_PATIENCE = 20
# After so many records that ended the JVM or never returned, the fault is not theirs.
_MOST_FATAL_RECORDS = 3

Expected = TypeVar("Expected", bound=Message)


class BuiltJob(Closing):
    """Each child runs the jar's `main` once, at the default `parallelism`. A pickled copy starts its own."""

    def __init__(self, jar: Jar, installation: Installation, parallelism: int) -> None:
        self.path = os.fspath(jar.path)
        self.parallelism = parallelism
        self._recipe = jar, installation, parallelism
        self._child: Child | None = None
        self._graph: Graph | None = None
        self._lock = threading.Lock()
        # By connection, question and value.
        self._fatal: dict[tuple[int, Question, bytes], Thrown] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BuiltJob, self._recipe, {"_graph": self._graph}

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def start(self, check_flink: Callable[[Started], None] | None = None) -> Graph:
        """`check_flink` may refuse the installation before the graph is waited for."""
        jar, installation, parallelism = self._recipe
        self._child = child = Child(installation.environment())
        try:
            child.send(
                Launch(
                    installation.jvm_library,
                    installation.java_version,
                    installation.classpath,
                    os.path.abspath(self.path),
                    jar.main_class,
                    list(map(str, jar.arguments)),
                    {str(name): str(value) for name, value in jar.settings.items()},
                    parallelism,
                    child.directory,
                )
            )
            started = self._expect(Started, f"the Flink in {installation.flink_home}")
            if check_flink:
                check_flink(started)
            graph = self._expect(Graph, f"{self.path}: its main", started.patience + _STEP_PATIENCE)
            if self._graph and _ends(graph) != _ends(self._graph):
                raise MismatchError(f"{self.path}: its main builds another job each time that it runs")
        except BaseException:
            self.close()
            raise
        self._graph = graph
        return graph

    def describe(self, connection: int) -> Records:
        """The type has the subclasses that the child has met so far."""
        with self._lock:
            self._running().send(Describe(connection))
            return self._expect(Records, f"{self.path}: reading its serializers")

    def ask(self, connection: int, question: Question, values: Sequence[bytes], count: int = 0) -> list[Any]:
        """For each value the answer, or `Thrown`."""
        with self._lock:
            while True:
                known = [self._fatal.get((connection, question, value)) if self._fatal else None for value in values]
                asked = [value for value, thrown in zip(values, known, strict=True) if not thrown]
                if (answers := self._try(Ask(connection, question, asked, count))) is not None:
                    each = (Thrown(answer) if isinstance(answer, str) else answer for answer in answers)
                    return [thrown or next(each) for thrown in known]

    def _try(self, ask: Ask) -> list[object] | None:
        """None if a value was fatal to the child. The next child is spared it."""
        if not ask.values:
            return []
        child = self._running()
        try:
            child.send(ask)
            return self._checked(Answers, child.receive(_RECORD_PATIENCE)).each
        except ChildEndedError as end:
            at, output = child.progress, child.last_output()
            self.close()
            if at < 0 or len(self._fatal) >= _MOST_FATAL_RECORDS:
                raise SpillError(f"{self.path}: reading records with the job's code {end}{output}") from None
            self._fatal[ask.connection, ask.question, ask.values[at]] = Thrown(f"the job's code {end}")
            return None
        except BaseException:
            self.close()  # or the next question would get this one's answer
            raise

    def _running(self) -> Child:
        if not self._child:
            self.start()
        assert self._child
        return self._child

    def _expect(self, kind: type[Expected], subject: str, patience: float = _STEP_PATIENCE) -> Expected:
        assert self._child
        try:
            return self._checked(kind, self._child.receive(patience))
        except ChildEndedError as end:
            advice = ", and gave no job" if kind is Graph else ""
            raise SpillError(f"{subject} {end}{advice}{self._child.last_output()}") from None

    def _checked(self, kind: type[Expected], reply: Message) -> Expected:
        if isinstance(reply, Failure):
            assert self._child
            if reply.kind in ("java", "jar"):
                raise UsageError(f"{self.path}: {reply.text}")
            raise SpillError(f"{self.path}: {reply.text}{self._child.last_output()}")
        assert isinstance(reply, kind)
        return reply


def _ends(graph: Graph) -> list[tuple[str, int]]:
    return [(connection.receiver, connection.gate) for connection in graph.connections]
