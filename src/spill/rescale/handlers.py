"""The handlers: buffers in, spills out."""

from typing import TypedDict, Unpack

from spill._segment import NativeVerbatimHandler
from spill.errors import UsageError
from spill.files.disk import StrPath
from spill.records.gate import Gates, gates_by_number
from spill.records.keys import MAX_PARALLELISM, check_parallelism
from spill.records.owners import Owners, Ownership
from spill.rescale.base_handlers import AbstractSpillingHandler, RoutingHandler, gate_entries, origins_of
from spill.rescale.handover import Handover
from spill.rescale.ownership import Rescale
from spill.rescale.routing import ChannelStateFilteringHandler, check_subtask, filter_spec_of, routable
from spill.store.directory import subtask_name
from spill.store.manifest import BLOCK_SIZE, Origin
from spill.store.state import FetchedChannelState
from spill.store.writer import SpillWriter, WriteOptions

# The memory for the open blocks of a fan-out, all subtasks together.
POOL_SIZE = 32 << 20
# The most subtasks that `rescale` writes in one pass.
WIDEST_PASS = 1024


class Options(TypedDict, total=False):
    durable: bool
    compression: str | None
    max_file_size: int
    max_bytes: int | None


class SpillingNoFilteringHandler(NativeVerbatimHandler, AbstractSpillingHandler[FetchedChannelState]):
    """Writes buffers to a spill as they come, without looking into them.

    The arguments from `gates` to `owners` only go into the manifest, where readers and later rescales find them.

    Args:
        directory: Where the spill goes. It is created if need be, and what is left there of a spill that was not
            durable is removed.
        gates: The type and key of each of the operator's inputs, as a list or as a dict by gate number.
        subtask: The subtask that the buffers belong to.
        parallelism: How many subtasks its operator has.
        max_parallelism: The operator's count of key groups.
        checkpoint_id: The checkpoint's number, so that a set of spills from different checkpoints is refused.
        operator: The operator's name or id, so that a set of spills from different operators is refused.
        owners: The subtask of each key group, as a list or a dict, if the subtasks do not own Flink's ranges. It
            needs `subtask`, `parallelism` and `max_parallelism`.
        **options: Any of the following.
        durable: If true, `finish()` syncs the spill to disk, and it stays until `discard()`. By default it is removed
            once its state and all its readers are closed.
        compression: `"zstd"` compresses each block. The default is None.
        max_file_size: Once a file has this many bytes before compression, the next segment starts a new one. The
            default is 64 MiB.
        max_bytes: The most bytes of data. One more raises `QuotaError`. The default is no limit.

    Raises:
        LockedError: The directory is being written, or a spill that is not durable lives there.
        OutputExistsError: The directory holds a durable spill.
    """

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
        owners: Owners | None = None,
        **options: Unpack[Options],
    ) -> None:
        if max_parallelism is not None:
            max_parallelism = check_parallelism("max_parallelism", max_parallelism)
        if parallelism is not None:
            most = max_parallelism if owners is None else None
            parallelism = check_parallelism("parallelism", parallelism, most or MAX_PARALLELISM)
        if subtask is not None:
            subtask = check_subtask("subtask", subtask, parallelism or MAX_PARALLELISM)
        if owners is None:
            origin = Origin(subtask, parallelism, max_parallelism, checkpoint_id, operator)
        elif subtask is None or parallelism is None or max_parallelism is None:
            raise UsageError("`owners=` needs `subtask=`, `parallelism=` and `max_parallelism=`")
        else:
            (origin,) = origins_of(
                Ownership.of(parallelism, max_parallelism, owners), [subtask], checkpoint_id, operator
            )
        settings = WriteOptions(**options)
        entries = gate_entries(gates_by_number(gates), rescaled=False)
        writer = SpillWriter(directory, {"": origin}, entries, settings)
        self._own(writer)
        self._attach(writer.encoders[0], settings.quota)

    def _end_input(self) -> None:
        """Any bytes are complete."""

    def _result(self, states: list[FetchedChannelState]) -> FetchedChannelState:
        return states[0]


class SpillingWithFilteringHandler(RoutingHandler[FetchedChannelState]):
    """Writes one new subtask's spill: of the old subtasks' buffers, the whole records that it owns after a rescale.

    For the other arguments and the errors, see `SpillingNoFilteringHandler`.

    Args:
        directory: Where the spill goes.
        filter: The gates, the rescale, and the subtask whose records are kept.
    """

    def __init__(
        self,
        directory: StrPath,
        filter: ChannelStateFilteringHandler,
        *,
        checkpoint_id: int | None = None,
        operator: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        gates, rescale, subtask = filter_spec_of(filter)
        subtasks = range(subtask, subtask + 1)
        (origin,) = origins_of(Handover(rescale).new, subtasks, checkpoint_id, operator)
        self._open(directory, gates, rescale, subtasks, {"": origin}, WriteOptions(**options), BLOCK_SIZE)

    def _result(self, states: list[FetchedChannelState]) -> FetchedChannelState:
        return states[0]


class SpillingFanOutHandler(RoutingHandler[dict[int, FetchedChannelState]]):
    """Writes the spills of many new subtasks in one pass over the old subtasks' buffers.

    `finish()` returns the spills by subtask, and `max_bytes` counts them all together. For the other arguments and
    the errors, see `SpillingNoFilteringHandler`.

    Args:
        directory: Gets a directory `subtask-N` for each new subtask.
        gates: The type and key of each of the operator's inputs, as a list or as a dict by gate number.
        rescale: The operator's old and new subtasks.
        subtasks: The new subtasks to write. The default is all.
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
        specs = routable(gates, rescale)
        subtasks = range(rescale.new) if subtasks is None else _check_subtasks(subtasks, rescale.new)
        names = map(subtask_name, subtasks)
        origins = dict(zip(names, origins_of(Handover(rescale).new, subtasks, checkpoint_id, operator), strict=True))
        block_size = _block_size(rescale, subtasks)
        self._open(directory, specs, rescale, subtasks, origins, WriteOptions(**options), block_size)

    def _result(self, states: list[FetchedChannelState]) -> dict[int, FetchedChannelState]:
        return dict(zip(self._subtasks, states, strict=True))


def _check_subtasks(subtasks: object, parallelism: int) -> range:
    if isinstance(subtasks, range) and subtasks.step == 1 and 0 <= subtasks.start < subtasks.stop <= parallelism:
        return subtasks
    raise UsageError(f"subtasks must be a range within range({parallelism}), not {subtasks!r:.80}")


def _block_size(rescale: Rescale, subtasks: range) -> int:
    """Equal shares of the pool, so that a subtask's bytes do not depend on which others are written beside it."""
    shares = max(len(subtasks), min(rescale.new, WIDEST_PASS))
    return min(BLOCK_SIZE, POOL_SIZE // shares)
