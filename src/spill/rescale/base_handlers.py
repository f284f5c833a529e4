"""What the handlers share: how they finish and close, and how the two that filter take a buffer."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from spill._segment import check_channel
from spill.errors import ElementError
from spill.files.disk import StrPath
from spill.records.owners import Ownership
from spill.records.spec import GateSpec
from spill.rescale.lanes import LaneTable, locate
from spill.rescale.ownership import Rescale
from spill.rescale.routing import Routing
from spill.runtime._lifetime import Finalizer
from spill.runtime.closing import Closing
from spill.store._handler import NativeHandler
from spill.store.manifest import GateEntry, Origin, owners_checksum
from spill.store.state import FetchedChannelState
from spill.store.writer import SpillWriter, WriteOptions

if TYPE_CHECKING:
    from typing_extensions import Buffer

Result = TypeVar("Result")
T = TypeVar("T")


class AbstractSpillingHandler(NativeHandler, Closing, Generic[Result]):
    """The base of the handlers, which take buffers with `recover` and make spills of them with `finish`.

    A handler takes buffers from one thread at a time, and writes them to a directory that it locks. Closing or
    dropping it before `finish()` removes what was written. So does any error in `recover`, a refused buffer or an
    interrupt too, and `finish()` cannot succeed after one.
    """

    @abstractmethod
    def recover(self, channel: tuple[int, int], buffer: "Buffer", old_subtask: int | None = None) -> None:
        """Take a channel's next buffer.

        Args:
            channel: The `(gate, channel)` that the buffer was in.
            buffer: Its next bytes, which may be cut anywhere. They are copied, so the caller may reuse the buffer.
            old_subtask: The subtask whose checkpoint held the buffer.
        """

    @abstractmethod
    def _result(self, states: list[FetchedChannelState]) -> Result: ...

    @abstractmethod
    def _end_input(self) -> None:
        """Raise if what was taken is incomplete."""

    @abstractmethod
    def _detach(self) -> None:
        """Let go of the buffers."""

    def _own(self, writer: SpillWriter) -> None:
        self._writer = writer
        # The collector may run under any lock, also one that a new thread needs.
        self._finalizer = Finalizer(partial(writer.abort, threadless=True))

    def finish(self) -> Result:
        """Complete what was written. The handler takes no calls afterwards.

        Returns:
            The spill as a `FetchedChannelState`, or from a fan-out a dict of them by subtask. The caller owns each,
            and must close it.
        """
        begun: list[SpillWriter] = []
        try:
            return self._guarded(partial(self._finish, begun), finishing=True)
        except BaseException:
            if begun and not self._writer:  # the interrupt came after the end, and took the result with it
                begun[0].abort()
            raise

    def _finish(self, begun: list[SpillWriter]) -> Result:
        writer = self._writer
        self._require_open()
        assert writer
        begun.append(writer)
        self._end_input()
        self._detach()
        result = self._result(writer.finish(self._commit_to_finish))
        self._finalizer.cancel()
        return result

    def close(self) -> None:
        """Remove what was written and unlock the directory, unless `finish()` has succeeded. It is safe to repeat."""
        self._end("it is closed")
        if writer := self._writer:
            self._detach()
            writer.abort()
            self._finalizer.cancel()
            self._writer = None


class RoutingHandler(AbstractSpillingHandler[Result]):
    """Writes each record to the spill of its new owner, if that is one of `subtasks`."""

    recover = NativeHandler.recover
    _lanes: LaneTable | None

    def _open(
        self,
        directory: StrPath,
        gates: dict[int, GateSpec],
        rescale: Rescale,
        subtasks: range,
        origins: Mapping[str, Origin],
        options: WriteOptions,
        block_size: int,
    ) -> None:
        self._subtasks = subtasks
        writer = SpillWriter(directory, origins, gate_entries(gates, rescaled=True), options, block_size)
        self._own(writer)
        try:
            self._lanes = LaneTable(Routing(gates, rescale, subtasks, writer.encoders, options.quota))
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        self._begin()

    def _take(self, channel: tuple[int, int], buffer: "Buffer", old_subtask: int | None) -> None:
        lanes = self._lanes or self._require_lanes()
        try:
            lane = lanes.by_source.get((channel, old_subtask))  # without a call, which would slow small buffers down
        except TypeError:  # unhashable, such as a list
            lane = None
        lane = lane or lanes.lane(channel, old_subtask)
        try:
            lane.feed(buffer)
        except ElementError as error:
            raise locate(error, channel, old_subtask) from None

    def _run_routing(self, work: Callable[[Routing], T]) -> T:
        return self._guarded(lambda: work(self._require_lanes().routing))

    def _require_lanes(self) -> LaneTable:
        lanes = self._lanes  # before the check, since another thread's close() takes them away
        self._require_open()
        assert lanes
        return lanes

    def _end_input(self) -> None:
        self._require_lanes().end()

    def _detach(self) -> None:
        self._lanes = None


def run_routing(handler: RoutingHandler[Any], work: Callable[[Routing], T]) -> T:
    """The one door to a handler's routing. `work` runs under the rules of `recover`: an error ends the handler."""
    return handler._run_routing(work)  # noqa: SLF001


def origins_of(
    ownership: Ownership, subtasks: Iterable[int], checkpoint_id: int | None, operator: str | None
) -> list[Origin]:
    """Whose the spills of these subtasks are, as their manifests hold it."""
    counts, owners = (ownership.parallelism, ownership.max_parallelism), owners_checksum(ownership.table)
    return [
        Origin(
            subtask, *counts, checkpoint_id, operator, tuple(ownership.groups_of(subtask)) if owners else None, owners
        )
        for subtask in subtasks
    ]


def gate_entries(gates: dict[int, GateSpec], *, rescaled: bool) -> dict[int, GateEntry]:
    """The gates as a manifest holds them. With `rescaled`, the spill's channels are those of the new senders."""
    entries = {}
    for number, gate in gates.items():
        check_channel((number, 0))
        old_senders, new_senders = gate.senders or (None, None)
        entries[number] = GateEntry(
            type=gate.type,
            key=gate.key,
            key_as=gate.stored_key_as,
            partitioner=gate.partitioner,
            senders=new_senders if rescaled else old_senders,
            unnamed_key=gate.lacks_key or (gate.is_keyed and not gate.key),
            hash=gate.hash,
        )
    return entries
