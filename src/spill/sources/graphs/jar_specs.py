"""Chooses, for one gate of a jar's job, between our own types and keys and the job's code.

Ours are taken only if every record in flight fits the type. A key is taken only if the selector's code does nothing
but read those fields, which the child has worked out, a sample hashes here as it does there, and every record lies
with its owner.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from spill.errors import ElementError, MismatchError, SpillError, UsageError
from spill.flink.graph.jar.gate_code import GateCode
from spill.flink.graph.jar.messages import KeyForm, Records
from spill.flink.graph.job_graph import Link
from spill.records.elements import value_bytes
from spill.records.gate import PARTITIONERS, Gate, spec_of
from spill.records.job_code import JobKey, Thrown
from spill.records.keys import MAX_PARALLELISM
from spill.records.spec import UNTYPED, GateSpec
from spill.records.types.sql import SqlRow
from spill.scan._tally import Tally
from spill.scan.bundles import Bundle, Channel, feed_bundle
from spill.scan.sampling import sample_records, thinned
from spill.scan.table import ChannelTable
from spill.sources.operators import Receiver
from spill.sources.whole_gate import value_batches

_MOST_SAMPLED = 500
# A serializer that fails on so many records and reads none is not the one that wrote them.
_ENOUGH_TO_REFUTE = 10


def spec_from_jar(
    code: GateCode, link: Link, receiver: Receiver, channels: ChannelTable, *, trusts_sample: bool
) -> GateSpec:
    """`trusts_sample` saves a pass, for a caller that checks each record itself and can start again."""
    sample = [record.held for record in thinned(sample_records(channels, link.gate), _MOST_SAMPLED) if record.held]
    checks = code.check(list(map(value_bytes, sample)))
    readable = [element for element, check in zip(sample, checks, strict=True) if not isinstance(check, Thrown)]
    if len(sample) >= _ENOUGH_TO_REFUTE and not readable:
        assert isinstance(checks[0], Thrown)
        raise MismatchError(
            f"{code.job.path} reads none of the first records of {receiver.gate_title(link.gate)}: {checks[0].cause}. "
            "Give the jar that wrote them, with the Flink options that it had, such as Kryo's registrations"
        )
    choose = partial(chosen_spec, code, link, receiver, readable)
    records = code.job.describe(code.connection)
    spec = choose(records)
    if trusts_sample or isinstance(spec.value_type, SqlRow):  # Flink's serializer takes any bytes for such a row
        return spec
    for bundle in channels.of_gate(link.gate).bundles():
        while not spec.job_code and (misfits := _misfits(spec, link.gate, receiver, bundle)):
            if misfits == {ElementError.KEY}:
                records = Records(records.type, [])
            else:  # the child learns of a POJO's subclasses from the records that it reads
                _show_to_the_code(code, link.gate, bundle)
                learned = code.job.describe(code.connection)
                keys = learned.keys if records.keys else []
                records = Records(None if learned.type == records.type else learned.type, keys)
            spec = choose(records)
    return spec


def chosen_spec(code: GateCode, link: Link, receiver: Receiver, sample: list[bytes], records: Records) -> GateSpec:
    """Before any record but those of `sample` is seen. The job's code must be able to read these."""
    native = _parsed(records.type)
    spec = native or replace(UNTYPED, job_code=code)
    if link.partitioner not in ("hash", "custom"):
        return replace(spec, partitioner=link.partitioner) if link.partitioner in PARTITIONERS else spec
    if native and link.partitioner == "hash" and (keyed := _with_proved_key(native, records.keys, code, sample)):
        return keyed
    key = JobKey(code, receiver.max_parallelism or MAX_PARALLELISM, picks_subtask=link.partitioner == "custom")
    return replace(spec, group_function=key, key_spec=replace(UNTYPED, group_function=key))


def _parsed(type_text: str | None, key: KeyForm | None = None) -> GateSpec | None:
    """None for what our types refuse, such as a recursive schema."""
    with suppress(UsageError):
        if type_text:
            return spec_of(Gate(type_text, key.fields, key_as=key.key_as) if key else Gate(type_text))
    return None


def _misfits(spec: GateSpec, gate: int, receiver: Receiver, bundle: Bundle) -> set[int]:
    """Which of the type and our own key some record contradicts, as the kinds of an `ElementError`."""
    tallies: list[Tally] = []
    groups = receiver.max_parallelism if spec.key_paths else None

    def open_tally(channel: Channel) -> Tally | None:
        if channel[0] != gate:
            return None
        tallies.append(Tally(spec.plan, groups, receiver.groups_of(bundle.subtask)) if groups else Tally(spec.plan))
        return tallies[-1]

    with suppress(SpillError, OSError):  # damage is for the real pass to report
        for _ in feed_bundle(bundle, open_tally):
            pass
    kinds = {report.kind for tally in tallies for report in tally.reports} - {ElementError.DAMAGE}
    return kinds | {ElementError.TYPE for tally in tallies if tally.unreadable}


def _show_to_the_code(code: GateCode, gate: int, bundle: Bundle) -> None:
    with suppress(OSError):  # for the real pass to report
        for values in value_batches(bundle, gate):
            code.check(values)


def _with_proved_key(spec: GateSpec, forms: list[KeyForm], code: GateCode, sample: list[bytes]) -> GateSpec | None:
    groups = code.key_groups(list(map(value_bytes, sample)), MAX_PARALLELISM)
    candidates = [keyed for form in forms if (keyed := _parsed(spec.type, form)) and keyed.open_key is None]
    fitting = [keyed for keyed in candidates if all(map(_is_in_group, [keyed] * len(sample), sample, groups))]
    # Without records, only a selector that leaves one choice says enough.
    return fitting[0] if fitting and (sample or len(forms) == 1) else None


def _is_in_group(spec: GateSpec, element: bytes, group: int | Thrown) -> bool:
    if isinstance(group, Thrown):
        return False
    tally = Tally(spec.plan, MAX_PARALLELISM, range(group, group + 1))
    tally.feed(element)
    return not (tally.reports or tally.unreadable)
