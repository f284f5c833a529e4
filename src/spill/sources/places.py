"""Where a channel's records stand, as `cat` and `export` tell it."""

from typing import NamedTuple

from spill.scan.addresses import address_prefix
from spill.scan.bundles import Channel
from spill.sources.inputs import AnyInput
from spill.sources.operators import Receiver
from spill.sources.source import Source


class Place(NamedTuple):
    """`facts` are in the order in which they are shown, and leave out what is the same for the whole source.

    They are some of operator, sender, partition, subtask, gate and channel. An output that is read alone has a sender
    and a partition, and None for its operator and its gate.
    """

    facts: dict[str, str | int | None]
    # What the addresses of the channel's records start with, or None if records have no addresses here.
    address: str | None


def inputs_to_read(source: Source) -> list[AnyInput]:
    """All whose records can be shown."""
    source.require_readable()
    inputs = [*source.inputs, *source.lone_outputs]
    source.warn_of_unpaired()
    return inputs


def place_of(source: Source, operator_input: AnyInput, subtask: int, channel: Channel) -> Place:
    gate, sender = channel
    if origin := operator_input.sender:
        short_id = source.short_id(Receiver(id=origin.id))
        return Place(
            dict(operator=None, sender=origin.label, partition=gate, subtask=subtask, gate=None, channel=sender),
            short_id and address_prefix(short_id, subtask, gate, sender, is_output=True),
        )
    facts: dict[str, str | int | None] = {}
    if source.has_all_operators:
        facts["operator"] = operator_input.receiver.label
    if source.has_all_subtasks:
        facts["subtask"] = subtask
    short_id = source.short_id(operator_input.receiver)
    address = address_prefix(short_id, subtask, gate, sender) if short_id else None
    return Place(facts | {"gate": gate, "channel": sender}, address)
