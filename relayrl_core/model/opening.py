"""Makes a `Policy` of a session: finds its spaces and outputs, and checks it by running it."""

import math
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array
from relayrl_core.data.layout import Layout, Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import ModelError
from relayrl_core.model.decoding import gives_indices
from relayrl_core.model.fitting import uneven_observation
from relayrl_core.model.head import Head
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.policy import HYBRID, Policy, join_outputs
from relayrl_core.model.recurrent import NEXT_CARRY
from relayrl_core.model.runner import Runner


def open_policy(
    runner: Runner,
    metadata: Metadata,
    version: int,
    action_space: Space | None,
    observed: Layout | None = None,
) -> Policy:
    """Checks the model by running it. `action_space` decodes the output of a bundle from elsewhere."""
    first, meaning = runner.first_output, metadata.meaning
    if meaning is not None:
        spaces, head = meaning.spaces, Head(meaning.spaces.actions, meaning.head)
        best = [first, *map(spaces.actions.name, spaces.actions.leaves)]
        drawing = [first, "distribution"] if head.parameters else [first]
        if missing := {*best, *drawing} - {port.name for port in runner.session.outputs}:
            raise ModelError(
                f"the metadata needs the outputs {', '.join(sorted(missing))}, which the graph lacks. "
                "Restore the metadata that came with this model."
            )
        policy = Policy(
            runner,
            spaces,
            head,
            version,
            meaning.epsilon,
            best,
            drawing,
            correlation=meaning.noise_correlation,
        )
        policy.check_fits(None, action_space, "it is to act in")
    else:
        observations = Layout(_space_of(runner, observed))
        names = [port.name for port in runner.roles.actions]
        boxes = [_box_of(each.shape[1:], each.dtype) for each in runner.run(names, observations.zeros(1))]
        own = boxes[0] if len(boxes) == 1 else gym.Dict(list(zip(HYBRID, boxes, strict=True)))
        spaces = Spaces(observations.space, action_space or own)
        decoder = None if action_space is None else Head(spaces.actions)
        policy = Policy(runner, spaces, decoder, version, 0.0, None, names)
    return attrs.evolve(policy, tried=_try_out(policy, metadata))


def _try_out(policy: Policy, metadata: Metadata) -> dict[str, Array]:
    observations = policy.spaces.observations.zeros(1)
    names = list(dict.fromkeys([*policy.drawing_outputs, *(policy.best_outputs or ())]))
    names += [NEXT_CARRY] * bool(policy.runner.carry_size)
    tried = dict(zip(names, policy.runner.run(names, observations), strict=True))
    results = [tried[name] for name in policy.drawing_outputs]
    stated = metadata.output_shape
    if results[0][0].size not in (math.prod(stated), math.prod(stated[1:])):
        raise ModelError(
            f"the metadata gives output_shape {list(stated)}, but the model returns "
            f"{list(results[0].shape)}. Correct the metadata."
        )
    if policy.head is not None:
        ours = policy.best_outputs is not None
        output = results[-1] if ours else join_outputs(results)
        width = policy.head.logits + policy.head.parameters * (1 + ours)
        if output.size != width and (ours or not gives_indices(policy.head, output)):
            raise ModelError(
                f"the model returns {output.size} numbers, but actions in {policy.spaces.action} "
                f"need {width}. Use a model made for this action space."
            )
    # A model may rightly divide by its input, so zeros alone prove nothing.
    if not policy.is_sound(results[-1]):
        uneven = uneven_observation(policy.spaces.observations)
        if not policy.is_sound(policy.runner.run(policy.drawing_outputs, uneven)[-1]):
            raise ModelError(
                "the model returns a NaN or an infinity for each observation that was tried. "
                "Check its weights, or use an earlier model."
            )
    return tried


def _space_of(runner: Runner, observed: Layout | None) -> Space:
    """What a model from elsewhere takes: nested as `observed` is, or else with a key for each of its inputs."""
    boxes = {path: _box_of(runner.observation_shapes[path], dtype) for path, _, dtype in runner.feeds}
    if observed is None or observed.leaves.keys() != boxes.keys():
        return boxes[""] if "" in boxes else gym.Dict(list(boxes.items()))

    def build(part: Any) -> Space:
        if isinstance(part, dict):
            return gym.Dict([(key, build(child)) for key, child in part.items()])
        return gym.Tuple(map(build, part)) if isinstance(part, tuple) else part

    return build(observed.nest(boxes))


def _box_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Space:
    if dtype.kind == "f":
        return gym.Box(-np.inf, np.inf, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return gym.Box(low, high, shape, dtype.type)
