"""Lets a kernel that asks record by record use the job's code, which answers for many at once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from spill.errors import ElementError
from spill.records._elements import Splitter
from spill.records._plan import Plan
from spill.records.elements import is_record, value_bytes
from spill.records.job_code import JobKey, Thrown
from spill.records.owners import Ownership
from spill.records.spec import GateSpec
from spill.scan._key_counts import KeyCounts
from spill.scan._tally import Tally
from spill.scan.owned import Groups

if TYPE_CHECKING:
    from typing_extensions import Buffer

Answer = Callable[[Sequence[bytes]], Sequence[int | Thrown]]


class ThrownError(ElementError):
    """The job's code failed on `element`, which is None if the channel's framing had failed before."""

    def __init__(self, offset: int, thrown: Thrown, element: bytes | None) -> None:
        super().__init__(self.DAMAGE, offset, f"the job's code fails on this record: {thrown.cause}")
        self.element = element


class Lookahead:
    """Sees each buffer of one channel before the kernel does, and then has the answer for each of its records."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._found: list[tuple[int, bytes]] = []
        self._splitter: Splitter | None = Splitter(self._found)
        # By offset.
        self._known: dict[int, tuple[bytes, int | Thrown]] = {}

    def see(self, buffer: "Buffer") -> None:
        splitter, self._splitter = self._splitter, None
        with suppress(ElementError):  # for the kernel to report
            if splitter:
                splitter.feed(buffer)
                self._splitter = splitter
        records = {offset: element for offset, element in self._found if is_record(element)}
        self._found.clear()
        answers = self._answer(list(map(value_bytes, records.values())))
        self._known = dict(zip(records, zip(records.values(), answers, strict=True), strict=True))

    def at(self, offset: int, value: bytes) -> int:
        element, answer = self._known.get(offset) or (None, self._answer([value])[0])
        if isinstance(answer, Thrown):
            raise ThrownError(offset, answer, element)
        return answer


def job_key_of(spec: GateSpec) -> JobKey | None:
    return spec.group_function if isinstance(spec.group_function, JobKey) else None


def picks_subtask(spec: GateSpec) -> bool:
    """Whether the job has its own partitioner on the gate."""
    key = job_key_of(spec)
    return key is not None and key.picks_subtask


def groups_by(key: JobKey, subtask: int, old_parallelism: int, new: Ownership) -> Answer:
    """For the records of one old subtask. A partitioner's choice is told by a key group that its subtask owns."""
    if not key.picks_subtask:
        return lambda values: key.routing.key_groups(values, new.max_parallelism)

    def group(before: int | Thrown, after: int | Thrown) -> int | Thrown:
        if isinstance(before, Thrown) or isinstance(after, Thrown):
            return before if isinstance(before, Thrown) else after
        if before != subtask:  # one that does not repeat itself would lose and double records, here as in Flink
            return Thrown(f"its partitioner now sends it to subtask {before}, and not to the one that held it")
        if not (groups := new.groups_of(after)):
            return Thrown(f"its partitioner sends it to subtask {after}, which the table of owners leaves out")
        return groups[0]

    def groups(values: Sequence[bytes]) -> list[int | Thrown]:
        before = key.routing.subtasks(values, old_parallelism)
        after = before if new.parallelism == old_parallelism else key.routing.subtasks(values, new.parallelism)
        return list(map(group, before, after))

    return groups


class JobTally(Tally):
    """`answer` gives each record's key group. With `key`, the `counts` get the keys too."""

    def __init__(
        self,
        plan: Plan,
        answer: Answer,
        groups: int = 1,
        owned: Groups = range(1),
        counts: KeyCounts | None = None,
        key: JobKey | None = None,
    ) -> None:
        super().__init__(plan, groups, owned, self._group_of, counts)
        self._lookahead = Lookahead(partial(_counting, answer, counts, key) if counts and key else answer)

    def _group_of(self, value: bytes) -> int:
        return self._lookahead.at(self.offset, value)

    def feed(self, buffer: "Buffer") -> None:
        self._lookahead.see(buffer)
        super().feed(buffer)


def _counting(answer: Answer, counts: KeyCounts, key: JobKey, values: Sequence[bytes]) -> Sequence[int | Thrown]:
    for text in key.routing.key_texts(values):
        if not isinstance(text, Thrown):
            counts.add_text(text)
    return answer(values)


def keyed_job_tally(
    spec: GateSpec, key: JobKey, subtask: int, owned: Groups, old: Ownership, new: Ownership, counts: KeyCounts | None
) -> Tally:
    """For one channel of `subtask`. The `counts` are by the key groups of `new`."""
    groups = old.max_parallelism
    answer = groups_by(key, subtask, old.parallelism, new)
    if key.picks_subtask:
        return JobTally(spec.plan, answer, groups, range(groups), counts)
    return JobTally(spec.plan, answer, groups, owned, counts, key)
