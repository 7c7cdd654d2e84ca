"""Wrappers that standardise observations or rewards by running moments, which no model or checkpoint holds.

A model trained under such a wrapper gets other inputs in evaluation and in an application. So the algorithm's
own normalisers replace the wrappers where possible, and a new run is refused otherwise.
"""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium

from relayrl_core import Choice, Config, ConfigError, read_document
from relayrl_core.builtin.gymnasium.layers import layers

Normalizers = dict[str, str]
"""By a wrapper's name, the key of `[algorithm]` that does its work."""

_OBSERVATIONS, _REWARDS = "normalize_observations", "normalize_rewards"
_KEYS = {"NormalizeObservation": _OBSERVATIONS, "NormalizeReward": _REWARDS}
_NEUTRAL = {"TimeLimit", "RecordEpisodeStatistics", "ClipAction", "RescaleAction", *_KEYS}
# Gymnasium's wrappers that do the same whether they are inside or outside a normaliser.
_COMMUTING = {
    _OBSERVATIONS: _NEUTRAL | {"ClipReward", "FlattenObservation"},
    _REWARDS: _NEUTRAL | {"FlattenObservation", "FrameStackObservation", "TimeAwareObservation"},
}
_MOMENTS = ({"mean"}, {"var", "variance", "std", "m2"}, {"count", "n"})
_TRANSFORMS = (gymnasium.ObservationWrapper, gymnasium.RewardWrapper)


def find_normalizers(env: Any) -> Normalizers:
    """Finds Gymnasium's normalisers and their look-alikes, in a single, vector or PettingZoo environment."""
    found: Normalizers = {}
    for layer in layers(env):
        own, name = getattr(layer, "__dict__", {}), type(layer).__name__
        if isinstance(layer, gymnasium.vector.SyncVectorEnv):
            found |= find_normalizers(layer.envs[0])
        elif isinstance(layer, gymnasium.vector.AsyncVectorEnv):
            for wrapper, moments in zip(_KEYS, ("obs_rms", "return_rms"), strict=True):
                has_it = layer.call("has_wrapper_attr", moments)[0]
                if has_it and layer.get_attr("update_running_mean")[0]:
                    found[wrapper] = _KEYS[wrapper]
        if not own.get("update_running_mean", own.get("_update_running_mean", True)):
            continue
        transforms = isinstance(layer, _TRANSFORMS) or "norm" in name.lower()
        # Another kind of layer may keep moments for its own use, so its moments count only if their attribute's
        # name suggests normalising.
        holders = [
            key
            for key, value in own.items()
            if _holds_moments(value) and (transforms or re.search("obs|ret|rew|rms|norm", key))
        ]
        if holders or (transforms and _name_moments(own)):
            of_rewards = all(re.search("ret|rew", each.lower()) for each in holders or [name])
            found[name] = _REWARDS if of_rewards else _OBSERVATIONS
    return found


def _holds_moments(value: Any) -> bool:
    """Whether the value is Gymnasium's `RunningMeanStd` or a look-alike, or a dict that holds one."""
    parts = value.values() if isinstance(value, dict) else [value]
    return any(not hasattr(part, "step") and _name_moments(getattr(part, "__dict__", ())) for part in parts)


def _name_moments(names: Iterable[str]) -> bool:
    words = {word for name in names for word in str(name).lower().split("_")}
    return all(words & spellings for spellings in _MOMENTS)


def _wrapper_names(env: Choice | None) -> list[str]:
    """The names of the config's wrappers, innermost first. Gymnasium's own are given without their module."""
    wrappers = env.to_table().get("wrappers", []) if env else []
    return [re.sub(r"^gymnasium\.wrappers[\w.]*:(vector\.)?", "", str(each["name"])) for each in wrappers]


def _began_with_these_wrappers(config: Config) -> bool:
    """Whether the run has a checkpoint that was trained under these wrappers, and so must keep them."""
    if config.run.out is None or not (config.run.out / "checkpoint.safetensors").exists():
        return False
    if not (file := config.run.out / "config.toml").exists():
        return True
    tables = read_document(file).tables
    envs: list[Mapping[str, Any]] = [tables.get("env", {}), tables.get("eval", {}).get("env", {})]
    recorded = {re.split("[:.]", each["name"])[-1] for env in envs for each in env.get("wrappers", ())}
    return recorded.issuperset(re.split("[:.]", name)[-1] for name in _wrapper_names(config.env))


def settle_normalizers(config: Config, live: bool) -> Config:
    """Moves the normalisers that the config lists into the model, and refuses a new run with any that are left."""
    if not live:  # A live run's programs make their own environments, wrappers and all.
        config = _move_into_model(config)
    names = _wrapper_names(config.env) + _wrapper_names(config.choice("eval.env"))
    if config.algorithm is not None:
        refuse_in_new_run(config, {name: _KEYS[name] for name in names if name in _KEYS})
    return config


def _move_into_model(config: Config) -> Config:
    """Swaps each listed normaliser for the algorithm's own, wherever the result is the same."""
    names = _wrapper_names(config.env)
    if config.algorithm is None or not _KEYS.keys() & names or _began_with_these_wrappers(config):
        return config
    # Other processes, recorded data and given weights would not follow the swap.
    elsewhere = (
        config.choice("collectors") or config.choice("transport") or config.data.path or config.run.start_from
    )
    if elsewhere or "wrappers" in config.eval.env or (config.env and config.env.name != "gymnasium"):
        return config
    moved = {
        name: key
        for place, name in enumerate(names)
        if (key := _KEYS.get(name))
        and hasattr(config.algorithm.config, key)
        and _COMMUTING[key].issuperset(names[place + 1 :])
        and not (key == _REWARDS and config.learning.clip_rewards)
    }

    def unwrapped(env: Choice | None) -> Choice | None:
        if env is None:
            return None
        pairs = zip(env.config.wrappers, _wrapper_names(env), strict=True)
        kept = tuple(wrapper for wrapper, name in pairs if name not in moved)
        # With no wrappers left the vector form would be chosen, which may be another task.
        vector = env.config.vector and bool(kept)
        return env.changed(wrappers=kept, vector=vector)

    for name, key in moved.items():
        logging.getLogger("relayrl").warning(
            "%s is replaced by algorithm.%s = true, whose statistics are saved with the run. The model "
            "takes raw observations, and returns are in the environment's own units.",
            *(name, key),
        )
    config = config.choosing("algorithm", config.algorithm.changed(**dict.fromkeys(moved.values(), True)))
    return config.choosing("env", unwrapped(config.env)).choosing(
        "eval.env", unwrapped(config.choice("eval.env"))
    )


def describe_loss(name: str, key: str) -> str:
    effect = (
        "evaluation, --resume and your application give the model other inputs than training did"
        if key == _OBSERVATIONS
        else "returns are on a scale that changes, and that starts anew in evaluation and with --resume"
    )
    return f"{name} learns statistics that are not saved with the model or the run, so {effect}."


def refuse_in_new_run(config: Config, normalizers: Normalizers) -> None:
    if normalizers and not _began_with_these_wrappers(config):
        settings = config.algorithm and config.algorithm.config
        remedies = (
            f"{describe_loss(name, key)} Take it out"
            + (f", and set algorithm.{key} = true." if hasattr(settings, key) else ".")
            for name, key in normalizers.items()
        )
        raise ConfigError(
            f"{config.label}: {' '.join(remedies)} To keep a wrapper whose statistics are fixed, set its "
            "update_running_mean to False."
        )
