"""Reads a channel record by record, and takes out those that match."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from types import MappingProxyType

from spill.errors import ElementError
from spill.flink.channels import ChannelBundle
from spill.operations.reading.batches import job_code_of
from spill.operations.repair.dropped_log import DroppedLog
from spill.operations.repair.matcher import ChannelMatcher
from spill.operations.repair.removals import Removals, first_bytes
from spill.operations.repair.replacements import OldRecord, Replacement
from spill.records._elements import Splitter
from spill.records.elements import is_record, value_bytes
from spill.scan.bundles import locate_error
from spill.sources.resolved import ResolvedGate

_BATCH_BYTES = 1 << 18


class EveryRecord:
    replacements: Mapping[int, Replacement] = MappingProxyType({})

    def verdicts(self, records: Sequence[tuple[int, bytes]]) -> list[bool]:
        return [True] * len(records)


def drop_matches(
    bundle: ChannelBundle,
    gate: ResolvedGate,
    matcher: ChannelMatcher | EveryRecord,
    removals: Removals,
    dropped_log: DroppedLog,
    advance: Callable[[int], None],
) -> list[OldRecord]:
    """Return those that are to be replaced. They are not logged yet."""
    code, to_replace = job_code_of(gate), []
    try:
        for batch in _batches(records_of(bundle, removals.end_of(bundle), advance)):
            verdicts = matcher.verdicts(batch)
            dropped = [value_bytes(element) for _, element in compress(batch, verdicts)] if code else []
            texts = iter(code.texts(dropped) if code and dropped else ())
            for (offset, element), matches in zip(batch, verdicts, strict=True):
                if matches and (replacement := matcher.replacements.get(offset)):
                    removals.take_out(bundle, offset, len(element))
                    to_replace.append(OldRecord(replacement, bundle, offset, element, next(texts, None)))
                    dropped_log.updates.gap()
                elif matches:
                    removals.drop(bundle, offset, len(element))
                    dropped_log.write_record(bundle, gate, offset, element, next(texts, None))
                else:
                    dropped_log.updates.gap()
    except ElementError as report:
        raise locate_error(bundle, bundle.channel, report) from None
    dropped_log.updates.gap()
    return to_replace


def _batches(records: Iterator[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    """The job's code takes many records in one call."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record[1])
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def records_of(
    bundle: ChannelBundle, end: int, advance: Callable[[int], None] | None = None
) -> Iterator[tuple[int, bytes]]:
    """The offset and the element of each record before `end`."""
    return ((offset, element) for offset, element in elements_of(bundle, end, advance) if is_record(element))


def elements_of(
    bundle: ChannelBundle, end: int, advance: Callable[[int], None] | None = None
) -> Iterator[tuple[int, bytes]]:
    found: list[tuple[int, bytes]] = []
    splitter = Splitter(found)
    for data in first_bytes(bundle.payloads(), end):
        splitter.feed(data)
        yield from found
        found.clear()
        if advance:
            advance(len(data))
    if bundle.complete:
        splitter.end()
