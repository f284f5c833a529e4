"""Which records `cat` and `export` give, and what the user must know of those that they leave out."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from numbers import Number

from spill.arguments import plain_integer
from spill.errors import ElementError, SpillError, UsageError
from spill.operations.reading.batches import Batch, read_batches
from spill.operations.reading.contains import TextSearch
from spill.operations.reading.lines import LineStyle
from spill.operations.reading.where import Where
from spill.records.elements import value_bytes
from spill.records.forms._text import Text
from spill.records.job_code import Thrown
from spill.scan.bundles import Channel
from spill.sources.inputs import AnyInput
from spill.sources.places import inputs_to_read
from spill.sources.source import Source, warn_of_doubts

log = logging.getLogger("spill")
_PLAIN_STYLE = LineStyle()


class Selectors:
    """A record must pass each of them. Call `prepare`, then read, and then call `finish`."""

    def __init__(
        self,
        subtasks: Collection[int] | None,
        channels: Collection[int] | None,
        contains: str | None,
        where: str | Sequence[str] | None,
    ) -> None:
        self.where = Where(where)
        self.text = TextSearch(contains)
        self._subtasks = _numbers("subtasks", subtasks)
        self._channels = _numbers("channels", channels)
        self._found_channel = False

    def prepare(self, source: Source) -> list[AnyInput]:
        """Give the inputs to read."""
        inputs = inputs_to_read(source)
        warn_of_doubts(source, inputs, uses_values=True)
        _require_subtasks(inputs, self._subtasks)
        self.where.prepare(inputs)
        return inputs

    def wants_channel(self, subtask: int, channel: Channel) -> bool:
        if self._subtasks is not None and subtask not in self._subtasks:
            return False
        if self._channels is not None and channel[1] not in self._channels:
            return False
        self._found_channel = True
        return True

    def batches(
        self,
        source: Source,
        operator_input: AnyInput,
        *,
        style: LineStyle = _PLAIN_STYLE,
        on_read: Callable[[int], None] = lambda size: None,
    ) -> Iterator[Batch]:
        """Text is looked for in what `style` prints. A search leaves out the elements that are no records."""
        control = style.control and not (self.text.text or self.where.is_given)
        for batch in self.unsearched_batches(source, operator_input, control=control, on_read=on_read):
            misfit = None
            if self.where.is_given:
                misfit = _narrow(batch, self.where.verdicts(operator_input, batch))
            if self.text.text:
                misfit = _narrow(batch, self._holding_text(batch, style)) or misfit
            if batch:
                yield batch
            if misfit:
                raise misfit

    def unsearched_batches(
        self, source: Source, operator_input: AnyInput, *, control: bool = False, on_read: Callable[[int], None]
    ) -> Iterator[Batch]:
        """All that `batches` chooses from."""

        def is_wanted(subtask: int, channel: Channel) -> bool:
            return self.wants_channel(subtask, channel) and self.where.searches(operator_input, channel[0])

        return read_batches(source, operator_input, is_wanted, control=control, on_read=on_read)

    def _holding_text(self, batch: Batch, style: LineStyle) -> Iterator[bool]:
        if batch.code:
            for element, text in zip(batch.elements, batch.texts(named=style.named), strict=True):
                is_thrown, value = isinstance(text, Thrown), value_bytes(element)
                printed = text if isinstance(text, bytes) else b""
                needles = self.text.needles_for(None if is_thrown else batch.gate.spec)
                yield any(needle in value or needle in printed for needle in needles)
            return
        out, spec = Text(), batch.gate.typed_spec
        stream = style.stream(out, spec, b"", needles=self.text.needles_for(spec))
        for origin, offset, element in batch:
            try:
                stream.feed(element)
            except ElementError as report:
                raise origin.located(offset, report) from None
            yield bool(out.take())

    def finish(self, path: str, *, found: bool) -> None:
        if not self._found_channel and (self._subtasks is not None or self._channels is not None):
            log.warning("%s has nothing in flight for that `subtasks=` and `channels=`", path)
        self.where.finish()
        if self.where.has_matched or not self.where.is_given:
            self.text.warn(found=found)


def _narrow(batch: Batch, verdicts: Iterator[bool]) -> SpillError | None:
    """An error is handed back, since the records before it are still due."""
    wanted: list[bool] = []
    try:
        for verdict in verdicts:
            wanted.append(verdict)
    except SpillError as error:
        return error
    finally:
        batch.keep(wanted)
    return None


def _numbers(name: str, given: Collection[int] | None) -> Collection[int] | None:
    """Text would match no number, and look as if nothing were in flight. A range may be too long for a set."""
    if given is None or isinstance(given, range):
        return given
    numbers = set(map(plain_integer, given))
    if isinstance(given, str) or not all(isinstance(number, Number) for number in numbers):
        raise UsageError(f"`{name}=` takes a collection of numbers, not {given!r:.80}")
    return numbers


def _require_subtasks(inputs: Sequence[AnyInput], subtasks: Collection[int] | None) -> None:
    """Among several operators, a subtask may be one that only some have."""
    if subtasks and len(inputs) == 1:
        parallelism = inputs[0].receiver.parallelism
        highest = max(subtasks[0], subtasks[-1]) if isinstance(subtasks, range) else max(subtasks)
        if parallelism and highest >= parallelism:
            raise UsageError(f"there is no subtask {highest}: the parallelism is {parallelism}")
