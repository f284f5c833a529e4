"""One gate's channels are found without passing those of all the others."""

import pytest
from support.checkpoints import Operator, write_checkpoint

from spill import Gate, operations
from spill.sources.opening import open_source

GATE = Gate("long", key="*")


@pytest.mark.parametrize("kind", ["checkpoint", "spills"])
def test_a_gate_has_its_own_channels_and_no_other_is_asked_about(kind, tmp_path):
    held = {(0, gate, sender): GATE.encode(10 * gate + sender) for gate in range(5) for sender in range(3)}
    path = write_checkpoint(tmp_path / "job", [Operator("b", input=held)])
    if kind == "spills":
        operations.rescale(path, path := tmp_path / "spills", 1, gates=GATE)
    asked = []
    with open_source(path, {}) as source:
        channels = source.inputs[0].channels
        bundles = channels.of_gate(3).bundles(lambda _, channel: asked.append(channel) or channel[1] != 1)
        found = [(channel, bytes(data)) for bundle in bundles for channel, data in bundle.pieces()]
        assert not list(channels.of_gate(7).bundles())
        assert not list(channels.of_gate(3).of_gate(2).bundles())
    assert asked == [(3, 0), (3, 1), (3, 2)]
    assert found == [((3, sender), held[0, 3, sender]) for sender in (0, 2)]
