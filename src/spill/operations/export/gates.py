"""One gate's records as columns."""

import logging
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import NamedTuple

import pyarrow as pa

from spill.errors import ElementError
from spill.operations.export.big_numbers import BigNumbers
from spill.operations.reading.batches import Batch
from spill.records.forms.arrow._exporting import BuiltArray, schema_capsule
from spill.records.forms.arrow._gathering import ArrowStream
from spill.records.forms.arrow.fallbacks import fallbacks_in
from spill.records.forms.arrow.tables import BATCH_SIZE, ROW_KIND, ArrowBatch, TableLayout
from spill.records.spec import GateSpec
from spill.runtime.caching import cached_property
from spill.scan._tally import Tally
from spill.sources.places import Place
from spill.sources.resolved import ResolvedGate

log = logging.getLogger("spill")
# By the first letter of the format.
_FALLBACK_NAMES = {"+": "a list of pairs", "t": "microseconds", "u": "text"}


class Rows(NamedTuple):
    """A batch's values. `errors` has the cause for each record that has none, by its index."""

    columns: list[pa.Array | pa.ChunkedArray]
    errors: Mapping[int, str]
    row_kinds: pa.Array | pa.ChunkedArray | None = None


class GateColumns(ABC):
    """It is shown every batch in `survey`, and then again unless `settle` says that its `fields` are final."""

    def __init__(self, gate: ResolvedGate) -> None:
        self.gate = gate
        # That of one of its channels, if any has records.
        self.place: Place | None = None
        self.fields: list[pa.Field] = []
        self.has_errors = False
        self.has_row_kind = False

    @abstractmethod
    def survey(self, batch: Batch) -> None: ...

    @abstractmethod
    def settle(self) -> bool: ...

    @abstractmethod
    def rows_of(self, batch: Batch) -> Rows: ...


class UntypedColumns(GateColumns):
    def survey(self, batch: Batch) -> None:
        """It has no fields, whatever the records hold."""

    def settle(self) -> bool:
        if self.place:
            log.warning(
                "%s has no type, so its rows have only _text and _element: give `jar=`, `plan=`, `job=` or `gates=`",
                self.gate.title,
            )
        return True

    def rows_of(self, batch: Batch) -> Rows:
        return Rows([], {})


class NativeColumns(GateColumns):
    """Those that `read_arrow` gives. But a sound record that they cannot hold is a row with an error."""

    def __init__(self, gate: ResolvedGate, spec: GateSpec) -> None:
        super().__init__(gate)
        # Rows that were once exported may have their kind as a field.
        self.has_row_kind = spec.has_row_kind and all(
            column.name != ROW_KIND for column in spec.value_type.arrow_type().children
        )
        self._own = (ROW_KIND,) if self.has_row_kind else ()
        self._spec = spec
        self._untried = fallbacks_in(spec.value_type)
        self._formats: dict[str, str] = {}
        self._misfits: set[str] = set()
        self._layout = self._new_layout()
        self._big_numbers = BigNumbers(spec.value_type)

    def _new_layout(self) -> TableLayout:
        return TableLayout(self._spec.value_type, self._own, self._formats)

    @cached_property
    def _schema(self) -> pa.Schema:
        """Once it is settled."""
        native = pa.schema(SimpleNamespace(__arrow_c_schema__=partial(schema_capsule, self._layout.type)))
        return self._big_numbers.typed(native)

    def survey(self, batch: Batch) -> None:
        parts, errors = self._gather(batch, self._misfits)
        self.has_errors |= bool(errors or self._misfits)
        if self._big_numbers:
            # Where misfits are only noted, the arrays are not valid.
            for part in self._gather(batch, None)[0] if self._misfits else parts:
                self._big_numbers.survey(pa.record_batch(part))

    def settle(self) -> bool:
        changes = {path: self._untried[path].pop(0) for path in sorted(self._misfits) if self._untried.get(path)}
        if changes:
            self._formats |= changes
            self._layout = self._new_layout()
            self._misfits.clear()
            self.has_errors = False
            return False
        for path, format in self._formats.items():
            field, kind = f"field {path}" if path else "the value", _FALLBACK_NAMES[format[0]]
            log.warning("%s: %s does not fit its usual column, and comes as %s", self.gate.title, field, kind)
        self.fields = list(self._schema)[: len(self._schema) - len(self._own)]
        return True

    def rows_of(self, batch: Batch) -> Rows:
        parts, errors = self._gather(batch, None)
        tables = [pa.table(part).cast(self._schema) for part in parts]
        table = pa.concat_tables(tables) if tables else self._schema.empty_table()
        if errors:
            places = iter(range(len(table)))
            table = table.take(pa.array([None if at in errors else next(places) for at in range(len(batch))], "int32"))
        return Rows(table.columns[: len(self.fields)], errors, table.columns[-1] if self.has_row_kind else None)

    def _gather(self, batch: Batch, misfits: set[str] | None) -> tuple[list[ArrowBatch], dict[int, str]]:
        arrays: list[BuiltArray] = []
        errors = {}
        gatherer = self._layout.gatherer(self._spec.keyless_plan, BATCH_SIZE, arrays.append, misfits)
        data = memoryview(b"".join(batch.elements))
        starts = list(accumulate(map(len, batch.elements), initial=0))
        index = 0
        while index < len(batch):
            try:
                ArrowStream(gatherer, 0, 0).feed(data[starts[index] :])
                break
            except ElementError as report:
                index = bisect_left(starts, starts[index] + report.offset)
                self._require_sound(batch, index)
                errors[index] = report.cause
                index += 1
        gatherer.flush()
        return [ArrowBatch(self.gate.number, self._layout.type, array) for array in arrays], errors

    def _require_sound(self, batch: Batch, index: int) -> None:
        """A record that does not fit its type shows that the type is wrong, and so may be all other values."""
        tally = Tally(self._spec.keyless_plan)
        tally.feed(batch.elements[index])
        if tally.reports:
            raise batch.origins[index].located(batch.offsets[index], tally.reports[0]) from None
