"""Makes a `Policy` of a session, once its graph is known to match its metadata."""

import attrs
from gymnasium.spaces import Discrete

from relayrl_core.data.layout import Layout, Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import ModelError
from relayrl_core.model.backend import Session
from relayrl_core.model.head import Head
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.policy import Policy
from relayrl_core.model.runner import Runner

_RESTORE = "Restore the metadata that came with this model."


def open_policy(
    session: Session, metadata: Metadata, version: int, seen: Space | None, acted: Space | None
) -> Policy:
    meaning = metadata.meaning
    assert meaning is not None
    if not session.outputs:
        raise ModelError("the graph has no output. Export it again.")
    # A graph that scores candidates has an output of free width, and may act in spaces with another number of them.
    if session.outputs[0].shape == (None, None) and seen is not None and isinstance(acted, Discrete):
        if acted != meaning.spaces.action or Layout(seen).candidates:
            meaning = attrs.evolve(meaning, spaces=Spaces(seen, acted))
        metadata = attrs.evolve(metadata, meaning=meaning, output_shape=(1, int(acted.n)))
    ports = {port.name: port for port in session.inputs}
    layout, inputs = Layout(meaning.spaces.observation, "input"), {}
    for path, leaf in layout.leaves.items():
        if (port := ports.get(name := layout.name(path))) is None or not port.fits((1, *leaf.shape)):
            raise ModelError(
                f'the metadata\'s spaces need an input "{name}" of shape {leaf.shape}, '
                f"and the graph has none. {_RESTORE}"
            )
        inputs[path] = port
    if "" in inputs:
        inputs[""].check("input", metadata.input_dtype, metadata.input_shape)
    runner = Runner(session, metadata, inputs, ports.get("mask"), session.outputs[0])
    if meaning.carry_size != runner.carry_size:
        raise ModelError(
            f"the metadata gives carry_size {meaning.carry_size}, but the graph's is {runner.carry_size}. {_RESTORE}"
        )
    actions, head = meaning.spaces.actions, Head(meaning.spaces.actions, meaning.head)
    best = [runner.first_output, *map(actions.name, actions.leaves)]
    outputs = {port.name for port in session.outputs}
    drawing = [runner.first_output, *["distribution"] * bool(head.parameters or "distribution" in outputs)]
    if missing := {*best, *drawing} - outputs:
        raise ModelError(
            f"the metadata needs the outputs {', '.join(sorted(missing))}, which the graph lacks. {_RESTORE}"
        )
    policy = Policy(
        runner, meaning.spaces, head, version, best, drawing, meaning.epsilon, meaning.noise_correlation
    )
    return attrs.evolve(policy, has_history=meaning.history > 0).tried_out(metadata.output_shape)
