"""Short ways to write and read spills."""

from collections import defaultdict

from spill import Gate, SpillingFanOutHandler, SpillingNoFilteringHandler
from spill.records.forms._lines import LineStream
from spill.records.forms._text import Text
from spill.records.gate import spec_of
from support import twin


def write(directory, buffers, **options):
    """Spill `(gate, channel, buffer)`s verbatim, and return the state."""
    with SpillingNoFilteringHandler(directory, **options) as handler:
        for gate, channel, buffer in buffers:
            handler.recover((gate, channel), buffer)
        return handler.finish()


def segments(reader):
    """Read all that is left as `(gate, channel, body)`s, and close the reader."""
    with reader:
        return [(*segment.channel, segment.read()) for segment in reader]


def joined(pairs):
    channels = defaultdict(bytes)
    for channel, data in pairs:
        channels[channel] += data
    return dict(channels)


def by_channel(state):
    """Read a state into a dict from channel to bytes, and close it."""
    with state:
        return joined(((gate, channel), body) for gate, channel, body in segments(state.reader()))


def fan_out(directory, gates, rescale, buffers, **options):
    """Route `(gate, channel, old_subtask, buffer)`s, and return what `twin.route` does."""
    with SpillingFanOutHandler(directory, gates, rescale, **options) as handler:
        for gate, channel, old_subtask, buffer in buffers:
            handler.recover((gate, channel), buffer, old_subtask)
        return [by_channel(state) for state in handler.finish().values()]


def native(gate: twin.Gate) -> Gate:
    key = gate.key and [".".join(map(str, path)) or "*" for path in gate.key]
    return Gate(
        str(gate.type), key, key_as=gate.key_as, partitioner=gate.partitioner, senders=gate.senders, hash=gate.hash
    )


def printed(type_, buffers, *, raw=False, control=False, needles=(), address=None):
    """What the JSON kernel writes for the buffers of gate 0, channel 0."""
    out, gate = Text(), type_ if isinstance(type_, Gate) else Gate(str(type_))
    stream = LineStream(out, spec_of(gate).plan, b'{"gate": 0, "channel": 0', address, raw, control, needles, None)
    for buffer in buffers:
        stream.feed(buffer)
    stream.end()
    return out.take().decode()
