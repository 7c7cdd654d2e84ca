"""A saved policy as a bundle whose best action is Stable-Baselines3's deterministic one."""

import collections
import math
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Head, InputError, Meaning, Model, Spaces
from relayrl_format_sb3.beside import settle_normalizer
from relayrl_format_sb3.features import Features, is_image, parts_of
from relayrl_format_sb3.normalizer import Normalizer
from relayrl_format_sb3.saved import EXPORT_IT, UNKNOWN, Saved
from relayrl_format_sb3.zoo_network import ACTIVATIONS
from relayrl_nets import Graph, add_activation, finish_policy

_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_OWN = ("stable_baselines3.", "sb3_contrib.")
# By algorithm: where the extractor's weights are, and then the layers', in their order.
_PLACES = {
    "ppo": ("features_extractor.", ("mlp_extractor.shared_net.", "mlp_extractor.policy_net.", "action_net.")),
    "dqn": ("q_net.features_extractor.", ("q_net.q_net.",)),
    "qrdqn": ("quantile_net.features_extractor.", ("quantile_net.quantile_net.",)),
    "sac": ("actor.features_extractor.", ("actor.latent_pi.", "actor.mu.")),
    "td3": ("actor.features_extractor.", ("actor.mu.",)),
}
_Layer = tuple[Any, Any]


def to_model(saved: Saved, statistics: Path | None, env: str | None) -> tuple[Model, list[str]]:
    """Also gives a line for each thing that the user should know."""
    _check_standard(saved)
    spaces, notes = _settle_spaces(saved, env)
    normalizer, said = settle_normalizer(saved, statistics)
    notes += said
    try:
        model, as_ours, hidden = _build(saved, spaces, normalizer)
    except (KeyError, IndexError, ValueError) as cause:
        raise InputError(f"{saved.path}: its weights do not fit its spaces ({cause}). {EXPORT_IT}") from cause
    if saved.weights.get("log_std", saved.weights.get("actor.log_std", np.zeros(1))).ndim == 2:
        notes.append(
            "Its gSDE is left behind. The best action is the same, but a sampled one has plain noise."
        )
    if as_ours and saved.algorithm != "qrdqn":
        cnn = ', cnn = "nature"' if is_image(saved.observation) else ""
        notes.append(
            f"To train on, give this folder as run.start_from, and in [algorithm.network] set hidden = {hidden}"
            f'{cnn} and activation = "{_activation(saved)}".'
        )
    return model, [*notes, "Only the policy is converted: no critic, optimiser or replay."]


def _check_standard(saved: Saved) -> None:
    extractor = getattr(saved.policy_kwargs.get("features_extractor_class"), "name", _OWN[0] + _EXTRACTORS[0])
    if not saved.policy_class.startswith(_OWN):
        problem = "a policy class of its own"
    elif not extractor.startswith(_OWN) or not extractor.endswith(_EXTRACTORS):
        problem = "a features extractor of its own"
    elif any(name.startswith("lstm_actor.") for name in saved.weights):
        problem = "an LSTM"
    elif saved.algorithm == UNKNOWN:
        problem = f"the policy class {saved.policy_class}"
    elif any(np.any(getattr(s, "start", 0)) for s in (*parts_of(saved.observation).values(), saved.action)):
        problem = "a discrete space that does not start at 0"
    else:
        return
    raise InputError(f"{saved.path}: it has {problem}, which cannot be converted. {EXPORT_IT}")


def _activation(saved: Saved) -> str:
    if (given := saved.policy_kwargs.get("activation_fn")) is None:
        return "tanh" if saved.algorithm == "ppo" else "relu"
    if not (name := getattr(given, "name", "")).startswith("torch.nn.") or given.last_name not in ACTIVATIONS:
        raise InputError(
            f"{saved.path}: its activation {name} is none of {', '.join(ACTIVATIONS)}. {EXPORT_IT}"
        )
    return ACTIVATIONS[given.last_name]


def _settle_spaces(saved: Saved, env: str | None) -> tuple[Spaces, list[str]]:
    """The file has each image with its channels first, however the environment gave it."""
    parts, notes, shapes = parts_of(saved.observation), [], None
    if env is not None:
        try:
            with gymnasium.make(env) as made:
                shapes = {key: space.shape for key, space in parts_of(made.observation_space).items()}
        except (gymnasium.error.Error, ImportError) as cause:
            raise InputError(f"--env {env}: it cannot be made ({cause}). Check the id.") from cause
    for key, space in parts.items():
        if is_image(space) and space.shape:
            last = (*space.shape[1:], space.shape[0])
            if space.shape[0] in (1, 3) if shapes is None else shapes.get(key) == last:
                parts[key] = gym.Box(0, 255, last, np.uint8)
            notes.append(
                f"It takes {key or 'its image'} in the shape {parts[key].shape}. If the environment has the channels "
                "at the other end, convert it again with --env ID."
            )
    observation = parts[""] if "" in parts else gym.Dict(collections.OrderedDict(parts))
    return Spaces(observation, saved.action), notes


def _build(saved: Saved, spaces: Spaces, normalizer: Normalizer | None) -> tuple[Model, bool, list[int]]:
    weights, graph, (front, stacks) = saved.weights, Graph(), _PLACES[saved.algorithm]
    front = f"pi_{front}" if any(name.startswith(f"pi_{front}") for name in weights) else front
    unused = {name.removeprefix(front): array for name, array in weights.items() if name.startswith(front)}
    features = Features(graph, saved, unused, normalizer)
    value, layers = features.add(spaces.observation), list[_Layer]()
    for name, array in weights.items():
        if name.startswith(stacks) and not (
            name.endswith(".bias") or (name.endswith(".weight") and array.ndim == 2)
        ):
            unused[name] = array
    if unused:
        raise InputError(
            f"{saved.path}: it has the weight {next(iter(unused))}, of an unknown layer. {EXPORT_IT}"
        )
    for stack in stacks:
        names = [n.removesuffix("weight") for n in weights if n.startswith(stack) and n.endswith(".weight")]
        layers += [(weights[f"{name}weight"], weights[f"{name}bias"]) for name in names]

    squashes = saved.algorithm == "td3" or (
        saved.algorithm == "ppo" and saved.policy_kwargs.get("squash_output")
    )
    kinds: dict[str, Literal["squashed", "greedy"]] = {"sac": "squashed", "dqn": "greedy", "qrdqn": "greedy"}
    head = Head(spaces.actions, kinds.get(saved.algorithm, "gaussian"))
    maskable, sees_mask = "Maskable" in saved.policy_class, head.mask_paths(spaces.observations.leaves)
    if sees_mask and not maskable:
        raise InputError(
            f"{saved.path}: a bundle obeys the observation's action_mask, and this policy does not. {EXPORT_IT}"
        )
    layers[-1], log_std = _last_layer(saved, head, *layers[-1], squashes=bool(squashes))
    limit = (
        saved.policy_kwargs.get("clip_mean", 2.0)
        if "actor.mu.0.weight" in weights and head.kind == "squashed"
        else 0
    )
    as_ours = features.as_ours and not limit
    for index, (weight, bias) in enumerate(layers):
        name = f"{'' if as_ours else 'sb3.'}layer{index}"
        value = add_activation(graph, _activation(saved), value) if index else value
        value = graph.node(
            "Gemm",
            value,
            graph.weight(f"{name}.weight", weight),
            graph.weight(f"{name}.bias", bias),
            transB=1,
        )
    if limit:
        bounds = np.repeat([limit, 20], head.parameters)
        value = graph.clip(value, -bounds, bounds)
    if squashes:  # The weight marks such a graph for `run.start_from`.
        value = graph.node("Mul", graph.node("Tanh", value), graph.weight("bounded_means", np.ones(1)))
    origin = {"algorithm": saved.algorithm, "converted_from": "sb3", "steps": saved.steps}
    meaning = Meaning(spaces=spaces, head=head.kind, origin=origin)
    model = finish_policy(
        graph,
        meaning,
        value,
        None if log_std is None else graph.weight("log_std", log_std),
        masked=maskable and not sees_mask,
    )
    return model, as_ours, [len(bias) for _, bias in layers[:-1]]


def _last_layer(saved: Saved, head: Head, weight: Any, bias: Any, squashes: bool) -> tuple[_Layer, Any]:
    """As `head` wants it, and a `gaussian` head's log standard deviations."""
    weights, log_std = saved.weights, None
    if saved.algorithm == "qrdqn":
        weight = weight.reshape(-1, head.logits, weight.shape[1]).mean(0)
        bias = bias.reshape(-1, head.logits).mean(0)
    elif isinstance(saved.action, gym.MultiBinary):  # Each bit has two logits here.
        weight, bias = (np.stack([0 * part, part], 1).reshape(-1, *part.shape[1:]) for part in (weight, bias))
    elif head.kind == "squashed":
        spread = (
            weights.get("actor.log_std.weight", 0 * weight),
            weights.get("actor.log_std.bias", 0 * bias - 2),
        )
        weight, bias = np.concatenate([weight, spread[0]]), np.concatenate([bias, spread[1]])
    elif head.parameters:
        log_std = weights.get("log_std", np.zeros(0))
        plain = log_std.shape == (head.parameters,)
        radius = np.ones(head.parameters) if squashes else np.where(head.radius, head.radius, 1)
        log_std = log_std - np.log(radius) if plain else np.full(head.parameters, math.log(0.1))
        if not squashes:  # Its means are in the environment's units, and ours have the bounds at ±1.
            weight, bias = weight / radius[:, None], (bias - head.centre) / radius
    if len(bias) != head.logits + head.parameters * (2 if head.kind == "squashed" else 1):
        raise ValueError(f"it has {len(bias)} outputs")
    return (weight, bias), log_std
