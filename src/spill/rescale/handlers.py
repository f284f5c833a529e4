"""The handlers: buffers in, spills out."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Generic, TypedDict, TypeVar, Unpack

from spill._segment import NativeVerbatimHandler, check_channel
from spill.errors import ElementError, UsageError
from spill.files.disk import StrPath
from spill.records.gate import Gates, gates_by_number
from spill.records.keys import MAX_PARALLELISM, check_parallelism
from spill.records.open_layouts import warn_if_open
from spill.records.spec import GateSpec
from spill.rescale._filter import Lane
from spill.rescale.ownership import Rescale
from spill.rescale.routing import ChannelStateFilteringHandler, Routing, check_subtask, routable
from spill.runtime._lifetime import Finalizer
from spill.runtime.closing import Closing
from spill.store._handler import NativeHandler
from spill.store.channel import ChannelInfo
from spill.store.directory import subtask_name
from spill.store.manifest import BLOCK_SIZE, GateEntry, Origin
from spill.store.state import FetchedChannelState
from spill.store.writer import SpillWriter, WriteOptions

if TYPE_CHECKING:
    from typing_extensions import Buffer

POOL_SIZE = 32 << 20
Result = TypeVar("Result")


class Options(TypedDict, total=False):
    durable: bool
    compression: str | None
    max_file_size: int
    max_bytes: int | None


class AbstractSpillingHandler(NativeHandler, Closing, Generic[Result]):
    """`recover` takes buffers from one thread at a time, and writes them to a directory that the handler locks.

    Closing or dropping it before `finish()` removes what was written. So does any error in `recover`, a refused
    buffer or an interrupt too, and `finish()` cannot succeed after one.
    """

    @abstractmethod
    def recover(self, channel: tuple[int, int], buffer: "Buffer", old_subtask: int | None = None) -> None:
        """Take a channel's next buffer. The bytes are copied, so the caller may reuse it."""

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
        self._finalizer = Finalizer(partial(writer.abort, alone=True))

    def finish(self) -> Result:
        """Complete the spill. The caller owns the result, and must close it."""
        begun: list[SpillWriter] = []
        try:
            return self._alone(partial(self._finish, begun), finishing=True)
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
        result = self._result(writer.finish(self._seal))
        self._finalizer.cancel()
        return result

    def close(self) -> None:
        self._end("it is closed")
        if writer := self._writer:
            self._detach()
            writer.abort()
            self._finalizer.cancel()
            self._writer = None


class SpillingNoFilteringHandler(NativeVerbatimHandler, AbstractSpillingHandler[FetchedChannelState]):
    """Writes buffers as they come. The gates and the owner, if given, only go into the manifest."""

    def __init__(
        self,
        directory: StrPath,
        *,
        gates: Gates | None = None,
        subtask: int | None = None,
        parallelism: int | None = None,
        max_parallelism: int | None = None,
        checkpoint_id: int | None = None,
        operator: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if max_parallelism is not None:
            check_parallelism("max_parallelism", max_parallelism)
        if parallelism is not None:
            check_parallelism("parallelism", parallelism, max_parallelism or MAX_PARALLELISM)
        if subtask is not None:
            subtask = check_subtask("subtask", subtask, parallelism or MAX_PARALLELISM)
        origin = Origin(subtask, parallelism, max_parallelism, checkpoint_id, operator)
        settings = WriteOptions(**options)
        writer = SpillWriter(directory, {"": origin}, _entries(gates_by_number(gates), rescaled=False), settings)
        self._own(writer)
        self._attach(writer.encoders[0], settings.quota)

    def _end_input(self) -> None:
        """Any bytes are complete."""

    def _result(self, states: list[FetchedChannelState]) -> FetchedChannelState:
        return states[0]


class _RoutingHandler(AbstractSpillingHandler[Result]):
    recover = NativeHandler.recover

    def _open(
        self,
        directory: StrPath,
        gates: dict[int, GateSpec],
        rescale: Rescale,
        subtasks: range,
        origins: Mapping[str, Origin],
        options: Options,
        block_size: int,
    ) -> None:
        settings = WriteOptions(**options)
        self._rescale = rescale
        self._subtasks = subtasks
        # With more old subtasks, the check of each record's owner finds a key that is read from the wrong bytes.
        self._unchecked = dict(gates) if rescale.old == 1 < rescale.new else {}
        self._lanes: dict[tuple[tuple[int, int], int | None], Lane] = {}
        writer = SpillWriter(directory, origins, _entries(gates, rescaled=True), settings, block_size)
        self._own(writer)
        try:
            self._routing: Routing | None = Routing(gates, rescale, subtasks, writer.encoders, settings.quota)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        self._begin()

    def _take(self, channel: tuple[int, int], buffer: "Buffer", old_subtask: int | None) -> None:
        """Only an old parallelism of 1 can leave `old_subtask` out."""
        try:
            lane = self._lanes.get((channel, old_subtask))
        except TypeError:  # unhashable, such as a list
            lane = None
        lane = lane or self._lane(channel, old_subtask)
        try:
            lane.feed(buffer)
        except ElementError as error:
            raise error.located(_describe(channel, old_subtask)) from None

    def _lane(self, channel: tuple[int, int], old_subtask: int | None) -> Lane:
        routing = self._require_routing()
        if old_subtask is None and self._rescale.old > 1:
            raise UsageError("recover() needs old_subtask: the subtask whose checkpoint held this buffer")
        source = 0 if old_subtask is None else check_subtask("old_subtask", old_subtask, self._rescale.old)
        key = ChannelInfo(*check_channel(channel)), source
        if key not in self._lanes:
            self._lanes[key] = routing.lane(*key)
            if (gate := self._unchecked.pop(key[0].gate, None)) and gate.is_keyed:
                warn_if_open(key[0].gate, gate)
        return self._lanes[key]

    def _require_routing(self) -> Routing:
        self._require_open()
        assert self._routing
        return self._routing

    def _end_input(self) -> None:
        for (channel, old_subtask), lane in self._lanes.items():
            try:
                lane.end()
            except ElementError as error:
                raise error.located(_describe(channel, old_subtask)) from None

    def _detach(self) -> None:
        self._lanes, self._routing = {}, None


class SpillingWithFilteringHandler(_RoutingHandler[FetchedChannelState]):
    """Writes the whole records that `filter` keeps."""

    def __init__(
        self,
        directory: StrPath,
        filter: ChannelStateFilteringHandler,
        *,
        checkpoint_id: int | None = None,
        operator: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(filter, ChannelStateFilteringHandler):
            raise UsageError(f"expected a ChannelStateFilteringHandler, not {filter!r:.80}")
        rescale, subtask = filter._rescale, filter._subtask
        origin = Origin(subtask, rescale.new, rescale.max_parallelism, checkpoint_id, operator)
        self._open(directory, filter._gates, rescale, range(subtask, subtask + 1), {"": origin}, options, BLOCK_SIZE)

    def _result(self, states: list[FetchedChannelState]) -> FetchedChannelState:
        return states[0]


class SpillingFanOutHandler(_RoutingHandler[dict[int, FetchedChannelState]]):
    """Reads once, and writes `subtask-N` under `directory` for every new subtask, or for the range `subtasks`.

    `finish()` returns the spills by subtask. `max_bytes` counts them all together.
    """

    def __init__(
        self,
        directory: StrPath,
        gates: Gates,
        rescale: Rescale,
        *,
        subtasks: range | None = None,
        checkpoint_id: int | None = None,
        operator: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        numbered = routable(gates, rescale)
        if subtasks is None:
            subtasks = range(rescale.new)
        if not (
            isinstance(subtasks, range) and subtasks.step == 1 and 0 <= subtasks.start < subtasks.stop <= rescale.new
        ):
            raise UsageError(f"subtasks must be a range within range({rescale.new}), not {subtasks!r:.80}")
        origins = {
            subtask_name(subtask): Origin(subtask, rescale.new, rescale.max_parallelism, checkpoint_id, operator)
            for subtask in subtasks
        }
        self._open(directory, numbered, rescale, subtasks, origins, options, _share_of_pool(rescale, subtasks))

    def _result(self, states: list[FetchedChannelState]) -> dict[int, FetchedChannelState]:
        return dict(zip(self._subtasks, states, strict=True))


# The most subtasks that `rescale` writes in one pass.
WIDEST_PASS = 1024


def _share_of_pool(rescale: Rescale, subtasks: range) -> int:
    """Equal shares, so that a subtask's bytes do not depend on which others are written beside it."""
    return min(BLOCK_SIZE, POOL_SIZE // max(len(subtasks), min(rescale.new, WIDEST_PASS)))


def _describe(channel: tuple[int, int], old_subtask: int | None) -> str:
    return f"{ChannelInfo(*channel)} of old subtask {old_subtask or 0}"


def _entries(gates: dict[int, GateSpec], *, rescaled: bool) -> dict[int, GateEntry]:
    for number in gates:
        check_channel((number, 0))
    return {
        number: GateEntry(
            gate.type,
            gate.key,
            gate.key_as if gate.key else None,
            gate.partitioner,
            gate.senders and gate.senders[rescaled],
            unnamed_key=gate.lacks_key or (gate.is_keyed and not gate.key),
        )
        for number, gate in gates.items()
    }
