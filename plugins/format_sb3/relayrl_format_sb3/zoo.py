"""One of RL Zoo's entries as a config. Whatever is not carried over exactly gets a note."""

import contextlib
import math
import re
from pathlib import Path
from typing import Any

from relayrl_core import ConfigError, InputError, check
from relayrl_format_sb3.defaults import SB3_DEFAULTS
from relayrl_format_sb3.zoo_env import convert_env, is_atari
from relayrl_format_sb3.zoo_file import check_size, literal, read_entries
from relayrl_format_sb3.zoo_network import convert_policy

_A2C = {"learning_rate": 7e-4, "n_steps": 5, "n_epochs": 1, "gae_lambda": 1.0, "normalize_advantage": False}
_QUANTILE = {
    "n_quantiles": 200,
    "learning_rate": 5e-5,
    "exploration_fraction": 0.005,
    "exploration_final_eps": 0.01,
    "max_grad_norm": 1e30,  # It clips no gradient, and a config's numbers are finite.
}
# Our algorithm, and the values in which theirs differs from the plain one of `SB3_DEFAULTS`.
_ALGORITHMS: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo": ("ppo", {}),
    "ppo_lstm": ("ppo", {"n_steps": 128, "batch_size": 128}),
    "a2c": ("ppo", _A2C),
    "dqn": ("dqn", {}),
    "qrdqn": ("dqn", _QUANTILE),
    "sac": ("sac", {}),
    "tqc": ("sac", {"n_quantiles": 25}),
    "td3": ("td3", {}),
    "ddpg": ("td3", {"policy_delay": 1, "target_policy_noise": 0.0, "n_critics": 1}),
}
_REPLAY = "learning_rate buffer_size learning_starts batch_size gamma tau train_freq gradient_steps n_steps "
_SAME = {
    "ppo": "learning_rate n_steps batch_size n_epochs gamma gae_lambda clip_range clip_range_vf ent_coef vf_coef "
    "max_grad_norm target_kl normalize_advantage",
    "dqn": _REPLAY
    + "target_update_interval exploration_fraction exploration_initial_eps exploration_final_eps "
    "max_grad_norm",
    "sac": _REPLAY + "ent_coef target_update_interval target_entropy top_quantiles_to_drop_per_net",
    "td3": _REPLAY + "policy_delay target_policy_noise target_noise_clip",
}
_WHOLE = re.compile(r"n_|.*_(size|starts|steps|freq|interval|delay|net)$")
_SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
_MOST_CORRELATION = 0.95


def convert_entry(path: Path, env: str | None, algorithm: str | None) -> tuple[dict[str, Any], list[str]]:
    entries, theirs = read_entries(path), (algorithm or path.stem).lower()
    if theirs not in _ALGORITHMS:
        raise InputError(
            f"{path}: {theirs} is none of {', '.join(_ALGORITHMS)}. Name one of them with --algorithm."
        )
    if env is None and len(entries) == 1 and not entries.keys() & {"atari", "default"}:
        (env,) = entries
    names = (env, env and env.rpartition(":")[2], "atari" if env and is_atari(env) else "default")
    if env is None or (name := next((each for each in names if each in entries), None)) is None:
        problem = "it has several entries" if env is None else f"it has no entry for {env}"
        raise InputError(f"{path}: {problem}. Choose with --env, from: {', '.join(entries):.2000}.")
    check_size(entries[name], path)
    try:
        return _convert(dict(entries[name]), env, theirs)
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError) as cause:
        raise InputError(f"{path}: in the entry {name}, {cause}. Mend it.") from cause


def check_converted(tables: dict[str, Any], path: Path) -> list[str]:
    """Refuses settings that could not train anywhere.

    An environment that is unknown here gets a note, since the program that trains may register it.
    """
    wrappers = [each for each in tables["env"].get("wrappers", []) if each["name"].startswith("gymnasium.")]
    try:
        check(tables | {"env": tables["env"] | {"id": "CartPole-v1", "kwargs": {}, "wrappers": wrappers}})
    except ConfigError as cause:
        problem = str(cause).removeprefix("config: ")
        raise InputError(f"{path}: mend the entry, since its config could not train: {problem}") from cause
    try:
        check(tables)
    except ConfigError as cause:
        return [f"Its environment cannot be made here yet: {str(cause).removeprefix('config: ')}"]
    return []


def _convert(entry: dict[str, Any], env_id: str, theirs: str) -> tuple[dict[str, Any], list[str]]:
    """Takes from `entry` each setting that it deals with."""
    (name, defaults), notes = _ALGORITHMS[theirs], list[str]()
    algorithm = {"name": name} | SB3_DEFAULTS[name] | defaults
    steps = _number("n_timesteps", entry.pop("n_timesteps", None))
    env = convert_env(entry, env_id, algorithm, notes)
    if isinstance(every := literal(entry.get("train_freq")), list):
        entry["train_freq"], unit = every
        if unit == "episode":
            entry["train_freq"], entry["gradient_steps"] = 1, -1
            notes.append(
                "train_freq is approximated: there is a gradient step for each step, not a burst after each episode."
            )
    for key in _SAME[name].split():
        if (value := entry.pop(key, None)) is not None:
            algorithm[key] = _setting(key, value)
    if theirs == "a2c":
        algorithm["batch_size"] = algorithm["n_steps"] * env["count"]
        notes.append(
            "A2C is approximated: it becomes PPO with one epoch of one minibatch, and Adam in place of RMSprop."
        )
    _convert_normalize(entry, algorithm, notes)
    gsde = _convert_noise(entry, algorithm, notes)
    if name != "ppo" and "HerReplayBuffer" in str(entry.get("replay_buffer_class")):
        del entry["replay_buffer_class"]
        given = dict(literal(entry.pop("replay_buffer_kwargs", {})))
        algorithm["her"] = {
            k: given.pop(k) for k in ("n_sampled_goal", "goal_selection_strategy") if k in given
        }
        entry |= {f"replay_buffer_kwargs.{key}": value for key, value in given.items()}
    convert_policy(entry, theirs, algorithm, gsde, notes)
    if name == "dqn":
        _convert_adam(entry, theirs, algorithm)
    notes += [f"{key} is not carried over: there is no such setting for {name}." for key in entry]
    return {"run": {"steps": steps}, "env": env, "algorithm": algorithm}, notes


def _number(key: str, value: Any) -> int | float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(number := float(literal(value))):
            return int(number) if _WHOLE.match(key) else number
    raise ValueError(f"{key} is {'missing' if value is None else repr(value):.100}, but it must be a number")


def _setting(key: str, value: Any) -> Any:
    if key in _SCHEDULED and str(value).startswith("lin_"):
        return {"start": _number(key, value[4:]), "end": 0.0}
    if key == "normalize_advantage" or (
        key in ("ent_coef", "target_entropy") and str(value).startswith("auto")
    ):
        return value
    return _number(key, value)


def _convert_adam(entry: dict[str, Any], theirs: str, algorithm: dict[str, Any]) -> None:
    options = entry.get(key := "policy_kwargs.optimizer_kwargs")
    if theirs == "qrdqn" and "policy_kwargs.optimizer_class" not in entry:
        algorithm["adam_eps"] = 0.01 / algorithm["batch_size"]
    elif isinstance(options, dict) and options.keys() == {"eps"}:
        algorithm["adam_eps"] = _number("eps", entry.pop(key)["eps"])


def _convert_normalize(entry: dict[str, Any], algorithm: dict[str, Any], notes: list[str]) -> None:
    given = literal(entry.pop("normalize", False))
    if not isinstance(given, dict | bool | None):
        raise ValueError(f"normalize is {given!r:.100}, but it must be true, false or a dict")
    if given:
        options = (given if isinstance(given, dict) else {}) | dict(
            literal(entry.pop("normalize_kwargs", {}))
        )
        algorithm["normalize_observations"] = bool(options.pop("norm_obs", True))
        algorithm["normalize_rewards"] = bool(options.pop("norm_reward", True))
        notes += [f"normalize's {key} is not carried over: both limits are 10." for key in options]


def _convert_noise(entry: dict[str, Any], algorithm: dict[str, Any], notes: list[str]) -> bool:
    """Returns whether the entry uses gSDE."""
    every = _number("sde_sample_freq", entry.pop("sde_sample_freq", -1))
    if gsde := bool(entry.pop("use_sde", False)):
        algorithm["noise_correlation"] = share = min(1 - 1 / every if every > 0 else 1, _MOST_CORRELATION)
        notes.append(f"use_sde (gSDE) is approximated by noise_correlation = {share:.3g}.")
    if "noise_type" in entry and algorithm["name"] == "td3":
        algorithm["noise_std"] = _number("noise_std", entry.pop("noise_std", None))
        if "ornstein" in (kind := str(entry.pop("noise_type"))):
            algorithm["noise_correlation"] = 0.99
            notes.append(f"noise_type {kind} is approximated by noise_correlation = 0.99.")
    return gsde
